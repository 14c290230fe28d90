"""What a check reports."""

from typing import Any, NamedTuple

Report = dict[str, Any]  # as the control API gives it


class Finding(NamedTuple):
    subject: str
    text: str
    cure: str | None = None  # Only a fault has one.
    advice: str | None = None  # What the user may want to do, though nothing is wrong.
