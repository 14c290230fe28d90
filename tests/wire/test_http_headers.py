"""The headers that repeat parts of a modern request."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpd.wire.http_headers import decode_value, encode_value, param_headers, param_values


def annotated(name, kind="string"):
    return {"type": kind, "x-mcp-header": name}


@given(st.text() | st.sampled_from([" padded ", "=?base64?eA==?=", "a\r\nB: c"]))
def test_any_text_travels_as_plain_ascii(text):
    value = encode_value(text)
    assert value.isascii() and value.isprintable() and value == value.strip()
    assert decode_value(value) == text


def test_annotated_arguments_become_headers():
    inner = {"properties": {"n": annotated("N", "integer"), "x-mcp-header": {"type": "string"}}}
    schema = {"properties": {"a": annotated("A", "boolean"), "b": annotated("B"), "in": inner}}
    values = param_values(param_headers(schema), {"a": False, "b": None, "in": {"n": 7.0}})
    assert values == {"Mcp-Param-A": "false", "Mcp-Param-N": "7"}


@pytest.mark.parametrize(
    "properties",
    [
        {"a": annotated("")},
        {"a": annotated("A B")},
        {"a": annotated("A", "number")},
        {"a": annotated("A"), "b": annotated("a")},
        {"a": {"type": "array", "items": annotated("A")}},
        {"a": {"oneOf": [{"properties": {"b": annotated("B")}}]}},
    ],
)
def test_an_invalid_annotation_is_refused(properties):
    with pytest.raises(ValueError, match="x-mcp-header"):
        param_headers({"properties": properties})
