"""The arguments that a tool wants repeated in `Mcp-Param-*` headers."""

import json

import pytest
from aiohttp.test_utils import make_mocked_request
from support import tool_call

from mcpd.serve.headers import check_arguments
from mcpd.serve.posts import HttpRefusal, read_post
from mcpd.wire.http_headers import ToolHeaders
from mcpd.wire.jsonrpc import members

INNER = {
    "properties": {
        "value": {"type": ["string", "integer", "boolean"], "x-mcp-header": "V"},
        "other": True,
    }
}
TOOLS = {"tools": [{"name": "t", "inputSchema": {"properties": {"inner": INNER}}}]}


def is_accepted(known, value, texts):
    request = make_mocked_request("POST", "/", [("mcp-param-v", text) for text in texts])
    post = read_post(json.dumps(tool_call(1, "t", inner={"value": value})).encode())
    try:
        check_arguments(request, post, known)
    except HttpRefusal as refused:
        assert (refused.status, json.loads(refused.error)["code"]) == (400, -32020)
        return False
    return True


@pytest.mark.parametrize(
    ("value", "right", "wrong"),
    [
        ("eu", ["eu"], ["EU"]),
        ("eu", ["eu"], []),
        ("eu", ["eu"], ["eu", "eu"]),
        (" padded ", ["=?base64?IHBhZGRlZCA=?="], ["=?base64?IHBhZGRlZCA?="]),
        (42, ["42.0"], ["43"]),
        (2**53 + 1, [str(2**53 + 1)], [str(2**53)]),
        ("42", ["42"], ["42.0"]),
        (True, ["true"], ["True"]),
        (None, [], ["null"]),
    ],
)
def test_a_header_must_repeat_its_argument(value, right, wrong):
    known = ToolHeaders()
    known.learn(members(json.dumps(TOOLS).encode()))
    assert is_accepted(known, value, right)
    assert not is_accepted(known, value, wrong)

    known.learn(members(b'{"tools":[{"name":"t","inputSchema":{}}]}'))
    assert is_accepted(known, value, wrong)
