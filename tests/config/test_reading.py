"""Config and env files in, settings out."""

import codecs
import os

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpd.config import files, loader, toml_editor
from mcpd.config.environment import prepare, read_env_file
from mcpd.config.secrets import Secrets
from mcpd.config.settings import Settings, assign, settle
from mcpd.config.variables import expand, literal
from mcpd.wire.errors import McpdError

EVERY_KEY = """
# café
[servers.s]
command = "npx"
args = ["-y", "sérveur"]
cwd = "~/work"
restart_on = "**/*.py"
env = { REGION = "${REGION:-eu}" }
env_file = "~/s.env"
env_command = { API_KEY = '''
pass show
s''' }
pass_env = "TERM_PROGRAM"
entry_env = ["REGION"]
autostart = false
idle_timeout = "2h"
restart = false
start_timeout = "500ms"
timeout = 1.5
probe_interval = "10m"
protocol = "2025-06-18"
client_capabilities = { sampling = {} }
forward_cancel = false
share = "cwd"
serialize = true
pin = true
roots = ["."]
allow_tools = ["get_*"]
deny_tools = "get_secret"
record = true
ignore_env = "DIRENV_*"
max_processes = 8
max_request = 1000
max_reply = "2MB"
capture_size = "1KiB"
max_memory = "1GiB"
sandbox = { write = ".", hosts = ["*.example.org"] }
"""
SETTINGS = Settings(
    command=("npx",),
    args=("-y", "sérveur"),
    cwd="~/work",
    restart_on=("**/*.py",),
    env={"REGION": "${REGION:-eu}"},
    env_file=("~/s.env",),
    env_command={"API_KEY": "pass show\ns"},
    pass_env=("TERM_PROGRAM",),
    entry_env=("REGION",),
    autostart=False,
    idle_timeout=7200,
    restart=False,
    start_timeout=0.5,
    timeout=1.5,
    probe_interval=600,
    protocol="2025-06-18",
    client_capabilities={"sampling": {}},
    forward_cancel=False,
    share="cwd",
    serialize=True,
    pin=True,
    roots=(".",),
    allow_tools=("get_*",),
    deny_tools=("get_secret",),
    record=True,
    ignore_env=("DIRENV_*",),
    max_processes=8,
    max_request=1000,
    max_reply=2_000_000,
    capture_size=1024,
    max_memory=1 << 30,
    sandbox={"read": (), "write": (".",), "hosts": ("*.example.org",)},
)
SAVED_AS = {
    "clean": str.encode,
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no last newline": lambda text: text.rstrip().encode(),
}


@pytest.fixture
def load(tmp_path):
    def load(content):
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / "config.toml").write_bytes(data)
        return {name: saved.settings for name, saved in loader.load(tmp_path).servers.items()}

    return load


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_key_however_the_file_was_saved(load, form):
    assert load(SAVED_AS[form](EVERY_KEY)) == {"s": SETTINGS}


def test_every_key_can_be_a_default(load):
    assert load(EVERY_KEY.replace("[servers.s]", "[servers.s]\n[defaults]")) == {"s": SETTINGS}
    given, default = map(msgspec.structs.asdict, (SETTINGS, Settings()))
    untried = {key for key in given if given[key] == default[key]}
    assert untried == {"url", "headers", "oauth"}
    remote = load("""
        defaults = { url = "http://localhost", headers = { A = "b" }, oauth = { client_id = "c" } }
        servers.s = {}
    """)["s"]
    assert all(getattr(remote, key) for key in untried)


def test_the_defaults(load):
    s = load("servers.s.command = ['a', 'b']")["s"]
    assert (s.argv, s.cwd, s.protocol, s.share) == (("a", "b"), "", "auto", "all")
    assert (s.idle_timeout, s.start_timeout, s.timeout, s.probe_interval) == (0, 60, 600, 60)
    assert (s.autostart, s.restart, s.forward_cancel) == (True, True, True)
    assert (s.serialize, s.record) == (False, False)
    assert (s.roots, s.allow_tools, s.deny_tools) == ((), ("*",), ())
    assert s.client_capabilities == {"elicitation": {"form": {}, "url": {}}, "sampling": {}}
    assert (s.max_request, s.max_reply, s.capture_size) == (10**7, 64 << 20, 16 << 20)


def test_a_servers_own_keys_beat_the_defaults(load):
    s = load("""
        defaults = { timeout = 1, env = { A = "d", B = "d" }, env_command = { C = "d" } }
        servers.s = { command = "x", timeout = 2, env = { B = "own", C = "own" } }
    """)["s"]
    assert (s.timeout, s.env, s.env_command) == (2, {"A": "d", "B": "own", "C": "own"}, {})


