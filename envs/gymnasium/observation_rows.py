"""Conversion between a nested Gymnasium observation and a row: its values as one flat array.

Unlike ``gymnasium.spaces.flatten``, a row stores a discrete value as it is, not one-hot.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import DTypeLike

KeyPath = tuple[str | int, ...]
NUMERIC_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)


def iterate_leaves(space: spaces.Space, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the key path, prefixed by ``path``, and each numeric subspace of ``space``."""
    if isinstance(space, spaces.Dict):
        for key, subspace in space.spaces.items():
            yield from iterate_leaves(subspace, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, subspace in enumerate(space.spaces):
            yield from iterate_leaves(subspace, (*path, index))
    elif isinstance(space, NUMERIC_SPACES):
        yield path, space


def get_leaf_paths(space: spaces.Space) -> list[KeyPath]:
    """Return the key path of each numeric subspace of ``space``, in the order of a row."""
    return [path for path, _ in iterate_leaves(space)]


def is_integer_space(space: spaces.Space) -> bool:
    return np.dtype(space.dtype).kind in "biu"


def get_row_dtype(space: spaces.Space) -> type:
    """Return float32, or float64 if ``space`` has integers that float32 may not hold exactly."""
    for _, leaf in iterate_leaves(space):
        if is_integer_space(leaf) and leaf.dtype.itemsize > 2:
            return np.float64
    return np.float32


def get_row_bounds(space: spaces.Space, dtype: type) -> np.ndarray:
    """Return the lower and upper bounds of a row of ``space`` in ``dtype``, ``[2, row_size]``."""
    bounds = []
    for _, leaf in iterate_leaves(space):
        if isinstance(leaf, spaces.Box):
            low, high = leaf.low, leaf.high
        elif isinstance(leaf, spaces.MultiBinary):
            low, high = np.zeros(leaf.shape), np.ones(leaf.shape)
        else:
            value_count = leaf.nvec if isinstance(leaf, spaces.MultiDiscrete) else leaf.n
            low, high = leaf.start, leaf.start + value_count - 1
        bounds.append(np.reshape([low, high], (2, -1)))
    with np.errstate(over="ignore"):  # a bound outside the range of dtype becomes infinite
        return np.hstack(bounds, dtype=np.float64).astype(dtype)


def flatten_observation(
    observation: Any,
    paths: Sequence[KeyPath],
    *,
    dtype: DTypeLike | None = None,
    batched: bool = False,
) -> np.ndarray:
    """Concatenate the leaves of an observation into a row, ``[row_size]``.

    Args:
        observation: an array or a scalar, or nested dicts and tuples of them.
        paths: the leaves to include, from :func:`get_leaf_paths`.
        dtype: the dtype of the result. By default, the common dtype of the leaves.
        batched: whether each leaf has a leading axis ``N``. The result is then ``[N, row_size]``.
    """
    leaves = []
    for path in paths:
        leaf = observation
        for key in path:
            leaf = leaf[key]
        leaves.append(np.reshape(leaf, (len(leaf), -1)) if batched else leaf)
    return np.concatenate(leaves, axis=1 if batched else None, dtype=dtype)


def unflatten_observation(row: np.ndarray, space: spaces.Space) -> Any:
    """Convert ``row``, ``[row_size]``, to an element of ``space``.

    A non-numeric subspace, such as text, is omitted from a dict and is None in a tuple.
    """
    offset = 0

    def read_value(subspace: spaces.Space) -> Any:
        nonlocal offset
        if isinstance(subspace, spaces.Tuple):
            return tuple(map(read_value, subspace.spaces))
        if isinstance(subspace, spaces.Dict):
            entries = {key: read_value(child) for key, child in subspace.spaces.items()}
            return {key: value for key, value in entries.items() if value is not None}
        if not isinstance(subspace, NUMERIC_SPACES):
            return None
        shape = subspace.shape or ()
        start = offset
        offset += int(np.prod(shape))
        value = row[start:offset].reshape(shape).astype(subspace.dtype)
        return value[()]  # converts a 0-d array to a scalar

    return read_value(space)
