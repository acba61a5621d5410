"""Errors whose message is all that a user needs."""

import difflib
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from kalmix.adapters.errors import KalmixError

__all__ = ["ConfigError", "KalmixError", "counted", "extra", "nearest"]


class ConfigError(KalmixError, ValueError):
    pass


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Around the imports that an optional extra provides."""
    try:
        yield
    except ImportError as error:
        remedy = f"in a clone of Kalmix, run: pip install '.[{name}]'"
        raise KalmixError(f"this needs the `{name}` extra ({error}); {remedy}") from None


def nearest(name: object, known: Iterable[str]) -> str:
    """The likely fix for an unknown name."""
    options = {option.lower(): option for option in known}
    text = name if isinstance(name, str) else reprlib.repr(name)
    if close := difflib.get_close_matches(text[:100].lower(), options, n=1):
        return f"did you mean `{options[close[0]]}`?"
    return f"the known ones are {', '.join(list(options.values())[:30])}" if options else "there are none"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)
