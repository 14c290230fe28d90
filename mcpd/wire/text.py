"""The one place where the bytes that people saved become text, and go back."""

from mcpd.wire.errors import McpdError

BOM = "\ufeff"


def encoding_of(data: bytes) -> str:
    """UTF-8, 16 or 32, by the first four bytes. The codec that it names drops a BOM."""
    from json import detect_encoding  # Too slow an import for a call that reads no file.

    return detect_encoding(data)


def decode(data: bytes, source: str) -> str:
    """The text without its BOM, and with its line endings. `source` names it in the error."""
    try:
        return data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding).count("\n") + 1
        fault = f"line {line} is not valid {error.encoding.upper()}; save the file as UTF-8"
        raise McpdError(f"{source}: {fault}") from None


def encode_like(original: bytes, text: str) -> bytes:
    """Encodes text in the encoding of `original`, and with a BOM if that has one."""
    encoding = encoding_of(original)
    if original.startswith((b"\xfe\xff", b"\0\0\xfe\xff")):
        # Left to itself, the codec would write this machine's byte order.
        return (BOM + text).encode(f"{encoding}-be")
    return text.encode(encoding)


def without_bom(text: str) -> str:
    """For a file's content that arrives as text already, as in `"$(cat FILE)"`."""
    return text.removeprefix(BOM)


def printable(text: str) -> str:
    """One line that reads as what it holds: no character hides, moves or reorders another."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
