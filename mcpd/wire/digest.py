"""SHA-256, without starting OpenSSL."""

import sys
from importlib import import_module

# CPython's own module, which `random` prefers too. hashlib would cost the daemon 0.7 MiB.
try:
    _sha256 = import_module("_sha2" if sys.version_info >= (3, 12) else "_sha256").sha256
except ImportError:  # A build may have left it out.
    _sha256 = import_module("hashlib").sha256


def hex_digest(data: bytes, length: int) -> str:
    return str(_sha256(data).hexdigest()[:length])
