import json
import signal
import subprocess

import pytest
from pty_support import Terminal
from support import wait_for


@pytest.fixture
def puppet(mcpd):
    mcpd.puppet()
    return mcpd


def test_text_gets_the_type_that_the_schema_names(puppet):
    words = [
        "text=01234",
        "count=007",
        "ratio=1.5",
        "flag=true",
        "maybe=null",
        "either=5",
        "items=[1]",
        "other=1",
    ]
    assert puppet.json("call", "p", "typed", *words) == {
        "text": "01234",
        "count": 7,
        "ratio": 1.5,
        "flag": True,
        "maybe": None,
        "either": "5",
        "items": [1],
        "other": "1",
    }


@pytest.mark.parametrize("text", ["1.10", "true", "@file", "a:=1", "a=b", "", "日本語"])
def test_what_follows_the_equals_sign_is_never_special(puppet, text):
    assert puppet.json("call", "p", "typed", f"text={text}") == {"text": text}


def test_exact_values_keep_their_digits(puppet):
    line = puppet("call", "p", "mirror", "a:=1.10", "--args", '{"b": 9007199254740993e0}').stdout
    assert '"arguments":{"b":9007199254740993e0,"a":1.10}' in line


def test_values_come_from_files_and_stdin(puppet):
    (puppet.folder / "note").write_text("café\n", encoding="utf-8-sig")
    assert puppet.json("call", "p", "typed", "text@note", "b@-", input="in") == {
        "text": "café\n",
        "b": "in",
    }
    assert puppet.json(
        "call", "p", "typed", "--args", "-", input='{"a":\r\n1}'.encode("utf-16")
    ) == {"a": 1}


def test_stdin_is_left_alone_unless_asked(puppet):
    loop = "printf 'a\\nb\\n' | while read word; do mcpd call p echo message=$word; done"
    assert puppet.shell(loop).stdout == "a\nb\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["q", "echo"], "no server is named 'q'"),
        (["p", "ecko"], "did you mean 'echo'?"),
        (["p", "typed", "count=1.5"], "count must be integer"),
        (["p", "typed", "count:={"], "line 1, column 2"),
        (["p", "typed", "oops"], "key=text"),
        (["p", "typed", "text@missing"], "missing: No such file"),
        (["p", "typed", "--args", "[]"], "must be a JSON object"),
        (["p", "typed", "--jsno"], "did you mean '--json'?"),
        (["p", "typed", "--timeout", "soon"], "no duration"),
        (["p", "typed", "--save", "/etc/passwd"], "--save takes a folder"),
        (["p"], "TOOL is missing"),
    ],
)
def test_bad_input_gets_one_message_and_sends_nothing(puppet, words, message):
    done = puppet("call", *words, status=2)
    assert message in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert not puppet.journal(method="tools/call")


def test_a_tools_error_goes_to_stderr_with_exit_1(puppet):
    done = puppet("call", "p", "fail", status=1)
    assert (done.stdout, done.stderr) == ("", "it failed\n")
    assert puppet.json("call", "p", "fail", "--json", status=1)["isError"] is True


def test_structured_content_is_printed_if_there_is_no_text(puppet):
    assert puppet.json(
        "call", "p", "result", 'value:={"content":[],"structuredContent":{"a":1}}'
    ) == {"a": 1}


def test_binary_blocks_are_saved_and_nothing_is_overwritten(puppet):
    value = json.dumps({"content": [{"type": "image", "mimeType": "image/png", "data": "AAH/"}]})
    assert puppet("call", "p", "result", f"value:={value}").stdout == "\0\1\udcff"
    for _ in range(2):
        puppet("call", "p", "result", f"value:={value}", "--save", "out")
    assert {file.name: file.read_bytes() for file in (puppet.folder / "out").iterdir()} == {
        "result-1.png": b"\0\1\xff",
        "result-2.png": b"\0\1\xff",
    }
    assert puppet("read", "p", "puppet://blob").stdout == "\0\1\udcff"


