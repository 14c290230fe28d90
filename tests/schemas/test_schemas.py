import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpd.cli import requests
from mcpd.schemas import arguments, examples
from mcpd.schemas.answers import acceptance
from mcpd.schemas.outline import outline
from mcpd.schemas.signature import signature
from mcpd.wire import jsontext
from mcpd.wire.errors import McpdError

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def array(items, **more):
    return {"type": "array", "items": items, **more}


SCHEMA = record(
    p={"anyOf": [{"$ref": "#/$defs/Person"}, {"type": "null"}]},
    files=array(TEXT),
    counts=array(WHOLE),
    edits=array(record(oldText=TEXT, line=WHOLE)),
    pair={"type": "array", "prefixItems": [TEXT, WHOLE]},
    sizes={"type": "object", "additionalProperties": WHOLE},
    either={"type": ["string", "array"]},
    dryRun={"type": "boolean"},
    path=TEXT,
    **{"p.name": WHOLE, "q[]": WHOLE},
) | {"$defs": {"Person": record(name=TEXT, addr=record(zip=WHOLE, **{"a.b": WHOLE}))}}


def build(line, whole=None, schema=SCHEMA, **options):
    text, warnings = arguments.build(requests.gather(line.split(), whole), schema, **options)
    return json.loads(text), warnings


@pytest.mark.parametrize(
    ("line", "built"),
    [
        ("p[addr][zip]=1 p[name]=1", {"p": {"addr": {"zip": 1}, "name": "1"}}),
        ("p.addr.zip=1 p[addr].a.b=2", {"p": {"addr": {"zip": 1, "a.b": 2}}}),
        ("p.name=1 q[]=2", {"p.name": 1, "q[]": 2}),
        ("files[]=a files[]=1", {"files": ["a", "1"]}),
        ("counts=1 counts=2 files=1", {"counts": [1, 2], "files": ["1"]}),
        ('files=["a"] files=b counts=[]', {"files": ["a", "b"], "counts": []}),
        ('files:=["a"] files[]=b', {"files": ["a", "b"]}),
        ("edits.0.line=1 edits[0][oldText]=2", {"edits": [{"line": 1, "oldText": "2"}]}),
        ('edits[][line]=1 edits[]={"line":2}', {"edits": [{"line": 1}, {"line": 2}]}),
        ("pair=1 pair=1", {"pair": ["1", 1]}),
        ("sizes.0=1 sizes[a.b]=2", {"sizes": {"0": 1, "a.b": 2}}),
        ("sizes.a.b=2", {"sizes": {"a.b": 2}}),
        ("files[]=a files=b", {"files": ["a", "b"]}),
        ("either=a", {"either": "a"}),
        ("either=a either=b", {"either": ["a", "b"]}),
        ("p=null", {"p": None}),
    ],
)
def test_keys_build_what_the_schema_describes(line, built):
    assert build(line) == (built, [])


def test_words_override_and_add_to_the_whole_object():
    whole = '{"files":["a"],"counts":[1],"p":{"name":"n"},"sizes":{"x":1.10}}'
    given = requests.gather(["files=b", "counts[]=2", "p.addr.zip=3", "sizes.y=1"], whole)
    assert arguments.build(given, SCHEMA)[0] == (
        '{"files":["b"],"counts":[1,2],"p":{"name":"n","addr":{"zip":3}},"sizes":{"x":1.10,"y":1}}'
    )


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("p.addr.zip=x", "p.addr.zip must be integer"),
        ("counts=1 counts=x", "counts.1 must be integer"),
        ("edits.line=1", "as in edits.0.line"),
        ("files.1=a", "the next index of files is 0"),
        ("path.x=1", "path must be string, not an object"),
        ("path=a path[]=b", "path already has a value"),
        ("p[name]=a p[]=b", "p is an object"),
        ("p[name=a", "is no key"),
        ("a" + ".a" * 60 + "=1", "over 50 steps"),
        ("dry_run=true", "did you mean 'dryRun'"),
        ("DRY-RUN:=true", "did you mean 'dryRun'"),
        ("paths=a", "did you mean 'path'"),
        ("ptah=a", "did you mean 'path'"),
        ("p.adr.zip=1", "did you mean 'p.addr'"),
        ('edits:=[{},{"old_text":"a"}]', "did you mean 'edits.1.oldText'"),
    ],
)
def test_what_cannot_be_meant_is_refused(line, fault):
    with pytest.raises(McpdError) as error:
        build(line)
    assert fault in str(error.value) and error.value.exit_code == 2


def test_what_may_not_be_meant_gets_a_warning():
    assert build("dryRun=1 dry_run=1")[1] == ["the schema lists no 'dry_run'; it is sent anyway"]
    assert "'.env'" in build(".env=1")[1][0]
    assert build("path=a path=b")[0] == {"path": "b"}
    assert "more than once" in build("path=a path=b")[1][0]
    assert "no JSON array" in build("files=[a,b]")[1][0]
    assert "went as text" in build("a=1", schema=None)[1][0]
    assert build("dry_run=1 zebra=2", check=False) == ({"dry_run": "1", "zebra": "2"}, [])
    for more in ({"additionalProperties": True}, {"patternProperties": {"^z": {}}}):
        assert build("zebra=1", schema=SCHEMA | more)[1] == []
        with pytest.raises(McpdError, match="dryRun"):
            build("dry_run=1", schema=SCHEMA | more)


