"""Generation of solvable Sokoban levels, by playing backwards from a solved state."""

import torch
from torch import Tensor
from torch.nn import functional as F

from prefworld.envs.grids import sokoban_levels as tiles
from prefworld.envs.grids.sokoban_levels import SIZE

BOX_COUNT = 4
MIN_CARVING_STEPS = 25
MAX_CARVING_STEPS = 120
SCRAMBLE_STEPS = 300
REPEAT_DIRECTION_PROB = 0.55
_OFFSETS = torch.tensor([-SIZE, 1, SIZE, -1])  # up, right, down, left, in the flattened grid
_IS_INTERIOR = F.pad(torch.ones(SIZE - 2, SIZE - 2), (1, 1, 1, 1)).bool().flatten()


def generate_levels(count: int, *, seed: int = 0) -> tuple[Tensor, Tensor]:
    """Generate solvable Sokoban levels with four boxes, at least two of them off their targets.

    Args:
        count: the number of levels.
        seed: the random seed.

    Returns:
        The levels, ``[count, 10, 10]``, and actions that solve them, ``[count, 300]``, in which −1
        is a step to skip.
    """
    generator = torch.Generator().manual_seed(seed)
    floors = _carve_floors(2 * count + 64, generator)  # oversampled, for the filter below
    levels, solutions = _scramble_levels(floors, generator)
    off_target_count = (levels == tiles.BOX).sum(1)
    box_count = off_target_count + (levels == tiles.BOX_ON_TARGET).sum(1)
    indices = ((off_target_count >= 2) & (box_count == BOX_COUNT)).nonzero()[:count, 0]
    levels, solutions = levels[indices].unflatten(1, (SIZE, SIZE)), solutions[indices]
    if len(indices) == count:
        return levels, solutions
    extra_levels, extra_solutions = generate_levels(count - len(indices), seed=seed + 2**32)
    return torch.cat([levels, extra_levels]), torch.cat([solutions, extra_solutions])


def _sample_directions(count: int, step_count: int, generator: torch.Generator) -> Tensor:
    """Sample persistent random walks, as directions ``[step_count, count]``."""
    directions = torch.randint(4, (step_count, count), generator=generator)
    is_repeated = torch.rand(step_count, count, generator=generator) < REPEAT_DIRECTION_PROB
    for step in range(1, step_count):
        directions[step] = directions[step - 1].where(is_repeated[step], directions[step])
    return directions


def _carve_floors(count: int, generator: torch.Generator) -> Tensor:
    """Sample masks of connected floor cells, ``[count, cells]``, from corridors to open areas."""
    level_index = torch.arange(count)
    floor = torch.zeros(count, SIZE * SIZE, dtype=torch.bool)
    position = torch.multinomial(_IS_INTERIOR.float(), count, replacement=True, generator=generator)
    length = torch.randint(MIN_CARVING_STEPS, MAX_CARVING_STEPS, (count,), generator=generator)
    widen_prob = torch.rand(count, generator=generator)
    for step, direction in enumerate(_sample_directions(count, MAX_CARVING_STEPS, generator)):
        floor[level_index, position] = True
        neighbour = position + _OFFSETS[torch.randint(4, (count,), generator=generator)]
        is_widened = (torch.rand(count, generator=generator) < widen_prob) & (step < length)
        floor[level_index, neighbour] |= is_widened & _IS_INTERIOR[neighbour]
        ahead = position + _OFFSETS[direction]
        position = ahead.where(_IS_INTERIOR[ahead] & (step < length), position)
    return floor


def _scramble_levels(floor: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Put boxes on targets and pull them off at random. Return the levels and their solutions."""
    level_index = torch.arange(len(floor))
    positions = (torch.rand(floor.shape, generator=generator) + floor).topk(BOX_COUNT + 1).indices
    target = torch.zeros_like(floor).scatter(1, positions[:, 1:], True) & floor
    box, player = target.clone(), positions[:, 0]
    inverse_actions = []
    for direction in _sample_directions(len(floor), SCRAMBLE_STEPS, generator):
        ahead, behind = player + _OFFSETS[direction], player - _OFFSETS[direction]
        can_move = floor[level_index, ahead] & ~box[level_index, ahead]
        is_pull = can_move & box[level_index, behind]
        box[level_index, behind] &= ~is_pull
        box[level_index, player] |= is_pull
        player = ahead.where(can_move, player)
        inverse_actions.append(((direction + 2) % 4).where(can_move, -1))

    levels = torch.where(floor, tiles.FLOOR, tiles.WALL).masked_fill(target, tiles.TARGET)
    levels = torch.where(box, torch.where(target, tiles.BOX_ON_TARGET, tiles.BOX), levels)
    is_on_target = target[level_index, player]
    levels[level_index, player] = torch.where(is_on_target, tiles.PLAYER_ON_TARGET, tiles.PLAYER)
    return levels, torch.stack(inverse_actions[::-1], 1)
