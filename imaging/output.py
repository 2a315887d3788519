"""Writing a file so that it appears whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import RestyleError


def check_free(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise RestyleError(f"{path} is a folder; name a file.")
    if path.exists() and not overwrite:
        raise RestyleError(f"{path} already exists; choose another name, or pass --overwrite.")


@contextmanager
def atomic_path(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yields a hidden path beside `path`, which takes its place only if the block succeeds."""
    check_free(path, overwrite)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            check_free(path, overwrite)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise RestyleError(f"Cannot write {path}: {error.strerror or error}.") from error
