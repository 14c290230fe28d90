"""One client script gets the same results directly and through mcpd, from two projects at once."""

import json
import subprocess
import sys

import pytest
from sharing_support import projects
from support import MCPD, ROOT, SERVERS, everything, outside

FILE_CALLS = [
    ["list_allowed_directories", {}],
    ["write_file", {"path": "PROJECT/new.txt", "content": "PROJECT"}],
    ["read_text_file", {"path": "own.txt"}],
    ["read_text_file", {"path": "PROJECT/../a/own.txt"}],
]


@pytest.fixture
def compare(mcpd):
    folders = projects(mcpd, "a", "b")
    for folder in folders:
        (folder / "own.txt").write_text(f"of {folder.name}")

    def run(command, calls, mode, roots, is_direct=False, prefix=""):
        python = outside("fastmcp/bin/python") if mode == "fastmcp" else sys.executable
        job = {"command": command, "calls": calls, "mode": mode, "roots": roots}
        job["prefix"] = prefix
        job |= {"projects": list(map(str, folders)), "awaits_roots": roots and is_direct}
        done = subprocess.run(
            [python, ROOT / "tests/sdk_clients/scripted.py"],
            input=json.dumps(job),
            env=mcpd.env,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def rewritten(command):
        file = mcpd.folder / "home/.qwen/settings.json"
        file.parent.mkdir()
        entry = {"command": command[0], "args": command[1:]}
        file.write_text(json.dumps({"mcpServers": {"imported": entry}}))
        mcpd("import", "qwen", "--rewrite")
        entry = json.loads(file.read_text())["mcpServers"]["imported"]
        assert "connect" in entry["args"]
        return [entry["command"], *entry["args"]]

    def call_in(folder, tool, values):
        words = [f"{key}:={json.dumps(value)}" for key, value in values.items()]
        words += ["--json", "--answer", json.dumps({"name": folder.name})]
        (folder / "src").mkdir(exist_ok=True)
        place = {"cwd": folder / "src", "env": {"AWS_PROFILE": folder.name}}
        result = mcpd.json("call", "imported", tool, *words, **place)
        texts = [block["text"] for block in result["content"]]
        return {"failed": bool(result.get("isError")), "text": texts}

    def compare(command, calls, mode="legacy", roots=False, from_shell=False):
        """Returns the texts of the direct results, project by project."""
        direct = run(command, calls, mode, roots, is_direct=True)
        assert run([MCPD, "connect", "s", "--", *command], calls, mode, roots) == direct
        assert run(rewritten(command), calls, mode, roots) == direct
        mcpd("rm", "s")
        assert run([MCPD, "connect", "@all"], calls, mode, roots, prefix="imported__") == direct
        if from_shell:
            mcpd("daemon", "stop")  # So the shell starts the processes.
            for folder, results in zip(folders, direct, strict=True):
                assert [call_in(folder, *call) for call in calls[:1]] == results[:1]
        return [[" ".join(each.get("text", ["error"])) for each in results] for results in direct]

    compare.folders = folders
    return compare


@pytest.mark.parametrize(
    ("argument", "roots", "mode"),
    [
        (".", False, "legacy"),
        ("wide", True, "legacy"),
        ("wide", True, "auto"),
        (None, True, "legacy"),
    ],
)
def test_server_filesystem(mcpd, compare, argument, roots, mode):
    arguments = {".": ["."], "wide": [str(mcpd.folder)], None: []}[argument]
    command = [outside("node/node_modules/.bin/mcp-server-filesystem"), *arguments]
    in_a, in_b = compare(command, FILE_CALLS, mode, roots)
    assert (in_a[2], in_a[3], in_b[2]) == ("of a", "of a", "of b")
    assert "Access denied" in in_b[3]


@pytest.mark.parametrize("arguments", [["--repository", "."], []])
def test_mcp_server_git(mcpd, compare, arguments):
    for folder in compare.folders:
        mcpd.shell(f"git init -q -b of-{folder.name} {folder}")
    calls = [["git_status", {"repo_path": path}] for path in (".", "PROJECT/../a")]
    command = [outside("sdk-1.30/bin/mcp-server-git"), *arguments]
    in_a, in_b = compare(command, calls, from_shell=True)
    assert "of-a" in in_a[0] and "of-b" in in_b[0]
    assert ("outside" if arguments else "of-a") in in_b[1]


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_a_server_that_reads_its_directory_and_a_variable_with_no_sign_of_either(compare, mode):
    command = [sys.executable, str(SERVERS / "two_questions.py")]
    found = compare(command, [["whereabouts", {}]], mode, from_shell=True)
    assert found == [[f"{folder} {folder.name}"] for folder in compare.folders]


def test_server_everything(compare):
    calls = [
        ["echo", {"message": "PROJECT"}],
        ["trigger-long-running-operation", {"duration": 0.5, "steps": 2}],
        ["trigger-elicitation-request", {}],
        ["trigger-sampling-request", {"prompt": "which project?"}],
    ]
    _, in_b = compare(everything(), calls)
    assert "Name: b" in in_b[2] and '"text": "b"' in in_b[3]


def test_a_fastmcp_server_with_a_required_task(compare):
    command = [outside("fastmcp/bin/python"), str(SERVERS / "fastmcp_jobs.py")]
    assert compare(command, [["double", {"number": 21}]], "fastmcp") == [["42"], ["42"]]


@pytest.mark.parametrize(("mode", "working"), [("auto", 0), ("legacy", 1)])
def test_a_python_server_with_both_kinds_of_question(compare, mode, working):
    command = [sys.executable, str(SERVERS / "two_questions.py")]
    in_a, in_b = compare(
        command, [["ask_by_result", {}], ["ask_by_request", {}]], mode, from_shell=mode == "auto"
    )
    assert (in_a[working], in_b[working]) == ("a", "b")
