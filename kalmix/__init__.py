"""Streaming tracking and sequential Bayes."""

from typing import TYPE_CHECKING, Any

from kalmix.errors import ConfigError

if TYPE_CHECKING:
    from kalmix.core.engine import Engine

__all__ = ["ConfigError", "Engine"]


def __getattr__(name: str) -> Any:
    if name == "Engine":  # on demand, so that `kalmix --help` does not wait for numba
        from kalmix.core.engine import Engine

        return Engine
    raise AttributeError(f"module 'kalmix' has no attribute {name!r}")
