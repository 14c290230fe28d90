"""Clients of both eras through `serve`: whose stream bears what, and what a session outlives."""

import json
import os
import signal

import pytest
from serve_support import Legacy, Modern, Serve
from support import PUPPET, M, cancellation, is_alive, reason_of, text_of, tool_call, wait_for

ACCEPT = {"action": "accept", "content": {"name": "Ada"}}
DEBUG = {M + "logLevel": "debug"}


def methods(messages):
    return [message.get("method") for message in messages]


def wait_for_calls(mcpd, count):
    wait_for(lambda: len(mcpd.journal(method="tools/call")) == count)


def test_a_legacy_session(mcpd):
    mcpd.puppet()
    with Serve(mcpd) as serve:
        client = Legacy(serve, version="2025-03-26", elicitation={})

        # A question and a log message come on the stream of their call, before its reply.
        asking = client.call("ask")
        answer = {"jsonrpc": "2.0", "id": asking.next()["id"], "result": ACCEPT}
        assert client.post(answer).status == 202
        assert json.loads(text_of(asking.last())) == [ACCEPT]
        assert methods(client.call("log", level="error")) == ["notifications/message", None]

        # What belongs to no call waits for the GET stream.
        assert methods(client.call("grow")) == [None]
        news = client.get()
        assert news.next()["method"] == "notifications/tools/list_changed"

        waiting = client.post(tool_call("w", "wait", {"progressToken": "w"}))
        wait_for_calls(mcpd, 4)
        *steps, _ = client.call("echo", {"progressToken": "e"}, steps=3)
        assert [step["params"]["progressToken"] for step in steps] == ["e"] * 3
        assert client.post(tool_call("w", "echo")).status == 400
        assert client.post(cancellation("w")).status == 202
        assert list(waiting) == []
        wait_for(lambda: mcpd.journal(method="notifications/cancelled"))

        batch = [tool_call(word, "echo", message=word) for word in ("a", "b")]
        batch += [tool_call("c", "wait"), cancellation("c")]
        (replies,) = client.post(json.dumps(batch).encode())
        assert {reply["id"]: text_of(reply) for reply in replies} == {"a": "a", "b": "b"}

        assert text_of(client.call("big", size=3_000_000).last()) == "x" * 3_000_000
        assert serve.http(None, client.headers, method="DELETE").status == 204
        assert list(news) == []
        assert client.ask("ping").status == 404
        wait_for(lambda: mcpd.status()["clients"] == 0)


