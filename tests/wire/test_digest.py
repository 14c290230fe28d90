"""Digests are in stored names and lists, so they are SHA-256 whichever module makes them."""

import importlib
import sys

import pytest

from mcpd.wire import digest


@pytest.mark.parametrize("missing", [(), ("_sha2", "_sha256")])
def test_a_digest_is_the_start_of_sha256(missing, monkeypatch):
    for name in missing:
        monkeypatch.setitem(sys.modules, name, None)
    assert importlib.reload(digest).hex_digest(b"abc", 24) == "ba7816bf8f01cfea414140de"
