"""Roots and handshakes, which only a client's messages tell."""

import json
from pathlib import Path

import pytest
from sharing_support import WITNESS, Host, differs, projects
from support import MODERN_META, M, is_alive, json_lines, request, text_of, tool_call, wait_for

A, B = ["file:///a"], ["file:///b"]
UI = {"extensions": {"example/ui": {}}}


def host(mcpd, *arguments, options=(), **more):
    return Host(mcpd, "w", *options, "--", *WITNESS, *arguments, **more)


@pytest.mark.parametrize(("share", "modern"), [("auto", False), ("auto", True), ("cwd", False)])
def test_a_server_that_asks_for_roots_gets_each_clients(mcpd, share, modern):
    options = ["--set", f"share={share}"]
    hosts = [
        host(mcpd, "--roots", "--legacy", options=options, roots=roots, modern=modern)
        for roots in (A, B, A, None)
    ]
    in_a, in_b, in_a_too, without = map(Host.call, hosts)
    assert (in_a["roots"], in_b["roots"], in_a_too["pid"]) == (A, B, in_a["pid"])
    assert "roots" not in without["handshake"]["capabilities"]
    wait_for(lambda: ["roots" in names for names in differs(mcpd)] == [True] * 3)


def test_changed_roots_reach_a_lone_clients_process_and_move_one_that_shares(mcpd):
    first, second = (host(mcpd, "--roots", roots=A) for _ in range(2))
    shared = first.call()["pid"]
    assert second.call()["pid"] == shared
    for each, roots in ((second, B), (first, ["file:///c"])):
        each.roots = roots
        each.wire.send({"jsonrpc": "2.0", "method": "notifications/roots/list_changed"})
        assert each.call()["roots"] == roots
    assert first.call()["pid"] == shared != second.call()["pid"]


@pytest.mark.parametrize("modern", [False, True])
def test_a_server_that_first_asks_during_a_call_stays_with_that_caller(mcpd, modern):
    first, second = (host(mcpd, "--legacy", roots=roots, modern=modern) for roots in (A, B))
    shared = second.call()["pid"]
    asked = first.call("roots")
    assert (asked["pid"], asked["roots"]) == (shared, A)
    assert second.call("roots")["roots"] == B
    assert first.call("roots")["roots"] == A and first.call()["pid"] == shared


def test_a_lone_client_without_roots_leaves_one_process(mcpd):
    assert host(mcpd, "--roots").call()["roots"] is None
    wait_for(lambda: differs(mcpd) == [[]])


@pytest.mark.parametrize("modern", [False, True])
@pytest.mark.parametrize("capabilities", [{}, UI])
def test_a_host_without_roots_waits_for_one_start_in_a_new_project(mcpd, modern, capabilities):
    a, b = projects(mcpd, "a", "b")
    host(mcpd, "--roots", "--legacy", cwd=a, roots=A).call()
    starts = mcpd("logs", "w").stdout.count("started, pid")
    in_b = host(mcpd, "--roots", "--legacy", cwd=b, modern=modern, capabilities=capabilities).call()
    assert in_b["cwd"] == str(b) and "roots" not in in_b["handshake"]["capabilities"]
    assert mcpd("logs", "w").stdout.count("started, pid") == starts + 1


def test_roots_with_the_same_uris_are_the_same_whatever_they_are_called(mcpd):
    plain, named = (host(mcpd, "--roots", roots=A) for _ in range(2))
    named.answer = lambda method: {"roots": [{"uri": A[0], "name": "mine"}]}
    assert plain.call()["pid"] == named.call()["pid"]


def test_each_process_is_greeted_with_its_first_clients_own_handshake(mcpd):
    able, *unable = (host(mcpd, capabilities=c) for c in ({"elicitation": {}}, UI, UI))
    modern = host(mcpd, modern=True, capabilities=UI)
    assert able.call("greet")["name"] == "Ada"
    first, second = (each.call("greet") for each in unable)
    assert "name" not in first and first["pid"] == second["pid"]
    assert first["handshake"] == {
        "protocolVersion": "2025-11-25",
        "capabilities": UI,
        "clientInfo": {"name": "test", "version": "1"},
    }
    result = modern.call("modern")
    assert (result["is_modern"], result["calls"]) == (True, 1)
    assert differs(mcpd) == [["handshake"]] * 3
    assert mcpd("logs", "w").stdout.count("started, pid") == 3


def test_a_host_that_gives_up_the_modern_era_gets_a_legacy_process(mcpd):
    prober = host(mcpd, modern=True)
    prober.wire.initialize()
    prober.modern = False
    assert prober.call()["is_modern"] is False
    wait_for(lambda: mcpd.status("w")["instances"] == 1)


@pytest.mark.parametrize("flag", ["--legacy", "--dies-of-discover"])
def test_that_a_server_lacks_the_modern_era_is_found_out_once(mcpd, flag):
    for cwd in projects(mcpd, "a", "b"):
        assert host(mcpd, flag, cwd=cwd, modern=True).call()["is_modern"] is False
        mcpd("daemon", "stop")
    assert mcpd("logs", "w").stdout.count(" a discover") == 1


