"""The command line. Each command imports what it needs as it runs, so that `--help` and `check` answer at once."""

import gc
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer
from typer import Option

from kalmix.cli import configs, live, logs, workbench
from kalmix.errors import KalmixError

COMMANDS: dict[str, Callable[..., None]] = {  # in the order of `--help`
    "demo": live.demo,
    "run": live.run,
    "bridge": live.bridge,
    "work": live.work,
    "replay": logs.replay,
    "check": configs.check,
    "init": configs.init,
    "simulate": workbench.simulate,
    "score": workbench.score,
    "report": workbench.report,
    "fit": workbench.fit,
    "pack": logs.pack,
    "unpack": logs.unpack,
    "schema": configs.schema,
    "compile": configs.compile_kernels,
    "export": live.export,
    "backup": live.backup,
}

app = typer.Typer(
    help="Streaming tracking and sequential Bayes, from MQTT and from logs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for name, command in COMMANDS.items():
    app.command(name)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"kalmix {version('kalmix')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(50_000)  # importing makes so many objects that the default collects a hundred times
    try:
        app(prog_name="kalmix")
    except BrokenPipeError:  # `| head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KalmixError as error:
        sys.exit(f"kalmix: {error}")
    except OSError as error:
        sys.exit(f"kalmix: {error.filename}: {error.strerror}" if error.filename else f"kalmix: {error}")
    finally:
        gc.freeze()  # or the exit walks them all again
