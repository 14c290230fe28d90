"""What a server has said about a job so far: its latest progress and its last log messages."""

from collections import deque

from mcpd.wire import jsonrpc
from mcpd.wire.jsonrpc import Json, members, string
from mcpd.wire.jsontext import encode

MAX_LOGS = 100
MAX_LOG_SIZE = 4096
MAX_STATUS = 200


class Activity:
    def __init__(self) -> None:
        self.progress: dict[str, object] = {"progress": None, "total": None, "message": None}
        self.logs: deque[bytes] = deque(maxlen=MAX_LOGS)  # the params of each message
        self.logs_heard = 0

    def take(self, method: str, params: Json) -> None:
        """Takes any notification."""
        fields = members(params)
        if method == "notifications/progress":
            for key in ("progress", "total"):
                self.progress[key] = _finite_number(fields.get(key))
            self.set_status(string(fields.get("message")))
        elif method == "notifications/tasks/status":
            self.set_status(string(fields.get("statusMessage")))
        elif method == "notifications/message":
            self.logs.append(_shortened_log(params))
            self.logs_heard += 1

    def set_status(self, status: str | None) -> None:
        if status:
            self.progress["message"] = status[:MAX_STATUS]

    def logs_after(self, count: int) -> list[bytes]:
        """Those that are still kept of the messages after the first `count`."""
        unseen = self.logs_heard - count
        return list(self.logs)[-unseen:] if unseen > 0 else []


def _finite_number(text: Json | None) -> float | None:
    value = jsonrpc.decode(text)
    return value if type(value) in (int, float) and abs(value) < 1e18 else None


def _shortened_log(params: Json) -> bytes:
    if len(params) <= MAX_LOG_SIZE:
        return bytes(params)
    fields = members(params)
    start = bytes(fields.get("data", b""))[: MAX_LOG_SIZE // 2].decode("utf-8", "ignore")
    return encode({"level": (string(fields.get("level")) or "")[:20], "data": f"{start}..."})
