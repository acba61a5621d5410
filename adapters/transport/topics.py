"""MQTT topic names and filters."""

import re
from collections.abc import Iterable
from itertools import zip_longest
from urllib.parse import unquote

_UNSAFE = re.compile(r"[%/+#\x00-\x1f\x7f-\x9f\ufdd0-\ufdef\ufffe\uffff\U00010000-\U0010ffff]|^\$")


def filter_problem(pattern: str) -> str | None:
    levels = pattern.split("/")
    if not pattern or not pattern.isprintable():
        return "a topic cannot be empty or hold control characters"
    if any(len(level) > 1 and ("+" in level or "#" in level) for level in levels) or "#" in levels[:-1]:
        return "`+` must be a whole level, and `#` the whole last level"
    return None


def match(pattern: str, topic: str) -> list[str] | None:
    """The levels of the topic that the filter's wildcards stand for, or None if it does not match."""
    levels = topic.split("/")
    rest: list[str] = []
    for index, wanted in enumerate(pattern.split("/")):
        if wanted == "#":
            return rest + levels[index:]
        if index == len(levels) or wanted not in ("+", levels[index]):
            return None
        if wanted == "+":
            rest.append(levels[index])
    return rest if len(levels) == index + 1 else None


def can_meet(pattern: str, template: str) -> bool:
    """Whether a filter matches any topic that a template with `{key}` in it can give."""
    levels = template.split("/")
    for index, wanted in enumerate(pattern.split("/")):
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
    """The narrowest filter that covers both, or None if no topic matches both."""
    levels: list[str] = []
    for a, b in zip_longest(one.split("/"), other.split("/")):
        if "#" in (a, b):
            return "/".join([*levels, "#"])
        if a is None or b is None or (a != b and "+" not in (a, b)):
            return None
        levels.append(a if a == b else "+")
    return "/".join(levels)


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
