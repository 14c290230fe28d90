"""What tells a host's windows apart is no reason for another process. Anything else is."""

import pytest

from mcpd.config.settings import settle
from mcpd.daemon.sharing import modes
from mcpd.daemon.sharing.process_key import differences
from mcpd.daemon.sharing.profile import Caller, Definition, Origin

PATH = "/usr/bin:/bin"


def codex_path(folder):
    return f"/u/.codex/tmp/arg0-linux/codex-arg0{folder}:/opt/codex/vendor/codex-path:{PATH}"


def key(own, is_saved=False, **table):
    environment = {"HOME": "/u", "PATH": PATH} | own
    settings = settle({"command": "s", "share": "auto"} | table, {})
    definition = Definition(settings=settings, origin=Origin.CONNECT, inherited=environment)
    caller = Caller(cwd="/p", environment=environment, entry_variables=frozenset(own), is_host=True)
    return modes.profile_for(Definition(settings=settings) if is_saved else definition, caller).key


# As seen with Codex 0.177, Copilot CLI 1.0, opencode 1.19 and Qwen Code 0.24.
@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("PATH", codex_path("VYLu0N"), codex_path("q8Zz1a")),
        ("COPILOT_AGENT_SESSION_ID", "f81dccea", "0b1e77a2"),
        ("OPENCODE_PID", "2755", "2801"),
        ("QWEN_CODE_MESSAGING_TOKEN", "4f2a", "9c0d"),
        ("VSCODE_GIT_IPC_AUTH_TOKEN", "4f2a", "9c0d"),
        ("TMUX_PANE", "%1", "%2"),
        ("PWD", "/p", "/link/to/p"),
    ],
)
def test_two_windows_of_one_host_are_twins(name, first, second, is_saved):
    keys = [key({name: value}, is_saved, pass_env="*") for value in (first, second)]
    assert keys[0] == keys[1]


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize(
    "name", ["AWS_PROFILE", "PATH", "CODEX_HOME", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_PROJECT_DIR"]
)
def test_any_other_variable_counts_unless_it_is_ignored(name, is_saved):
    keys = [key({name: value}, is_saved, pass_env="*") for value in "ab"]
    assert differences(*keys) == {f"env.{name}"}
    keys = [key({name: value}, is_saved, pass_env="*", ignore_env=f"{name[:3]}*") for value in "ab"]
    assert keys[0] == keys[1]


@pytest.mark.parametrize(
    ("added", "name", "value"),
    [
        ({"PATH": codex_path("VYLu0N")}, "PATH", f"/opt/tools:{PATH}"),
        ({"PATH": codex_path("VYLu0N")}, "CODEX_HOME", "/u/work"),
        ({"GEMINI_CLI": "1"}, "GEMINI_CLI_HOME", "/u/work"),
        ({"OPENCODE_PID": "2755"}, "OPENCODE_CONFIG", "/u/work.json"),
        ({"GIT_CONFIG_VALUE_0": "explicit"}, "GIT_CONFIG_VALUE_0", "all"),
    ],
)
def test_what_an_entry_sets_counts_though_it_looks_like_the_hosts(added, name, value):
    assert differences(key(added), key(added | {name: value})) == {f"env.{name}"}


def test_a_saved_server_counts_only_what_it_takes():
    table = {"pass_env": ["AWS_*"], "args": ["${REGION:-eu}", "${PWD}"]}
    first = key({"AWS_PROFILE": "a", "REGION": "a", "PWD": "a", "OTHER": "a"}, True, **table)
    second = key({"AWS_PROFILE": "b", "REGION": "b", "PWD": "b", "OTHER": "b"}, True, **table)
    assert differences(first, second) == {"env.AWS_PROFILE", "env.REGION", "env.PWD"}


@pytest.mark.parametrize(
    ("table", "first", "second"),
    [
        ({"args": ["${REGION}"], "env": {"REGION": "eu"}}, {"REGION": "us"}, {}),
        ({"env": {"API_KEY": "saved"}, "entry_env": ["API_KEY"]}, {"API_KEY": "saved"}, {}),
        ({"pass_env": ["PATH"]}, {"PATH": "/tmp/codex-arg0x:/bin"}, {"PATH": "/bin"}),
        ({"pass_env": ["*"], "env": {"REGION": "eu"}}, {"REGION": "us"}, {}),
    ],
)
def test_a_value_that_a_saved_server_would_not_see_is_no_difference(table, first, second):
    assert key(first, True, **table) == key(second, True, **table)


def test_a_remote_server_has_no_directory_and_reads_only_the_variables_that_it_names():
    def remote(cwd, **environment):
        table = {"url": "http://127.0.0.1/", "headers": {"K": "${KEY}"}, "share": "auto"}
        definition = Definition(
            settings=settle(table | {"cwd": cwd}, {}), origin=Origin.CONNECT, inherited=environment
        )
        return modes.profile_for(definition, Caller(cwd=cwd, is_host=True)).key

    assert remote("/a", KEY="1", OTHER="a") == remote("/b", KEY="1", OTHER="b")
    assert differences(remote("/a", KEY="1"), remote("/a", KEY="2")) == {"env.KEY"}
