"""Which call waits for the answer to a question that came on a stream of all the calls."""

from mcpd.daemon.upstream.http.transport import OpenQuestions
from mcpd.wire.framer import Oversize

QUESTION = b'{"jsonrpc":"2.0","id":7,"method":"elicitation/create"}'


def test_the_call_is_known_only_if_it_is_alone():
    questions = OpenQuestions()
    for request_id in (b"1", b"2", b"3"):
        questions.on_call(request_id)
    questions.on_line(b'{"jsonrpc":"2.0","id":1,"result":{}}', b"")
    questions.on_line(QUESTION, b"")
    assert questions.on_answer(b"7") is None

    questions.on_line(Oversize(b'{"id":2,"result":{"a":"x', b'x"}}', 10**9), b"")
    questions.on_line(QUESTION, b"")
    assert questions.on_answer(b"7") == b"3"
    assert questions.on_answer(b"7") is None
