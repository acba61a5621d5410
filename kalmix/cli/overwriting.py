"""The files that a command reads, and the one check that it writes over none of them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from kalmix.adapters.output import is_stream
from kalmix.adapters.transport.tail import is_rotation
from kalmix.errors import KalmixError
from kalmix.replay.files import split_sensor

STANDARD = Path("-")  # standard input or output
_STDIN, _STDOUT = 0, 1

type _Identity = tuple[int, int] | str


def config_files(path: Path) -> Iterator[Path]:
    """A config, and the secrets and certificates that go with it."""
    from kalmix.config import load_config

    yield path
    if password_file := os.environ.get("KALMIX_PASSWORD_FILE"):
        yield Path(password_file)
    if path.is_file():  # a pipe could not be read again
        mqtt = load_config(path).mqtt
        names = (mqtt.password_file, mqtt.ca_file, mqtt.cert_file, mqtt.key_file)
        yield from (path.parent / name for name in names if name)


def scenario_files(path: Path) -> Iterator[Path]:
    from kalmix.workbench.scenario import load_scenario

    yield path
    if path.is_file():
        yield from config_files(path.parent / load_scenario(path)[0].config)


def _identity(file: Path | int) -> _Identity:
    """The same for every name of one file: its inode, or where it would be made."""
    try:
        status = os.stat(file)  # noqa: PTH116, as this may be a descriptor
    except OSError:
        return os.path.realpath(str(file))
    return status.st_dev, status.st_ino


def _listing(folder: Path) -> list[Path]:
    with suppress(OSError):
        return list(folder.iterdir())
    return []


def _complaints(
    output: Path, inputs: Sequence[Path], folders: Sequence[Path], followed: Sequence[Path]
) -> Iterator[str]:
    identity, place = _identity(_STDOUT if output == STANDARD else output), output.resolve()
    for path in (*inputs, *followed):
        if identity == _identity(_STDIN if path == STANDARD else path) or identity == _identity(path):
            yield f"is an input ({'standard input' if path == STANDARD else path})"
    for folder in folders:
        is_under = output != STANDARD and _identity(folder) in map(_identity, (place, *place.parents))
        if is_under or identity in map(_identity, _listing(folder)):
            yield f"is in the state folder {folder}"
    for path in followed:
        rotations = [each for each in _listing(path.parent) if is_rotation(each.name, path)]
        if identity in map(_identity, [*rotations, *[path.parent / place.name] * is_rotation(place.name, path)]):
            yield f"is an input (a rotation of {path})"


def refuse_overwriting(
    outputs: Iterable[Path | None],
    inputs: Iterable[Path | None],
    state: Path | None = None,
    followed: Sequence[Path] = (),
) -> None:
    """Refuse an output that is an input or another output, under whatever name. A folder stands for all within it."""
    read = [each for path in inputs if path for each in (path, split_sensor(path)[1])]
    folders = [path for path in read if path.is_dir()] + ([state] if state else [])
    written: dict[_Identity, Path] = {}
    for output in filter(None, outputs):
        file, name = (_STDOUT, "standard output") if output == STANDARD else (output, str(output))
        # A terminal, socket or device stores nothing, and is often both input and output.
        if os.path.exists(file) and not (os.path.isfile(file) or os.path.isdir(file) or output.is_fifo()):  # noqa: PTH110, PTH112, PTH113
            continue
        for complaint in _complaints(output, read, folders, followed):
            raise KalmixError(f"{name} {complaint}; write somewhere else")
        # Outputs may share standard output or a pipe, where each follows the last.
        if (other := written.get(identity := _identity(file))) and not (is_stream(output) and is_stream(other)):
            raise KalmixError(
                f"two outputs are one file: {name} and {'standard output' if other == STANDARD else other}"
            )
        written[identity] = output
