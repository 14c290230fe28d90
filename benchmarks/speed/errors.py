"""What can go wrong with a contestant."""

PATIENCE = 30  # seconds, for any one command or reply


class Failure(Exception):
    """A contestant could not be installed or started, or gave no answer."""


class WrongAnswer(Failure):
    """A contestant answered, but not with what the server was asked to echo."""


def excerpt(output: bytes | str) -> str:
    """Enough of a program's output to name a cause, on one line."""
    text = output if isinstance(output, str) else output.decode(errors="replace")
    text = text if len(text) <= 300 else f"{text[:150]} ... {text[-150:]}"
    return " ".join(text.split()) or "no output"
