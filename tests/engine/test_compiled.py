"""The kernels' disk cache, their static types, and the checked build."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kalmix

CALLEE = """
from enum import IntEnum
from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.struct import Struct

GAIN = 2.0

class Step(IntEnum):
    UP = 1

@inline
def amplify(x):
    return GAIN * x + Step.UP.value + 0.5

class Meter(Struct):
    level: float

    @staticmethod
    @inline
    def read(meter):
        return meter.level + 10.0
"""
CALLER = """
import callee
from kalmix.engine.compiled.jit import kernel
from kalmix.engine.compiled.struct import Memory

@kernel
def amplified(x):
    return callee.amplify(x)

@kernel
def reading(meter):
    return meter.read(meter)

print(amplified(1.0), reading(Memory(callee.Meter.dtype())))
print(*(each.__name__ for each in (amplified, reading) if each.stats.cache_misses))
"""


def python(folder, *arguments, **env):
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} | env
    return subprocess.run([sys.executable, *arguments], cwd=folder, env=env, capture_output=True, text=True)


def results_and_compiled(folder, callee=CALLEE):
    (folder / "callee.py").write_text(callee)
    (folder / "caller.py").write_text(CALLER)
    done = python(folder, "caller.py", KALMIX_CACHE=str(folder / "cache"))
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.fixture(scope="module")
def first_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    assert results_and_compiled(folder) == ["3.5 10.0", "amplified reading"]
    return folder / "cache"


@pytest.fixture
def warm(first_cache, tmp_path):
    """Another copy of the source, with the first one's cache."""
    shutil.copytree(first_cache, tmp_path / "cache")
    return tmp_path


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("def amplify(x):", '# A comment.\n\ndef amplify(x):\n    """And a docstring."""', ["3.5 10.0", ""]),
        ("GAIN = 2.0", "GAIN = 3.0", ["4.5 10.0", "amplified"]),
        ("UP = 1", "UP = 2", ["4.5 10.0", "amplified"]),
        ("+ 0.5", "- 0.5", ["2.5 10.0", "amplified"]),
        ("10.0", "20.0", ["3.5 20.0", "reading"]),
    ],
    ids=["prose", "global", "enum", "callee", "method"],
)
def test_a_change_compiles_just_the_kernels_that_it_affects(warm, old, new, expected):
    assert results_and_compiled(warm, CALLEE.replace(old, new)) == expected


def test_damaged_entries_are_compiled_again_and_replaced(warm):
    flipped, cut = (warm / "cache").iterdir()
    stored = bytearray(flipped.read_bytes())
    stored[len(stored) // 2] ^= 1
    flipped.write_bytes(stored)
    cut.write_bytes(b"")
    assert results_and_compiled(warm) == ["3.5 10.0", "amplified reading"]
    assert results_and_compiled(warm) == ["3.5 10.0", ""]


def test_mypy_catches_a_wrong_field(tmp_path):
    (tmp_path / "wrong.py").write_text(
        "from kalmix.engine.stream.history import History\n"
        "def mistaken(table: History) -> None:\n"
        "    table.nodes[0].next = table.nodes[0].nxt\n"
        "    table.nodes[0].next = table.nodes[0].time\n"
    )
    said = python(Path(kalmix.__file__).parents[1], "-m", "mypy", tmp_path / "wrong.py").stdout
    assert '"Node" has no attribute "nxt"' in said
    assert 'expression has type "float", variable has type "int"' in said


OVERRUNS = """
import numpy as np
from kalmix.engine.compiled.checks import assert_finite
from kalmix.engine.compiled.jit import kernel
from kalmix.engine.compiled.struct import Array, Matrix, Memory, Rows, Struct, sized

class Row(Struct):
    count: int
    values: Array[float] = sized("values")

class Table(Struct):
    square: Matrix[float] = sized(2, 2)
    rows: Rows[Row]

@kernel
def read(table, plain, i, j, row, value, at):
    assert_finite(table.square[0], 0, 2)
    return table.square[i, j] + table.rows[row].values[value] + plain[at]

table = Memory(Table.dtype())
table.bind("rows", np.zeros(3, Row.dtype(values=4)))

def outcome(**indexes):
    try:
        return read(table, np.zeros(5), *({"i": 1, "j": 1, "row": 2, "value": 3, "at": 4} | indexes).values())
    except (IndexError, FloatingPointError) as error:
        return type(error).__name__

print(outcome(), outcome(i=2), outcome(i=0, j=2), outcome(row=3), outcome(row=-1), outcome(value=4), outcome(at=5))
table["square"][0, 1] = np.nan
print(outcome())
"""


def test_the_checked_build_catches_overruns_and_nan(tmp_path):
    (tmp_path / "overruns.py").write_text(OVERRUNS)
    done = python(tmp_path, "overruns.py", KALMIX_CHECKED="1", KALMIX_CACHE=str(tmp_path))
    assert done.stdout.split() == ["0.0", *["IndexError"] * 6, "FloatingPointError"], done.stderr
