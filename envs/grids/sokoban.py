"""Sokoban, with Jumanji's rules, tile codes and actions."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from prefworld.envs.grids import sokoban_levels as tiles
from prefworld.envs.grids import sprites
from prefworld.envs.grids.sokoban_generator import generate_levels
from prefworld.envs.markov import LevelEnv

GENERATED_LEVEL_COUNT = 10_000
_SPRITES = (
    [sprites.draw_floor],
    [sprites.draw_wall],
    [sprites.draw_floor, sprites.draw_target],
    [sprites.draw_floor, sprites.draw_player],
    [sprites.draw_floor, sprites.draw_box],
    [sprites.draw_floor, sprites.draw_target, sprites.draw_player],
    [sprites.draw_floor, sprites.draw_box, sprites.draw_check_mark],
)


def _is_target[Grid: (Tensor, np.ndarray)](grid: Grid) -> Grid:
    return (grid == tiles.TARGET) | (grid >= tiles.PLAYER_ON_TARGET)


_ROW_OFFSETS, _COLUMN_OFFSETS = np.array([[-1, 0, 1, 0], [0, 1, 0, -1]])  # by action
# Lookup tables, indexed by tile code
_CODES = np.arange(len(tiles.SYMBOLS))
_IS_BOX = np.isin(_CODES, (tiles.BOX, tiles.BOX_ON_TARGET))
_EMPTIED = np.where(_is_target(_CODES), tiles.TARGET, tiles.WALL * (_CODES == tiles.WALL))
_WITH_PLAYER = np.where(_is_target(_CODES), tiles.PLAYER_ON_TARGET, tiles.PLAYER)
_WITH_BOX = np.where(_is_target(_CODES), tiles.BOX_ON_TARGET, tiles.BOX)


def _step_in_place(grids: np.ndarray, action: np.ndarray) -> None:
    """Apply ``action``, ``[N]``, to ``grids``, ``[N, rows, cols]``, in place."""
    count, rows, cols = grids.shape
    codes = grids.reshape(count, rows * cols).astype(np.uint8)
    player = ((codes == tiles.PLAYER) | (codes == tiles.PLAYER_ON_TARGET)).argmax(1)
    distance = np.arange(3)[:, None]  # a step involves the player's cell and the next two
    row = player // cols + distance * _ROW_OFFSETS[action]
    col = player % cols + distance * _COLUMN_OFFSETS[action]
    is_inside = (row >= 0) & (row < rows) & (col >= 0) & (col < cols)
    indices = np.arange(count) * rows * cols + (row * cols + col) * is_inside
    source, destination, beyond = np.where(is_inside, codes.take(indices), tiles.WALL)
    is_bounded = _IS_BOX[destination]
    is_box_blocked = is_bounded & (_IS_BOX[beyond] | (beyond == tiles.WALL))
    is_move = (destination != tiles.WALL) & ~is_box_blocked
    is_push = is_move & is_bounded
    grids.put(indices[0][is_move], _EMPTIED[source[is_move]])
    grids.put(indices[1][is_move], _WITH_PLAYER[destination[is_move]])
    grids.put(indices[2][is_push], _WITH_BOX[beyond[is_push]])


class SokobanEnv(LevelEnv):
    """10×10 Sokoban in Jumanji's seven tile codes.

    Args:
        levels: a Boxoban text file or a directory of them. If None, 10,000 levels are generated.
        seed: seeds the generation of levels and all sampling.

    >>> SokobanEnv().rollout(3)["next", "observation"].shape
    torch.Size([3, 10, 10])
    """

    about = (
        "Sokoban. The player moves one cell in the action's direction, and pushes a box that "
        "stands there. A wall stops both, and so does a second box. Walls and targets stay."
    )
    tile_names = ("floor", "wall", "target", "player", "box", "player on target", "box on target")

    def __init__(self, levels: str | Path | None = None, *, seed: int = 0) -> None:
        if levels is None:
            grids, _ = generate_levels(GENERATED_LEVEL_COUNT, seed=seed)
        else:
            grids = tiles.read_levels(str(levels))
        layouts = (grids == tiles.WALL).byte() + 2 * _is_target(grids).byte()
        super().__init__(grids, layouts, len(tiles.SYMBOLS), seed=seed)

    def transition(self, observation: Tensor, action: Tensor) -> Tensor:
        grids = observation.to("cpu", torch.long, copy=True, memory_format=torch.contiguous_format)
        _step_in_place(grids.view(-1, *grids.shape[-2:]).numpy(), action.cpu().numpy().ravel())
        return grids.to(observation.device)

    def draw(self, observation: Tensor) -> Image.Image:
        return sprites.draw_grid(observation, _SPRITES)
