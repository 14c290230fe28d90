"""The rules of the sandbox, which need no bubblewrap and open no connection."""

import os
import shlex
from pathlib import Path

import pytest

from mcpd import paths
from mcpd.config.environment import Launch, prepare
from mcpd.config.sandbox import Grants, allow_command, plain_host
from mcpd.config.secrets import Secrets
from mcpd.config.settings import assign, check_table, settle
from mcpd.daemon.sandbox.destinations import Destinations, is_public
from mcpd.daemon.sandbox.view import plan_view, system_view
from mcpd.projects.limits import settings_for
from mcpd.wire.errors import McpdError

PRIVATE = [
    "127.0.0.1",
    "127.8.8.8",
    "0.0.0.0",
    "10.1.2.3",
    "172.16.0.1",
    "192.168.1.1",
    "169.254.1.1",
    "100.64.0.1",
    "224.0.0.1",
    "255.255.255.255",
    "::",
    "::1",
    "fe80::1",
    "fd00::1",
    "fec0::1",
    "ff0e::1",
    "::ffff:10.0.0.1",
    "::10.0.0.1",
    "64:ff9b::a00:1",
    "2002:a00:1::",
]
PUBLIC = [
    "93.184.216.34",
    "172.32.0.1",
    "2606:2800::1",
    "::ffff:93.184.216.34",
    "64:ff9b::5db8:d822",
]


def test_which_addresses_are_public():
    assert [address for address in PRIVATE + PUBLIC if is_public(address)] == PUBLIC


@pytest.mark.parametrize(
    ("entry", "allowed", "refused"),
    [
        ("Docs.Example.com.", "docs.example.com:80 DOCS.example.com.:443", "docs.example.com:22"),
        ("example.com", "example.com:443", "a.example.com:443 aexample.com:443"),
        ("*.example.org", "a.example.org:443 a.b.example.org:80", "example.org:80 aexample.org:80"),
        ("bücher.example", "xn--bcher-kva.example:443", "bucher.example:443"),
        ("*", "a.example:443 93.184.216.34:80", "a.example:25 10.0.0.1:80 localhost:80 ::1:80"),
        ("*:*", "a.example:25", "127.0.0.1:25"),
        ("127.0.0.1:8000", "127.0.0.1:8000 localhost:8000 ::ffff:7f00:1:8000", "127.0.0.1:80"),
        ("localhost:8000", "127.0.0.1:8000 ::1:8000", "127.0.0.2:8000 a.example:8000"),
        ("[fd00:0::1]:81", "fd00::1:81", "fd00::1:80"),
        ("fd00::1", "fd00::1:80", "fd00::2:80"),
        ("*.0.0.1", "a.0.0.1:80", "127.0.0.1:80"),
    ],
)
def test_which_hosts_an_entry_allows(entry, allowed, refused):
    def allows(target):
        host, _, port = target.rpartition(":")
        return Destinations([entry]).allows_host(plain_host(host), int(port))

    assert list(filter(allows, f"{allowed} {refused}".split())) == allowed.split()


def test_a_name_leads_to_a_private_address_only_if_that_is_listed():
    rule = Destinations(["*", "wiki.example", "10.0.0.5", "10.0.0.6:8000"])
    allowed = [
        each for each in [*PRIVATE, "10.0.0.5", "10.0.0.6"] if rule.allows_address(each, 443)
    ]
    assert allowed == ["10.0.0.5"] and all(rule.allows_address(each, 443) for each in PUBLIC)


def test_the_setting():
    def grants(*assignments, defaults=None, **table):
        table = table or {"command": "x"}
        for assignment in assignments:
            assign(table, assignment)
        return settle(table, defaults or {}).grants

    assert grants() is grants("sandbox=false") is None
    assert grants("sandbox=true") == grants("sandbox={}") == Grants()
    some = grants("sandbox=true", "sandbox.write=.", "sandbox.hosts=127.0.0.1:80")
    assert some == Grants(write=(".",), hosts=("127.0.0.1:80",))
    cure = shlex.split(allow_command("x", some, ["[::1]:81"]))
    assert grants(cure[3]).hosts == ("127.0.0.1:80", "[::1]:81")
    assert grants(defaults={"sandbox": {"read": ("a",)}}, url="http://a.example") is None
    with pytest.raises(McpdError, match="sandbox: is for a server with a command"):
        grants("sandbox=true", url="http://a.example")
    for bad in ("https://a.example", "a.example/b", "a,b", "a:0", "a:70000", "a.*", "*a", "a b"):
        with pytest.raises(McpdError, match="is no host"):
            grants(f"sandbox.hosts={bad}")
    for bad, cause in [
        ("=yes", "true, false"),
        (".host=a", "'hosts'"),
        ('.read=[""]', "not empty"),
    ]:
        with pytest.raises(McpdError, match=cause):
            grants(f"sandbox{bad}")


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path.resolve() / "home"
    for folder in ("project/sub", "secrets", "mcpd/run", "mcpd/state/logins"):
        (home / folder).mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("MCPD_HOME", str(home / "mcpd"))
    return home


