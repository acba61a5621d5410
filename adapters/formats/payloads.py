"""JSON text into records."""

from typing import Any

import orjson

from kalmix.adapters.tables import Record, Rejection
from kalmix.engine.stream.reasons import Reason

MOST_BYTES = 1 << 20  # of a payload or a line
MOST_MESSAGES = 10_000  # in one payload
MOST_LEVELS = 32  # of nesting; much more would overflow the stack of whatever prints the message
_QUOTED = 200
_LONGEST_WORD = 64


class UnreadableError(ValueError):
    def __init__(self, reason: Reason, detail: str, text: bytes) -> None:
        super().__init__(detail)
        self._reason, self._start = reason, text[:_QUOTED].decode(errors="replace")

    def at(self, place: str) -> Rejection:
        return Rejection(self._reason, str(self), place, self._start)


def _is_too_deep(content: Any) -> bool:
    level = [content]
    for _ in range(MOST_LEVELS):
        nests = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        level = [inner for nest in nests for inner in nest if isinstance(inner, dict | list)]
    return bool(level)


def is_plain(lines: list[bytes]) -> bool:
    """A quick look that shows most batches of JSON objects to be within the limits, without going through each."""
    text = b"".join(lines)
    return len(text) <= MOST_BYTES and b"[" not in text and text.count(b"{") < len(lines) + MOST_LEVELS


def check_length(text: bytes) -> None:
    if len(text) > MOST_BYTES:
        raise UnreadableError(Reason.TOO_LARGE, f"longer than the limit of {MOST_BYTES} bytes", text)


def _parse(text: bytes) -> Any:
    check_length(text)
    try:
        content = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        hint = "; JSON has no NaN or Infinity, so send null" if b"NaN" in text or b"Infinity" in text else ""
        raise UnreadableError(
            Reason.MALFORMED, f"not JSON: {error.msg} at character {error.pos + 1}{hint}", text
        ) from None
    if text.count(b"[") + text.count(b"{") > MOST_LEVELS and _is_too_deep(content):
        raise UnreadableError(Reason.TOO_LARGE, f"nested deeper than the limit of {MOST_LEVELS} levels", text)
    return content


def read_line(text: bytes) -> Record:
    record = _parse(text)
    if not isinstance(record, dict):
        raise UnreadableError(Reason.MALFORMED, "not a JSON object", text)
    return record


def read_item(text: bytes) -> Record:
    """Of an array, where a bare value is a message too."""
    item = _parse(text)
    return item if isinstance(item, dict) else {"value": item}


def read_payload(payload: bytes) -> list[Record]:
    """A live payload: a message, an array of messages, or a bare value such as `on` or `21.5`."""
    try:
        content = _parse(payload)
    except UnreadableError:
        content = payload[: _LONGEST_WORD + 1].decode(errors="replace").strip()
        if (
            len(payload) > _LONGEST_WORD
            or not content[:1].isalnum()
            or not content.isprintable()
            or "\ufffd" in content
        ):
            raise
    if isinstance(content, dict):
        return [content]
    if isinstance(content, list):
        if len(content) > MOST_MESSAGES:
            raise UnreadableError(Reason.TOO_LARGE, f"more than the limit of {MOST_MESSAGES} messages", payload)
        return [item if isinstance(item, dict) else {"value": item} for item in content]
    return [{"value": content}]
