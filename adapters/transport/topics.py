"""MQTT topic names and filters."""

import re
from collections.abc import Iterable
from itertools import zip_longest
from urllib.parse import unquote

_UNSAFE = re.compile(r"[%/+#\x00-\x1f\x7f-\x9f\ufdd0-\ufdef\ufffe\uffff\U00010000-\U0010ffff]|^\$")
_SHARE = re.compile(r"\$share/[^/+#]+/(?=.)")


def _parts(pattern: str) -> tuple[str, list[str]]:
    """The `$share/GROUP/` of a shared subscription, which is no part of its topics, and the levels after it."""
    share = found[0] if (found := _SHARE.match(pattern)) else ""
    return share, pattern.removeprefix(share).split("/")


def _is_hidden(first_level: str, wanted: str) -> bool:
    """A filter that begins with a wildcard matches no topic that begins with `$`."""
    return first_level.startswith("$") and wanted in ("+", "#")


def filter_problem(pattern: str) -> str | None:
    levels = pattern.split("/")
    if not pattern or not pattern.isprintable():
        return "a topic cannot be empty or hold control characters"
    if any(len(level) > 1 and ("+" in level or "#" in level) for level in levels) or "#" in levels[:-1]:
        return "`+` must be a whole level, and `#` the whole last level"
    if levels[0] == "$share" and not _SHARE.match(pattern):
        return "a shared subscription is written `$share/GROUP/FILTER`"
    return None


def match(pattern: str, topic: str) -> list[str] | None:
    """The levels of the topic that the filter's wildcards stand for, or None if it does not match."""
    levels, filter_levels = topic.split("/"), _parts(pattern)[1]
    if _is_hidden(levels[0], filter_levels[0]):
        return None
    rest: list[str] = []
    for index, wanted in enumerate(filter_levels):
        if wanted == "#":
            return rest + levels[index:]
        if index == len(levels) or wanted not in ("+", levels[index]):
            return None
        if wanted == "+":
            rest.append(levels[index])
    return rest if len(levels) == index + 1 else None


def can_meet(pattern: str, template: str) -> bool:
    """Whether a filter matches any topic that a template with `{key}` in it can give."""
    levels, filter_levels = template.split("/"), _parts(pattern)[1]
    if _is_hidden(levels[0], filter_levels[0]):
        return False
    for index, wanted in enumerate(filter_levels):
        if wanted == "#":
            return True
        if index == len(levels):
            return False
        if wanted != "+" and not re.fullmatch(".+".join(map(re.escape, levels[index].split("{key}"))), wanted):
            return False
    return len(levels) == index + 1


def as_level(key: str) -> str:
    """A key as one topic level. What MQTT gives a meaning to, or brokers refuse, is percent-encoded."""
    return _UNSAFE.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), key)


def as_key(levels: list[str]) -> str:
    return "/".join(map(unquote, levels))


def _joined(one: str, other: str) -> str | None:
    """The narrowest filter that covers both, or None if no topic matches both. It is shared only if both are."""
    (share, ones), (other_share, others) = _parts(one), _parts(other)
    if _is_hidden(ones[0], others[0]) or _is_hidden(others[0], ones[0]):
        return None
    share = min(share, other_share)
    levels: list[str] = []
    for a, b in zip_longest(ones, others):
        if "#" in (a, b):
            return share + "/".join([*levels, "#"])
        if a is None or b is None or (a != b and "+" not in (a, b)):
            return None
        levels.append(a if a == b else "+")
    return share + "/".join(levels)


def disjoint(patterns: Iterable[str]) -> list[str]:
    """Filters that cover the same topics or more, of which no two overlap. A broker may send a copy for each."""
    done: list[str] = []
    pending = list(patterns)
    while pending:
        pattern = pending.pop()
        for other in done:
            if joined := _joined(pattern, other):
                done.remove(other)
                pending.append(joined)
                break
        else:
            done.append(pattern)
    return sorted(done)