def test_bare_values_keep_their_spelling(load):
    s = load("""[servers.s]
        command = ["uvx", "--python", 3.10]
        args = [8080, 1E3]
        env = { V = 1.10, ON = true, DAY = 2026-01-31 }
        protocol = 2025-06-18
        timeout = 1e2
    """)["s"]
    assert s.argv == ("uvx", "--python", "3.10", "8080", "1E3")
    assert s.env == {"V": "1.10", "ON": "true", "DAY": "2026-01-31"}
    assert (s.protocol, s.timeout) == ("2025-06-18", 100)


def test_set_keeps_that_spelling_also_once_saved(tmp_path):
    table = {"command": "x"}
    for assignment in ("args=[3.10]", "env={V=1.10}", "env.W=007", "timeout=0.5", "roots=/a b"):
        assign(table, assignment)
    loader.save(tmp_path, "s", table)
    s = loader.load(tmp_path).servers["s"].settings
    assert s == settle(table, {})
    assert (s.args, s.env) == (("3.10",), {"V": "1.10", "W": "007"})
    assert (s.timeout, s.roots) == (0.5, ("/a b",))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[servers.s]\ncommand = x\n", "invalid TOML: Invalid value (at line 2, column 11)"),
        ("[servers.s]\nargs = [\n'a',\n", "(at the end, line 3)"),
        ("[servers.s]\n[servers.s]\n", "twice (at line 2"),
        (b"[servers.s]\ncommand = 'caf\xe9'", "line 2 is not valid UTF-8; save the file as UTF-8"),
        ("[servers.s]\ncommand =\xa0'x'", "column 10): there is a no-break space"),
        ("[servers.s]\ncommand = “x”", "there is a left double quotation mark"),
        ("[server.s]", "server: unknown section; did you mean 'servers'?"),
        ("[[servers]]", "servers: must be a table"),
        ("servers.s = 'x'", "servers.s: must be a table"),
        ("[servers.'a b']\ncommand = 'x'", "'a b' is no server name"),
        ("[servers.my.own]\ncommand = 'x'", 'a name with a dot needs quotes: "my.own"'),
        ("[servers.s]", "servers.s.command: is missing"),
        ("[defaults]\ntimeot = 1", "defaults.timeot: unknown key; did you mean 'timeout'?"),
        ("servers.s.timeout = 'soon'", "servers.s.timeout: 'soon' is no duration"),
        ("servers.s.timeout = -1", "servers.s.timeout: '-1' is no duration"),
        ("servers.s.timeout = nan", "servers.s.timeout: 'nan' is no duration"),
        ("servers.s.max_reply = 'big'", "servers.s.max_reply: 'big' is no size"),
        ("servers.s.max_request = 0", "servers.s.max_request: must be more than 0"),
        ("servers.s.share = 'some'", "servers.s.share: must be one of all, auto, cwd, none"),
        ("servers.s.protocol = '2020-01-01'", "servers.s.protocol: must be one of auto, "),
        ("servers.s.restart = 'no'", "servers.s.restart: expected bool, got str"),
        ("servers.s.restart_on = '*.{py,txt}'", "restart_on: several patterns make a list"),
        ("servers.s.args = 'a b'", "servers.s.args: expected array, got str"),
        ("servers.s.env = ['A=b']", "servers.s.env: expected table, got array"),
        ("servers.s.env.A = ['b']", "servers.s.env: expected str, got array inside it"),
        ('servers.s.cwd = "a\\u0000"', "servers.s.cwd: holds a NUL character"),
        ("servers.s.client_capabilities.a.b = inf", "client_capabilities: holds a value that JSON"),
        ("servers.s.client_capabilities.a.b = 10:00:00", "holds a value that JSON cannot"),
        pytest.param("a = " + "[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_file_is_named_with_the_place_and_the_cause(load, tmp_path, content, message):
    with pytest.raises(McpdError) as caught:
        load(content)
    assert str(caught.value).startswith(f"{tmp_path}/config.toml: ")
    assert message in str(caught.value)


def test_a_name_defined_twice_names_both_files(load, tmp_path):
    loader.save(tmp_path, "s", {"command": "x"})
    with pytest.raises(McpdError, match=r"twice: in .*/config\.toml and in .*/servers\.d/s\.toml"):
        load("servers.s.command = 'y'")


def test_an_editors_leftovers_are_not_read(load, tmp_path):
    saved = loader.save(tmp_path, "s", {"command": "x"})
    for name in ("s.toml~", ".#s.toml", "._s.toml", "s.toml.bak"):
        saved.with_name(name).write_text("not TOML")
    assert list(load("")) == ["s"]


@pytest.mark.parametrize("name", ["config.toml", "servers.d"])
@pytest.mark.parametrize("target", ["gone", "itself"])
def test_what_cannot_be_read_is_not_taken_for_empty(tmp_path, name, target):
    (tmp_path / name).symlink_to(name if target == "itself" else target)
    with pytest.raises(McpdError, match=f"{name}: "):
        loader.load(tmp_path)


def test_a_named_pipe_is_refused_and_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "config.toml")
    with pytest.raises(McpdError, match=r"config\.toml: a named pipe"):
        loader.load(tmp_path)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    files.write_private(tmp_path / "file", b"old")
    with pytest.raises(TypeError):
        files.write_private(tmp_path / "file", "no bytes")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_edit_keeps_the_links_of_a_file_and_loses_no_other_edit(tmp_path, link):
    (real := tmp_path / "dotfile").write_text("a = 1\n")
    link(real, tmp_path / "file")
    first, second = (files.EditedFile(tmp_path / "file") for _ in range(2))
    first.write("a = 2\n")
    with pytest.raises(McpdError, match="file was edited meanwhile"):
        second.write("a = 3\n")
    assert real.read_text() == "a = 2\n" and real.samefile(tmp_path / "file")


