"""Jumanji's maze as a grid of tiles."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from prefworld.envs.grids import sprites
from prefworld.envs.grids.jumanji_bridge import (
    batch_jax_function,
    find_first_cell,
    import_jumanji,
    sample_seeds,
)
from prefworld.envs.markov import LevelEnv

FLOOR, WALL, GOAL, AGENT, AGENT_ON_GOAL = range(5)
GENERATED_LEVEL_COUNT = 4096
_SPRITES = (
    [sprites.draw_floor],
    [sprites.draw_wall],
    [sprites.draw_floor, sprites.draw_target],
    [sprites.draw_floor, sprites.draw_player],
    [sprites.draw_floor, sprites.draw_target, sprites.draw_player],
)


def _to_grid(state: Any) -> Any:
    grid = (WALL * state.walls).astype("int32").at[tuple(state.target_position)].set(GOAL)
    on_goal = state.agent_position == state.target_position
    return grid.at[tuple(state.agent_position)].set(AGENT + on_goal)


@cache
def _load_game(size: int) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """Return Jumanji's ``reset`` and ``step`` as batched functions of grids."""
    maze, types = import_jumanji("routing.maze"), import_jumanji("routing.maze.types")
    game = maze.Maze(import_jumanji("routing.maze.generator").RandomGenerator(size, size))
    import jax

    def reset(seed: jax.Array) -> jax.Array:
        return _to_grid(game.reset(jax.random.PRNGKey(seed))[0])

    def step(grid: jax.Array, action: jax.Array) -> jax.Array:
        agent = types.Position(*find_first_cell(grid >= AGENT))
        goal = types.Position(*find_first_cell((grid == GOAL) | (grid == AGENT_ON_GOAL)))
        walls = grid == WALL
        state = types.State(
            agent_position=agent,
            target_position=goal,
            walls=walls,
            action_mask=game._compute_action_mask(walls, agent),
            key=None,
            step_count=0,
        )
        return _to_grid(game.step(state, action)[0])

    return batch_jax_function(reset), batch_jax_function(step)


class MazeEnv(LevelEnv):
    """Random square mazes. Needs the ``jumanji`` extra.

    The tiles are floor, wall, goal, agent, and agent on the goal.

    Args:
        size: the number of rows and of columns, in [4, 32].
        seed: seeds the generation of levels and all sampling.
    """

    about = (
        "A maze. The agent moves one cell in the action's direction, unless a wall or the edge "
        "is in the way. Nothing else ever changes."
    )
    tile_names = ("floor", "wall", "goal", "agent", "agent on the goal")

    def __init__(self, size: int = 10, *, seed: int = 0) -> None:
        if not 4 <= size <= 32:
            raise ValueError(f"a maze's size must lie in [4, 32]; got {size}")
        reset, _ = _load_game(size)
        levels = reset(sample_seeds((GENERATED_LEVEL_COUNT,), torch.Generator().manual_seed(seed)))
        super().__init__(levels, (levels == WALL).byte(), len(_SPRITES), seed=seed)
        self.size = size

    def transition(self, observation: Tensor, action: Tensor) -> Tensor:
        _, step = _load_game(self.size)
        return step(observation, action)

    @staticmethod
    def solved(observation: Tensor) -> Tensor:
        """Return the reward, ``[*batch, 1]``: 1 where ``observation`` has the agent on the goal."""
        return (observation == AGENT_ON_GOAL).flatten(-2).any(-1, keepdim=True).float()

    @staticmethod
    def placements(maze: Tensor) -> tuple[Tensor, Tensor]:
        """Put the agent on each free cell of ``maze``, ``[size, size]``.

        Returns:
            The grids, ``[free_cells, size, size]``, and the mask of free cells, ``[size, size]``.
        """
        layout = maze.masked_fill(maze == AGENT, FLOOR).masked_fill(maze == AGENT_ON_GOAL, GOAL)
        is_free = layout != WALL
        one_hot_cells = torch.eye(maze.numel(), dtype=torch.bool).view(-1, *maze.shape)
        agent_codes = torch.where(layout == GOAL, AGENT_ON_GOAL, AGENT)
        return torch.where(one_hot_cells[is_free.flatten()], agent_codes, layout), is_free

    def draw(self, observation: Tensor) -> Image.Image:
        return sprites.draw_grid(observation, _SPRITES)
