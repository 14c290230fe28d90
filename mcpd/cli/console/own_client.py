"""The console's own client. Its socket is read and written by threads, so typing never waits."""

import queue
import threading
import time
from dataclasses import dataclass
from typing import NoReturn

from mcpd.cli import requests
from mcpd.cli.console import input_line, lines
from mcpd.cli.console.feeds import Feed
from mcpd.client.connection import Connection, caller
from mcpd.client.conversation import TO_CLIENT, TO_SERVER, Conversation, Message
from mcpd.client.messages import MessageReader
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError

_HELP = """\
TOOL key=text key:=JSON key@FILE   call a tool
tools, resources, prompts          list them
METHOD key=text key:=JSON          send a request, like resources/read uri=file:///a
{"method": ...}                    send raw JSON-RPC
Tab completes, Ctrl-R searches the history, Ctrl-C cancels your calls, Ctrl-D detaches."""
_LISTS = ("tools", "resources", "prompts")


@dataclass
class _TypedLine:
    """A line of words, whose request is open from the start so that Ctrl-C can cancel it."""

    id: jsontext.Verbatim
    first: str
    rest: list[str]


class OwnClient(Feed):
    def __init__(self, name: str) -> None:
        super().__init__("notifications", f"see: mcpd capture {name}")
        self._name = name
        self._control = Connection.open()
        self._connection = Connection.open()
        server = self._connection.attach(name, capabilities=requests.CAPABILITIES)
        self.client: str | None = server.get("client")
        self.closed: str | None = server.get("closed")
        self._conversation = Conversation()
        self._turn = threading.Lock()  # Three threads use the conversation.
        self._views: dict[str, str] = {}  # by id: how to show a reply, if not as JSON
        self._unsent: queue.SimpleQueue[_TypedLine | Message] = queue.SimpleQueue()
        self._pairing = lines.Pairing()

    @property
    def running(self) -> int:
        return len(self._conversation.open)

    def questions(self) -> list[Message]:
        """The elicitations that wait for the person, oldest first."""
        with self._turn:
            waiting = self._conversation.questions.values()
            return [question for question in waiting if question.method == "elicitation/create"]

    def daemon_is_there(self) -> bool:
        try:
            self._control.ask("servers/list")
        except McpdError:
            return False
        return True

    def submit(self, text: str) -> None:
        with self._turn:
            if text.startswith(("{", "[")):
                self._submit_json(text)
                return
            first, *rest = input_line.split(text)
            request = self._conversation.request("tools/call")
            self._unsent.put(_TypedLine(jsontext.Verbatim(request.id), first, rest))

    def _submit_json(self, text: str) -> None:
        data = text.encode("utf-8", "surrogateescape")
        for message in list(MessageReader("the input").feed(data, final=True)):
            if message.direction != TO_SERVER:
                continue
            if message.lacks_id:
                message.id = self._conversation.new_id()
            if message.is_request:
                if message.id in self._conversation.open:
                    raise McpdError(f"a request with the id {message.id} is still running")
                self._views.pop(message.id or "", None)
            self._unsent.put(self._conversation.sent(message))

    def answer(self, question: Message, result: dict[str, object]) -> None:
        with self._turn:
            self._unsent.put(self._conversation.answer(question.id or "", result=result))

    def cancel(self) -> None:
        """Ends all of this client's calls or, if there are none, its listens."""
        with self._turn:
            for id in list(self._conversation.open or self._conversation.listens):
                self._unsent.put(self._conversation.cancel(id))

    def write(self) -> NoReturn:
        while True:
            item = self._unsent.get()
            message = self._request(item) if isinstance(item, _TypedLine) else item
            if message:
                self.add(lines.from_event(self._pairing.event(time.time(), lines.YOU, message)))
                self._connection.send(message.outgoing())

    def _request(self, line: _TypedLine) -> Message | None:
        """None if there is nothing to send, or if it was cancelled while the tools were listed."""
        try:
            request = self._interpret(line)
        except (McpdError, OSError) as error:
            self._say(str(error), lines.ERROR)
            request = None
        with self._turn:
            if not request:
                self._conversation.cancel(line.id)
            return request if line.id in self._conversation.open else None

    def _interpret(self, line: _TypedLine) -> Message | None:
        """A tool of that name wins over the console's own words."""
        is_method = "/" in line.first or line.first == "ping"
        is_own_word = is_method or line.first in ("help", "?", *_LISTS)
        if not is_own_word or self._is_tool(line.first):
            return self._tool_call(line)
        if is_method:
            params = {"params": input_line.params(line.rest)} if line.rest else {}
            if line.first.startswith("notifications/"):
                self._unsent.put(Message.build(method=line.first, **params))
                return None
            return Message.build(id=line.id, method=line.first, **params)
        if line.first in _LISTS:
            self._views[line.id] = line.first
            return Message.build(id=line.id, method=f"{line.first}/list")
        self._say(_HELP)
        return None

    def _is_tool(self, word: str) -> bool:
        params = {"name": self._name, **caller()}
        try:
            # The method fetches the list, and fails if a list came that lacks the tool.
            self._control.ask("tools/arguments", **params, tool=word, texts={})
        except McpdError:
            return False
        tools = self._control.ask("tools/cached", **params)["tools"]
        return any(tool.get("name") == word for tool in tools)

    def _tool_call(self, line: _TypedLine) -> Message:
        if any(word.endswith("@-") for word in line.rest if "=" not in word.removesuffix(":=@-")):
            raise McpdError("key@- reads stdin, which is this console; name a file")
        given = requests.gather(line.rest, None)
        params = requests.call_params(self._control, self._name, line.first, given, warn=self._say)
        params.pop("task", None)  # The console follows no task.
        params["_meta"] = {"progressToken": line.id}
        self._views[line.id] = lines.TEXT
        return Message.build(id=line.id, method="tools/call", params=params)

    def _say(self, text: str, style: str = lines.PLAIN) -> None:
        self.add(lines.remark(time.time(), text, style))

    def read(self) -> NoReturn:
        while True:
            message = Message(self._connection.receive(), TO_CLIENT)
            event = self._pairing.event(time.time(), lines.YOU, message)
            if message.is_response:
                self.add(*lines.answer(event, self._views.pop(message.id or "", lines.JSON)))
            elif message.is_request or self.admits():
                self.add(lines.from_event(event))
            with self._turn:
                self._conversation.received(message)
