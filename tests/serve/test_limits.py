"""A client that does not read, or never comes back, costs little and not for long."""

import http.client
import json

import psutil
import pytest
from serve_support import Legacy, Modern, Serve, hello
from support import is_alive, reason_of, text_of, wait_for


def test_a_listener_that_does_not_read_is_cut_off(mcpd):
    mcpd.puppet()
    with Serve(mcpd) as serve:
        slow, without_stream = Legacy(serve), Legacy(serve)
        unread = slow.get()
        process = psutil.Process(serve.process.pid)
        at_first = most = process.memory_info().rss
        params = {"level": "error", "data": "x" * 1_000_000}
        line = json.dumps({"jsonrpc": "2.0", "method": "notifications/message", "params": params})
        (mcpd.folder / "line").write_text(f"{line}\n")
        talker = mcpd.wire()
        for _ in range(20):
            talker.call("shell", command="cat line line line line line")
            talker.heard.clear()
            list(without_stream.ask("ping"))  # Its reply follows all those lines.
            most = max(most, process.memory_info().rss)

        assert most - at_first < 60 << 20, "of 100 MB for each of two sessions"
        assert "did not read its response" in serve.errors.read_text()
        assert slow.ask("ping").status == 404
        with pytest.raises((ConnectionError, http.client.IncompleteRead)):
            unread.response.read()

        # One large message is not the fault of its reader.
        (mcpd.folder / "line").write_text(line.replace("x" * 1000, "x" * 17_000) + "\n")
        *_, logged, reply = without_stream.call("shell", command="cat line")
        assert (len(logged["params"]["data"]), text_of(reply)) == (17_000_000, "done")
        assert text_of(without_stream.call("echo", message="unharmed").last()) == "unharmed"


def test_whoever_stalls_or_stays_away_is_dropped_in_time(mcpd):
    mcpd.puppet(share="none")
    limits = {
        "gateway.SESSION_TIMEOUT": 2,
        "streams.WRITE_TIMEOUT": 0.2,
        "streams.KEEP_ALIVE_INTERVAL": 0.1,
        "posts.BODY_TIMEOUT": 1,
    }
    with Serve(mcpd, limits=limits) as serve:
        listener = Legacy(serve)
        news = listener.get()
        assert news.response.readline() == b":\n"

        legacy = Legacy(serve)
        pids = [
            json.loads(text_of(client.call("about").last()))["pid"]
            for client in (legacy, Modern(serve))
        ]
        unfinished = serve.http(b"{", {"Content-Length": "100"})
        stalled = listener.call("big", size=20_000_000)

        wait_for(lambda: "did not read its response" in serve.errors.read_text())
        with pytest.raises((ConnectionError, http.client.IncompleteRead)):
            stalled.response.read()
        assert unfinished.status == 408
        wait_for(lambda: not any(map(is_alive, pids)), "the abandoned sessions' processes to end")
        assert legacy.ask("ping").status == 404
        assert "result" in listener.ask("ping").last()


def test_the_session_that_is_idle_longest_makes_room(mcpd):
    mcpd.puppet()
    with Serve(mcpd, limits={"gateway.MAX_SESSIONS": 3}) as serve:
        listening, older, newer = (Legacy(serve) for _ in range(3))
        listening.get()
        newest = Legacy(serve)
        assert older.ask("ping").status == 404
        newer.get()
        newest.get()
        refused = serve.http(hello())
        assert (refused.status, reason_of(refused.last())) == (503, "overloaded")
        assert "result" in listening.ask("ping").last()


def test_all_unread_responses_share_one_budget(mcpd):
    mcpd.puppet()
    with Serve(mcpd, limits={"streams.MAX_HELD": 35_000_000}) as serve:
        clients = [Legacy(serve), Modern(serve)]
        unread = []
        for client in clients * 3:
            unread.append(client.call("big", size=10_000_000))
            assert unread[-1].status == 200
        wait_for(lambda: serve.errors.read_text().count("did not read its response") == 3)
        for oldest in unread[:3]:
            with pytest.raises((ConnectionError, http.client.IncompleteRead)):
                oldest.response.read()
        assert [len(text_of(newest.last())) for newest in unread[3:]] == [10_000_000] * 3
        for client in clients:
            assert text_of(client.call("echo", message="unharmed").last()) == "unharmed"
