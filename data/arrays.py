"""Reading ``.npz`` files, dtype conversion and array predicates."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import numpy as np

MAX_UNCOMPRESSED_BYTES = 8 * 2**30
# A feature needs float64 if its float32 rounding error exceeds both tolerances.
MAX_ABSOLUTE_ERROR = 1e-5
MAX_ERROR_TO_STD_RATIO = 0.01
ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    MemoryError,
    RuntimeError,
    SyntaxError,
    TokenError,
    ValueError,
)


@contextmanager
def open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open the ``.npz`` file ``path``. Read errors within the block become a ``ValueError``."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
                raise ValueError(
                    f"its uncompressed size exceeds the limit of {MAX_UNCOMPRESSED_BYTES >> 30} GiB"
                )
            yield archive
    except ARCHIVE_ERRORS as error:
        raise ValueError(f"cannot read {path} as an .npz file: {error}") from error


def read_arrays(path: Path, is_selected: Callable[[str], bool] = bool) -> dict[str, np.ndarray]:
    """Read the arrays in ``path`` for which ``is_selected(name)`` is true. Pickles raise."""
    with open_archive(path), np.load(path, allow_pickle=False) as arrays:
        return {name: np.asarray(arrays[name]) for name in arrays.files if is_selected(name)}


def read_array_shape(archive: zipfile.ZipFile, name: str) -> tuple[int, ...]:
    """Read the shape of the array in the member ``name`` of ``archive`` from its header."""
    with archive.open(name) as member:
        version = np.lib.format.read_magic(member)
        return getattr(np.lib.format, f"read_array_header_{min(version[0], 2)}_0")(member)[0]


def downcast_floats(values: np.ndarray, name: str) -> np.ndarray:
    """Cast to float32, or to float64 if a feature needs the precision.

    That applies to a feature, such as a timestamp, whose offset is far larger than its variation.

    Args:
        values: finite numbers, ``[N, ...]``.
        name: the array's name in error messages.

    >>> downcast_floats(np.array([[0.1], [0.2]]), "x").dtype
    dtype('float32')
    >>> downcast_floats(1e9 + np.array([[0.1], [0.2]]), "x").dtype
    dtype('float64')
    """
    if not np.isfinite(values).all():
        raise ValueError(f"{name} contains NaN or infinity")
    if values.dtype.itemsize < 4 or values.dtype == np.float32 or not values.size:
        return values.astype(np.float32, copy=False)
    magnitude = max(abs(float(values.min())), abs(float(values.max())))
    if magnitude > float(np.finfo(np.float32).max):
        raise ValueError(f"{name} reaches {magnitude:.3g}, beyond the range of float32: rescale it")
    downcast = values.astype(np.float32)
    if magnitude * np.finfo(np.float32).eps <= MAX_ABSOLUTE_ERROR:
        return downcast
    error = np.abs(values - downcast).max(0)
    tolerance = np.maximum(MAX_ERROR_TO_STD_RATIO * values.std(0), MAX_ABSOLUTE_ERROR)
    needs_float64 = (error > tolerance) & (np.ptp(values, axis=0) > 0)
    if needs_float64.any():
        return values.astype(np.float64, copy=False)
    return downcast


def to_float32(values: np.ndarray, name: str) -> np.ndarray:
    """Like :func:`downcast_floats`, but raise a ``ValueError`` if a feature needs float64."""
    downcast = downcast_floats(values, name)
    if downcast.dtype != np.float32:
        raise ValueError(
            f"{name} has a feature whose offset is too large for its variation in float32, "
            "the dtype of world models: subtract that offset"
        )
    return downcast


def is_integer_valued(values: np.ndarray) -> bool:
    """Whether every entry of ``values`` is an integer, regardless of the dtype."""
    return values.dtype.kind in "biu" or bool((values == np.round(values)).all())


def is_one_hot(values: np.ndarray) -> bool:
    """Whether ``values`` is ``[N, classes > 1]``, with one 1 in each row and 0 elsewhere."""
    if values.ndim != 2 or values.shape[1] < 2:
        return False
    return bool(((values == 0) | (values == 1)).all() and (values.sum(1) == 1).all())


def reduce_any_per_row(values: np.ndarray) -> np.ndarray:
    """``[N, ...] -> [N]``: whether each row has a nonzero entry."""
    return np.asarray(values.any(tuple(range(1, values.ndim))))
