"""Installs a later wheel over a running mcpd, upgrades, and checks that nothing was lost.

It is a script, so that it can run under a real systemd too. It takes the `bin` of an installation,
the later wheel, and `service` to have the daemon run by the service.
"""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from support import MODERN_META, PUPPET, SERVERS, Wire, everything, outside, request, text_of
from web_support import listening

programs, wheel = map(Path, sys.argv[1:3])
os.chdir(Path.home())
del os.environ["PYTHONPATH"]  # With it, the installation would run the checkout's mcpd.


def mcpd(*words, stream="stdout"):
    done = subprocess.run([programs / "mcpd", *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, (words, done.stdout, done.stderr)
    return getattr(done, stream).strip()


def connect(name):
    pipe = subprocess.PIPE
    process = subprocess.Popen([programs / "mcpd", "connect", name], stdin=pipe, stdout=pipe)
    return Wire(process.stdout, process.stdin)


def processes():
    servers = json.loads(mcpd("ls", "--json"))
    found = {"daemon": json.loads(mcpd("daemon", "status", "--json"))["pid"]}
    for name in [each["name"] for each in servers]:
        status = json.loads(mcpd("status", name, "--json"))
        found[name] = [each["pid"] for each in status["processes"]], status["restarts"]
        entries = map(json.loads, mcpd("capture", name).splitlines())
        own = [each["message"].get("method") for each in entries if each["client"] == "mcpd"]
        found[name, "handshakes"] = own.count("initialize") + own.count("server/discover")
    return found


def read_graph(host, tool, meta):
    return text_of(host.ask("tools/call", {"name": tool, "arguments": {}} | meta))


def run(stack):
    if "service" in sys.argv:
        mcpd("service", "install")
    stack.callback(mcpd, "daemon", "stop")
    memory = outside("node/node_modules/.bin/mcp-server-memory")
    mcpd("new", "memory", "--env", f"MEMORY_FILE_PATH={Path.home()}/graph", "--", memory)
    entities = [{"name": "Ada", "entityType": "person", "observations": []}]
    mcpd("call", "memory", "create_entities", f"entities:={json.dumps(entities)}")
    browser = [outside("../browser/node_modules/.bin/playwright-mcp"), "--headless", "--isolated"]
    browser += ["--no-sandbox", "--executable-path", shutil.which("chromium")]
    mcpd("new", "web", "--", *browser)
    evaluate = ("call", "web", "browser_evaluate", "--session", "work")
    mcpd(*evaluate, "function=() => { document.title = 'typed ' + 'before' }")
    remotes = {"legacy": "sdk-1.30", "modern": "fastmcp"}
    for name, python in remotes.items():
        command = outside(f"{python}/bin/python"), SERVERS / "web_server.py"
        port = stack.enter_context(listening(*command))
        mcpd("new", name, "--url", f"http://127.0.0.1:{port}/mcp")
    mcpd("new", "everything", "--", *everything())
    mcpd("new", "p", "--", *PUPPET)
    mcpd("new", "tasks", "--", outside("fastmcp/bin/python"), SERVERS / "fastmcp_jobs.py")

    eras = {"legacy": {}, "modern": {"_meta": MODERN_META}}
    routes = {"memory": "read_graph", "@all": "memory__read_graph"}
    hosts = {(name, era): connect(name) for name in routes for era in eras}
    for (name, era), host in hosts.items():
        if era == "legacy":
            host.initialize()
        else:
            wanted = eras[era] | {"notifications": {"toolsListChanged": True}}
            host.send(request("listen", "subscriptions/listen", wanted))
            host.expect("notifications/subscriptions/acknowledged")
        assert "Ada" in read_graph(host, routes[name], eras[era])
    subscriber = connect("legacy")
    subscriber.initialize()
    assert "result" in subscriber.ask("resources/subscribe", {"uri": "note://a"})

    uv = Path(sys.executable).with_name("uv")
    install = [uv, "pip", "install", "-q", "--no-cache", "--no-index", "--no-deps", wheel]
    subprocess.run([*install, "--compile-bytecode", "--python", programs / "python"], check=True)
    assert "`mcpd daemon upgrade`" in mcpd("daemon", "status", stream="stderr")
    jobs = {
        mcpd("call", "p", "wait", f"path={Path.home()}/gate", "--detach"): "released",
        mcpd("call", "tasks", "double", "number=21", "seconds=12", "--detach"): "42",
        mcpd("call", "everything", "simulate-research-query", "topic=bees", "--detach"): "bees",
    }
    before = processes()
    for host in hosts.values():
        host.ask("ping")
        host.heard.clear()

    assert json.loads(mcpd("daemon", "upgrade", "--json"))["version"] == "99.0.0"

    assert processes() == before
    assert "typed before" in mcpd(*evaluate, "function=() => document.title")
    for (name, era), host in hosts.items():
        assert "Ada" in read_graph(host, routes[name], eras[era])
        assert host.heard == []
    assert text_of(subscriber.call("touch")) == "touched"
    assert subscriber.expect("notifications/resources/updated")["params"]["uri"] == "note://a"
    assert "eu" in mcpd("call", "modern", "route", "region=eu")
    Path("gate").touch()
    for job, result in jobs.items():
        assert result in mcpd("job", "wait", job)
    if "service" in sys.argv:
        show = ["systemctl", "--user", "show", "mcpd", "-p", "MainPID,NRestarts,ActiveState"]
        unit = set(subprocess.check_output(show, text=True).split())
        assert unit == {f"MainPID={before['daemon']}", "NRestarts=0", "ActiveState=active"}
        assert b"WATCHDOG_USEC" in Path(f"/proc/{before['daemon']}/environ").read_bytes()
    for host in (subscriber, *hosts.values()):
        host.close()


with ExitStack() as stack:
    run(stack)
