"""Real servers do their work in a sandbox. They reach only sites of the test's own."""

import shutil
import subprocess
from pathlib import Path

import pytest
from sandbox_support import need_bubblewrap, site
from support import outside


@pytest.fixture(autouse=True)
def bubblewrap():
    need_bubblewrap()


@pytest.fixture
def project(mcpd):
    folder = Path(mcpd.env["HOME"], "project")
    folder.mkdir()
    return folder


def test_git_commits_in_its_project_as_the_user(mcpd, project):
    (project.parent / ".gitconfig").write_text("[user]\nname = Test User\nemail = t@example.com\n")
    subprocess.run(["git", "init", "-q", project], check=True)
    (project / "a").touch()
    git = outside("sdk-1.30/bin/mcp-server-git")
    mcpd("new", "git", "--set", "sandbox.write=.", "--", git, cwd=project)
    mcpd("call", "git", "git_add", "repo_path=.", 'files:=["a"]')
    mcpd("call", "git", "git_commit", "repo_path=.", "message=first")
    log = subprocess.check_output(["git", "log", "--format=%s %an %ce"], cwd=project, text=True)
    assert log == "first Test User t@example.com\n"


def test_the_file_server_gets_no_more_than_its_grant_whatever_its_arguments(mcpd, project):
    (project.parent / "decoy").write_text("decoy")
    command = [outside("node/node_modules/.bin/mcp-server-filesystem"), project.parent]
    mcpd("new", "files", "--set", "sandbox.write=.", "--", *command, cwd=project)
    mcpd("call", "files", "write_file", f"path={project}/a", "content=written")
    assert (project / "a").read_text() == "written"
    read = mcpd("call", "files", "read_text_file", f"path={project.parent}/decoy", status=1)
    assert "ENOENT" in read.stdout + read.stderr


def test_fetch_reaches_one_site_and_not_another(mcpd):
    command = [outside("../fetch/bin/mcp-server-fetch"), "--allow-private-ips"]
    with site() as listed, site() as unlisted:
        mcpd("new", "fetch", "--set", f"sandbox.hosts={listed.address}", "--", *command)
        page = mcpd("call", "fetch", "fetch", f"url=http://{listed.address}/", "raw=true").stdout
        mcpd("call", "fetch", "fetch", f"url=http://{unlisted.address}/", "raw=true", status=1)
    assert "hello from outside" in page and not unlisted.requests
    assert f"the sandbox has refused {unlisted.address}" in mcpd("logs", "fetch").stdout


def test_playwright_opens_a_page(mcpd):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    command = [outside("../browser/node_modules/.bin/playwright-mcp"), "--headless", "--no-sandbox"]
    command += ["--executable-path", chromium, "--proxy-server", "http://127.0.0.1:3128"]
    with site() as listed, site() as unlisted:
        mcpd("new", "web", "--set", f"sandbox.hosts={listed.address}", "--", *command)
        opened = mcpd("call", "web", "browser_navigate", f"url=http://{listed.address}/").stdout
        mcpd("call", "web", "browser_navigate", f"url=http://{unlisted.address}/", status=None)
    assert "Page Title: decoy site" in opened and not unlisted.requests
    assert f"the sandbox has refused {unlisted.address}" in mcpd("logs", "web").stdout
