"""A server that answers from a capture: a line goes in, and its reply comes out."""

import os
import re
from collections import deque
from contextlib import suppress
from decimal import Decimal, InvalidOperation

from mcpd.cli import output
from mcpd.cli.replay.script import DAEMON, RecordedRequest, ScriptStep
from mcpd.client.conversation import Message
from mcpd.wire import jsontext, protocol, text
from mcpd.wire.errors import INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, PARSE_ERROR
from mcpd.wire.framer import Framer
from mcpd.wire.jsontext import Verbatim
from mcpd.wire.recovery import refuse_oversize_request

_READ_SIZE = 1 << 16
_MAX_LINE = 64 << 20
_MAX_SHOWN = 1000  # characters of the nearest request
_HANDSHAKES = ("initialize", "server/discover")
_CACHEABLE = (*protocol.LISTS, "resources/read")
# A client sends these by itself, whether or not the recorded ones did.
_ALWAYS_ACCEPTED = ("ping", "logging/setLevel")

Outcome = dict[str, object]  # the `result` or the `error` of a reply


class Mock:
    def __init__(self, steps: list[ScriptStep]) -> None:
        requests = [step.subject for step in steps if not step.waits]
        recorded = [
            each for each in requests if isinstance(each, RecordedRequest) and not each.skipped
        ]
        self._methods = {str(each.message.method) for each in recorded}
        self._handshakes: dict[str, Outcome] = {}
        self._answers: dict[str, deque[Outcome]] = {}  # by the request's plain form
        for request in recorded:
            assert request.reply
            method, outcome = request.message.method, request.reply.outcome
            if method in _HANDSHAKES:
                # The daemon answers its clients' handshakes itself. Its own are the server's word.
                if request.message.client == DAEMON:
                    self._handshakes[method] = outcome
                elif method == "initialize" and "result" in outcome:
                    self._handshakes.setdefault(method, outcome)
            elif outcome:
                with suppress(RecursionError):  # No client could send that again.
                    self._answers.setdefault(_plain(request.message), deque()).append(outcome)

    @property
    def is_empty(self) -> bool:
        return not (self._answers or self._handshakes)

    def reply_to(self, line: bytes) -> object:
        """A message, a list of them for a batch, or None if the line needs no reply."""
        try:
            content = text.without_bom(line.decode()).strip()
            if not content:
                return None
            jsontext.check(content)
        except ValueError as error:
            return _reply(None, _error(PARSE_ERROR, f"invalid JSON: {error}"))
        if content.startswith("[") and (batch := jsontext.elements(content)):
            return [reply for reply in map(self._reply_to_message, batch) if reply] or None
        return self._reply_to_message(content)

    def _reply_to_message(self, content: str) -> dict[str, str] | None:
        if not content.startswith("{"):
            return _reply(None, _error(INVALID_REQUEST, "a message is a JSON object"))
        request = Message(jsontext.members(content))
        if not request.is_request:
            return None
        if not jsontext.is_id(request.id or "") or not isinstance(request.method, str):
            return _reply(None, _error(INVALID_REQUEST, "a request needs an id and a method"))
        if request.method == protocol.LISTEN:
            return _acknowledge(request)
        try:
            outcome = self._outcome(request)
        except RecursionError:
            outcome = _error(INVALID_PARAMS, "the params are nested too deeply")
        if "result" in outcome and request.param("_meta", protocol.VERSION_KEY):
            outcome = _as_modern(request.method, outcome)
        return _reply(request.id, outcome)

    def _outcome(self, request: Message) -> Outcome:
        if request.method == "initialize":
            return self._initialize(request)
        if request.method == "server/discover":
            unknown = _error(METHOD_NOT_FOUND, "the recorded server began with initialize")
            return self._handshakes.get(request.method, unknown)
        answers = self._answers.get(_plain(request))
        if answers:
            return answers.popleft() if len(answers) > 1 else answers[0]
        if request.method in _ALWAYS_ACCEPTED:
            return {"result": {}}
        return self._mismatch(request)

    def _initialize(self, request: Message) -> Outcome:
        """Each client has a name and capabilities of its own, so these are not matched."""
        outcome = self._handshakes.get("initialize") or self._made_up_handshake()
        result = jsontext.dumps(outcome.get("result"))
        if not result.startswith("{"):
            return outcome
        fields = jsontext.members(result)
        wanted = request.param("protocolVersion")
        if wanted.strip('"') in protocol.LEGACY_REVISIONS:
            fields["protocolVersion"] = Verbatim(min(wanted, fields.get("protocolVersion", wanted)))
        return {"result": fields}

    def _made_up_handshake(self) -> Outcome:
        """For a capture that begins after the handshake."""
        families = {method.partition("/")[0] for method in self._methods}
        capabilities = sorted(families & {"tools", "prompts", "resources"})
        result = {
            "protocolVersion": protocol.LEGACY_REVISIONS[-1],
            "capabilities": {name: {} for name in capabilities},
            "serverInfo": {"name": "mcpd-mock", "version": "1"},
        }
        return {"result": result}

    def _mismatch(self, request: Message) -> Outcome:
        code = INVALID_PARAMS if request.method in self._methods else METHOD_NOT_FOUND
        cause = f"the capture holds no such {request.method}"
        if not self._answers:
            return _error(code, cause)
        method = '{"method":' + jsontext.dumps(request.method)
        name = f'"name":{request.param("name") or "?"}'
        words = _words(_plain(request))

        def likeness(form: str) -> tuple[bool, bool, float]:
            others = _words(form)
            return form.startswith(method), name in form, len(words & others) / len(words | others)

        nearest = max(self._answers, key=likeness)
        shown = nearest[:_MAX_SHOWN] + "..." * (len(nearest) > _MAX_SHOWN)
        return _error(code, f"{cause}; the nearest recorded request is {shown}")


