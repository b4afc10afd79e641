"""Files that are replaced atomically and durably, and read without running code."""

import io
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

LOAD_ERRORS = (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError, ValueError)


@contextmanager
def atomic_write(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path to write, then flush that file to disk and rename it to ``path``.

    If the block raises, the temporary file is removed and ``path`` is unchanged.
    """
    path = Path(path)
    temporary = path.with_name(f".{path.name}.partial")
    try:
        yield temporary
        _flush_to_disk(temporary, os.O_RDWR)
        temporary.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)
    if os.name == "posix":  # Windows cannot open a directory
        _flush_to_disk(path.parent, os.O_RDONLY)


def _flush_to_disk(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def save_tensors(content: object, path: str | Path) -> None:
    """``torch.save`` through :func:`atomic_write`. A full disk raises an ``OSError``."""
    buffer = io.BytesIO()
    torch.save(content, buffer)
    with atomic_write(path) as temporary:
        temporary.write_bytes(buffer.getbuffer())


def load_versioned(
    path: str | Path, file_type: str, max_version: int, required_key: str
) -> dict[str, Any]:
    """Load a dict that ``torch.save`` wrote, and check its ``"version"``.

    Args:
        path: the file.
        file_type: names the expected content in the error message, such as ``"model"``.
        max_version: the latest supported format version.
        required_key: a key that every file of this type has.
    """
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        version, _ = saved["version"], saved[required_key]
    except LOAD_ERRORS as error:
        raise ValueError(f"{path} is not a prefworld {file_type} file") from error
    if version > max_version:
        raise ValueError(f"{path} has format version {version}: upgrade prefworld to open it")
    return saved
