"""What a model says of itself. The config's schema, the Jacobians, track start and the workbench all follow from it."""

import math
from dataclasses import dataclass

DEGREE = math.pi / 180
LIGHT = 299_792_458.0
FAR = 1e12  # metres


@dataclass(frozen=True)
class Setting:
    about: str  # in a few words, with its unit
    low: float = -FAR
    high: float = FAR
    is_required: bool = False
    default: float | str | None = None  # a number, or the name of the setting that stands in for it
    scale: float = 1.0  # to SI units and radians
    is_site: bool = False  # a place, where the others are numbers
    is_fitted: bool = False  # by `kalmix fit`


def site(about: str, is_required: bool = False) -> Setting:
    return Setting(about, is_required=is_required, is_site=True)
