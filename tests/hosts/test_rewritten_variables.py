"""A rewritten entry's variables, from the host to the server."""

import json

from support import PUPPET, text_of


def test_a_changed_key_takes_effect_when_the_host_restarts(mcpd):
    file = mcpd.folder / "home/.gemini/settings.json"
    file.parent.mkdir()
    entry = {"command": PUPPET[0], "args": PUPPET[1:], "env": {"KEY": "saved", "WHERE": "$REGION"}}
    file.write_text(json.dumps({"mcpServers": {"p": entry}}))
    mcpd("import", "gemini", "--rewrite")
    mcpd("daemon", "start")

    def seen_by_the_server(**entry_env):
        host = mcpd.connect("p", env=entry_env)
        host.initialize()
        env = json.loads(text_of(host.call("about")))["env"]
        host.close()
        return env["KEY"], env["WHERE"]

    assert seen_by_the_server(REGION="eu") == ("saved", "eu")
    assert seen_by_the_server(REGION="us", KEY="changed") == ("changed", "us")
    assert mcpd.json("call", "p", "about", env={"KEY": "a shell's"})["env"]["KEY"] == "saved"


def test_each_window_keeps_its_directory_and_the_variables_that_it_hands_on(mcpd):
    file = mcpd.folder / "home/.qwen/settings.json"
    file.parent.mkdir()
    file.write_text(json.dumps({"mcpServers": {"p": {"command": PUPPET[0], "args": PUPPET[1:]}}}))
    mcpd("import", "qwen", "--rewrite")
    for name in ("shop", "blog"):
        (project := mcpd.folder / name).mkdir()
        host = mcpd.connect("p", cwd=project, env={"AWS_PROFILE": name})
        host.initialize()
        seen = json.loads(text_of(host.call("about")))
        assert (seen["cwd"], seen["env"]["AWS_PROFILE"]) == (str(project), name)
