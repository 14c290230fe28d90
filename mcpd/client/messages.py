"""Reads JSON-RPC messages as people have them: in lines, pretty-printed, in an array, captured."""

import codecs

from mcpd.client.conversation import TO_CLIENT, TO_SERVER, Message
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError
from mcpd.wire.jsontext import BadJson

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_ALWAYS_RETRIED = 1 << 16  # a longer unfinished value is parsed again only when it may have ended


class MessageReader:
    def __init__(self, source: str) -> None:
        self._source = source
        self._start = b""
        self._decoder: codecs.IncrementalDecoder | None = None
        self._parts: list[str] = []  # from the start of a line
        self._size = 0
        self._position = 0
        self._line = 1
        self._failed_at_size = 0

    @property
    def pending(self) -> int:
        """How many characters wait for the end of their message."""
        return self._size

    def feed(self, chunk: bytes, final: bool = False) -> "Iterator[Message]":
        """Yields the messages that are complete, and raises on reaching one that is bad."""
        text, fault = self._decode(chunk, final)
        self._parts.append(text)
        self._size += len(text)
        has_doubled = self._size >= 2 * self._failed_at_size
        may_have_ended = has_doubled or text.rstrip().endswith(("}", "]"))
        if final or fault or may_have_ended or self._size < _ALWAYS_RETRIED:
            yield from self._parse(final and not fault)
        if fault:
            line = self._line + "".join(self._parts).count("\n")
            raise McpdError(f"{self._source}: line {line} is not valid {fault}")

    def _decode(self, chunk: bytes, final: bool) -> tuple[str, str]:
        """The text, and the encoding's name if a bad byte cut it short."""
        if not self._decoder:
            chunk = self._start = self._start + chunk
            if len(chunk) < 4 and not final:
                return "", ""
            encoding = "utf-8"
            # What a program writes begins like this, and is spared two imports.
            if not chunk.startswith(b'{"'):
                from mcpd.wire.text import encoding_of

                encoding = encoding_of(chunk)
            self._decoder = codecs.getincrementaldecoder(encoding)()
        try:
            return self._decoder.decode(chunk, final), ""
        except UnicodeDecodeError as error:
            return error.object[: error.start].decode(error.encoding), error.encoding.upper()

    def _parse(self, final: bool) -> "Iterator[Message]":
        text, position = "".join(self._parts), self._position
        while (position := _skip_filler(text, position, final)) < len(text):
            try:
                end = jsontext.value_end(text, position)
                if text[position] not in "{[":
                    raise BadJson("expecting an object", position)
            except BadJson as bad:
                if final or text.find("\n", bad.position) >= 0:
                    bad.position = min(bad.position, len(text.rstrip()))
                    raise self._error(f"invalid JSON: {bad}", bad.position, text) from None
                break
            try:
                messages = _read_value(text[position:end])
            except ValueError as error:
                offset = error.position if isinstance(error, BadJson) else 0
                raise self._error(str(error), position + offset, text) from None
            yield from messages
            position = end
        line_start = text.rfind("\n", 0, position) + 1
        self._line += text.count("\n", 0, line_start)
        self._parts, self._position = [text[line_start:]], position - line_start
        self._size = self._failed_at_size = len(text) - line_start

    def _error(self, cause: str, position: int, text: str) -> McpdError:
        return McpdError(
            f"{self._source}: {BadJson(cause, position).place(text, self._line)}: {cause}"
        )


def _skip_filler(text: str, position: int, final: bool) -> int:
    """Between messages there may be commas, comment lines, and the BOM of a second file."""
    while (position := jsontext.skip_space(text, position)) < len(text):
        if text[position] in ",\ufeff":
            position += 1
        elif text.startswith(("#", "//"), position) and text.find("\n", position) >= 0:
            position = text.find("\n", position)
        elif text.startswith(("#", "//"), position) and final:
            position = len(text)
        else:
            break
    return position


def _read_value(text: str) -> list[Message]:
    """One message, or an array of them."""
    value = jsontext.one_line(text)
    elements = jsontext.elements(value) if value.startswith("[") else [value]
    messages = [_read_message(element) for element in elements]
    # A server may have sent these, but a client may not.
    has_constant = "NaN" in value or "Infinity" in value
    if has_constant and any(message.direction == TO_SERVER for message in messages):
        jsontext.check(text)
    return messages


def _read_message(text: str) -> Message:
    if not text.startswith("{"):
        raise ValueError("a message is a JSON object")
    fields = jsontext.members(text)
    if "direction" in fields and "message" in fields:
        return _read_capture_line(fields)
    message = Message(fields)
    if not isinstance(message.method, str) and not (message.id and message.outcome):
        raise ValueError('a message needs a "method", or an "id" with a "result" or an "error"')
    if message.id is not None and not jsontext.is_id(message.id):
        raise ValueError("an id is a string or a number")
    return message


def _read_capture_line(fields: dict[str, jsontext.Verbatim]) -> Message:
    direction = jsontext.loads(fields["direction"])
    if direction not in (TO_SERVER, TO_CLIENT) or not fields["message"].startswith("{"):
        raise ValueError("this is no line of a capture")
    return Message(jsontext.members(fields["message"]), direction, fields.get("client", ""))
