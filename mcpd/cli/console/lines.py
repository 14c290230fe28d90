"""How messages and log lines look in the console."""

import shlex
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from prompt_toolkit.utils import get_cwidth

from mcpd.cli import lists, output
from mcpd.cli.requests import objects_in
from mcpd.cli.ui import tables
from mcpd.client.conversation import TO_SERVER, Message
from mcpd.wire import jsontext

Fragment = tuple[str, str]  # style and text

DIM, ERROR, PLAIN = "ansibrightblack", "ansired", ""
YOU = "you"
TEXT, JSON = "text", "json"  # how a reply is shown

_CLIENT_COLOURS = ("ansiblue", "ansimagenta", "ansicyan", "ansiyellow")
_MAX_DECODED = 1 << 20  # characters; of more, only the start is read
_PREVIEW = 1000
_ANSWER_LINES, _ANSWER_SIZE = 200, 20_000
_MAX_OPEN = 20_000  # a client that leaves takes no request back


class Line(NamedTuple):
    """Its text holds no control characters."""

    time: float
    fragments: list[Fragment]
    wraps: bool = False

    def fitted(self, width: int) -> list[Fragment]:
        if self.wraps or sum(get_cwidth(text) for _, text in self.fragments) <= width:
            return self.fragments
        kept: list[Fragment] = []
        for style, text in self.fragments:
            for end, letter in enumerate(text):
                if (width := width - get_cwidth(letter)) < 1:
                    return [*kept, (style, text[:end]), (DIM, "…")]
            kept.append((style, text))
        return kept


def remark(time: float, text: str, style: str = PLAIN) -> Line:
    return Line(time, [(style, output.visible(text))], wraps=True)


def _stamped(time: float, source: str, style: str, *rest: Fragment) -> Line:
    clock = datetime.fromtimestamp(time).time().isoformat("milliseconds")
    fragments = [(DIM, f"{clock} "), (style, f"{source:<6}")]
    fragments += [(look, f" {tables.cell(text[:_PREVIEW])}") for look, text in rest if text]
    return Line(time, fragments)