def serve(server: Mock) -> None:
    """Answers on stdout until stdin ends."""
    framer = Framer(_MAX_LINE)
    while True:
        chunk = os.read(0, _READ_SIZE)
        for line in framer.feed(chunk) if chunk else framer.finish():
            if not isinstance(line, bytes):
                output.write_bytes(refuse_oversize_request(line, "mock", _MAX_LINE))
            elif reply := server.reply_to(line):
                output.line(jsontext.dumps(reply))
        if not chunk:
            return


def _plain(request: Message) -> str:
    """One text for all requests that are equal but for ids, `_meta`, spelling and key order."""
    params = jsontext.loads(request.fields.get("params", "null"), exact=True) or {}
    if isinstance(params, dict):
        params.pop("_meta", None)
        if not params.get("arguments"):
            params.pop("arguments", None)
    return jsontext.dumps({"method": request.method, "params": _normalized(params)})


def _normalized(value: object) -> object:
    if isinstance(value, dict):
        return {key: _normalized(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_normalized(item) for item in value]
    if isinstance(value, Verbatim):
        return _plain_number(value)
    return value


def _plain_number(number: str) -> Verbatim:
    """Spells 1, 1.0 and 10e-1 alike, and rounds nothing."""
    with suppress(InvalidOperation):
        exact = Decimal(number)
        if exact.is_finite() and abs(exact.adjusted()) < _MAX_SHOWN:
            whole, _, fraction = f"{exact:f}".partition(".")
            number = f"{whole}.{fraction.rstrip('0')}".removesuffix(".")
    return Verbatim(number)


def _words(form: str) -> set[str]:
    return set(re.findall(r"\w+", form[:_MAX_SHOWN]))


def _as_modern(method: str, outcome: Outcome) -> Outcome:
    """A modern client refuses a result without these members, which a legacy one lacks."""
    result = jsontext.dumps(outcome["result"])
    if not result.startswith("{"):
        return outcome
    required: dict[str, object] = {"resultType": "complete"}
    if method in _CACHEABLE:
        required |= {"ttlMs": 0, "cacheScope": "private"}
    return {"result": {**required, **jsontext.members(result)}}


def _acknowledge(listen: Message) -> dict[str, str]:
    wanted = Verbatim(listen.param("notifications") or "{}")
    params = {"notifications": wanted, "_meta": {protocol.SUBSCRIPTION_KEY: listen.id}}
    return Message.build(method=protocol.ACKNOWLEDGED, params=params).outgoing()


def _error(code: int, message: str) -> Outcome:
    return {"error": {"code": code, "message": message}}


def _reply(id: str | None, outcome: Outcome) -> dict[str, str]:
    return Message.build(id=id, **outcome).outgoing()
