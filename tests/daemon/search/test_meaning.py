"""Search by meaning. The slow tests need the extra and the model, which `make test-all` fetches."""

import asyncio
import json
import shutil
import sys

import psutil
import pytest
from support import DEMO, ROOT, SERVERS, everything, outside, shared, time_server, wait_for

from mcpd.core.groups.lists.names import Route
from mcpd.daemon.search import meaning_index, model
from mcpd.daemon.search.finder import combine

MODEL = ROOT / ".scratch" / "model" / "state" / "search" / "model"


@pytest.fixture
def folder():
    if not model.has_extra() or not MODEL.is_dir():
        pytest.skip("needs the extra [search] and its model; `make test-all` fetches them")
    return MODEL


def list_tools(mcpd, name, descriptions):
    tools = [
        {"name": tool, "description": text, "inputSchema": {"type": "object"}}
        for tool, text in descriptions.items()
    ]
    (mcpd.folder / f"{name}.json").write_text(json.dumps(tools))
    mcpd("new", name, "--", sys.executable, SERVERS / "listed.py", f"{name}.json")


def wait_for_meaning(mcpd):
    wait_for(lambda: "words alone" not in mcpd("find", "anything").stderr, "the embedding")


def found(control, query):
    result = control.ask("tools/find", {"query": query})["result"]
    assert "words_only" not in result
    return [tool["name"] for tool in result["tools"]]


def embedders(mcpd):
    return [each for each in mcpd.processes() if "search.embedder" in " ".join(each.cmdline())]


def test_an_exact_name_is_first_and_a_far_tool_is_not_found():
    named, worded, near, far = (Route("s", name) for name in ("named", "worded", "near", "far"))
    cosines = {near: 0.9, worded: 0.3, far: 0.05}
    assert combine("named", {named: 0, worded: 2}, cosines) == [named, near, worded]
    assert combine("other", {worded: 2, named: 1}, {}) == [worded, named]


def test_a_missing_model_leaves_the_words(mcpd):
    mcpd("new", "d", "--", *DEMO)
    assert bool(mcpd("find", "add").stderr) == model.has_extra()
    model.choose(mcpd.home / "state", mcpd.folder / "gone")
    done = mcpd("find", "add")
    assert done.stdout.startswith("d add(")
    assert "ranked by words alone" in done.stderr and "mcpd find --setup" in done.stderr
    refusal = mcpd("find", "--setup", mcpd.folder, status=2).stderr
    assert ("must hold tokenizer.json" if model.has_extra() else "[search]") in refusal


@pytest.mark.slow
def test_the_embedder_is_a_process_that_may_die_and_embeds_a_tool_once(mcpd, folder):
    tools = {"forecast": "Tells the weather.", "天气": "查询天气预报", "mail": "メールを送信する"}
    list_tools(mcpd, "s", tools | {"umbrella": "Deletes a database table.", "odd": "\ud800"})
    assert "no tool matches" in mcpd("find", "is it going to rain").stderr
    copy = shutil.copytree(folder, mcpd.folder / "my model")
    mcpd("find", "--setup", "my model")
    wait_for_meaning(mcpd)
    control = mcpd.wire(None)
    assert found(control, "is it going to rain")[0] == "forecast"
    assert found(control, "umbrella")[0] == "umbrella"
    assert (found(control, "天气预报"), found(control, "メール")) == (["天气"], ["mail"])
    if sys.platform == "linux":
        loaded = [each.path for each in psutil.Process(mcpd.daemon_pid()).memory_maps()]
        assert not [path for path in loaded if "onnx" in path or "numpy" in path]

    vectors = mcpd.home / "state" / "search" / "vectors.npz"
    saved = vectors.stat().st_mtime_ns
    embedders(mcpd)[0].kill()
    wait_for(lambda: not embedders(mcpd))
    wait_for_meaning(mcpd)
    assert found(control, "is it going to rain")[0] == "forecast"
    assert vectors.stat().st_mtime_ns == saved

    mcpd("daemon", "restart")
    model.weights_in(copy).write_bytes(b"damaged")
    vectors.write_bytes(b"damaged")
    wait_for(lambda: "the model has failed" in mcpd("find", "weather").stderr)
    assert mcpd("find", "weather").stdout.startswith("s forecast(")
    mcpd("find", "--setup", folder)
    wait_for_meaning(mcpd)


@pytest.mark.slow
def test_words_rank_until_the_tools_are_embedded_and_an_idle_embedder_ends(
    folder, tmp_path, monkeypatch
):
    async def search():
        index, listings = meaning_index.MeaningIndex(tmp_path), {"s": {"sun": b'{"name":"sun"}'}}
        monkeypatch.setattr(meaning_index, "FEED_PATIENCE", 0)
        with pytest.raises(meaning_index.WordsOnly, match="still being embedded"):
            await index.nearest(listings, "star", 1)
        await index._feeding
        process = index._process
        monkeypatch.setattr(meaning_index, "IDLE_TIMEOUT", 0.01)
        assert list(await index.nearest(listings, "star", 1)) == [Route("s", "sun")]
        await process.wait()

    model.choose(tmp_path, folder)
    asyncio.run(search())


@pytest.mark.slow
def test_the_right_tool_is_among_the_first_five_for_the_published_queries(mcpd, folder):
    data = json.loads(shared("tool-search/metatool.json").read_text())
    list_tools(mcpd, "s", data["tools"])
    mcpd("find", "--setup", folder)
    wait_for_meaning(mcpd)
    control = mcpd.wire(None)
    hits = sum(case["tool"] in found(control, case["query"]) for case in data["queries"])
    print(f"{hits} of {len(data['queries'])}")
    assert hits / len(data["queries"]) >= 0.79
    assert all(found(control, name)[0] == name for name in data["tools"])


@pytest.mark.slow
def test_the_tools_of_the_reference_servers_are_found(mcpd, folder):
    browser = ROOT / ".scratch" / "browser" / "node_modules" / ".bin" / "playwright-mcp"
    if not browser.exists():
        pytest.skip("needs Playwright's server; `make test-all` installs it")
    for name, command in {
        "everything": everything(),
        "files": [outside("node/node_modules/.bin/mcp-server-filesystem"), "."],
        "memory": [outside("node/node_modules/.bin/mcp-server-memory")],
        "git": [outside("sdk-1.30/bin/mcp-server-git")],
        "time": time_server(),
        "browser": [browser, "--headless"],
    }.items():
        mcpd("new", name, "--", *command)
    mcpd("find", "--setup", folder)
    wait_for_meaning(mcpd)
    control = mcpd.wire(None)
    lines = (ROOT / "tests/daemon/search/reference_queries.tsv").read_text().splitlines()
    cases = [line.split("\t") for line in lines if not line.startswith("#")]
    missed = [query for query, tools in cases if not {*tools.split()} & {*found(control, query)}]
    print(f"{len(cases) - len(missed)} of {len(cases)}; missed: {missed}")
    assert len(missed) <= len(cases) // 10 and "open a web page" not in missed
