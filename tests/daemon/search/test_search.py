"""How tools are ranked."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import everything, shared, time_server

from mcpd.daemon.search.word_index import ToolIndex

NAMES = {
    "git": "git_status git_diff_staged git_diff_unstaged git_diff git_commit git_create_branch",
    "files": "readFile writeFile listDirectory move-file getURLs",
    "web": "HTTPFetch browser.takeScreenshot utf8Decode createGitHubIssue",
}


@pytest.fixture
def index():
    with closing(ToolIndex()) as index:
        yield index


def fill(index):
    for server, names in NAMES.items():
        index.update(server, [{"name": name} for name in names.split()])


def names(index, query, limit=5, is_visible=lambda route: True):
    return [route.key for route in index.search(query, limit, is_visible)]


def test_the_right_tool_is_among_the_first_five_for_most_published_queries(index):
    data = json.loads(shared("tool-search/metatool.json").read_text())
    index.update("s", [{"name": name, "description": text} for name, text in data["tools"].items()])
    hits = [case for case in data["queries"] if case["tool"] in names(index, case["query"])]
    print(f"{len(hits)} of {len(data['queries'])}")
    assert len(hits) / len(data["queries"]) >= 0.70


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("show the staged diffs", "git_diff_staged"),
        ("git_diff", "git_diff"),
        ("creating a branch", "git_create_branch"),
        ("read a file", "readFile"),
        ("read_file", "readFile"),
        ("readfile", "readFile"),
        ("moveFile", "move-file"),
        ("list directories", "listDirectory"),
        ("url", "getURLs"),
        ("fetch", "HTTPFetch"),
        ("http", "HTTPFetch"),
        ("screenshots", "browser.takeScreenshot"),
        ("decode", "utf8Decode"),
        ("GitHub issue", "createGitHubIssue"),
    ],
)
def test_a_name_matches_its_words(index, query, best):
    fill(index)
    assert names(index, query)[0] == best


@pytest.mark.slow
def test_the_tools_of_real_servers_are_found(mcpd, index):
    for server, command in {"everything": everything(), "time": time_server()}.items():
        mcpd("new", server, "--", *command)
        wire = mcpd.wire(server)
        wire.initialize()
        index.update(server, wire.ask("tools/list")["result"]["tools"])
    found = index.search("what is the current time?", 1, lambda route: True)
    assert list(found) == [("time", "get_current_time")]
    assert names(index, "convert between timezones", 1) == ["convert_time"]
    assert names(index, "add two numbers", 1) == ["get-sum"]
    assert names(index, "environment variables", 1) == ["get-env"]
    assert names(index, "compress a file", 1) == ["gzip-file-as-resource"]


@pytest.mark.parametrize(
    "query",
    [
        '"commit',
        "-commit",
        "commit AND nothing",
        "NOT commit",
        "commit*",
        "name:commit",
        "^commit)",
    ],
)
def test_no_word_is_an_operator(index, query):
    fill(index)
    assert names(index, query) == ["git_commit"]


@given(st.text(st.characters(exclude_categories=())))
def test_any_text_can_be_indexed_and_found_again(text):
    with closing(ToolIndex()) as index:
        index.update("s", [{"name": "tool", "description": f"{text} marker"}])
        assert names(index, f"marker {text}") == ["tool"]


def test_other_languages_are_found(index):
    texts = {"fr": "Prévisions météo", "ru": "Прогноз погоды", "zh": "查询天气预报", "hi": "मौसम"}
    index.update("s", [{"name": name, "description": text} for name, text in texts.items()])
    for query, name in {"meteo": "fr", "ПРОГНОЗ": "ru", "天气": "zh", "मौसम": "hi"}.items():
        assert names(index, query) == [name]


def test_stop_words_count_only_when_there_is_nothing_else(index):
    index.update("s", [{"name": "who_am_i"}, {"name": "login"}])
    assert names(index, "who am I") == ["who_am_i"]
    assert names(index, "am I to login") == ["login"]
    assert names(index, "") == names(index, "?!") == []


def test_an_update_replaces_one_servers_tools(index):
    fill(index)
    index.update("git", [{"name": "git_push"}, "junk", {"name": 1}, {"name": "x", "title": []}])
    assert names(index, "push commit") == ["git_push"]
    index.update("git", [])
    assert names(index, "git_push fetch", 1) == ["HTTPFetch"]


def test_hidden_tools_take_no_place_in_the_limit(index):
    fill(index)
    found = names(index, "git_diff", 2, lambda route: route.key != "git_diff")
    assert sorted(found) == ["git_diff_staged", "git_diff_unstaged"]


def test_threads_may_update_and_search_at_once(index):
    def work(number):
        index.update(f"s{number % 4}", [{"name": f"tool{number % 4}"}])
        return names(index, f"tool{number % 4}")

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(200))) == [[f"tool{n % 4}"] for n in range(200)]