def test_a_large_reply_is_whole_in_a_pipe_and_quiet_in_a_closed_one(puppet):
    assert int(puppet.shell(f"mcpd call p big size={30 << 20} | wc -c").stdout) == (30 << 20) + 1
    done = puppet.shell(f"set -o pipefail; mcpd call p big size={1 << 20} | head -c 3")
    assert (done.stdout, done.stderr) == ("xxx", "")


def test_twenty_calls_at_once_each_get_their_own_answer(puppet):
    calls = [
        puppet.spawn("call", "p", "echo", f"message={n}", f"delay={(20 - n) / 100}")
        for n in range(20)
    ]
    assert [int(call.communicate()[0]) for call in calls] == list(range(20))
    assert len(puppet.journal(method="initialize")) == 1


def test_a_timeout_and_an_interrupt_cancel_the_call(puppet):
    call = puppet.spawn("call", "p", "wait", stdin=subprocess.DEVNULL)
    wait_for(lambda: puppet.journal(method="tools/call"))
    call.send_signal(signal.SIGINT)
    assert (call.wait(), call.stderr.read()) == (130, b"")
    wait_for(lambda: puppet.journal(method="notifications/cancelled"))
    assert "timed out" in puppet("call", "p", "wait", "--timeout", "2s", status=124).stderr
    wait_for(lambda: len(puppet.journal(method="notifications/cancelled")) == 2)


@pytest.mark.parametrize("era", [[], ["--modern"]])
def test_a_script_answers_or_declines_an_elicitation(mcpd, era):
    mcpd.puppet("p", *era)
    accepted = mcpd.json("call", "p", "ask", "--answer", '{"name":"n"}')
    assert accepted == [{"action": "accept", "content": {"name": "n"}}]
    declined = mcpd("call", "p", "ask")
    assert json.loads(declined.stdout) == [{"action": "decline"}]
    assert "--answer" in declined.stderr
    misspelt = mcpd("call", "p", "ask", "--answer", '{"nmae":"n"}', status=2)
    assert "did you mean 'name'" in misspelt.stderr and "nmae" not in str(mcpd.journal())


def test_a_tool_that_appears_is_found(puppet):
    puppet("call", "p", "grow")
    assert puppet("call", "p", "grown", "message=hi").stdout == "hi\n"


def test_lists_go_through_every_page(mcpd):
    mcpd.puppet("p", "--cursors", '["", "b"]')
    names = [tool["name"] for tool in mcpd.json("tools", "p", "--json")]
    assert {"echo", "typed", "mirror"} <= set(names) and len(set(names)) == len(names)
    assert "mcpd call p typed text=TEXT" in mcpd("tools", "p", "typed").stdout
    assert "did you mean 'typed'" in mcpd("tools", "p", "tyed", status=2).stderr


def test_a_cursor_that_repeats_is_an_error(mcpd):
    mcpd.puppet("p", "--cursors", '["a", "a"]')
    assert "loop" in mcpd("tools", "p", status=1).stderr
    done = mcpd("call", "p", "echo", "message=still")
    assert done.stdout == "still\n" and "the values went as text" in done.stderr


def test_json_and_bytes_come_from_files(puppet):
    (puppet.folder / "list").write_text("// two\r\n[1,\r\n\r\n2]\r\n", encoding="utf-8-sig")
    (puppet.folder / "object").write_text('{"text": "é"}', encoding="utf-16")
    (puppet.folder / "bytes").write_bytes(b"\0\1\xff")
    words = ["items:=@list", "--args", "@object", "--base64", "items[]=bytes", "items[]@-"]
    assert puppet.json("call", "p", "typed", *words, input="in") == {
        "text": "é",
        "items": [1, 2, "in", "AAH/"],
    }
    for words, message in [
        (["text:=@bytes"], "bytes"),
        (["text@bytes"], "--base64 text=bytes"),
        (["text@bytes", "--raw"], "--base64 text=bytes"),
        (["--args", "@list"], "must be a JSON object"),
        (["--base64", "bytes"], "KEY=FILE"),
        (["text@"], "text@ names no file"),
        (["text@-", "--answer", "-"], "only one argument can come from stdin"),
        (["--json", "--structured"], "give one of them"),
        (["--repo_path", "x"], "an argument is written repo_path=VALUE"),
        (["--detach", "--save", "out"], "give --save to `mcpd job wait`"),
    ]:
        done = puppet("call", "p", "typed", *words, status=2, input="")
        assert message in done.stderr and done.stderr.count("\n") == 1, words
    assert len(puppet.journal(method="tools/call")) == 1


