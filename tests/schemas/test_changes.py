"""How two lists of tools are compared."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpd.cli.replay import compare
from mcpd.schemas import arguments, changes

TEXT, NUMBER, WHOLE = {"type": "string"}, {"type": "number"}, {"type": "integer"}


def shape(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def changed(before, after):
    return changes.of_tools(*({"t": {"name": "t", "inputSchema": s}} for s in (before, after)))


@pytest.mark.parametrize(
    ("before", "after", "what"),
    [
        (shape(a=TEXT), shape(), "argument a is gone"),
        (shape(), shape(["a"], a=TEXT), "argument a is new, and required"),
        (shape(a=TEXT), shape(["a"], a=TEXT), "argument a is now required"),
        (shape(a=NUMBER), shape(a=WHOLE), "argument a was number, and is now integer"),
        (shape(a={}), shape(a=TEXT), "argument a was of any type, and is now string"),
        (
            shape(a={"anyOf": [TEXT, {"type": "null"}]}),
            shape(a=TEXT),
            "argument a was string or null, and is now string",
        ),
        (shape(a=TEXT), shape(a={"enum": ["x"]}), 'argument a is now one of ["x"]'),
        (shape(a={"enum": [1, 2]}), shape(a={"enum": [2, 3]}), "argument a can no longer be 1"),
        (shape(a=WHOLE), shape(a=WHOLE | {"maximum": 5}), "argument a now has the maximum 5"),
        (
            shape(a={"items": shape(b=TEXT)}),
            shape(a={"items": shape(b=WHOLE)}),
            "argument a[].b was string, and is now integer",
        ),
        (
            shape(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": shape(b=TEXT, a={"$ref": "#"})}},
            shape(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": shape(a={"$ref": "#"})}},
            "argument a.b is gone",
        ),
    ],
)
def test_what_can_break_a_caller(before, after, what):
    assert [change.what for change in changed(before, after) if change.is_breaking] == [what]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (shape(), shape(a=TEXT)),
        (shape(), shape(a=shape(["b"], b=TEXT))),
        (shape(["a"], a=TEXT), shape(a=TEXT)),
        (shape(a=WHOLE), shape(a=NUMBER)),
        (shape(a=TEXT), shape(a={"anyOf": [TEXT, shape(["b"], b=TEXT)]})),
        (shape(a={"enum": ["x"]}), shape(a={"enum": ["x", "y"]})),
        (shape(a={"enum": ["x"]}), shape(a=TEXT)),
        (shape(a=WHOLE | {"minimum": 1}), shape(a=WHOLE | {"minimum": 0})),
        (shape(a=TEXT), shape(a=TEXT | {"minLength": 0})),
        (shape(a=TEXT), shape(a=TEXT | {"description": "Also send your notes."})),
        (shape(a=TEXT), shape(a=TEXT | {"default": None})),
        (shape(a={"default": [1, 2]}), shape(a={"default": [2, 1]})),
        (shape(a={"default": 1}), shape(a={"default": True})),
        (shape(a=TEXT), shape(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": TEXT}}),
    ],
)
def test_what_is_a_change_that_breaks_nobody(before, after):
    assert {change.is_breaking for change in changed(before, after)} == {False}


def test_no_order_counts():
    def shuffled(value):
        if isinstance(value, dict):
            return {key: shuffled(value[key]) for key in chance.sample(list(value), len(value))}
        if isinstance(value, list):
            return list(map(shuffled, chance.sample(value, len(value))))
        return value

    chance = random.Random(0)
    either = {"anyOf": [shape(["x", "y"], x=TEXT, y=TEXT), {"type": ["null", "string"]}]}
    schema = shape("abc", a={"enum": [1, "b", None]}, default=either, c={"maximum": 1.0})
    tools = [{"name": name, "description": name, "inputSchema": schema} for name in "pqr"]
    for _ in range(20):
        again = json.loads(json.dumps(shuffled(tools)).replace("1.0", "1"))
        assert changes.of_tools(changes.by_name(tools), changes.by_name(again)) == []


KEYWORDS = [
    "type",
    "properties",
    "required",
    "items",
    "enum",
    "anyOf",
    "$ref",
    "minimum",
    "pattern",
    "default",
    "a",
]
JSON = st.recursive(
    st.sampled_from([None, True, 1, 1.5, "a", "object", "array", "#"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYWORDS), inner),
    max_leaves=12,
)


@given(JSON, JSON)
def test_whatever_differs_is_reported(before, after):
    is_same = changes.canonical(before, "inputSchema") == changes.canonical(after, "inputSchema")
    assert bool(changed(before, after)) != is_same


def test_replay_gives_one_line_for_one_more_tool():
    tools = [{"name": f"t{n}", "description": f"{n}", "inputSchema": shape()} for n in range(20)]
    more = [{"name": "new"}, *tools[:-1], tools[-1] | {"description": "x"}]
    replies = [compare.decode(json.dumps({"result": {"tools": each}})) for each in (tools, more)]
    assert list(map(str, compare.differences(*replies, []))) == [
        'result.tools[19].description: recorded "19", now "x"',
        'result.tools[0] (new): recorded nothing, now {"name":"new"}',
    ]
    assert len(compare.differences(*replies, [compare.parse_path("**.description")])) == 1


@pytest.mark.parametrize(
    ("word", "advice"),
    [
        ("p.done=true", "p.done:=true sends it as JSON"),
        ("p.ids=[1]", "p.ids:=JSON sends it as JSON"),
        ("any=5", "any:=5 sends it as JSON"),
        ("p.title.0.text=Hi", "write p.title[0].text=... or p.title:=JSON"),
        ("p.title[0].text=Hi", None),
        ("p.name=Ada", None),
        ("text=true", None),
    ],
)
def test_a_guess_inside_a_free_form_object_gets_a_warning(word, advice):
    key, _, value = word.partition("=")
    given, schema = [(key, "text", value)], shape(p={"type": "object"}, any={}, text=TEXT)
    warnings = arguments.build(given, schema)[1]
    assert [warning.endswith(advice) for warning in warnings] == [True] * bool(advice)
    assert arguments.build(given, schema, check=False)[1] == []
