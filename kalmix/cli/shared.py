"""The arguments and the set-up that commands of several groups have in common."""

import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kalmix.adapters.formats.table import Format

ConfigPath = Annotated[Path, Argument(metavar="CONFIG", help="The TOML config.")]
LogFormat = Annotated[Format | None, Option("--format", help="Default: by the extension, or the config's format.")]
Output = Annotated[Path | None, Option("--output", "-o", metavar="OUT", help="Default: standard output.")]
Tiles = Annotated[str | None, Option(metavar="URL", help="Map tiles, such as https://HOST/{z}/{x}/{y}.png.")]
Workers = Annotated[int | None, Option(min=1, max=1024, help="Share the work among this many local Dask workers.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Or on the Dask cluster with this scheduler.")]


def mention_compiling(say: Callable[[str], object] = lambda text: print(text, file=sys.stderr)) -> None:
    from kalmix.engine.compiled.jit import announce_compiling

    announce_compiling(lambda: say("Compiling for this config. This happens once, and takes up to 30 s."))


def remove_drafts_when_stopped() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
