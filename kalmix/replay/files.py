"""How a log is named on the command line."""

from pathlib import Path


def split_sensor(path: Path) -> tuple[str | None, Path]:
    """`SENSOR=FILE` names the sensor of a file that does not."""
    sensor, mark, rest = str(path).partition("=")
    return (sensor, Path(rest)) if mark and "/" not in sensor and not path.exists() else (None, path)
