"""The parsers that mcpd wrote give the right value or a clean error, whatever they are fed."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rig import Rig
from support import MODERN_META, M

from mcpd import McpdError
from mcpd.cli import all_commands, parse, requests
from mcpd.client.messages import MessageReader
from mcpd.client.reconnect import SessionTracker
from mcpd.core.router import events
from mcpd.schemas import arguments
from mcpd.wire import jsontext, protocol
from mcpd.wire.framer import Framer, Oversize
from mcpd.wire.recovery import recover_id

KEYS = st.sampled_from(
    "id method params result error _meta name uri type $ref anyOf properties enum level requestId "
    "progressToken notifications resourceSubscriptions requestState inputRequests "
    "inputResponses resultType tools task taskId cursor capabilities direction message "
    f"{M}subscriptionId {M}protocolVersion".split()
)
WORDS = st.sampled_from(
    ["#", "integer", "string", "array", "input_required", "2026-07-28", "\ud800"]
)
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-1, 5)
    | st.floats(allow_nan=False, allow_infinity=False)
    | WORDS
    | st.text(max_size=5)
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=10,
)
OBJECTS = st.dictionaries(KEYS, VALUES, max_size=4)
PIECES = [
    b"{",
    b"}",
    b"[",
    b"]",
    b'"',
    b"\\",
    b":",
    b",",
    b"\n",
    b"\r",
    b"\0",
    b"\xff",
    b"\xef\xbb\xbf",
    b"\xff\xfe",
    b"NaN",
    b"#",
    b"1",
]
METHODS = st.sampled_from(
    [
        *(
            "initialize",
            "ping",
            "server/discover",
            "logging/setLevel",
            "resources/subscribe",
            "resources/unsubscribe",
        ),
        *(
            "notifications/cancelled",
            "notifications/progress",
            "notifications/message",
            "notifications/tasks/status",
        ),
        *(protocol.LISTEN, protocol.ACKNOWLEDGED, protocol.RESOURCE_UPDATED),
        *(*protocol.LISTS, *protocol.RESUMABLE, *protocol.QUESTIONS, *protocol.LIST_CHANGES),
    ]
)
MESSAGES = st.one_of(
    st.fixed_dictionaries(
        {"method": METHODS},
        optional={
            "id": st.integers(0, 5),
            "params": OBJECTS | OBJECTS.map(lambda o: o | {"_meta": MODERN_META, "name": "t"}),
        },
    ),
    st.fixed_dictionaries({"id": st.integers(0, 5), "result": VALUES | OBJECTS}),
    st.fixed_dictionaries({"id": st.integers(0, 5), "error": VALUES}),
)


@st.composite
def lines(draw):
    """A message, now and then damaged."""
    line = json.dumps({"jsonrpc": "2.0"} | draw(MESSAGES | MESSAGES | OBJECTS)).encode()
    for _ in range(draw(st.sampled_from([0, 0, 0, 1, 2]))):
        at = draw(st.integers(0, len(line)))
        line = line[:at] + draw(st.sampled_from(PIECES)) + line[at + draw(st.integers(0, 3)) :]
    return line


def in_chunks(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


@given(st.lists(st.sampled_from(PIECES)).map(b"".join), st.integers(1, 20), st.integers(1, 20))
def test_framing_does_not_depend_on_how_bytes_arrive(data, size, limit):
    framer = Framer(limit)
    framed = [line for chunk in in_chunks(data + b"\n", size) for line in framer.feed(chunk)]
    assert [line.size if isinstance(line, Oversize) else line for line in framed] == [
        len(line) if len(line) > limit else line for line in data.split(b"\n")
    ]


@given(
    st.integers() | st.text(),
    OBJECTS,
    st.sampled_from(["params", "result"]),
    st.permutations(range(3)),
)
def test_the_id_is_salvaged_wherever_it_stands(id, body, key, order):
    members = [("jsonrpc", "2.0"), ("id", id), (key, body)]
    line = json.dumps(dict(members[index] for index in order)).encode()
    assert recover_id(line) == (json.dumps(id).encode(), key == "result")


@pytest.mark.slow
@settings(max_examples=300)
@given(st.booleans(), st.lists(st.tuples(st.booleans(), lines()), max_size=12))
def test_no_line_from_either_side_breaks_the_router(modern, traffic):
    rig, tracker = Rig(modern, hides_tools=True, deny_tools=("hidden",)), SessionTracker()
    rig.start()
    client = rig.join()
    parse_and_keep = rig.pump.clients[client]

    def deliver(messages):
        parse_and_keep(messages)
        for written, _ in messages:
            tracker.from_daemon(written)

    rig.pump.clients[client] = deliver
    for from_client, line in traffic:
        if from_client:
            tracker.from_host(line)
            rig.feed(events.ClientLines(client, line.split(b"\n")))
        else:
            rig.feed(events.UpstreamLines(line.split(b"\n")))
    rig.crash()
    assert not client.calls
    assert all(message["jsonrpc"] == "2.0" for message in rig.to_client[client])


def read_all(data, size):
    reader = MessageReader("input")
    try:
        messages = [m for chunk in in_chunks(data, size) for m in reader.feed(chunk)]
        return [
            json.loads(jsontext.dumps(m.fields)) for m in [*messages, *reader.feed(b"", final=True)]
        ]
    except McpdError as error:
        assert "line " in str(error)
        return None


@given(
    st.lists(MESSAGES, max_size=3),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from([None, 1]),
    st.integers(1, 40),
)
def test_send_reads_any_form_in_any_chunks(messages, encoding, indent, size):
    text = "\r\n".join(json.dumps(message, indent=indent) for message in messages)
    assert read_all(text.encode(encoding), size) == messages


@settings(max_examples=300)
@given(st.lists(lines() | st.sampled_from(PIECES), max_size=3).map(b"\n".join), st.integers(1, 40))
def test_damaged_input_to_send_fails_cleanly_and_alike_in_any_chunks(data, size):
    assert read_all(data, size) == read_all(data, 1 << 20)


@given(VALUES, st.sampled_from([None, 1]), st.sampled_from([b"", b"", *PIECES]), st.integers(0, 30))
def test_json_is_taken_and_refused_as_by_the_standard_library(value, indent, damage, at):
    text = json.dumps(value, indent=indent)
    text = text[:at] + damage.decode("latin-1") + text[at:]
    try:
        expected = json.loads(text)
    except ValueError:
        with pytest.raises(jsontext.BadJson):
            jsontext.loads(text)
        return
    assert json.dumps(jsontext.loads(text)) == json.dumps(expected)
    if isinstance(expected, dict):
        members = jsontext.members(text)
        assert json.dumps({key: json.loads(members[key]) for key in members}) == json.dumps(
            expected
        )


TEXTS = st.text('0123456789.+-eE[]{}":,nul', max_size=6) | st.text(max_size=5)


@pytest.mark.slow
@settings(max_examples=300)
@given(
    TEXTS,
    OBJECTS
    | st.sampled_from(["integer", "number", "boolean", "array", "object"]).map(
        lambda t: {"type": t}
    ),
    OBJECTS,
)
def test_a_typed_argument_is_json_or_a_clean_error(text, field, root):
    with suppress(McpdError):
        built, _ = arguments.build([("a", "text", text)], root | {"properties": {"a": field}})
        jsontext.check(built)
        assert list(jsontext.loads(built)) == ["a"]


@given(
    st.lists(
        st.tuples(TEXTS, st.sampled_from(["=", ":=", ""]), TEXTS)
        .map("".join)
        .filter(lambda w: "@" not in w),
        max_size=3,
    )
)
def test_call_arguments_are_json_or_a_clean_error(words):
    with suppress(McpdError):
        built, _ = arguments.build(requests.gather(words, None), {})
        assert len(json.loads(built)) <= len(words)


@given(st.data())
def test_any_command_line_is_parsed_or_refused(data):
    name, command = data.draw(st.sampled_from(sorted(all_commands().items())))
    flags = [flag for option in command.options for flag in option.flags]
    words = data.draw(
        st.lists(st.sampled_from([*flags, "--", "-", "x", "--x=1", "-dx", ""]), max_size=6)
    )
    with suppress(McpdError):
        parsed = parse(name, command, words)
        assert set(parsed.words + parsed.command) <= set(words)


# The tests above would pass if everything were refused. These give input that must be taken.

TYPED_VALUES = st.one_of(
    st.tuples(st.just("integer"), st.integers()),
    st.tuples(st.just("number"), st.floats(allow_nan=False, allow_infinity=False)),
    st.tuples(st.just("boolean"), st.booleans()),
    st.tuples(st.just("string"), TEXTS),
    st.tuples(st.just("array"), st.lists(st.integers())),
    st.tuples(st.just("object"), st.dictionaries(KEYS, st.integers())),
)


@given(st.dictionaries(st.sampled_from("abc"), st.tuples(TYPED_VALUES, st.booleans())))
def test_sound_arguments_arrive_as_their_values(given):
    words, properties, expected = [], {}, {}
    for key, ((kind, value), as_json) in given.items():
        if as_json:
            words.append(f"{key}:={json.dumps(value)}")
        else:
            words.append(f"{key}={value if kind == 'string' else json.dumps(value)}")
        properties[key], expected[key] = {"type": kind}, value
    built, _ = arguments.build(requests.gather(words, None), {"properties": properties})
    assert json.dumps(json.loads(built), sort_keys=True) == json.dumps(expected, sort_keys=True)


@settings(max_examples=15)
@given(st.data())
def test_every_option_is_read_in_each_of_its_spellings(data):
    for name, command in all_commands().items():
        if not command.options:
            continue
        words, expected = [], {}
        for option in data.draw(st.lists(st.sampled_from(command.options), max_size=2)):
            flag = data.draw(st.sampled_from(option.flags))
            value = data.draw(st.sampled_from(["v", "-v", "a=b"])) if option.value else ""
            joined = f"{flag}={value}" if flag.startswith("--") else flag + value
            words += data.draw(st.sampled_from([[flag, value], [joined]])) if value else [flag]
            expected.setdefault(option.flags[-1], []).append(value)
        required = [word for word in command.positionals if not word.startswith("[")]
        rest = ["--", "run", "--it"] if command.takes_command else []
        parsed = parse(name, command, [*words, *required, *rest])
        assert (parsed.values, parsed.words, parsed.command) == (expected, required, rest[1:])
