"""What a formula may hold, and what its mistakes are told."""

import math

import pytest

from kalmix.config.formulas import DEEPEST, LONGEST, Formula
from kalmix.errors import KalmixError
from tests.support import tracker

ONLY = "a formula holds only"
REFUSALS = {
    "x + y.real": ("character 5", ONLY),
    "x + math.sqrt(y)": ("character 5", "write just `sqrt`"),
    "x + sqr(y)": ("character 5", "`sqrt`"),
    "x + vxx": ("character 5", "unknown name `vxx`", "`vx`"),
    "x + z": ("unknown name `z`",),
    "x + 'a'": ("character 5", ONLY),
    "x + (lambda: 1)()": ("character 5", ONLY),
    "x + __import__('os')": ("character 5", "unknown function"),
    "x + [y][0]": (ONLY,),
    "x + (y := 1)": (ONLY,),
    "x + True": (ONLY,),
    "x + 1j": (ONLY,),
    "hypot(*x, y)": ("character 7", ONLY),
    "sqrt(x=1)": (ONLY,),
    "atan2(x)": ("takes 2, not 1",),
    "x ^ 2": ("`**`",),
    "2 x": ("character 3", "`2 * x`"),
    "": ("character 1",),
    "x\0": ("character",),
    "x + 1e999": ("character 5", "too large"),
    "x + " + "9" * 400: ("character 5", "too large"),
    "x + 9**9**9**9": ("never has a value",),
    "x / 0": ("never has a value",),
    "x + 1 / 0": ("never has a value",),
    "x + sqrt(-1)": ("never has a value",),
    "x" + " " * LONGEST: (f"limit of {LONGEST}",),
    "-" * (DEEPEST + 1) + "x": (f"limit of {DEEPEST}",),
    "-" * (LONGEST - 1) + "x": (f"limit of {DEEPEST}",),
    "(" * 900 + "x" + ")" * 900: ("nested",),
}


@pytest.mark.parametrize("text", REFUSALS, ids=lambda text: ascii(text[:20]))
@pytest.mark.parametrize("entry", ["measures.m", "acceleration.x"])
def test_a_mistake_is_refused_with_its_place(entry, text):
    sensor = {"model": "formula", "measures": {"m": text}, "sigma": {"m": 1.0}}
    mode = {"model": "formula", "acceleration": {"x": text}, "noise": 1.0}
    with pytest.raises(KalmixError) as caught:
        tracker({"s": sensor}) if entry == "measures.m" else tracker(modes={"only": mode})
    assert all(part in str(caught.value) for part in (entry, *REFUSALS[text])), caught.value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x ** 2 + 7 % -4", -1.25),
        ("asin(x) + acos(x) + atan(1) + tan(0)", 0.75 * math.pi),
        ("log10(100) * log2(8) * log(e)", 6),
        ("max(x, 2, 1) - min(x, 3) + abs(-x) + floor(-x)", 1),
        ("(1 if x <= 0.5 else 2) + (10 if x > 0.5 else 20) + (100 if x >= 0.5 else 200)", 121),
        ("1\n  \N{MINUS SIGN} x", 0.5),
    ],
)
def test_a_formula_means_what_it_does_in_python(text, expected):
    assert Formula(text)({"x": 0.5}) == pytest.approx(expected)
