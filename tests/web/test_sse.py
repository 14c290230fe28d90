"""Server-sent events, however their bytes are cut up."""

from hypothesis import given
from hypothesis import strategies as st

from mcpd.web.sse import EventReader, SseEvent

STREAM = (
    '\ufeffevent: endpoint\ndata: /é\n\n: a comment\nid: 1\nretry: 250\ndata:\n\ndata:{"a":\n'
    "data: 1}\nother: x\n\nid: unfinished\ndata: cut off\n"
)


@given(st.sampled_from(["\n", "\r\n", "\r"]), st.integers(1, 40))
def test_the_cuts_and_the_line_endings_make_no_difference(ending, size):
    data, reader = STREAM.replace("\n", ending).encode(), EventReader(100)
    events = [e for at in range(0, len(data), size) for e in reader.feed(data[at : at + size])]
    assert events == [SseEvent(b"endpoint", "/é".encode()), SseEvent(b"message", b'{"a": 1}')]
    assert (reader.last_id, reader.retry) == ("1", 0.25)


@given(st.sampled_from([b"x" * 1000, b"x" * 990 + b"\ndata: xxx"]))
def test_of_a_large_event_only_the_ends_are_kept(piece):
    reader = EventReader(5000)
    for chunk in (b"data: start", *[piece] * 50):
        assert reader.feed(chunk) == []
    assert reader.is_past_limit
    large, small = reader.feed(b"end\n\ndata: next\n\n")
    assert large.data.head.startswith(b"startx") and large.data.tail.endswith(b"xend")
    assert large.data.size > 49_000 and small.data == b"next"