@pytest.mark.parametrize("words", [["server.py"], ["-m", "server"]])
@pytest.mark.parametrize("is_saved", [False, True])
def test_the_era_of_one_checkouts_script_says_nothing_of_anothers(mcpd, words, is_saved):
    old, new = projects(mcpd, "old", "new")
    source = Path(WITNESS[1]).read_text()
    (old / "server.py").write_text("import sys; sys.argv.append('--legacy')\n" + source)
    (new / "server.py").write_text(source)
    command = [WITNESS[0], *words]
    if is_saved:
        mcpd.configure(w={"command": command, "share": "auto", "autostart": False})
    for cwd in (old, new):
        seen = Host(mcpd, "w", *([] if is_saved else ["--", *command]), cwd=cwd, modern=True).call()
        assert seen["is_modern"] == (cwd == new)


def test_rm_forgets_that_a_server_lacks_the_modern_era(mcpd):
    for _ in range(2):
        modern = host(mcpd, "--legacy", modern=True)
        assert modern.call()["is_modern"] is False
        modern.leave()
        log = mcpd.status("w")["log"]
        mcpd("rm", "w")
    assert Path(log).read_text().count("refused a discover") == 2


def test_a_server_that_refuses_initialize_and_exits_is_started_as_modern(mcpd):
    mcpd("new", "w", "--", *WITNESS, "--dies-of-initialize")
    assert mcpd.json("call", "w", "about")["is_modern"]


def test_a_shell_starts_a_server_in_its_own_era(mcpd):
    a, b = projects(mcpd, "a", "b")
    mcpd.configure(w={"command": WITNESS, "share": "auto", "autostart": False})
    assert mcpd.json("call", "w", "modern", cwd=a)["is_modern"]
    greeting = {"protocolVersion": "2025-11-25", "capabilities": {}}
    messages = (request(1, "initialize", greeting), tool_call(2, "about"))
    replies = json_lines(mcpd("send", "w", *map(json.dumps, messages), cwd=b).stdout)
    assert json.loads(text_of(replies[1]))["is_modern"] is False


def test_a_shells_call_that_needs_the_modern_era_is_sent_again_and_runs_once(mcpd):
    legacy = host(mcpd)
    shared = legacy.call()["pid"]
    result = mcpd.json("call", "w", "modern")
    assert (result["is_modern"], result["calls"]) == (True, 1)
    assert legacy.call()["pid"] == mcpd.json("call", "w", "about")["pid"] == shared
    assert legacy.call("modern")["code"] == -32021


def test_under_all_an_error_names_its_cure(mcpd):
    mcpd("new", "w", "--", *WITNESS)
    assert "mcpd set w share=auto" in Host(mcpd, "w").call("greet")["message"]
    assert "mcpd set w share=auto" in Host(mcpd, "w", modern=True).call("modern")["message"]
    assert mcpd.status("w")["instances"] == 1


@pytest.mark.parametrize("share", ["all", "auto", "cwd", "none"])
def test_a_label_keeps_a_process_to_itself_until_it_is_killed(mcpd, share):
    (elsewhere,) = projects(mcpd, "elsewhere")
    mcpd("new", "w", "--set", f"share={share}", "--", *WITNESS)
    first = mcpd.json("call", "w", "about", "--session", "x")
    others = [mcpd.json("call", "w", "about", *label) for label in ([], ["--session", "y"])]
    again = mcpd.json("call", "w", "about", env={"MCPD_SESSION": "x"}, cwd=elsewhere)
    assert (again["pid"], again["calls"]) == (first["pid"], 2)
    assert first["pid"] not in [other["pid"] for other in others]
    mcpd("kill", "w", "--session", "x")
    assert not is_alive(first["pid"]) and is_alive(others[1]["pid"])


@pytest.mark.parametrize("name", ["p", "@all"])
@pytest.mark.parametrize("share", ["none", "auto"])
def test_a_host_that_would_pool_its_chats_is_sent_to_the_legacy_era_under_none(mcpd, name, share):
    mcpd.puppet(share=share)
    capabilities = {"extensions": {"codex/connection-lease": {}}}
    meta = MODERN_META | {M + "clientCapabilities": capabilities}
    assert "result" in mcpd.connect(name).ask("server/discover", {"_meta": MODERN_META})
    codex = mcpd.connect(name)
    reply = codex.ask("server/discover", {"_meta": meta})
    if share == "auto":
        assert "result" in reply
        return
    assert reply["error"]["code"] == -32601
    codex.initialize(**capabilities)
    assert codex.ask("tools/list")["result"]["tools"]


def test_a_member_under_none_still_joins_a_group_that_is_pooled_already(mcpd):
    capabilities = {"extensions": {"codex/connection-lease": {}}}
    params = {"_meta": MODERN_META | {M + "clientCapabilities": capabilities}}
    codex = mcpd.connect("@all")
    assert "result" in codex.ask("server/discover", params)
    mcpd.puppet(share="none")
    wait_for(lambda: codex.ask("tools/list", params)["result"]["tools"])
