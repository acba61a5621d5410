"""The command line. Each command imports what it needs as it runs, so that `--help` and `check` answer at once."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from kalmix.errors import KalmixError

app = typer.Typer(
    help="Streaming tracking and sequential Bayes, from MQTT and from logs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

ConfigPath = Annotated[Path, Argument(metavar="CONFIG", help="The TOML config.")]


def _mention_compiling() -> None:
    from kalmix.engine.compiled.jit import announce_compiling

    announce_compiling(lambda: print("Compiling for this config. This happens once, and takes up to 30 s.", file=sys.stderr))


@app.command()
def demo(
    seconds: Annotated[float | None, Option(min=0, help="End after this long.")] = None,
    port: Annotated[int, Option(min=0, max=65535, help="The broker's port on loopback; another if it is taken.")] = 18830,
) -> None:
    """Run the whole system with nothing to set up: broker, simulated feeds, daemon and a live table."""
    from kalmix.demo import run_demo

    _mention_compiling()
    run_demo(seconds, port)


@app.command()
def run(
    config: ConfigPath,
    broker: Annotated[str, Option(metavar="URL", envvar="KALMIX_BROKER", help="mqtt://HOST:PORT")] = "mqtt://localhost:1883",
    state: Annotated[Path | None, Option(metavar="DIR", help="Default: a folder for this config in your state folder.")] = None,
) -> None:
    """Run the daemon: take messages from an MQTT broker and publish estimates."""
    from kalmix.daemon import run_daemon

    _mention_compiling()
    run_daemon(config, broker, state)


@app.command()
def replay(
    config: ConfigPath,
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Logs, merged by time; - is standard input.")],
    output: Annotated[Path | None, Option("--output", "-o", metavar="OUT", help="Default: standard output.")] = None,
    rejects: Annotated[Path | None, Option(metavar="FILE", help="Write every rejected message here.")] = None,
    speed: Annotated[float | None, Option(min=1e-6, help="Pace at this multiple of real time.")] = None,
) -> None:
    """Run recorded logs through the engine."""
    from kalmix.replay import replay

    _mention_compiling()
    replay(config, inputs, output, rejects, speed)


@app.command()
def check(
    config: ConfigPath,
    log: Annotated[Path | None, Argument(metavar="[INPUT]", help="A log to try it on.")] = None,
    messages: Annotated[int, Option(min=1, help="How many of its messages to show.")] = 5,
) -> None:
    """Validate a config, and show how the first messages of a log would be read."""
    from kalmix.config import load_config

    settings = load_config(config)
    print(f"{config} is valid.")
    for name, pipeline in settings.pipelines.items():
        print(f"  {name} ({pipeline.kind}): {', '.join(pipeline.all_filters(name))} -> {pipeline.template(name)}")
    if log:
        from kalmix.preview import preview

        _mention_compiling()
        preview(settings, log, messages)


def main() -> None:
    try:
        app(prog_name="kalmix")
    except BrokenPipeError:  # `| head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KalmixError as error:
        sys.exit(f"kalmix: {error}")
    except OSError as error:
        sys.exit(f"kalmix: {error.filename}: {error.strerror}" if error.filename else f"kalmix: {error}")
