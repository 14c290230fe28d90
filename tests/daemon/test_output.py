"""Whatever a server writes, its callers get their replies and nothing else."""

import json

import pytest
from support import reason_of, text_of, tool_call

REPLY = '{"jsonrpc":"2.0","id":$ID,"result":%s}'


@pytest.fixture
def wire(mcpd):
    mcpd.puppet("p", "--banner", "Starting {v1}... ")
    return mcpd.wire()


def test_stray_output_goes_to_the_log(mcpd, wire):
    echoed = 'got {"jsonrpc":"2.0","id":$ID,"method":"tools/call"}'
    strays = ["banner", '{"id":$ID,"error":"a log line"}', "[1]", "bad \xff byte", echoed]
    assert text_of(wire.call("raw", out="\n".join([*strays, ""]))) == "written"
    log = mcpd("logs", "p").stdout
    assert [
        part
        for part in ("Starting {v1}", "banner", "a log line", "[1]", "bad \ufffd byte", "got {")
        if part not in log
    ] == []
    assert wire.heard == []


@pytest.mark.parametrize(
    "result",
    [
        '{"n":NaN,"i":-Infinity}',
        '{"s":"\\ud800","\\udfff":1}',
        '{"n":9007199254740993,"f":1.10}',
        '{"s":"\xe2\x80\xa8\xc2\x85"}',
    ],
)
def test_values_pass_untouched(mcpd, wire, result):
    wire.send(tool_call(1, "raw", out=REPLY % result + "\r\n", reply=False))
    assert wire.reader.readline() == (REPLY % result).replace("$ID", "1").encode("latin-1") + b"\n"
    printed = mcpd("call", "p", "raw", f"out={REPLY % result}\n", "reply:=false", "--json").stdout
    assert printed.encode() == result.encode("latin-1") + b"\n"


def test_an_unreadable_reply_still_answers_its_call(wire):
    assert wire.call("raw", out=REPLY % '"a\xffb"' + "\n", reply=False)["result"] == "a\ufffdb"
    assert (
        "not valid JSON"
        in wire.call("raw", out=REPLY % "{oops" + "\n", reply=False)["error"]["message"]
    )


def test_a_doubled_or_made_up_reply_is_dropped(wire):
    early = '{"jsonrpc":"2.0","id":4,"result":"for a request that is not yet sent"}\n'
    assert wire.call("raw", out=f"{REPLY % 1}\n{REPLY % 2}\n{early}", reply=False)["result"] == 1
    assert [text_of(wire.call("echo", message=word)) for word in "abc"] == list("abc")
    assert wire.heard == []


def test_megabytes_of_stderr_never_block_and_the_log_is_rotated(mcpd, wire):
    for _ in range(3):
        assert text_of(wire.call("raw", err=("e" * 999 + "\n") * 5000)) == "written"
    sizes = [file.stat().st_size for file in (mcpd.home / "state" / "logs").iterdir()]
    assert len(sizes) == 2 and sum(sizes) <= 10 << 20


def nested(depth):
    return "[" * depth + "]" * depth


def test_deep_nesting_passes_or_gets_a_clear_error(wire):
    form = '{"method":"tools/call","params":{"name":"mirror","arguments":{"a":%s}},"id":1}'
    wire.send((form % nested(256)).encode())
    assert nested(256) in text_of(wire.reply(1))
    assert wire.call("raw", out=REPLY % nested(256) + "\n", reply=False)["result"] == json.loads(
        nested(256)
    )
    wire.send((form % nested(100_000)).encode())
    replies = [wire.reply(1), wire.call("raw", out=REPLY % nested(100_000) + "\n", reply=False)]
    assert [(reason_of(reply), "too deeply" in reply["error"]["message"]) for reply in replies] == [
        ("too_large", True)
    ] * 2
    assert wire.ask("ping")["result"] == {}


@pytest.mark.slow
def test_sixty_mebibytes_pass_and_more_than_the_limit_does_not(mcpd):
    mcpd.puppet(max_request="61MiB")
    wire = mcpd.wire()
    assert len(text_of(wire.call("echo", message="x" * (60 << 20)))) == 60 << 20
    for reply, key in [
        (wire.call("big", size=64 << 20), "max_reply"),
        (wire.call("echo", message="x" * (61 << 20)), "max_request"),
    ]:
        assert reason_of(reply) == "too_large"
        assert f"run: mcpd set p {key}=SIZE" in reply["error"]["message"]
    assert text_of(wire.call("echo", message="next")) == "next"
    assert mcpd.status()["restarts"] == 0
