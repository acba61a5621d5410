"""Errors whose message is all that a user needs."""

import difflib
import reprlib
from collections.abc import Iterable

from kalmix.adapters.errors import KalmixError

__all__ = ["ConfigError", "KalmixError", "nearest"]


class ConfigError(KalmixError, ValueError):
    pass


def nearest(name: object, known: Iterable[str]) -> str:
    """The likely fix for an unknown name."""
    options = {option.lower(): option for option in known}
    if close := difflib.get_close_matches(
        (name if isinstance(name, str) else reprlib.repr(name))[:100].lower(), options, n=1
    ):
        return f"did you mean `{options[close[0]]}`?"
    return f"the known ones are {', '.join(list(options.values())[:30])}" if options else "there are none"
