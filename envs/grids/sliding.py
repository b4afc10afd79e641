"""Jumanji's sliding tile puzzle."""

from collections.abc import Callable
from functools import cache

from PIL import Image
from torch import Tensor
from torchrl.data import Categorical

from prefworld.envs.grids import sprites
from prefworld.envs.grids.jumanji_bridge import (
    batch_jax_function,
    find_first_cell,
    import_jumanji,
    sample_seeds,
)
from prefworld.envs.markov import MarkovEnv


@cache
def _load_game(size: int) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """Return Jumanji's ``reset`` and ``step`` as batched functions of grids."""
    puzzle = import_jumanji("logic.sliding_tile_puzzle.env")
    game = puzzle.SlidingTilePuzzle(puzzle.RandomWalkGenerator(size, num_random_moves=200))
    import jax

    def reset(seed: jax.Array) -> jax.Array:
        return game.reset(jax.random.PRNGKey(seed))[0].puzzle

    def step(grid: jax.Array, action: jax.Array) -> jax.Array:
        gap = find_first_cell(grid == 0)
        state = puzzle.State(puzzle=grid, empty_tile_position=gap, key=None, step_count=0)
        return game.step(state, action)[0].puzzle

    return batch_jax_function(reset), batch_jax_function(step)


class SlidingEnv(MarkovEnv):
    """A square puzzle whose actions move the gap, tile 0. Needs the ``jumanji`` extra.

    Args:
        size: the number of rows and of columns, in [3, 8].
        seed: seeds the sampling of states and actions.
    """

    about = (
        "A sliding puzzle. The action moves the gap: it trades places with the tile on that side. "
        "At the edge, nothing happens."
    )
    tile_names = ("the gap",)

    def __init__(self, size: int = 3, *, seed: int = 0) -> None:
        if not 3 <= size <= 8:
            raise ValueError(f"a sliding puzzle's size must lie in [3, 8]; got {size}")
        super().__init__(Categorical(size * size, shape=(size, size)), seed=seed)
        self.size = size
        self.sprites: list[list[sprites.Layer]] = [[sprites.draw_floor]]
        for tile in range(1, size * size):
            colour = f"hsl({300 * tile // size**2}, 65%, 78%)"
            self.sprites.append([sprites.draw_floor, sprites.make_number_layer(tile, colour)])

    def initial_states(self, count: int) -> Tensor:
        reset, _ = _load_game(self.size)
        return reset(sample_seeds((count,), self.generator))

    def transition(self, observation: Tensor, action: Tensor) -> Tensor:
        _, step = _load_game(self.size)
        return step(observation, action)

    def draw(self, observation: Tensor) -> Image.Image:
        return sprites.draw_grid(observation, self.sprites)
