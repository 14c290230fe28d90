"""A capture keeps the latest messages, within its size, and an equal large one only once."""

import random

import pytest

from mcpd.core.capture import TO_CLIENT, Capture


@pytest.mark.parametrize("size", [0, 3000, 100_000, 2_000_000])
def test_a_capture_keeps_the_latest_of_what_fits(size):
    chance, capture, fitting = random.Random(size), Capture(size), []
    for _ in range(1500):
        message = b"x" * chance.choice([10, 10, 10, 300, 2500, 40_000])
        capture.add("c", TO_CLIENT, message)
        if len(message) + 200 <= size:
            fitting.append((capture.seq, message))
    kept = [(entry[0], entry[4]) for entry in capture.after(0)]
    assert kept == fitting[len(fitting) - len(kept) :]
    used = sum(len(message) + 200 for _, message in kept)
    largest = max((len(message) + 200 for _, message in fitting), default=0)
    assert size * 0.95 - largest <= used <= size
    assert [entry[0] for entry in capture.after(1497)] == [seq for seq, _ in kept if seq > 1497]
    assert len({id(message) for _, message in kept if len(message) == 40_000}) <= 1
