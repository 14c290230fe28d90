"""Finds the id of a message that cannot be parsed, so that its sender still gets an answer.

Serializers put the id before or after the one large member, so the two ends are enough.
"""

from mcpd.wire import jsontext
from mcpd.wire.errors import own_error
from mcpd.wire.framer import END_SIZE, Oversize

_STRING = rb'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
_ID = rb"(?:%b|-?(?:0|[1-9]\d*+)(?:\.\d++)?+)" % _STRING
_LEADING = rb"\s*+[{,]\s*+(%b)\s*+:\s*+(?:(%b)(?=\s*[,}]))?" % (_STRING, _ID)
_TRAILING = rb',\s*+"id"\s*+:\s*+(%b)(?:\s*+,\s*+%b\s*+:\s*+%b)*+\s*+}\s*+\Z' % (_ID, _STRING, _ID)


def recover_id(line: bytes | Oversize) -> tuple[bytes, bool]:
    """The id (empty if none can be read), and whether the message is a response."""
    import re  # `connect` loads this module at its start, and must start quickly.

    if isinstance(line, bytes):
        line = Oversize(line[:END_SIZE], line[-END_SIZE:], len(line))
    leading: dict[bytes, bytes] = {}
    position = 0
    while member := re.compile(_LEADING).match(line.head, position):
        leading[member[1]] = member[2] or b""
        if not member[2]:
            break
        position = member.end()
    found = leading.get(b'"id"', b"")
    if not found and (trailing := re.search(_TRAILING, line.tail)):
        found = trailing[1]
    is_utf8 = found.decode("utf-8", "replace").encode() == found
    return found if is_utf8 else b"", b'"result"' in leading or b'"error"' in leading


def past_limit(what: str, size: int, key: str, limit: int, name: str) -> str:
    """`key` is a setting of the server or group `name`, or the part of mcpd that has this limit."""
    message = f"the {what} has {size:,} bytes, and {key} allows {limit:,}"
    if not key.startswith("max_"):
        return message
    if name.startswith("@"):
        return f"{message}; to allow more, run for a server of {name}: mcpd set NAME {key}=SIZE"
    return f"{message}; to allow more, run: mcpd set {name} {key}=SIZE"


def refuse_oversize_request(line: Oversize, key: str, limit: int, name: str = "NAME") -> bytes:
    """The reply to a line that is past the limit which the setting `key` sets."""
    id, is_response = recover_id(line)
    # A response's id is the other side's: an error under it would answer some other request.
    if is_response or not id:
        id = b"null"
    error = own_error("too_large", past_limit("request", line.size, key, limit, name))
    return b'{"jsonrpc":"2.0","id":%b,"error":%b}\n' % (id, jsontext.encode(error))
