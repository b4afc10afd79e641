"""Tokenisation of the integer leaves of a nested observation into one grid of tile codes."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from prefworld.envs.gymnasium.observation_rows import is_integer_space, iterate_leaves
from prefworld.envs.gymnasium.patches import (
    find_patch_size,
    is_channel_first,
    is_image_space,
    split_into_patches,
)
from prefworld.modules.code_table import MAX_CODES, CodeTable, Tile

UNKNOWN_TILE = 0  # pads the grid's last row, and marks a value that has no code
MAX_EXACT_INTEGER = 2**53  # in float64
MAX_DISPLAYED_VALUES = 8  # a tile with more, such as an image patch, is identified by its code


class TileCodes:
    """Assigns a code to each tile: a distinct combination of the values of one cell.

    Integer leaves of shape ``[rows, cols]`` or ``[rows, cols, channels]`` are stacked along the
    channel axis, and an image is a grid of patches. These cells form one group, which shares its
    tiles. Each other integer is a group of one cell, in extra rows below that grid.

    Args:
        space: the env's observation space.
        rows: flattened observations, ``[N, row_size]``, whose tiles get the first codes.

    Attributes:
        shape: the shape of the encoded grid, ``(rows, cols)``.
        spatial_height: the number of its rows that come from 2D leaves.
        floats: the indices of a row's floating-point entries, which are not tokenised.
        image_indices: the indices in a row of the largest image, ``[height, width, 3]``, or None.
        tiles: for each code, the index of its group and then the cell's values.
        names: the display name of each tile.
        traits: multi-hot features of each tile, one per group, channel and value:
            ``[tiles, traits]``.
        allowed: whether each cell can hold each tile, ``[rows, cols, tiles]``.
    """

    def __init__(self, space: spaces.Space, rows: np.ndarray) -> None:
        self._row_size, self._dtype = rows.shape[1], rows.dtype
        self.floats: list[int] = []
        layers, images, scalars = [], [], []  # as indices into a row
        offset = 0
        for path, leaf in iterate_leaves(space):
            indices = offset + np.arange(math.prod(leaf.shape)).reshape(leaf.shape)
            offset += indices.size
            if is_channel_first(leaf):
                indices = np.moveaxis(indices, 0, -1)
            if not is_integer_space(leaf):
                self.floats += indices.flatten().tolist()
            elif is_image_space(leaf):
                images.append(indices)
                layers.append(split_into_patches(indices, find_patch_size(rows[:, indices])))
            elif indices.ndim in (2, 3):
                layers.append(np.atleast_3d(indices))
            else:
                scalars += [("/".join(map(str, path)), index) for index in indices.flatten()]
        self.image_indices = max(images, key=np.size, default=None)

        layer_shapes = {layer.shape[:2] for layer in layers}
        if len(layer_shapes) > 1:
            raise ValueError(f"all grids of an observation must have one shape; got {layer_shapes}")
        self._group_indices: list[np.ndarray] = []  # into a row, each [cells, channels]
        self._group_labels: list[str] = []
        if layers:
            self.spatial_height, width = layer_shapes.pop()
            self._group_indices.append(np.dstack(layers).reshape(self.spatial_height * width, -1))
            self._group_labels.append("")
        else:
            self.spatial_height, width = 0, len(scalars)
        for name, index in scalars:
            self._group_indices.append(np.array([[index]]))
            self._group_labels.append(f"{name}:\n" if name else "")
        self.shape = (self.spatial_height + math.ceil(len(scalars) / width), width)
        self._cell_groups = [
            group for group, cells in enumerate(self._group_indices) for _ in cells
        ]
        self.tiles: list[Tile] = [(-1,)]  # UNKNOWN_TILE, in the group of the padding cells
        self.add_tiles(self.find_tiles(rows))

    @property
    def table(self) -> CodeTable:
        """The numbering, in the form that is stored with labels and models."""
        return CodeTable(tuple(self.tiles), float_count=len(self.floats))

    def find_tiles(self, rows: np.ndarray) -> list[Tile]:
        """Return the distinct tiles in ``rows``, ``[N, row_size]``, sorted."""
        tiles: list[Tile] = []
        for group, indices in enumerate(self._group_indices):
            cells = {cell.tobytes(): cell for row in rows for cell in row[indices]}
            _require_tile_count(1 + len(tiles) + len(cells))
            tiles += sorted((group, *map(int, cell)) for cell in cells.values())
        magnitude = max((abs(value) for tile in tiles for value in tile), default=0)
        if magnitude >= MAX_EXACT_INTEGER:
            raise ValueError(
                f"integers in an observation must be below {MAX_EXACT_INTEGER} in magnitude; "
                f"got {magnitude}"
            )
        return tiles

    def add_tiles(self, tiles: Iterable[Tile]) -> None:
        """Assign the next codes to those of ``tiles`` that have none. Existing codes stay valid."""
        known_tiles = set(self.tiles)
        new_tiles = [tile for tile in tiles if tile not in known_tiles]
        channel_counts = dict(enumerate(indices.shape[1] for indices in self._group_indices))
        for group, *values in new_tiles:
            if channel_counts.get(group) != len(values):
                raise ValueError(
                    f"a stored tile has {len(values)} values in group {group}, which does not "
                    f"match this env's observations, whose values per group are {channel_counts}"
                )
        _require_tile_count(len(self.tiles) + len(new_tiles))
        self.tiles += new_tiles
        self._update_lookup_tables()

    def _update_lookup_tables(self) -> None:
        self._code_by_tile: dict[tuple[int, bytes], int] = {}
        self.names: list[str] = []
        tile_traits = []
        for code, (group, *values) in enumerate(self.tiles):
            self._code_by_tile[group, np.array(values, self._dtype).tobytes()] = code
            if len(values) > MAX_DISPLAYED_VALUES:
                values = [code]
            if code == UNKNOWN_TILE:
                self.names.append("")
                tile_traits.append({(group, 0, 0)})
            else:
                self.names.append(self._group_labels[group] + ",".join(map(str, values)))
                tile_traits.append({(group, *channel_value) for channel_value in enumerate(values)})
        all_traits = sorted(set().union(*tile_traits))
        self.traits = torch.tensor(
            [[trait in traits for trait in all_traits] for traits in tile_traits]
        )
        padding = [-1] * (math.prod(self.shape) - len(self._cell_groups))
        cell_groups = torch.tensor(self._cell_groups + padding)
        tile_groups = torch.tensor([tile[0] for tile in self.tiles])
        self.allowed = (cell_groups.unsqueeze(1) == tile_groups).view(*self.shape, -1)

    def encode(self, row: np.ndarray) -> Tensor:
        """Convert ``row``, ``[row_size]``, to a grid, with ``UNKNOWN_TILE`` for unknown values."""
        codes = [
            self._code_by_tile.get((group, values.tobytes()), UNKNOWN_TILE)
            for group, indices in enumerate(self._group_indices)
            for values in row[indices]
        ]
        grid = np.zeros(self.shape, np.int64)
        grid.flat[: len(codes)] = codes
        return torch.from_numpy(grid)

    def is_valid(self, cells: Tensor) -> Tensor:
        """Return whether all ``cells``, ``[*batch, rows · cols]``, hold allowed codes."""
        codes = cells.long().clamp(0, len(self.tiles) - 1)
        is_allowed = self.allowed.flatten(0, 1)[torch.arange(cells.shape[-1]), codes]
        return (is_allowed & (codes == cells)).all(-1)

    def decode(self, grid: Tensor) -> np.ndarray:
        """Convert ``grid``, ``[rows, cols]``, to a row. Floats and disallowed tiles become 0."""
        cell_indices = [indices for cells in self._group_indices for indices in cells]
        codes = grid.flatten().tolist()  # ends with the padding
        row = np.zeros(self._row_size)
        for indices, group, code in zip(cell_indices, self._cell_groups, codes, strict=False):
            if self.tiles[code][0] == group:
                row[indices] = self.tiles[code][1:]
        return row


def _require_tile_count(count: int) -> None:
    if count > MAX_CODES:
        raise ValueError(
            f"cells or patches need at least {count} tile codes, and the limit is {MAX_CODES}"
        )
