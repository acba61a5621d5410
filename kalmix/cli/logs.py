"""Commands that replay, pack and unpack recorded logs."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from kalmix.cli.overwriting import STANDARD, config_files, refuse_overwriting
from kalmix.cli.shared import (
    ConfigPath,
    LogFormat,
    Output,
    Scheduler,
    Workers,
    mention_compiling,
    remove_drafts_when_stopped,
)
from kalmix.replay.dask.pool import Cluster


def replay(
    config: ConfigPath,
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT...", help="Logs, merged by time; - for standard input; or a state folder.")
    ],
    output: Output = None,
    rejects: Annotated[Path | None, Option(metavar="FILE", help="Write every rejected message here.")] = None,
    events: Annotated[Path | None, Option(metavar="FILE", help="Write every alarm's event here.")] = None,
    speed: Annotated[float | None, Option(min=1e-6, help="Pace at this multiple of real time.")] = None,
    log_format: LogFormat = None,
    order: Annotated[
        Literal["auto", "file", "time"], Option(help="auto sorts by time only if the file needs it.")
    ] = "auto",
    smooth: Annotated[
        bool, Option("--smooth", help="Give each track's estimates the benefit of later messages.")
    ] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Run recorded logs through the engine."""
    from kalmix.replay.command import Options, replay

    refuse_overwriting([output or STANDARD, rejects, events], [*config_files(config), *inputs])
    mention_compiling()
    remove_drafts_when_stopped()
    replay(
        Options(config, inputs, output, rejects, events, speed, log_format, order, smooth, Cluster(workers, scheduler))
    )


def pack(
    config: ConfigPath,
    log: Annotated[Path, Argument(metavar="INPUT", help="A log of discrete evidence.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The packed file to write.")],
    coder: Annotated[
        Literal["arithmetic", "huffman"], Option(help="Huffman takes a bit a value at least.")
    ] = "arithmetic",
    log_format: LogFormat = None,
) -> None:
    """Code an evidence log in few bytes, without loss."""
    from kalmix.packing import commands

    refuse_overwriting([output], [*config_files(config), log])
    commands.pack(config, log, output, coder == "huffman", log_format)


def unpack(
    packed: Annotated[Path, Argument(metavar="FILE", help="What `kalmix pack` wrote.")], output: Output = None
) -> None:
    """Write a packed log as JSON Lines."""
    from kalmix.packing import commands

    refuse_overwriting([output or STANDARD], [packed])
    commands.unpack(packed, output)
