"""Tensor operations that the distributions of an ensemble's members share."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def split_mixed_row(row: Tensor, grid_shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Split ``row``, ``[*batch, features + cells]``, into a vector and a grid of ``grid_shape``."""
    cell_count = math.prod(grid_shape)
    return row[..., :-cell_count], row[..., -cell_count:].unflatten(-1, tuple(grid_shape)).long()


def join_mixed_row(vector: Tensor, grid: Tensor) -> Tensor:
    """The inverse of :func:`split_mixed_row`."""
    return torch.cat([vector, grid.flatten(-2).to(vector.dtype)], -1)


def flatten_event(values: Tensor, batch_dims: int) -> Tensor:
    """``[*batch, *event] -> [*batch, elements]``, also where the event is a scalar."""
    return values.reshape(*values.shape[:batch_dims], math.prod(values.shape[batch_dims:]))


def gumbel_like(values: Tensor) -> Tensor:
    """Noise that turns an argmax over log-weights into a sample, and a top-k into k samples."""
    tiny = torch.finfo(values.dtype).tiny
    return -(-torch.rand_like(values).clamp_min(tiny).log()).log()


def sample_index(weights: Tensor) -> Tensor:
    """An index along the last dimension, with probability proportional to ``weights``."""
    return (weights.clamp_min(1e-30).log() + gumbel_like(weights)).argmax(-1)


def sample_expected_event_count(probs: Tensor) -> Tensor:
    """Sample classes such that the number of non-modal elements is its rounded expectation.

    Independent samples would give zero or several occurrences of an event that occurs exactly once.

    Args:
        probs: ``[*batch, elements, classes]``. The result is ``[*batch, elements]``.
    """
    top = probs.max(-1)
    event_probs = (1 - top.values).clamp_min(1e-30)
    rank = (event_probs.log() + gumbel_like(event_probs)).argsort(-1, descending=True).argsort(-1)
    others = probs.clamp_min(1e-30).log().scatter(-1, top.indices.unsqueeze(-1), -torch.inf)
    is_event = rank < event_probs.sum(-1, keepdim=True).round()
    return torch.where(is_event, (2 * others + gumbel_like(others)).argmax(-1), top.indices)
