"""No command writes over what it reads."""

import os
import shlex
import subprocess
from pathlib import Path
from typing import get_type_hints

import pytest
import typer

from kalmix.cli.app import app
from kalmix.cli.overwriting import STANDARD, refuse_overwriting
from kalmix.errors import KalmixError
from tests.live.harness import KALMIX
from tests.live.operating import COINS

SECRETS = {"password_file": "password", "ca_file": "ca", "cert_file": "cert", "key_file": "key"}
CONFIG = ["etc/config", "secret", *(f"etc/{name}" for name in SECRETS.values())]
STATE = ["state/kalmix.db", "state/kalmix.db-wal", "state/new/file"]
COMMANDS = typer.main.get_command(app).commands
# A use of each command, and all that it then reads.
USES = {
    "run": (
        "etc/config --broker none --http none --state state --follow log",
        [*CONFIG, *STATE, "log", "log.1", "log.2"],
    ),
    "replay": ("etc/config gps=log truth state", [*CONFIG, *STATE, "log", "truth"]),
    "init": ("log", ["log"]),
    "simulate": ("scenario", [*CONFIG, "scenario"]),
    "report": ("etc/config gps=log --truth truth", [*CONFIG, "log", "truth"]),
    "fit": ("etc/config gps=log", [*CONFIG, "log"]),
    "pack": ("etc/config gps=log", [*CONFIG, "log"]),
    "unpack": ("log", ["log"]),
    "export": ("state", STATE),
    "backup": ("state", [*STATE, "state"]),
}
READ_OPTIONS = {("run", "--state"), ("run", "--follow"), ("report", "--truth")}
# Any other option that takes a path counts as an output, so a new one is tested without being listed.
OUTPUTS = [
    (name, option.opts[0])
    for name, command in COMMANDS.items()
    for option in command.params
    if option.param_type_name == "option"
    and "Path" in repr(get_type_hints(command.callback)[option.name])
    and (name, option.opts[0]) not in READ_OPTIONS
]


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KALMIX_PASSWORD_FILE", "secret")
    for name in (*CONFIG, "log", "log.1", "truth", "state/kalmix.db"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text('{"value": 1}\n')
    mqtt = "".join(f'{setting} = "{name}"\n' for setting, name in SECRETS.items())
    tracker = '[pipelines.t]\nkind = "track"\nsensors.gps = { model = "position", sigma = { x = 1, y = 1 } }\n'
    Path("etc/config").write_text(f"{COINS}{tracker}[mqtt]\n{mqtt}")
    Path("scenario").write_text(
        'config = "etc/config"\nduration = 1\n[targets.a]\nposition = [0, 0]\nvelocity = [1, 0]\n'
    )


def names_of(path):
    yield from (path, path.absolute(), "etc" / Path("..") / path)
    for link in (Path.symlink_to, Path.hardlink_to) if path.is_file() else (Path.symlink_to,):
        link(Path("link"), path)
        yield Path("link")
        Path("link").unlink()


def test_every_command_with_an_output_is_tried():
    assert {name for name, _ in OUTPUTS} == set(USES)


@pytest.mark.parametrize(("command", "option"), OUTPUTS)
def test_no_output_may_be_an_input(command, option):
    (words, inputs), before = USES[command], contents()
    for path in inputs:
        for name in names_of(Path(path)):
            with pytest.raises(KalmixError, match=r"is an input|is in the state folder"):
                app([command, *shlex.split(words), option, str(name)], standalone_mode=False)
    assert contents() == before


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("replay etc/config - -o log", "log is an input (standard input)"),
        ("replay etc/config /dev/stdin -o log", "log is an input"),
        ("replay etc/config truth", "standard output is an input"),
        ("score truth", "standard output is an input"),
        ("check etc/config truth", "standard output is an input"),
        ("replay etc/config log --rejects truth", "two outputs are one file"),
    ],
)
def test_redirections_count(words, complaint):
    before = contents()
    result = subprocess.run(f"{shlex.join(KALMIX)} {words} < log >> truth", shell=True, capture_output=True, text=True)
    assert result.returncode == 1 and complaint in result.stderr
    assert contents() == before


@pytest.mark.parametrize("path", [Path("log"), Path("new")])
def test_two_outputs_may_not_be_one_file(path):
    for name in names_of(path):
        with pytest.raises(KalmixError, match="two outputs are one file"):
            refuse_overwriting([path, name], [])


def test_what_loses_nothing_is_allowed():
    null, others = Path(os.devnull), map(Path, ["truth", "log2", "etc/log.1", "state2"])
    refuse_overwriting([STANDARD, STANDARD, null, null, *others], [STANDARD, null], Path("state"), [Path("log")])