def seconds_of(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


def from_log(text: str) -> Line | None:
    """None for a line that a crash has cut."""
    try:
        stamp, source, rest = text.rstrip("\n").split(" ", 2)
        line = _stamped(seconds_of(stamp), tables.cell(source.removesuffix(":")), "ansiyellow")
    except ValueError:
        return None
    shown = output.visible(rest[:_PREVIEW]).expandtabs(4)
    return Line(line.time, [*line.fragments, (DIM, f" {shown}")], wraps=True)


class SeenMessage(NamedTuple):
    time: float
    client: str
    message: Message
    subject: str = ""  # of a reply: what it answers
    seconds: float | None = None


class Pairing:
    """Gives each reply the subject and the duration of its request."""

    def __init__(self) -> None:
        self._open: dict[tuple[str, bool, str], tuple[float, str]] = {}

    def event(self, time: float, client: str, message: Message) -> SeenMessage:
        outward = message.direction == TO_SERVER
        if message.id is None:
            return SeenMessage(time, client, message)
        if message.method is not None:
            self._open[client, outward, message.id] = (time, subject := _subject(message))
            if len(self._open) > _MAX_OPEN:
                del self._open[next(iter(self._open))]
            return SeenMessage(time, client, message, subject)
        if request := self._open.pop((client, not outward, message.id), None):
            return SeenMessage(time, client, message, request[1], time - request[0])
        return SeenMessage(time, client, message)


def _subject(request: Message) -> str:
    if request.method == "tools/call":
        with suppress(ValueError, KeyError):
            return str(jsontext.loads(jsontext.members(request.fields["params"])["name"]))[:200]
    return str(request.method)[:200]


def _decoded(text: str) -> Any:
    with suppress(ValueError):
        return jsontext.loads(text) if len(text) <= _MAX_DECODED else None
    return None


def _as_typed(value: str) -> str:
    return shlex.quote(jsontext.loads(value)) if value.startswith('"') else value


def _params(message: Message) -> str:
    text = message.fields.get("params", "")
    if not isinstance(params := _decoded(text), dict):
        return text
    if message.method == "notifications/progress":
        total = f" of {params['total']}" if "total" in params else ""
        return f"{params.get('progress')}{total} {params.get('message', '')}"
    fields = jsontext.members(text)
    if message.method == "tools/call" and isinstance(params.get("arguments"), dict):
        return " ".join(
            f"{key}={_as_typed(value)}"
            for key, value in jsontext.members(fields["arguments"]).items()
        )
    fields.pop("_meta", None)
    return jsontext.dumps(fields) if fields else ""


def _outcome(reply: Message) -> tuple[str, bool]:
    """What a reply says, and whether it is a failure."""
    if "error" in reply.fields:
        if isinstance(error := _decoded(reply.fields["error"]), dict):
            return f"{error.get('message')} (error {error.get('code')})", True
        return reply.fields["error"], True
    text = reply.fields.get("result", "")
    if len(text) > _MAX_DECODED:
        return f"[{len(text):,} characters] {text[:_PREVIEW]}", '"isError":true' in text[-99:]
    result = _decoded(text)
    blocks = [
        str(block.get("text", f"[{block.get('mimeType') or block.get('type')}]"))
        for block in objects_in(result, "content")
    ]
    said = "\n".join(blocks)
    has_failed = isinstance(result, dict) and result.get("isError") is True
    return said if said.strip() else text, has_failed


def from_event(event: SeenMessage, says_outcome: bool = True) -> Line:
    message, client = event.message, event.client
    arrow = "→" if message.direction == TO_SERVER else "←"
    colour = {YOU: "bold", "mcpd": DIM}.get(client)
    colour = colour or _CLIENT_COLOURS[sum(client.encode()) % len(_CLIENT_COLOURS)]
    id = (DIM, f"#{message.id[:20]}" if message.id else "")
    if message.method is not None:
        style = "bold" if message.id else DIM
        name = event.subject or str(message.method).removeprefix("notifications/")
        rest = [(style, arrow), id, (style, name), (PLAIN if message.id else DIM, _params(message))]
    else:
        text, failed = _outcome(message)
        style = ERROR if failed else "ansigreen"
        rest = [(style, arrow), id, (style, event.subject or "reply"), ("ansiyellow", _took(event))]
        rest += [(ERROR, "failed" * failed), (PLAIN, text if says_outcome else "")]
    return _stamped(event.time, client, colour, *rest)


def _took(event: SeenMessage) -> str:
    if event.seconds is None:
        return ""
    milliseconds = round(event.seconds * 1000)  # a capture's times are no finer
    return f"{event.seconds:.1f} s" if milliseconds >= 1000 else f"{milliseconds or '<1'} ms"


def answer(event: SeenMessage, view: str) -> list[Line]:
    """A reply to the person's own request: its TEXT, its JSON, or the list named by `view`."""
    text, failed = _outcome(event.message)
    body = event.message.fields.get("result") or event.message.fields["error"]
    if view == JSON and len(body) <= _MAX_DECODED:
        text = _indented(body)
    elif view not in (TEXT, JSON) and not failed and (result := _decoded(body)):
        text = _listing(objects_in(result, view)) or f"no {view}"
    shown = "\n".join(text[:_ANSWER_SIZE].split("\n")[:_ANSWER_LINES])
    lines = [from_event(event, says_outcome=False), remark(event.time, shown, ERROR * failed)]
    if shown != text or len(body) > _MAX_DECODED:
        lines.append(remark(event.time, "… cut here; `mcpd call` and `send` print it all", DIM))
    return lines


def _listing(items: list[dict[str, Any]]) -> str:
    rows = [f"{item.get('uri') or item.get('name')!s:<24} {lists.summary(item)}" for item in items]
    return "\n".join(map(str.rstrip, rows))


def _indented(text: str, margin: str = "") -> str:
    """Unlike `json.dumps`, it leaves each number as it was written."""
    if len(text) <= 60 or text[0] not in "{[" or len(margin) > 40:
        return text
    inner = f"{margin}  "
    if text[0] == "[":
        items = [_indented(item, inner) for item in jsontext.elements(text)]
    else:
        items = [
            f"{jsontext.dumps(key)}: {_indented(value, inner)}"
            for key, value in jsontext.members(text).items()
        ]
    return f"{text[0]}\n{inner}" + f",\n{inner}".join(items) + f"\n{margin}{text[-1]}"