TREE = record(["label", "children"], label=TEXT, children=array({"$ref": "#"}))


def test_a_signature_is_one_line():
    schema = record(["b"], a={"enum": ["x", 1]}, b=array(record(["c"], c=TEXT, d={})))
    assert signature({"name": "t", "inputSchema": schema}) == (
        't(b: [{c: string, d?: any}], a?: "x"|1)'
    )
    assert signature({"name": "t", "inputSchema": TREE}) == "t(label: string, children: [object])"
    assert signature({"name": "t"}) == "t()"


def test_an_outline_spells_each_definition_out_once():
    place = {"$ref": "#/$defs/Place"}
    schema = record(
        ["home"],
        home=place | {"description": "Where\n they live."},
        work={"anyOf": [place, {"type": "null"}], "default": None},
        tags=array({"enum": ["a", "b"]}, minItems=1),
        old={"type": "string", "required": True},
        far={"$ref": "http://127.0.0.1:1/schema"},
        pet={"oneOf": [record(["lives"], lives=WHOLE), record(tricks=array(TEXT))]},
    ) | {"$defs": {"Place": record(zip=WHOLE | {"minimum": 1})}}
    assert outline(schema) == [
        "home (object, required)  Where they live.",
        "  zip (integer, minimum 1)",
        "work (object or null, default null)",
        "  as in home",
        'tags (array of ("a" or "b"), minItems 1)',
        "old (string, required)",
        "far (defined at http://127.0.0.1:1/schema, which is not fetched)",
        "pet (object)",
        "  either object",
        "    lives (integer, required)",
        "  or object",
        "    tricks (array of string)",
    ]
    assert outline(TREE)[1:] == ["children (array of object, required)", "  as in the whole"]


def test_a_schema_that_doubles_at_each_level_or_is_huge_stays_small():
    def level(number):
        below = {"$ref": f"#/$defs/{number + 1}"}
        return record(["a", "b"], a=below, b=below)

    doubling = level(0) | {"$defs": {str(number): level(number) for number in range(1, 200)}}
    wide = record(**{f"key{number}": TEXT | {"description": "x" * 40} for number in range(12_000)})
    assert len(json.dumps(wide)) > 1_000_000
    union = {"anyOf": [array({"$ref": "#/$defs/u"}, minItems=count) for count in range(150)]}
    tangled = record(a={"$ref": "#/$defs/u"}, b=TEXT) | {"$defs": {"u": union}}
    for schema in (doubling, wide, tangled):
        lines = outline(schema)
        assert len(lines) <= 5001 and lines[-1].startswith("... and more")
        assert len(signature({"name": "t", "inputSchema": schema})) < 250
    with pytest.raises(examples.NoExample):
        examples.example(doubling)


@pytest.mark.parametrize(
    "field",
    [
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.05},
        {"type": "integer", "maximum": -3, "multipleOf": 5},
        {"type": "string", "minLength": 9, "pattern": r"^[a-f]+(\.[^\W\d]{2})?$"},
        {"type": "string", "maxLength": 2},
        {"type": "string", "format": "email"},
        array(TEXT, minItems=3, uniqueItems=True),
        array(TEXT, maxItems=0),
        {"type": "object", "minProperties": 1, "additionalProperties": WHOLE},
        {"allOf": [record(["a"], a=WHOLE), record(["b"], a={"minimum": 4}, b=TEXT)]},
        {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
        array({"$ref": "#"}),
    ],
)
def test_an_example_fits_its_schema(field):
    schema = record(["x"], x=field)
    jsonschema.validate(examples.example(schema), schema, format_checker=jsonschema.FormatChecker())


KEYWORDS = st.sampled_from(
    [
        *("type", "properties", "items", "prefixItems", "anyOf", "oneOf", "allOf", "$ref", "a"),
        *("required", "enum", "const", "default", "additionalProperties", "minimum", "maximum"),
        *("multipleOf", "minItems", "minLength", "pattern"),
    ]
)
LEAVES = st.sampled_from(
    [None, True, -1, 0, 2, 1e999, "#", "#/properties/a", "a", "(", "object", "array", "integer"]
)
NONSENSE = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYWORDS, inner, max_size=4)
)


@settings(max_examples=200)
@given(NONSENSE, st.text("a.[]0", min_size=1, max_size=6))
def test_any_nonsense_is_read_without_a_crash(field, key):
    schema = record(["a"], a=field)
    assert outline(schema)[0].startswith("a (")
    assert signature({"name": "t", "inputSchema": schema}).startswith("t(a: ")
    try:
        json.loads(arguments.build([(key, "text", "1")] * 2, schema)[0])
        assert "a" in examples.example(schema)
    except (McpdError, examples.NoExample):
        pass


def test_defaults_fill_what_an_answer_leaves_out():
    fields = '{"a":{"default":1.10},"b":{"default":2},"c":{"default":null},"d":{}}'
    question = f'{{"requestedSchema":{{"properties":{fields}}}}}'
    accepted = jsontext.dumps(acceptance(question, '{"b":3}'))
    assert accepted == '{"action":"accept","content":{"b":3,"a":1.10}}'
