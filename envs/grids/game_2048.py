"""Jumanji's 2048, a stochastic grid game."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor
from torchrl.data import Categorical

from prefworld.envs.grids import sprites
from prefworld.envs.grids.jumanji_bridge import batch_jax_function, import_jumanji, sample_seeds
from prefworld.envs.markov import MarkovEnv

NUM_TILES = 12  # empty, then 2 to 2048
_SPRITES = [[sprites.draw_floor]] + [
    [
        sprites.draw_floor,
        sprites.make_number_layer(2**tile, f"hsl({(75 - 28 * tile) % 360}, 80%, 74%)"),
    ]
    for tile in range(1, NUM_TILES)
]


class _GameFunctions(NamedTuple):
    reset: Callable[..., Tensor]
    step: Callable[..., Tensor]
    slide: Callable[..., Tensor]


@cache
def _load_game() -> _GameFunctions:
    module = import_jumanji("logic.game_2048.env")
    game = module.Game2048()
    import jax

    def reset(seed: jax.Array) -> jax.Array:
        return game.reset(jax.random.PRNGKey(seed))[0].board

    def step(board: jax.Array, action: jax.Array, seed: jax.Array) -> jax.Array:
        mask, key = game._get_action_mask(board), jax.random.PRNGKey(seed)
        state = module.State(board=board, action_mask=mask, key=key, step_count=0, score=0.0)
        return game.step(state, action)[0].board

    return _GameFunctions(
        batch_jax_function(reset),
        batch_jax_function(step),
        batch_jax_function(lambda *args: module.move(*args)[0]),
    )


class Game2048Env(MarkovEnv):
    """A 4×4 board on which code ``k`` is the number ``2**k``, and 0 is an empty cell.

    Needs the ``jumanji`` extra.

    Args:
        seed: seeds the sampling of states, actions and spawned tiles.
    """

    stochastic = True
    about = (
        "2048. All tiles slide as far as they can in the action's direction, and two equal tiles "
        "that meet merge into their sum, once a move. If anything moved, exactly one new 2 or 4 "
        "then appears in any empty cell."
    )

    def __init__(self, *, seed: int = 0) -> None:
        super().__init__(Categorical(NUM_TILES, shape=(4, 4)), seed=seed)

    def initial_states(self, count: int) -> Tensor:
        return _load_game().reset(sample_seeds((count,), self.generator))

    def transition(self, observation: Tensor, action: Tensor) -> Tensor:
        seeds = sample_seeds(action.shape, self.generator)
        return _load_game().step(observation, action, seeds).clamp_max(NUM_TILES - 1)

    def slide(self, observation: Tensor, action: Tensor) -> Tensor:
        """Return the board after sliding and merging, before a tile spawns.

        Args:
            observation: ``[*batch, 4, 4]``.
            action: ``[*batch]``.
        """
        return _load_game().slide(observation, action).clamp_max(NUM_TILES - 1)

    def nearest_outcome(self, observation: Tensor, action: Tensor, imagined: Tensor) -> Tensor:
        afterstate = self.slide(observation, action)
        has_moved = (afterstate != observation).flatten(-2).any(-1, keepdim=True)
        board, predicted = afterstate.flatten(-2), imagined.flatten(-2)
        new_tile = predicted.clamp(1, 2)
        # The change in L1 distance to the prediction from spawning in each empty cell.
        cost = ((predicted - new_tile).abs() - predicted).masked_fill(board != 0, NUM_TILES)
        spawn_index = cost.argmin(-1, keepdim=True)
        spawned = board.scatter(-1, spawn_index, new_tile.gather(-1, spawn_index))
        return torch.where(has_moved, spawned, board).reshape(afterstate.shape)

    def matching_outcome(self, observation: Tensor, action: Tensor, imagined: Tensor) -> Tensor:
        # Spawn where the prediction has a 2 or 4, or else any tile, or else an empty cell.
        is_spawnable = (imagined == 1) | (imagined == 2)
        priority = (imagined > 0).long() + is_spawnable
        nearest = self.nearest_outcome(observation, action, priority)
        is_spawned = nearest != self.slide(observation, action)
        return torch.where(is_spawned & is_spawnable, imagined, nearest)

    def get_scored_outcome(self, observation: Tensor, action: Tensor, prediction: Tensor) -> Tensor:
        """Return the result of :meth:`slide`, with a spawned tile if ``prediction`` has one."""
        nearest = self.nearest_outcome(observation, action, prediction)
        return nearest.where(prediction != 0, self.slide(observation, action))

    def draw(self, observation: Tensor) -> Image.Image:
        return sprites.draw_grid(observation, _SPRITES)
