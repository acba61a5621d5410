"""Commands that run on live messages, and that look after their state."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from kalmix.cli.overwriting import STANDARD, config_files, refuse_overwriting
from kalmix.cli.shared import ConfigPath, Output, Tiles, mention_compiling, remove_drafts_when_stopped
from kalmix.errors import KalmixError

BrokerUrl = Annotated[
    str,
    Option(
        metavar="URL",
        envvar="KALMIX_BROKER",
        help="mqtt://HOST[:PORT], mqtts://, or ws:// or wss:// with a path; for `run`, also none.",
    ),
]
NatsUrls = Annotated[str, Option(metavar="URL,...", envvar="KALMIX_NATS", help="The NATS servers.")]
ClusterHttp = Annotated[str, Option(metavar="[HOST:]PORT", help="Serve the page, metrics and readiness here.")]
LogStyle = Annotated[Literal["text", "json"] | None, Option(help="Default: text on a terminal, else json.")]
_LOCAL_BROKER, _LOCAL_NATS = "mqtt://localhost:1883", "nats://localhost:4222"


def _start_logging(style: str | None) -> None:
    import logging

    from kalmix.live import logs

    logs.start_logging(style == "json" if style else not sys.stderr.isatty())
    mention_compiling(logging.getLogger("kalmix").info)


def demo(
    seconds: Annotated[float | None, Option(min=0, help="End after this long.")] = None,
    port: Annotated[
        int, Option(min=0, max=65535, help="The broker's port on loopback; another if it is taken.")
    ] = 18830,
    browser: Annotated[bool, Option(help="Open the live page, when run in a terminal.")] = True,
) -> None:
    """Run the whole system with nothing to set up: broker, simulated feeds, daemon and live page."""
    from kalmix.demo import run_demo

    mention_compiling()
    run_demo(seconds, port, browser and sys.stdout.isatty())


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
    from kalmix.live.signals import Hangups

    hangups = Hangups()  # before the slow imports, or a SIGHUP during them would end the process
    from kalmix.live import service

    state = state or service.default_state(config)
    refuse_overwriting(output or [], config_files(config), state, follow or [])
    _start_logging(log_format)
    service.run(service.Options(config, broker, state, on_change, follow or [], output or [], http, tiles), hangups)


def bridge(
    config: ConfigPath,
    broker: BrokerUrl = _LOCAL_BROKER,
    nats: NatsUrls = _LOCAL_NATS,
    http: ClusterHttp = "none",
    log_format: LogStyle = None,
) -> None:
    """Move live messages into partitioned JetStream streams, for `kalmix work`. A second bridge stands by."""
    from kalmix.live.signals import Hangups

    hangups = Hangups()  # before the slow imports, or a SIGHUP during them would end the process
    from kalmix.live.cluster import service

    _start_logging(log_format)
    service.bridge(config, broker, nats, http, hangups)


def work(
    config: ConfigPath,
    broker: BrokerUrl = _LOCAL_BROKER,
    nats: NatsUrls = _LOCAL_NATS,
    on_change: Annotated[
        Literal["stop", "reset"], Option(help="What to do with beliefs that a changed config cannot keep.")
    ] = "stop",
    http: ClusterHttp = "none",
    tiles: Tiles = None,
    log_format: LogStyle = None,
) -> None:
    """Take a share of the partitions that `kalmix bridge` fills, and publish their estimates."""
    from kalmix.live.signals import Hangups

    hangups = Hangups()  # before the slow imports, or a SIGHUP during them would end the process
    from kalmix.live.cluster import service

    _start_logging(log_format)
    service.work(config, broker, nats, http, tiles, on_change == "reset", hangups)


def export(
    state: Annotated[Path, Argument(metavar="DIR", help="A daemon's state folder.")], output: Output = None
) -> None:
    """Write the messages in a daemon's journal as JSON Lines."""
    from kalmix.adapters.output import open_output, require_json_lines
    from kalmix.live.recording import export

    refuse_overwriting([output or STANDARD], [], state)
    require_json_lines(output)
    with open_output(output) as file:
        file.writelines(export(state))


def backup(
    state: Annotated[Path, Argument(metavar="STATE", help="A daemon's state folder.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="A new or empty folder.")],
) -> None:
    """Copy a state folder and verify the copy, also while its daemon runs."""
    from kalmix.adapters.store.backup import back_up

    if output == STANDARD:
        raise KalmixError("a backup is a folder, so it cannot go to standard output")
    refuse_overwriting([output], [], state)
    remove_drafts_when_stopped()
    print(f"{output} holds a verified backup. Journal entries: {back_up(state, output):,}", file=sys.stderr)
