"""The console: an input line, above which the traffic scrolls into the terminal's own history."""

import asyncio
import signal
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import ConditionalCompleter, ThreadedCompleter
from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.formatted_text import FormattedText
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output

from mcpd.cli import output
from mcpd.cli.console import lines
from mcpd.cli.console.feeds import LogFeed, TrafficFeed
from mcpd.cli.console.input_line import PrivateHistory, ToolCompleter
from mcpd.cli.console.own_client import OwnClient
from mcpd.cli.ui import form
from mcpd.client.conversation import Message
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError
from mcpd.wire.protocol import DECLINED

_REFRESH = 0.05
_HELP = "Type TOOL key=value, JSON or help. Tab completes, Ctrl-C cancels, Ctrl-D detaches."


class Console:
    def __init__(self, name: str) -> None:
        self._name = name
        self._client = OwnClient(name)
        self._traffic = TrafficFeed(name, self._client.client)
        self._log = LogFeed(name)
        self._failure: Exception | None = None
        self._dialogue: tuple[Message, form.Form] | None = None
        self._field = ""  # the dialogue's prompt
        self._draft = ""  # what was being typed when the dialogue began
        screen = create_output()
        if isinstance(screen, Vt100_Output):
            screen.enable_cpr = False  # it would ask for the cursor's place after every line
        self._session: PromptSession[None] = PromptSession(
            self._prompt,
            history=PrivateHistory(name),
            completer=ConditionalCompleter(
                ThreadedCompleter(ToolCompleter(name)), Condition(lambda: not self._dialogue)
            ),
            complete_while_typing=False,
            key_bindings=self._keys(),
            erase_when_done=True,
            output=screen,
        )
        self._buffer, self._app = self._session.default_buffer, self._session.app

    def run(self) -> None:
        self._say(self._client.closed or "", lines.ERROR)
        self._say(_HELP, lines.DIM)
        for job in (self._client.read, self._client.write, self._traffic.follow, self._log.follow):
            threading.Thread(target=self._work, args=[job], daemon=True).start()
        try:
            self._session.prompt(pre_run=self._begin, set_exception_handler=False)
        except EOFError:  # the terminal has closed
            return
        if self._failure:
            raise self._explained(self._failure)
        output.note(f"detached from {self._name}")

    def _work(self, job: Callable[[], NoReturn]) -> None:
        try:
            job()
        except Exception as error:
            self._failure = self._failure or error

    def _explained(self, failure: Exception) -> Exception:
        """Removing a server and stopping the daemon both just close the connections."""
        if not isinstance(failure, McpdError):
            return failure
        if self._client.daemon_is_there():
            return McpdError(f"{self._name} was removed or replaced", "server_unavailable")
        return McpdError("the daemon has stopped", "daemon_exited")

    def _begin(self) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._leave)
        self._app.create_background_task(self._refresh())

    def _leave(self) -> None:
        if not self._app.is_done:
            self._app.exit()

    async def _refresh(self) -> None:
        shown = None
        try:
            while not self._failure:
                self._attend_to_questions()
                self._print_news()
                if shown != (shown := self._prompt()):
                    self._app.invalidate()
                await asyncio.sleep(_REFRESH)
            self._print_news()
        except Exception as error:
            self._failure = error
        self._leave()

    def _print_news(self) -> None:
        news = [*self._log.take(), *self._traffic.take(), *self._client.take()]
        if not news:
            return
        width = self._app.output.get_size().columns - 1
        news.sort(key=lambda line: line.time)
        fragments = [part for line in news for part in [*line.fitted(width), ("", "\n")]]
        # Not `run_in_terminal`: it leaves raw mode for a moment, in which a Ctrl-D would be lost.
        self._app.renderer.erase()
        self._app.print_text(FormattedText(fragments))
        self._app.invalidate()

    def _say(self, text: str, style: str = lines.PLAIN) -> None:
        if text:
            self._client.add(lines.remark(time.time(), text, style))

    def _prompt(self) -> FormattedText:
        if self._dialogue:
            return FormattedText([("bold ansiyellow", self._field)])
        running = f" ({count} running)" if (count := self._client.running) else ""
        return FormattedText([("bold ansigreen", self._name), (lines.DIM, running), ("", "> ")])

    # Keys

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()
        keys.add("enter", filter=~is_searching)(self._on_enter)
        keys.add("c-c", filter=~is_searching)(self._on_interrupt)
        keys.add("<sigint>")(self._on_interrupt)
        keys.add("c-d", filter=Condition(lambda: not self._buffer.text))(self._on_end)
        return keys

    def _on_enter(self, event: KeyPressEvent) -> None:
        text = self._buffer.text
        is_kept = bool(text) and not text[0].isspace() and not self._dialogue
        self._buffer.reset(append_to_history=is_kept)
        if self._dialogue:
            self._say(self._field + text)
            self._continue_dialogue(text)
        elif text.strip():
            try:
                self._client.submit(text.strip())
            except McpdError as error:
                self._say(str(error), lines.ERROR)

    def _on_interrupt(self, event: KeyPressEvent) -> None:
        if self._dialogue:
            self._end_dialogue({"action": "cancel"})
        elif not self._client.running and self._buffer.text:
            self._buffer.reset()
            return
        self._client.cancel()

    def _on_end(self, event: KeyPressEvent) -> None:
        if self._dialogue:
            self._end_dialogue(DECLINED)
        else:
            self._leave()

    # Questions

    def _attend_to_questions(self) -> None:
        questions = self._client.questions()
        if self._dialogue and self._dialogue[0] not in questions:
            self._say("the question was withdrawn", lines.DIM)
            self._end_dialogue(None)
        if questions and not self._dialogue:
            params = jsontext.loads(questions[0].fields.get("params", "{}"))
            self._dialogue = (questions[0], form.fill(params, self._say))
            self._draft = self._buffer.text
            self._buffer.reset()
            self._continue_dialogue(None)

    def _continue_dialogue(self, text: str | None) -> None:
        assert self._dialogue
        dialogue = self._dialogue[1]
        try:
            self._field = next(dialogue) if text is None else dialogue.send(text)
        except StopIteration as end:
            self._end_dialogue(end.value)

    def _end_dialogue(self, result: dict[str, object] | None) -> None:
        if self._dialogue and result:
            self._client.answer(self._dialogue[0], result)
        self._dialogue = None
        self._buffer.reset()
        self._buffer.insert_text(self._draft)
