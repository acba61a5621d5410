"""Commands that simulate, score, report and fit."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kalmix.cli.overwriting import STANDARD, config_files, refuse_overwriting, scenario_files
from kalmix.cli.shared import ConfigPath, Output, Scheduler, Tiles, Workers, mention_compiling
from kalmix.replay.dask.pool import Cluster


def simulate(
    scenario: Annotated[Path, Argument(metavar="SCENARIO", help="A TOML scenario.")],
    output: Output = None,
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
    mention_compiling()
    simulate.main(
        simulate.Options(scenario, output, truth, broker, speed, runs, seed, waveform, Cluster(workers, scheduler))
    )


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
    mention_compiling()
    report(config, inputs, output, truth, tiles)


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
    mention_compiling()
    with Cluster(workers, scheduler).mapper() as spread:
        fit(config, inputs, output, label, spread)
