"""Where a replay's results go."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def open_output(path: Path | None) -> Iterator[BinaryIO]:
    """Standard output, or a file that replaces an earlier one only once the run has succeeded."""
    if path is None or str(path) == "-":
        yield sys.stdout.buffer
    elif path.exists() and not path.is_file():  # a pipe or a device
        with path.open("wb") as file:
            yield file
    else:
        final = path.resolve()
        draft = final.with_name(f".{final.name}.{os.getpid()}.part")
        try:
            with draft.open("wb") as file:
                yield file
            draft.replace(final)
        except OSError as error:
            error.filename = path if error.filename == str(draft) else error.filename
            raise
        finally:
            draft.unlink(missing_ok=True)