def test_a_file_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "state").touch()
    with pytest.raises(McpdError, match=f"cannot write {tmp_path}/state/file: "):
        files.write_private(tmp_path / "state/file", b"")


@pytest.mark.parametrize("form", SAVED_AS)
def test_an_env_file_however_it_was_saved(tmp_path, form):
    text = """A=café\n\n# note\nexport B = "two\nlines" # note\nC='$x ${y}'\nD=a#b=c  \nE=\n"""
    (tmp_path / "env").write_bytes(SAVED_AS[form](text))
    values = {"A": "café", "B": "two\nlines", "C": "$x ${y}", "D": "a#b=c", "E": ""}
    assert read_env_file(tmp_path / "env") == values


@pytest.mark.parametrize(
    "line", [b"hunter2", b"B: hunter2", b'B="hunter2', b"B=hunter2\xe9", b"'B=C'=hunter2", b"B=\0"]
)
def test_a_bad_line_of_an_env_file_is_named_and_not_shown(tmp_path, line):
    (tmp_path / "env").write_bytes(b"A=12\n\n" + line + b"\n")
    with pytest.raises(McpdError, match="env: line 3 is not") as caught:
        read_env_file(tmp_path / "env")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("${A}/${A:-no}", "a/a"),
        ("${NO:-x y}|${NO:-}|${EMPTY}|${EMPTY:-x}", "x y|||x"),
        ("${NO:-${A}/b}|${A:-${NO}}|${NO:-${NO:-c}}", "a/b|a|c"),
        ("$A $${A} ${1} $$", "$A ${A} ${1} $$"),
        ("${TRICK}", "${A}"),
    ],
)
def test_variables(text, value):
    assert expand(text, {"A": "a", "EMPTY": "", "TRICK": "${A}"}, "args") == value


@pytest.mark.parametrize("text", ["${NO}", "${X:-${NO}}", "${NO:-${X:-${Y:-z}}}"])
def test_a_variable_that_cannot_be_expanded_is_named(text):
    with pytest.raises(McpdError, match=r"^args.* NO\b"):
        expand(text, {}, "args")


@given(st.text("${}:-A"))
def test_any_text_can_be_written_literally(text):
    assert expand(literal(text), {"A": "a"}, "args") == text


def test_each_layer_sees_and_beats_those_below(tmp_path):
    (tmp_path / "one").write_text("A=one\nB=one\nC=one")
    (tmp_path / "two").write_text("B=two")
    table = {"command": ["~/x", "${A} ${B} ${C}", "~"], "env": {"C": "${C}+own"}}
    settings = settle(table | {"cwd": str(tmp_path), "env_file": ["one", "two"]}, {})
    launch = prepare(settings, {"A": "inherited"}, Secrets())
    assert launch.argv == [os.path.expanduser("~/x"), "one two one+own", "~"]


def test_every_reader_of_toml_explains_a_fault_alike():
    with pytest.raises(McpdError, match=r"line 2, column 5.*left double quotation mark"):
        toml_editor.loads("a = 1\r\nb = \u201cx\u201d\r\n")
    assign(table := {}, "max_processes=" + "1" * 5000)
    with pytest.raises(McpdError, match="max_processes: expected int"):
        settle(table, {})