def test_a_misspelt_key_sends_nothing_however_large_the_arguments_are(puppet):
    (puppet.folder / "large").write_text("x" * 100_000)
    for text in ("text=x", "text@large"):
        assert "'flag'" in puppet("call", "p", "typed", text, "Flag=1", status=2).stderr
        assert not puppet.journal(method="tools/call")
    done = puppet("call", "p", "typed", "text@large", "count=1", "items=a", "zebra=1")
    assert json.loads(done.stdout) == {
        "text": "x" * 100_000,
        "count": 1,
        "items": ["a"],
        "zebra": "1",
    }
    assert "lists no 'zebra'" in done.stderr
    unchecked = puppet("call", "p", "typed", "Flag=1", "--no-check")
    assert (unchecked.stdout, unchecked.stderr) == ('{"Flag": "1"}\n', "")


def test_no_part_of_a_result_is_lost(puppet):
    def call(*blocks, flags=(), status=0, **more):
        value = json.dumps({"content": blocks, **more})
        return puppet("call", "p", "result", f"value:={value}", *flags, status=status)

    line = {"type": "text", "text": "done"}
    file = {"type": "resource", "resource": {"uri": "a:b", "mimeType": "text/csv", "text": "a,b"}}
    blob = {"type": "resource", "resource": {"uri": "a:c", "blob": "AAH/"}}
    assert call(line, file).stdout == "done\na,b\n"
    assert call(line, file, flags=["--save", "out"]).stdout == "done\na,b\n"
    assert {f.name: f.read_text() for f in (puppet.folder / "out").iterdir()} == {
        "result-1.csv": "a,b"
    }
    assert call(blob).stdout == "\0\1\udcff"
    mixed = call(line, blob)
    assert mixed.stdout == "done\n" and "3 bytes; --save DIR" in mixed.stderr
    assert call(blob, isError=True, status=1).stdout == ""
    assert call(line, flags=["--structured"], structuredContent={"a": 1}).stdout == '{"a": 1}\n'
    lacking = call(line, flags=["--structured"], status=1)
    assert lacking.stdout == "" and lacking.stderr.endswith("but this:\ndone\n")


def test_raw_text_comes_back_byte_for_byte(puppet):
    for content in ("\ufeffa\r\nb", ""):
        assert puppet("call", "p", "echo", "message@-", "--raw", input=content).stdout == content
    assert puppet("call", "p", "echo", "message@-", input="\ufeff").stdout == "\n"


@pytest.mark.parametrize("era", [[], ["--modern"]])
def test_each_question_gets_its_own_answer_and_logs_are_shown_on_request(mcpd, era):
    mcpd.puppet("p", *era)
    answers = ["--answer", '{"name":"a"}', "--answer", '{"name":"b"}']
    heard = mcpd.json("call", "p", "ask", "rounds=3", *answers)
    assert [answer["content"]["name"] for answer in heard] == ["a", "b", "b"]
    assert mcpd("call", "p", "log", "level=error").stderr == ""
    assert mcpd("call", "p", "log", "level=debug", "-v").stderr == "[debug] debug\n"


def test_a_terminal_is_told_of_an_image_and_gets_none_of_its_bytes(puppet):
    value = json.dumps({"content": [{"type": "image", "mimeType": "image/png", "data": "QUJD"}]})
    with Terminal(puppet, "call", "p", "result", f"value:={value}") as terminal:
        terminal.ends()
        assert "image/png, 3 bytes; --save DIR" in terminal.text and "ABC" not in terminal.text
