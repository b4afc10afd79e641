"""Separates held-out states from training states."""

import zlib

import torch
from tensordict import TensorDictBase
from torch import Tensor


def mask_excluded_states(states: Tensor, held_out: TensorDictBase | None) -> Tensor:
    """A mask over ``states``, ``[N]``: False where one starts a ``held_out`` transition."""
    if held_out is None:
        return torch.ones(len(states), dtype=torch.bool)
    excluded = {state.tobytes() for state in held_out["observation"].numpy()}
    is_kept = [state.tobytes() not in excluded for state in states.numpy()]
    return torch.tensor(is_kept, dtype=torch.bool)


def split_by_hash(fold_count: int, states: Tensor) -> Tensor:
    """A mask, ``[N]``, of one fold of the distinct ``states``. Equal states share a fold.

    Args:
        fold_count: the mask selects one in this many distinct states, and at least one.
        states: ``[N, ...]``.
    """
    hashes = torch.tensor([zlib.crc32(state.tobytes()) for state in states.numpy()])
    _, ranks = hashes.unique(return_inverse=True)
    return ranks % fold_count == 0
