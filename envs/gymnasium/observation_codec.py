"""Conversion between the observations of a Gymnasium env and those of a model."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torchrl.data import Bounded, Categorical, TensorSpec

from prefworld.envs.gymnasium.observation_rows import (
    flatten_observation,
    get_leaf_paths,
    get_row_bounds,
    is_integer_space,
    iterate_leaves,
    unflatten_observation,
)
from prefworld.envs.gymnasium.tile_codes import TileCodes
from prefworld.envs.recorded import make_bounding_box
from prefworld.modules.members import join_mixed_row, split_mixed_row

MAX_FINITE_RANGE = 1e30  # many envs declare an unbounded feature as ± the largest float32


class ObservationCodec:
    """Encodes floats as a vector, integers as a grid of tile codes, and concatenates the two.

    Args:
        space: the env's observation space.
        rows: flattened observations, ``[N, row_size]``. They determine the tiles, and the bounds
            of the vector if ``space`` is unbounded.

    Attributes:
        codes: the tokeniser of the integers, or None if there are none.
        box: the bounds of the vector, or None if there are no floats.
        is_bounded: whether ``space`` bounds all of its floats.
    """

    def __init__(self, space: spaces.Space, rows: np.ndarray) -> None:
        self.space = space
        self.row_shape = rows.shape[1:]
        self._paths = get_leaf_paths(space)
        self._dtype = rows.dtype
        self.codes: TileCodes | None = None
        self._float_indices = list(range(rows.shape[1]))
        if any(is_integer_space(leaf) for _, leaf in iterate_leaves(space)):
            self.codes = TileCodes(space, rows)
            self._float_indices = self.codes.floats

        vectors = torch.from_numpy(rows[:, self._float_indices]).float()
        if not vectors.isfinite().all():
            raise ValueError("the env returned NaN, infinity or a value that overflows float32")
        low, high = torch.from_numpy(get_row_bounds(space, np.float32)[:, self._float_indices])
        self.is_bounded = bool((high - low < MAX_FINITE_RANGE).all())
        self.box: Bounded | None = None
        if self._float_indices and self.is_bounded:
            self.box = make_bounding_box(vectors, low, high)
        elif self._float_indices:
            self.box = make_bounding_box(vectors)

    def make_spec(self) -> TensorSpec:
        """Return the spec of an encoded observation, for the current number of tiles."""
        if self.codes is None:
            assert self.box is not None
            return self.box
        tile_count = len(self.codes.tiles)
        if self.box is None:
            return Categorical(tile_count, shape=self.codes.shape)
        max_codes = torch.full(self.codes.shape, tile_count - 1)
        low = join_mixed_row(self.box.low, torch.zeros_like(max_codes))
        return Bounded(low, join_mixed_row(self.box.high, max_codes))

    def flatten_observation(self, observation: Any) -> np.ndarray:
        """Convert ``observation``, an element of ``space``, to a row, ``[row_size]``."""
        return flatten_observation(observation, self._paths, dtype=self._dtype)

    def flatten_log(self, observations: Any) -> np.ndarray:
        """Convert ``observations``, whose leaves have a leading axis, to ``[N, row_size]``."""
        try:
            return flatten_observation(observations, self._paths, batched=True)
        except (IndexError, KeyError) as error:
            raise ValueError(
                f"the logged observations must have the env's key paths, {self._paths}: {error}"
            ) from error

    def encode_row(self, row: np.ndarray) -> Tensor:
        """Convert ``row``, ``[row_size]``, to a model's observation."""
        if self.codes is None:
            return torch.from_numpy(row)
        grid = self.codes.encode(row)
        if not self._float_indices:
            return grid
        return join_mixed_row(torch.from_numpy(row[self._float_indices]).float(), grid)

    def decode_observation(self, observation: Tensor) -> Any:
        """Convert a model's unbatched ``observation`` to an element of ``space``."""
        if self.codes is None:
            return unflatten_observation(observation.numpy(), self.space)
        components = self.split_observation(observation)
        row = self.codes.decode(components[-1])
        if self._float_indices:
            row[self._float_indices] = components[0].numpy()
        return unflatten_observation(row, self.space)

    def split_observation(self, observation: Tensor) -> list[Tensor]:
        """Return ``[vector, grid]`` for a mixed ``observation``, and else ``[observation]``."""
        if self.codes is None or not self._float_indices:
            return [observation]
        return list(split_mixed_row(observation, self.codes.shape))

    def is_representable(self, observations: Tensor) -> Tensor:
        """Return whether each of ``observations``, ``[N, ...]``, has only valid tile codes."""
        if self.codes is None:
            return torch.ones(len(observations), dtype=torch.bool)
        return self.codes.is_valid(observations.flatten(1)[:, len(self._float_indices) :])

    def encode_log(self, logged: np.ndarray, *, may_be_encoded: bool) -> np.ndarray:
        """Encode logged observations, and assign codes to any new tiles.

        Args:
            logged: ``[N, ...]``, either raw or already encoded.
            may_be_encoded: whether to treat ``logged`` as encoded if it is valid in both forms.
        """
        if self.codes is None:
            return logged
        rows = logged.reshape(len(logged), -1)
        is_encoded = logged.shape[1:] == self.make_spec().shape and bool(
            self.is_representable(torch.from_numpy(logged.astype(np.float64))).all()
        )
        is_raw = rows.shape[1:] == self.row_shape and self._has_valid_integers(rows)
        has_raw_shape = logged.shape[1:] == (self.space.shape or self.row_shape)
        if is_encoded and (may_be_encoded or not (is_raw and has_raw_shape)):
            return logged
        if not is_raw:
            raise ValueError(
                f"the logged observations, of shape {list(logged.shape[1:])} and from "
                f"{logged.min():g} to {logged.max():g}, are not in the env's space, {self.space}"
            )
        rows = rows.astype(self._dtype) + 0  # turns −0.0 into 0.0, as tiles are compared by bytes
        distinct_rows, inverse = np.unique(rows, axis=0, return_inverse=True)
        self.codes.add_tiles(self.codes.find_tiles(distinct_rows))
        encoded = np.stack([self.encode_row(row).numpy() for row in distinct_rows])
        return encoded[inverse.ravel()]

    def _has_valid_integers(self, rows: np.ndarray) -> bool:
        """Return whether the tokenised entries of ``rows`` are integers within their bounds."""
        low, high = np.delete(get_row_bounds(self.space, np.float64), self._float_indices, 1)
        values = np.delete(rows, self._float_indices, 1)
        return bool(((values >= low) & (values <= high) & (values == np.round(values))).all())
