"""Feasibility labels (verdicts), which judge each segment absolutely, and their follow-ups."""

from collections.abc import Sequence
from enum import IntEnum

import torch
from tensordict import TensorDict, TensorDictBase

from prefworld.data.pairs import get_grid_shape

MAX_CLICKS = 3


class FollowUp(IntEnum):
    """The follow-up to a "neither" label. Its value is its maximum cost, in labels."""

    NONE = 0
    CLOSER = 1  # select the segment closer to the true one
    WHERE = MAX_CLICKS + 1  # mark wrong cells of the first outcome, and whether that is all


def count_follow_ups(closer: object, cells: Sequence[int], complete: bool | None) -> int:
    """Return a follow-up's cost in labels: one per cell, and one per other argument not None."""
    return len(cells) + (complete is not None) + (closer is not None)


def make_verdict_entries(
    segments: TensorDictBase,
    feasible: Sequence[bool] | None = None,
    *,
    closer: Sequence[bool] | None = None,
    cells: Sequence[int] = (),
    complete: bool | None = None,
) -> TensorDictBase:
    """Build the entries that a feasibility label adds to its query.

    Args:
        segments: the query's pair, ``[2, T]``.
        feasible: whether each segment is feasible. ``None`` is a skip.
        closer: if neither is feasible, whether each segment is the closer one. Both is a tie.
        cells: if neither is feasible, the flat indices of wrong cells in the first outcome.
        complete: whether all other cells are correct, or ``None`` if that was not asked.

    Returns:
        ``"best"``, ``"verdict"``, ``"follow_ups"`` and, for one step of a grid, ``"cell_verdict"``.
        A verdict is 1 for feasible, −1 for infeasible and 0 for unlabelled.
    """
    if feasible is None:
        best, verdict = [False, False], [0, 0]
    else:
        best = list(feasible if any(feasible) else closer or [True, True])
        verdict = [1 if is_feasible else -1 for is_feasible in feasible]
    entries = {
        "best": torch.tensor(best),
        "verdict": torch.tensor(verdict, dtype=torch.int8),
        "follow_ups": torch.tensor(count_follow_ups(closer, cells, complete)),
    }
    if grid_shape := get_grid_shape(segments):
        unmarked_verdict = 1 if complete and cells else 0
        entries["cell_verdict"] = torch.full(grid_shape, unmarked_verdict, dtype=torch.int8)
        entries["cell_verdict"].view(-1)[list(cells)] = -1
    return TensorDict(entries)
