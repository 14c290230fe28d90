"""`mcpd set` changes a server's settings, all of them or none."""

import psutil
import pytest
from support import PUPPET

from mcpd.config.settings import assign, unassign
from mcpd.wire.errors import McpdError


def test_a_key_may_name_a_part_of_a_table():
    table = {"sandbox": True, "env": {"KEPT": "1"}}
    for assignment in (
        *("oauth.issuer=https://a.example/", "oauth.resource=false", "oauth.params.max_age=0"),
        *("oauth.params.a.b=c", 'sandbox.hosts=["a.example"]', "env.a.b=[1", "headers.X-A=true"),
    ):
        assign(table, assignment)
    for key in ("env.a.b", "env.ABSENT", "oauth.params.a.b", "env_command.ABSENT", "cwd"):
        unassign(table, key)
    assert table == {
        "sandbox": {"hosts": ["a.example"]},
        "env": {"KEPT": "1"},
        "oauth": {"issuer": "https://a.example/", "resource": False, "params": {"max_age": "0"}},
        "headers": {"X-A": "true"},
    }
    with pytest.raises(McpdError, match="did you mean 'timeout'"):
        unassign(table, "timeot")


def environment_of(mcpd, name):
    return psutil.Process(mcpd.status(name)["pid"]).environ()


def test_a_saved_server_takes_all_or_nothing_and_keeps_its_comments(mcpd):
    mcpd("add", "p", "--env", "OLD=1", "--", *PUPPET)
    file = mcpd.folder / mcpd.status()["file"]
    file.write_text(file.read_text() + "# mine\n")
    result = mcpd.json("set", "p", "env.NEW=2", "timeout=1.5", "--unset", "env.OLD", "--json")
    assert result["changed"] == ["env", "timeout"]
    environment, text = environment_of(mcpd, "p"), file.read_text()
    assert (environment["NEW"], "OLD" in environment) == ("2", False)
    assert text.startswith("# Saved by") and "# mine\n" in text and "timeout = 1.5" in text

    assert "timeot: unknown key" in mcpd("set", "p", "env.NEW=3", "timeot=1", status=2).stderr
    failed = mcpd("set", "p", "env.NEW=3", 'args=["-c", "exit(7)"]', status=3)
    assert "nothing was changed" in failed.stderr and "status 7" in failed.stderr
    assert (environment_of(mcpd, "p")["NEW"], file.read_text()) == ("2", text)
    assert "nothing changed" in mcpd("reload").stderr


def test_an_unsaved_server_keeps_what_was_set_in_the_next_daemon(mcpd):
    mcpd("new", "p", "--env", "OLD=1", "--", *PUPPET)
    mcpd("set", "p", "env.NEW=2", "--unset", "env.OLD")
    mcpd("daemon", "restart")
    mcpd("wait", "p")
    environment = environment_of(mcpd, "p")
    assert (environment["NEW"], "OLD" in environment) == ("2", False)


def test_a_failed_server_is_cured_in_steps_and_config_toml_is_left_to_the_user(mcpd):
    config = mcpd.folder / mcpd.env["MCPD_HOME"] / "config.toml"
    (config.parent / "servers.d").mkdir(parents=True)
    text = '[servers.mine]\ncommand = "x"\nautostart = false\n[servers.mine.env]\nA = "1"\n'
    config.write_text(text)
    broken = config.parent / "servers.d" / "p.toml"
    broken.write_text('[servers.p]\rcommand = ["${ONE}", "${TWO}"]\n')
    mcpd("start", "p", status=3)
    assert (
        "are kept. The server is not ready yet" in mcpd("set", "p", f"env.ONE={PUPPET[0]}").stderr
    )
    mcpd("set", "p", f"env.TWO={PUPPET[1]}")
    assert mcpd.status()["state"] == "ready"

    told = mcpd("set", "mine", "timeout=5", "env.A=2", status=2)
    assert told.stdout == '[servers.mine]\ntimeout = 5\n[servers.mine.env]\nA = "2"\n'
    assert str(config) in told.stderr and config.read_text() == text


def test_add_and_set_keep_the_link_by_which_the_shell_came(mcpd):
    link = mcpd.folder / "current"
    for version in ("v1", "v2"):
        (mcpd.folder / version / "sub").mkdir(parents=True)
    link.symlink_to("v1")
    shell = {"cwd": link, "env": {"PWD": str(link)}}
    mcpd("add", "p", "--", *PUPPET, **shell)
    mcpd("add", "q", "--", *PUPPET, env={"PWD": str(link)})  # A program has left PWD stale.
    mcpd("set", "q", "cwd=sub", **shell)
    link.unlink()
    link.symlink_to("v2")
    mcpd("restart", "p", "q")
    places = [mcpd.json("call", name, "about")["cwd"] for name in "pq"]
    assert places == [str(mcpd.folder / "v2"), str(mcpd.folder / "v2/sub")]


def test_one_grant_is_set_beside_those_of_the_default_sandbox(mcpd):
    (mcpd.home / "servers.d").mkdir(parents=True)
    (mcpd.home / "config.toml").write_text('[defaults]\nsandbox.read = "."\nautostart = false\n')
    (mcpd.home / "servers.d" / "p.toml").write_text('[servers.p]\ncommand = "true"\n')
    mcpd("set", "p", "sandbox.hosts=a.example")
    sandbox = mcpd.status("p")["sandbox"]
    assert (sandbox["read"], sandbox["hosts"]) == (["."], ["a.example"])

    (repo := mcpd.folder / "repo").mkdir()
    (repo / "mcpd.toml").write_text('[servers.q]\ncommand = "true"\n')
    mcpd("trust", cwd=repo)
    for wider in ("sandbox.hosts=a.example", "sandbox=false"):
        assert "under [defaults]" in mcpd("set", "q", wider, cwd=repo, status=2).stderr
    for other in ("sandbox=true", "timeout=5"):
        assert "mcpd trust" in mcpd("set", "q", other, cwd=repo, status=2).stderr