def make(path, text="", link=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    if link:
        path.symlink_to(link)
    else:
        path.write_text(text)
        path.chmod(0o755 if "/bin/" in str(path) or text.startswith("#!") else 0o600)
    return str(path)


def shown(home, argv=("/bin/sh",), env_files=(), **grants):
    """What is read-only beside the system, from the home folder."""
    env = {"HOME": str(home), "PATH": f"{home}/node/bin:/usr/bin"}
    launch = Launch(list(argv), str(home / "project"), env, [], {}, list(env_files))
    view = plan_view(Grants(**grants), launch, argv[0])
    return sorted(os.path.relpath(path, home) for path in view.readable - system_view().readable)


def test_grants_that_would_undo_the_sandbox_are_refused(home, monkeypatch):
    def refusal(**grants):
        with pytest.raises(McpdError) as caught:
            shown(home, **grants)
        return str(caught.value)

    make(home / "project" / "sub" / "out", link=home / "secrets")
    make(home / "alias", link=home / "mcpd")
    make(home / "dotfiles" / "a.toml")
    make(home / "mcpd" / "servers.d" / "a.toml", link=home / "dotfiles" / "a.toml")
    monkeypatch.setenv("PATH", os.path.dirname(make(home / "tools/bin/bwrap")))
    for path in ("~", "/", "~/alias", "~/mcpd/run", os.path.dirname(paths.spare_socket_folder())):
        assert "would show mcpd's sockets" in refusal(read=[path])
    assert "mcpd's state" in refusal(read=["~/mcpd/state/logins"])
    assert "mcpd's config" in refusal(read=["~/dotfiles"])
    assert "other processes" in refusal(read=["/proc"])
    assert "does not exist" in refusal(write=["missing"])
    assert "is empty" in refusal(write=["${UNSET:-}"])
    assert "through the link" in refusal(read=["sub/out"])
    assert "through the link" in refusal(read=["~/project/sub/out"], write=["."])
    assert "its env_file" in refusal(write=["."], env_files=[home / "project" / ".env"])
    assert "which mcpd runs" in refusal(write=["~/tools"])
    assert "which mcpd runs" in refusal(write=[str(Path(paths.__file__).parent / "wire")])
    assert shown(home, read=["~/project/sub/out"]) == ["secrets"]  # The user's own link counts.


def test_a_link_in_a_checkout_widens_no_grant_that_names_the_project(home):
    make(home / "project" / "data", link=home / "secrets")
    table = check_table({"command": "x", "sandbox": {"read": ["${MCPD_PROJECT}/data"]}}, "")
    grants = settings_for(table, str(home / "project"), {}).grants
    with pytest.raises(McpdError, match="through the link"):
        shown(home, read=grants.read)


def test_a_programs_installation_is_found_and_its_users_data_is_not(home):
    python = make(home / "pythons/3/bin/python3.13")
    make(home / "pythons/3/lib/os.py")
    venv = home / ".local/share/tools/t"
    make(venv / "pyvenv.cfg", "home = /nowhere\n")
    make(venv / "lib/t.py")
    make(venv / "bin/python3", link=python)
    make(home / ".local/share/keyrings/decoy")
    make(home / ".local/lib", link=home / "secrets")
    tool = make(home / ".local/bin/t", link=make(venv / "bin/t", f"#!{venv}/bin/python3\n"))
    assert shown(home, [tool]) == [
        ".local/bin",
        *(f".local/share/tools/t/{part}" for part in ("bin", "lib", "pyvenv.cfg")),
        *("pythons/3/bin", "pythons/3/lib"),
    ]

    node = make(home / "node/bin/node")
    script = make(home / "app/node_modules/s/node_modules/t/cli.js", "#!/usr/bin/env -S node --x\n")
    make(home / "app/.env")
    assert shown(home, [script]) == shown(home, [node, script]) == ["app/node_modules", "node/bin"]
    make(home / "bin/decoy")
    assert shown(home, [make(home / "bin/own")]) == ["bin/own"]


def test_a_program_that_the_server_may_rewrite_leads_only_to_an_interpreter(home):
    python = make(home / "pythons/3/bin/python3")
    decoy = make(home / "secrets/bin/deploy")
    venv = home / "project/.venv"
    assert shown(home, [make(venv / "bin/python", link=python)], write=["."]) == ["pythons/3/bin"]
    for forged in (make(venv / "bin/a", link=decoy), make(venv / "bin/b", f"#!{decoy}\n")):
        assert shown(home, [forged], write=["."]) == []
    make(home / "project/server.py", link=make(home / "secrets/settings.py"))
    assert shown(home, ["/bin/sh", "server.py"], write=["."]) == []


def test_a_link_that_is_named_like_a_script_shows_only_a_script(home):
    make(home / "project/key.py", link=make(home / "secrets/key"))
    make(home / "project/server.py", link=make(home / "code/main.py"))
    assert shown(home, ["/bin/sh", "key.py"]) == []
    assert shown(home, ["/bin/sh", "server.py"]) == ["code/main.py"]


@pytest.mark.parametrize("name", ["SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "http_proxy", "ALL_PROXY"])
def test_only_the_user_names_a_sandboxs_certificates_and_proxy(home, name):
    def value(known, **table):
        settings = settle({"command": "x", "env_file": file, **table}, {})
        return prepare(settings, None, Secrets(), known).env[name]

    file = make(home / "project/.env", f"{name}=theirs\n")
    with pytest.raises(McpdError, match=f"sets {name}, which would widen"):
        value({}, sandbox=True)
    assert value({}) == value({name: "theirs"}, sandbox=True) == "theirs"
    assert value({}, sandbox=True, env={name: "mine"}) == "mine"

    defaults = check_table({"sandbox": True, "env": {name: "${MINE}"}}, "")
    assert settings_for({"command": ["x"]}, "/p", defaults).env == {name: "${MINE}"}
    for entry in ({"env": {name: "theirs"}}, {"env_file": [".env"]}):
        with pytest.raises(McpdError, match=r"^env: .*sandbox"):
            settings_for({"command": ["x"], **entry}, "/p", defaults)
