"""The command line. Each command imports what it needs as it runs, so that `--help` and `check` answer at once."""

import gc
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from kalmix.adapters.formats.names import Format
from kalmix.errors import KalmixError
from kalmix.replay.dask.pool import Cluster
from kalmix.replay.files import STANDARD, config_files, refuse_overwriting, scenario_files

app = typer.Typer(
    help="Streaming tracking and sequential Bayes, from MQTT and from logs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

ConfigPath = Annotated[Path, Argument(metavar="CONFIG", help="The TOML config.")]
LogFormat = Annotated[Format | None, Option("--format", help="Default: by the extension, or the config's format.")]
BrokerUrl = Annotated[
    str,
    Option(
        metavar="URL", envvar="KALMIX_BROKER", help="mqtt://HOST[:PORT] or mqtts://HOST[:PORT]; for `run`, also none."
    ),
]
NatsUrls = Annotated[str, Option(metavar="URL,...", envvar="KALMIX_NATS", help="The NATS servers.")]
LogStyle = Annotated[Literal["text", "json"] | None, Option(help="Default: text on a terminal, else json.")]
_LOCAL_BROKER, _LOCAL_NATS = "mqtt://localhost:1883", "nats://localhost:4222"
Workers = Annotated[int | None, Option(min=1, max=1024, help="Share the work among this many local Dask workers.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Or on the Dask cluster with this scheduler.")]


def _mention_compiling(say: Callable[[str], object] = lambda text: print(text, file=sys.stderr)) -> None:
    from kalmix.engine.compiled.jit import announce_compiling

    announce_compiling(lambda: say("Compiling for this config. This happens once, and takes up to 30 s."))


def _remove_drafts_when_stopped() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def _start_logging(style: str | None) -> None:
    import logging

    from kalmix.live import logs

    logs.start_logging(style == "json" if style else not sys.stderr.isatty())
    _mention_compiling(logging.getLogger("kalmix").info)


Tiles = Annotated[str | None, Option(metavar="URL", help="Map tiles, such as https://HOST/{z}/{x}/{y}.png.")]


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


@app.command()
def demo(
    seconds: Annotated[float | None, Option(min=0, help="End after this long.")] = None,
    port: Annotated[
        int, Option(min=0, max=65535, help="The broker's port on loopback; another if it is taken.")
    ] = 18830,
    browser: Annotated[bool, Option(help="Open the live page, when run in a terminal.")] = True,
) -> None:
    """Run the whole system with nothing to set up: broker, simulated feeds, daemon and live page."""
    from kalmix.demo import run_demo

    _mention_compiling()
    run_demo(seconds, port, browser and sys.stdout.isatty())


@app.command()
def run(
    config: ConfigPath,
    broker: BrokerUrl = _LOCAL_BROKER,
    state: Annotated[
        Path | None, Option(metavar="DIR", help="Default: a folder for this config in your state folder.")
    ] = None,
    on_change: Annotated[
        Literal["stop", "rebuild", "reset"], Option(help="What to do with beliefs that a changed config cannot keep.")
    ] = "stop",
    follow: Annotated[list[Path] | None, Option(metavar="FILE", help="Also read this growing log.")] = None,
    output: Annotated[
        list[Path] | None,
        Option("--output", "-o", metavar="FILE", help="Also append estimates here; - is standard output."),
    ] = None,
    http: Annotated[
        str | None, Option(metavar="[HOST:]PORT", help="The page and metrics, or none. Default: 127.0.0.1:9641.")
    ] = None,
    tiles: Tiles = None,
    log_format: LogStyle = None,
) -> None:
    """Run the daemon: take messages from an MQTT broker and publish estimates."""
    from kalmix.live import service

    state = state or service.default_state(config)
    refuse_overwriting(output or [], config_files(config), state, follow or [])
    _start_logging(log_format)
    service.run(service.Options(config, broker, state, on_change, follow or [], output or [], http, tiles))


@app.command()
def bridge(
    config: ConfigPath, broker: BrokerUrl = _LOCAL_BROKER, nats: NatsUrls = _LOCAL_NATS, log_format: LogStyle = None
) -> None:
    """Move MQTT messages into partitioned JetStream streams, for `kalmix work`. A second bridge stands by."""
    from kalmix.live.cluster import service

    _start_logging(log_format)
    service.bridge(config, broker, nats)


@app.command()
def work(
    config: ConfigPath,
    broker: BrokerUrl = _LOCAL_BROKER,
    nats: NatsUrls = _LOCAL_NATS,
    on_change: Annotated[
        Literal["stop", "reset"], Option(help="What to do with beliefs that a changed config cannot keep.")
    ] = "stop",
    log_format: LogStyle = None,
) -> None:
    """Take a share of the partitions that `kalmix bridge` fills, and publish their estimates."""
    from kalmix.live.cluster import service

    _start_logging(log_format)
    service.work(config, broker, nats, on_change == "reset")


@app.command()
def replay(
    config: ConfigPath,
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT...", help="Logs, merged by time; - for standard input; or a state folder.")
    ],
    output: Annotated[Path | None, Option("--output", "-o", metavar="OUT", help="Default: standard output.")] = None,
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
    _mention_compiling()
    _remove_drafts_when_stopped()
    replay(
        Options(config, inputs, output, rejects, events, speed, log_format, order, smooth, Cluster(workers, scheduler))
    )


@app.command()
def check(
    config: ConfigPath,
    log: Annotated[Path | None, Argument(metavar="[INPUT]", help="A log to try it on.")] = None,
    messages: Annotated[int, Option(min=1, help="How many of its messages to show.")] = 5,
    log_format: LogFormat = None,
) -> None:
    """Validate a config, and show how the first messages of a log would be read."""
    from kalmix.config import load_config

    refuse_overwriting([STANDARD], [*config_files(config), log])
    settings = load_config(config)
    if any(pipeline.alarms or pipeline.bands or pipeline.follows for pipeline in settings.pipelines.values()):
        from kalmix.core.engine import Engine

        Engine.from_file(config)  # only an estimator knows the fields that they may name
    print(f"{config} is valid.")
    for name, pipeline in settings.pipelines.items():
        print(f"  {name} ({pipeline.kind}): {', '.join(pipeline.all_filters(name))} -> {pipeline.template(name)}")
    if log:
        from kalmix.replay.preview import preview

        _mention_compiling()
        preview(settings, log, messages, log_format)


@app.command()
def init(
    log: Annotated[Path, Argument(metavar="LOG", help="A sample of your messages.")],
    output: Annotated[Path | None, Option("--output", "-o", metavar="CONFIG", help="Default: standard output.")] = None,
    log_format: LogFormat = None,
) -> None:
    """Write a commented starter config for a log, and say what was guessed."""
    from kalmix.adapters.output import open_output
    from kalmix.replay.summary import say
    from kalmix.workbench.starter import starter

    refuse_overwriting([output or STANDARD], [log])
    if output and output.exists():
        raise KalmixError(f"{output} exists already; choose another name")
    text, guesses = starter(log, log_format)
    with open_output(output) as file:
        file.write(text.encode())
    for guess in guesses if output or not sys.stdout.isatty() else ():
        say(guess)


@app.command()
def simulate(
    scenario: Annotated[Path, Argument(metavar="SCENARIO", help="A TOML scenario.")],
    output: Annotated[Path | None, Option("--output", "-o", metavar="OUT", help="Default: standard output.")] = None,
    truth: Annotated[Path | None, Option(metavar="FILE", help="Write the truth here, as JSON Lines.")] = None,
    broker: Annotated[str | None, Option(metavar="URL", help="Publish live to this broker instead.")] = None,
    speed: Annotated[float, Option(min=1e-6, help="When live, this multiple of real time.")] = 1.0,
    runs: Annotated[int | None, Option(min=2, help="Score this many runs instead, on every core.")] = None,
    seed: Annotated[int | None, Option(min=0, help="Instead of the scenario's.")] = None,
    waveform: Annotated[
        str | None, Option(metavar="NAME", help="Keep to this waveform, whatever is commanded.")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Make messages from a scenario: into a log, live to a broker, or for Monte Carlo runs."""
    from kalmix.workbench import simulate

    refuse_overwriting([STANDARD] if runs else [output or STANDARD, truth], scenario_files(scenario))
    _mention_compiling()
    simulate.main(
        simulate.Options(scenario, output, truth, broker, speed, runs, seed, waveform, Cluster(workers, scheduler))
    )


@app.command()
def score(
    estimates: Annotated[Path, Argument(metavar="ESTIMATES", help="What a replay wrote.")],
    truth: Annotated[Path | None, Argument(metavar="[TRUTH]", help="Rows of time, key, and position or label.")] = None,
    cutoff: Annotated[float, Option(min=1e-9, help="GOSPA's cutoff, in metres.")] = 500.0,
) -> None:
    """Say how good some estimates are, as JSON."""
    import json

    from kalmix.workbench.score import read_records, score

    refuse_overwriting([STANDARD], [estimates, truth])
    print(json.dumps(score(read_records(estimates), read_records(truth) if truth else [], cutoff), indent=1))


@app.command()
def report(
    config: ConfigPath,
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Logs, merged by time.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The page to write.")] = Path("report.html"),
    truth: Annotated[Path | None, Option(metavar="FILE", help="Score against this, and draw it.")] = None,
    tiles: Tiles = None,
) -> None:
    """Replay logs into one HTML file, with a time slider and scores."""
    from kalmix.workbench.report import report

    refuse_overwriting([output], [*config_files(config), *inputs, truth])
    _mention_compiling()
    report(config, inputs, output, truth, tiles)


@app.command()
def fit(
    config: ConfigPath,
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Logs to learn from.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FITTED", help="The config to write.")],
    label: Annotated[str, Option(metavar="NAME", help="For evidence: the column that holds the truth.")] = "label",
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Find the sigmas, noises, durations and biases, or the likelihoods, that explain a log best."""
    from kalmix.workbench.fit import fit

    refuse_overwriting([output, STANDARD], [*config_files(config), *inputs])
    _mention_compiling()
    with Cluster(workers, scheduler).mapper() as spread:
        fit(config, inputs, output, label, spread)


@app.command()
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


@app.command()
def unpack(
    packed: Annotated[Path, Argument(metavar="FILE", help="What `kalmix pack` wrote.")],
    output: Annotated[Path | None, Option("--output", "-o", metavar="OUT", help="Default: standard output.")] = None,
) -> None:
    """Write a packed log as JSON Lines."""
    from kalmix.packing import commands

    refuse_overwriting([output or STANDARD], [packed])
    commands.unpack(packed, output)


@app.command()
def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    import json

    from kalmix.config import Config

    print(json.dumps(Config.model_json_schema(), indent=1))


@app.command("compile")
def compile_kernels(configs: Annotated[list[Path], Argument(metavar="CONFIG...", help="TOML configs.")]) -> None:
    """Fill the kernel cache for these configs and this processor, so that their first start is quick."""
    from kalmix.core.engine import Engine

    refuse_overwriting([STANDARD], [path for config in configs for path in config_files(config)])
    _mention_compiling()
    for config in configs:
        Engine.from_file(config).warm_up()
        print(f"{config} is compiled.")


@app.command()
def export(
    state: Annotated[Path, Argument(metavar="DIR", help="A daemon's state folder.")],
    output: Annotated[Path | None, Option("--output", "-o", metavar="OUT", help="Default: standard output.")] = None,
) -> None:
    """Write the messages in a daemon's journal as JSON Lines."""
    from kalmix.adapters.output import open_output, require_json_lines
    from kalmix.live.recording import export

    refuse_overwriting([output or STANDARD], [], state)
    require_json_lines(output)
    with open_output(output) as file:
        file.writelines(export(state))


@app.command()
def backup(
    state: Annotated[Path, Argument(metavar="STATE", help="A daemon's state folder.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="A new or empty folder.")],
) -> None:
    """Copy a state folder and verify the copy, also while its daemon runs."""
    from kalmix.adapters.store.backup import back_up

    if output == STANDARD:
        raise KalmixError("a backup is a folder, so it cannot go to standard output")
    refuse_overwriting([output], [], state)
    _remove_drafts_when_stopped()
    print(f"{output} holds a verified backup. Journal entries: {back_up(state, output):,}", file=sys.stderr)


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
