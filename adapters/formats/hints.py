"""What a reader is told about the file that it is to read."""

import re
from dataclasses import dataclass
from functools import lru_cache


@lru_cache(4096)
def plain_name(name: str) -> str:
    """Names that differ only in letter case, spaces, `_` or `-` are one name."""
    return re.sub(r"[\s_-]+", "", name).casefold()


@dataclass(frozen=True)
class Hints:
    names: frozenset[str] = frozenset()  # plain names that the config reads
    numbers: frozenset[str] = frozenset()  # those of them that hold numbers
    times: frozenset[str] = frozenset()  # and times with no format of their own
    format: str | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    columns: tuple[str, ...] = ()  # for a file with no header
    every_column: bool = False  # and not only those that are named
