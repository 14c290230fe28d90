"""What a coding agent needs of a shell: bounded output, names as they are listed, and its page."""

import json
import os
import re
import stat
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DEMO, SERVERS

from mcpd.cli import commands_with, parse, requests
from mcpd.cli.help import config_keys
from mcpd.cli.ui import overflow
from mcpd.config.groups import GroupSettings
from mcpd.config.settings import Settings


@pytest.fixture
def printed(tmp_path, monkeypatch, capfdbinary):
    """Prints a result as `call` with those options would. Gives the status, stdout and stderr."""
    monkeypatch.setenv("MCPD_HOME", str(tmp_path))

    def printed(result, *words):
        arguments = parse("call", commands_with("call")["call"], ["s", "t", *words])
        status = requests.print_result(arguments, "t", json.dumps(result, ensure_ascii=False))
        return status, *(data.decode() for data in capfdbinary.readouterr())

    return printed


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


def split(output):
    """What was printed of a result, and the file that the last line names."""
    head, size, path = re.fullmatch(
        r"(.*)\[mcpd: the whole result, ([\d,]+) bytes, is in (.*)\]\n", output, re.S
    ).groups()
    assert os.path.getsize(path) == int(size.replace(",", ""))
    return head, Path(path)


@pytest.mark.parametrize("limit", range(1, 9))
def test_no_character_is_cut(printed, limit):
    status, out, _ = printed(text("a😀é日本"), "--max-output", str(limit))
    head, path = split(out)
    assert head == {1: "a", 2: "a", 3: "a", 4: "a", 5: "a😀", 6: "a😀"}.get(limit, "a😀é") + "\n"
    assert (status, path.read_text()) == (0, "a😀é日本\n")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_result_that_fits_is_left_alone_and_the_flag_beats_the_variable(printed, monkeypatch):
    monkeypatch.setenv("MCPD_MAX_OUTPUT", "4")
    assert printed(text("abc")) == (0, "abc\n", "")
    assert split(printed(text("abcd"))[1])[0] == "abcd\n"
    assert printed(text("abcd"), "--max-output", "0") == (0, "abcd\n", "")


@pytest.mark.parametrize("flag", ["--json", "--structured"])
def test_json_stays_valid(printed, flag):
    result = text("x", structuredContent={"quotes": '"' * 500})
    _, out, err = printed(result, flag, "--max-output", "100")
    summary = json.loads(out)
    whole = Path(summary["path"]).read_text()
    assert json.loads(whole) == (result if flag == "--json" else result["structuredContent"])
    assert summary["truncated"] and summary["bytes"] == len(whole) and summary["path"] in err
    assert whole.startswith(summary["head"]) and 90 < len(json.dumps(summary["head"])) <= 102


@given(st.text(), st.integers(1, 40))
def test_the_head_of_json_keeps_to_the_limit_with_its_escapes(whole, limit):
    head = overflow._head_as_json(whole.encode(), limit)
    assert whole.startswith(head)
    assert len(json.dumps(head, ensure_ascii=False).encode()) <= limit + 2


def test_an_error_is_cut_on_stderr_and_keeps_its_status(printed):
    status, out, err = printed(text("no" * 100, isError=True), "--max-output", "4")
    assert (status, out, split(err)[0]) == (1, "", "nono\n")
    assert printed(text("no" * 100, isError=True), "--max-output", "4", "--json")[0] == 1


def test_no_part_of_binary_data_is_printed(printed):
    head, path = split(
        printed({"content": [{"type": "image", "data": "/" * 8}]}, "--max-output=5")[1]
    )
    assert (head, path.read_bytes()) == ("", b"\xff" * 6)


def test_on_a_full_disk_everything_is_printed(printed, monkeypatch, tmp_path):
    def draft_on_a_full_disk(folder):
        return os.open("/dev/full", os.O_WRONLY), str(tmp_path / "draft")

    if not os.path.exists("/dev/full"):
        pytest.skip("needs /dev/full")
    monkeypatch.setattr("mcpd.config.files._open_draft", draft_on_a_full_disk)
    status, out, err = printed(text("x" * 100), "--max-output", "4")
    assert (status, out) == (0, "x" * 100 + "\n")
    assert "No space left" in err


def test_saved_results_are_bounded_in_age_and_size(printed, monkeypatch):
    def save():
        return split(printed(text("x" * 99), "--max-output", "4")[1])[1]

    old, first = save(), save()
    os.utime(old, (0, 0))
    os.utime(first, (first.stat().st_mtime - 10,) * 2)
    second = save()
    assert set(old.parent.iterdir()) == {first, second}
    monkeypatch.setattr(overflow, "MAX_TOTAL_SIZE", 250)
    assert {second, save()} == set(old.parent.iterdir())
    monkeypatch.setattr(overflow, "MAX_TOTAL_SIZE", 1)
    assert [save()] == list(old.parent.iterdir())


@pytest.mark.parametrize("blank", ["", " \n"])
def test_a_blank_text_block_does_not_hide_the_structured_content(printed, blank):
    result = text(blank, structuredContent={"a": 1})
    assert printed(result) == (0, '{"a": 1}\n', "")
    assert printed(result | {"isError": True}) == (1, "", '{"a": 1}\n')
    assert printed(text(blank))[1] == blank.removesuffix("\n") + "\n"


def test_names_as_listed_and_the_limit_through_every_command(mcpd):
    mcpd("new", "d", "--", *DEMO)
    assert mcpd("call", "d__add", "a=40", "b=2").stdout == "42\n"
    assert "a (number" in mcpd("tools", "d__add").stdout.replace(": ", " (")
    assert "example:" in mcpd("call", "d__add", "--help").stdout
    assert "usage: mcpd call" in mcpd("call", "d", "--help").stdout
    assert "TOOL is missing" in mcpd("call", "d", status=2).stderr
    assert "did you mean 'd__add'" in mcpd("call", "d__ad", status=2).stderr

    job = mcpd("call", "d__echo", "message=long enough", "--detach").stdout.strip()
    for words in (
        ["call", "d__echo", "message=long enough"],
        ["job", "wait", job],
        ["read", "d", "demo://about"],
        ["prompt", "d", "greet", "name=x"],
    ):
        head, path = split(mcpd(*words, env={"MCPD_MAX_OUTPUT": "3"}).stdout)
        assert path.read_text() == mcpd(*words).stdout and head[:3] == path.read_text()[:3]
    refused = mcpd("call", "d__add", env={"MCPD_MAX_OUTPUT": "lots"}, status=2)
    assert "MCPD_MAX_OUTPUT: 'lots' is no size" in refused.stderr

    (mcpd.folder / "tools.json").write_text('[{"name": "own", "inputSchema": {"type": "object"}}]')
    mcpd("new", "d__add", "--", sys.executable, SERVERS / "listed.py", "tools.json")
    assert [tool["name"] for tool in mcpd.json("tools", "d__add", "--json")] == ["own"]
    assert mcpd.json("call", "d__add__own", "a=b") == {"a": "b"}


def test_the_help_topics(mcpd):
    page = mcpd("help", "agents").stdout
    assert re.match(r"---\nname: mcpd\ndescription: [^:\n]{1,1024}\n---\n", page)
    assert len(page.encode()) < 8000
    listing = mcpd("help", "config").stdout
    assert '\n  share = "all"\n' in listing and "\n  oauth.client_id\n" in listing
    assert "\n  servers\n" in listing


def test_every_key_of_the_config_has_its_meaning():
    keys = [key for table in (Settings, GroupSettings) for key, _ in config_keys.keys_of(table)]
    assert [key for key in keys if key not in config_keys.MEANINGS] == []