@pytest.mark.parametrize("flags", [[], ["--modern"]], ids=["legacy server", "modern server"])
def test_a_modern_caller(mcpd, flags):
    mcpd.puppet("p", *flags)
    with Serve(mcpd) as serve:
        client = Modern(serve)
        listen = client.ask("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
        assert listen.next()["params"]["_meta"] == {M + "subscriptionId": "same"}
        assert methods(client.call("log", DEBUG, level="error")) == ["notifications/message", None]

        # The retry comes on another connection, and may even describe its client otherwise.
        state = client.call("ask").last()["result"]
        answers = dict.fromkeys(state["inputRequests"], ACCEPT)
        sealed = state["requestState"]

        def retry(text):
            params = {"name": "ask", "inputResponses": answers, "requestState": text}
            return Modern(serve, caller="renamed").ask("tools/call", params).last()

        for guess in (sealed.split(".", 2)[2], "0" * 32 + sealed[32:], sealed + " ", 7, "é"):
            assert retry(guess)["error"]["code"] == -32602
        assert json.loads(text_of(retry(sealed))) == [ACCEPT]

        # Equal ids and tokens do not mix, and a stream bears nothing of another call.
        release = mcpd.folder / "release"
        before = len(mcpd.journal(method="tools/call"))
        bystander = client.call("wait", DEBUG | {"progressToken": 1}, path=str(release))
        wait_for_calls(mcpd, before + 1)
        calls = {
            word: client.call("echo", {"progressToken": 1}, message=word, steps=2, delay=0.05)
            for word in ("one", "two")
        }
        for word, (*steps, reply) in calls.items():
            heard = [(step["params"]["progressToken"], step["params"]["message"]) for step in steps]
            assert (heard, reply["id"], text_of(reply)) == ([(1, word)] * 2, "same", word)
        client.call("log", DEBUG, level="error").last()
        assert methods(client.call("grow")) == [None]
        change = listen.next()
        assert change["method"] == "notifications/tools/list_changed"
        assert change["params"]["_meta"] == {M + "subscriptionId": "same"}
        release.touch()
        assert methods(bystander) == [None]
        assert "mcpd capture p" in serve.errors.read_text()

        # Hanging up cancels.
        before = len(mcpd.journal(method="tools/call"))
        abandoned = client.call("wait")
        wait_for_calls(mcpd, before + 1)
        abandoned.close()
        (cancelled,) = wait_for(lambda: mcpd.journal(method="notifications/cancelled"))
        assert cancelled["params"]["requestId"] == mcpd.journal(method="tools/call")[-1]["id"]


@pytest.mark.parametrize(("share", "processes"), [("none", 2), ("auto", 1)])
def test_a_modern_caller_keeps_its_process(mcpd, share, processes):
    mcpd.puppet(share=share)
    with Serve(mcpd, "p") as serve:
        pids = set()
        for caller in ("one", "two"):
            calls = [Modern(serve, caller=caller).call("about") for _ in range(5)]
            (pid,) = {json.loads(text_of(call.last()))["pid"] for call in calls}
            pids.add(pid)
        assert len(pids) == processes
        assert len(mcpd.journal(method="initialize")) <= processes + 1  # `new` started one.


def test_a_caller_that_gives_its_roots_is_warned_of(mcpd):
    mcpd.puppet("p", "--modern")
    with Serve(mcpd) as serve:
        for answer, warnings in ((ACCEPT, 0), ({"roots": []}, 1), ({"roots": []}, 1)):
            retry = {"name": "ask", "inputResponses": {"who": answer}}
            assert "result" in Modern(serve).ask("tools/call", retry).last()
            assert serve.errors.read_text().count("other windows") == warnings


def test_sessions_outlive_the_daemon(mcpd):
    mcpd.puppet()
    with Serve(mcpd) as serve:
        legacy, modern = Legacy(serve, elicitation={}), Modern(serve)
        assert "result" in legacy.ask("resources/subscribe", {"uri": "a://b"}).last()
        news = legacy.get()
        wanted = {"notifications": {"resourceSubscriptions": ["a://b"], "toolsListChanged": True}}
        listen = modern.ask("subscriptions/listen", wanted)
        listen.next()

        def wait_on_both_streams(method):
            for stream in (news, listen):
                assert method in (message.get("method") for message in stream)

        def check_restored():
            wait_on_both_streams("notifications/tools/list_changed")
            mcpd("call", "p", "touch", "uri=a://b")
            wait_on_both_streams("notifications/resources/updated")
            asking = legacy.call("ask")
            legacy.post({"jsonrpc": "2.0", "id": asking.next()["id"], "result": ACCEPT})
            assert json.loads(text_of(asking.last())) == [ACCEPT]

        in_flight = [legacy.call("wait"), modern.call("wait")]
        wait_for_calls(mcpd, 2)
        mcpd("daemon", "restart")
        for call in in_flight:
            assert reason_of(call.last()) in ("daemon_exited", "server_unavailable")
        check_restored()
        sent = [call["params"]["name"] for call in mcpd.journal(method="tools/call")]
        assert sent.count("wait") == 2


def test_with_several_calls_open_each_stream_bears_its_own_logs_and_questions(mcpd):
    mcpd.puppet()
    mcpd.puppet("other")
    mcpd.puppet("new", "--modern")
    with Serve(mcpd) as serve:
        # The members of a group tell the calls apart, and so does a modern server's question.
        legacy, modern = Legacy(serve, "@all", elicitation={}), Modern(serve, "@all")
        news = legacy.get()
        release = mcpd.folder / "release"
        bystanders = [legacy.call("p__wait", path=str(release))]
        bystanders.append(modern.call("p__wait", DEBUG, path=str(release)))
        wait_for_calls(mcpd, 2)
        logged = ["notifications/message", None]
        assert methods(legacy.call("other__log", level="error")) == logged
        assert methods(modern.call("new__log", DEBUG, level="error")) == logged
        for member in ("other", "new"):
            asking = legacy.call(f"{member}__ask")
            legacy.post({"jsonrpc": "2.0", "id": asking.next()["id"], "result": ACCEPT})
            assert json.loads(text_of(asking.last())) == [ACCEPT]
        release.touch()
        assert [methods(each) for each in bystanders] == [[None], [None]]
        serve.http(None, legacy.headers, name="@all", method="DELETE")
        assert not {"notifications/message", "elicitation/create"} & {*methods(news)}


def test_a_session_never_takes_the_definition_of_another_host(mcpd):
    def host(*flags):
        wire = mcpd.connect("p", "--", *PUPPET, *flags)
        assert "result" in wire.initialize()
        wire.close()
        wire.process.wait()

    host()
    with Serve(mcpd) as serve:
        clients = [Legacy(serve), Modern(serve)]
        assert all("result" in client.call("echo").last() for client in clients)
        mcpd("daemon", "stop")
        host("--modern")
        assert all("error" in client.call("echo").last() for client in clients)
        assert "result" in Legacy(serve).call("echo").last()
        host()
        assert all("result" in client.call("echo").last() for client in clients)


def test_a_request_brings_back_a_daemon_that_has_gone(mcpd):
    mcpd.configure(p={"command": PUPPET})
    with Serve(mcpd) as serve:
        client = Legacy(serve)
        mcpd("daemon", "stop")
        assert text_of(client.call("echo", message="after a stop").last()) == "after a stop"

        client.get()
        crashed = mcpd.daemon_pid()
        os.kill(crashed, signal.SIGKILL)
        wait_for(lambda: not is_alive(crashed) and mcpd.daemons(), "a daemon for the listener")
        assert text_of(client.call("echo", message="after a crash").last()) == "after a crash"


def test_a_group_is_served_like_a_server(mcpd):
    mcpd.puppet("old")
    mcpd.puppet("new", "--modern")
    with Serve(mcpd, "@all") as serve:
        legacy, modern = Legacy(serve, "@all", elicitation={}), Modern(serve, "%40all")
        news = legacy.get()
        for member in ("old", "new"):
            *steps, _ = modern.call(f"{member}__echo", {"progressToken": "t"}, steps=2)
            assert [step["params"]["progressToken"] for step in steps] == ["t", "t"]
            asked = modern.call(f"{member}__ask").last()["result"]
            retry = {
                "name": f"{member}__ask",
                "inputResponses": dict.fromkeys(asked["inputRequests"], ACCEPT),
                "requestState": asked["requestState"],
            }
            assert json.loads(text_of(modern.ask("tools/call", retry).last())) == [ACCEPT]
        assert Modern(serve, "old").call("echo").status == 404

        mcpd("daemon", "restart")
        assert "notifications/tools/list_changed" in (each.get("method") for each in news)
        asking = legacy.call("new__ask")
        legacy.post({"jsonrpc": "2.0", "id": asking.next()["id"], "result": ACCEPT})
        assert json.loads(text_of(asking.last())) == [ACCEPT]
