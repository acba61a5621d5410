"""Commands that write, check and compile configs."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kalmix.cli.overwriting import STANDARD, config_files, refuse_overwriting
from kalmix.cli.shared import ConfigPath, LogFormat, mention_compiling
from kalmix.errors import KalmixError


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

        mention_compiling()
        preview(settings, log, messages, log_format)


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


def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    import json

    from kalmix.config import json_schema

    print(json.dumps(json_schema(), indent=1))


def compile_kernels(configs: Annotated[list[Path], Argument(metavar="CONFIG...", help="TOML configs.")]) -> None:
    """Fill the kernel cache for these configs and this processor, so that their first start is quick."""
    from kalmix.core.engine import Engine

    refuse_overwriting([STANDARD], [path for config in configs for path in config_files(config)])
    mention_compiling()
    for config in configs:
        Engine.from_file(config).warm_up()
        print(f"{config} is compiled.")
