"""The reader and editor of JSON with comments, and its twin for TOML."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpd.config import toml_editor
from mcpd.hosts.formats import jsonc
from mcpd.wire.errors import McpdError
from mcpd.wire.jsontext import Verbatim

SAMPLE = r"""// top
{ "a": [1, -2.50e3, true, null,], /* "b": { */ "url": "http://x/*y*/\"\\",
  "c": {"d": {}, "é": "\ud83d\ude00",}, // end
}"""

texts = st.text(st.sampled_from('ab/*"\\,{}[]: \né'), max_size=6)
values = st.recursive(
    st.none() | st.booleans() | texts | st.integers().map(Verbatim),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)
objects = st.dictionaries(st.sampled_from("abcd"), values, max_size=4)


def untidy(value, rng, comments):
    """`value` as JSON with comments, odd spaces and trailing commas wherever they may be."""

    def gap():
        form = rng.choice(["", "", " ", "\n\t", "\r\n", '/*{}"*/', "//{}}},\n"])
        if "{}" in form:
            comments.append(f"<{len(comments)}>")
            return form.format(comments[-1])
        return form

    if isinstance(value, dict):
        items = [
            f"{gap()}{json.dumps(k)}{gap()}:{untidy(v, rng, comments)}" for k, v in value.items()
        ]
    elif isinstance(value, list):
        items = [untidy(item, rng, comments) for item in value]
    else:
        return gap() + (value if isinstance(value, Verbatim) else json.dumps(value)) + gap()
    body = ",".join(items) + rng.choice(["", ","]) * bool(items) + gap()
    return gap() + (f"[{body}]" if isinstance(value, list) else f"{{{body}}}") + gap()


def test_comments_and_trailing_commas_are_read():
    assert jsonc.loads(SAMPLE) == {
        "a": ["1", "-2.50e3", True, None],
        "url": 'http://x/*y*/"\\',
        "c": {"d": {}, "é": "😀"},
    }
    assert jsonc.loads(" // nothing yet\n") == {}


@given(values, st.integers())
def test_any_untidy_text_reads_like_a_clean_one(value, seed):
    assert jsonc.loads(untidy(value, random.Random(seed), [])) == value


@given(objects, objects, st.integers())
def test_an_edit_gives_the_wanted_value_and_loses_no_comment(old, new, seed):
    comments = []
    text = untidy({"x": "1", "entry": old, "y": ["2"]}, random.Random(seed), comments)
    (edited,) = jsonc.edit(text, {("entry",): new})
    assert jsonc.loads(edited) == {"x": "1", "entry": new, "y": ["2"]}
    assert [edited.count(comment) for comment in comments] == [1] * len(comments)
    assert list(jsonc.edit(text, {("entry",): old})) == [text]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\r\n "a": 1\r\n "b": 2}', "line 3, column 2: expected ',' or '}'"),
        ('{"a": "C:\\Users"}', "line 1, column 7: this string has a bad escape"),
        ('{"a": "open\n}', "line 1, column 7: this string is not closed"),
        ("{} /* open", "line 1, column 4: this comment is not closed"),
        ("{'a': 1}", "expected a name in double quotes"),
        ('{"a" 1}', "expected ':'"),
        ('{"a": [1,', "the file ends too early"),
        ("[1,,]", "column 4: expected a value"),
        ("[NaN]", "expected a value"),
        ("{}{}", "more follows the end"),
    ],
)
def test_an_error_has_its_place_and_cause(text, cause):
    with pytest.raises(McpdError) as caught:
        jsonc.loads(text)
    assert cause in str(caught.value)


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_256_levels_pass_and_100000_get_an_error(opening, closing):
    text = opening * 256 + "null" + closing * 256
    assert jsonc.loads(text) == json.loads(text)
    with pytest.raises(McpdError, match="nested too deeply"):
        jsonc.loads(opening * 100_000 + "null" + closing * 100_000)
    with pytest.raises(McpdError, match="nested too deeply"):
        toml_editor.loads("a = " + "[" * 100_000)


@pytest.mark.slow
def test_mangled_text_gives_a_value_or_a_clean_error():
    rng = random.Random(7)
    pieces = [*'{}[]",:/*\\\n\r\0-.e0 \ud800\ufeff', "//", "/*", "*/", "\\u", "true", "[" * 500]
    refused = plain = 0
    for _ in range(20_000):
        text = rng.choice([SAMPLE, '{"a": [1, 2.5, {"b": "c\\n"}], "d": null}'])
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(["", *pieces]) + text[at + rng.randint(0, 3) :]
        try:
            expected = [json.loads(text, parse_int=str, parse_float=str)]
        except (ValueError, RecursionError):
            expected = []
        try:
            value = jsonc.loads(text)
        except McpdError as error:
            assert str(error).startswith("invalid JSON at line") and not expected, text
            refused += 1
        else:
            assert expected in ([], [value]), text
            plain += len(expected)
    assert refused > 1000 and plain > 100


def test_a_new_toml_key_stays_clear_of_the_next_tables_comment():
    text = '[a]\nx = "1"\n\n# about b\n[b]\n'
    (edited,) = toml_editor.edit(text, {("a",): {"x": "1", "y": "2"}})
    assert edited == '[a]\nx = "1"\ny = "2"\n\n# about b\n[b]\n'
