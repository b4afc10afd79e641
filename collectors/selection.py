"""Rules that turn uncertainties ``[N]`` into the indices of ``count`` distinct picks."""

from collections.abc import Callable

import torch
from torch import Tensor

from prefworld.modules.members import gumbel_like

Selection = Callable[[Tensor, int], Tensor]


def proportional(uncertainty: Tensor, count: int) -> Tensor:
    """Draws in proportion to uncertainty: RENEW as its text describes it."""
    return (uncertainty.clamp_min(1e-30).log() + gumbel_like(uncertainty)).topk(count).indices


def top_k(uncertainty: Tensor, count: int) -> Tensor:
    """The most uncertain: RENEW as its authors ran it."""
    return uncertainty.topk(count).indices


def nucleus(uncertainty: Tensor, count: int, *, mass: float = 0.5) -> Tensor:
    """Proportional draws among the most uncertain, which together hold ``mass`` of the total."""
    ranked, order = uncertainty.sort(descending=True)
    inside = ranked.cumsum(0) - ranked < mass * ranked.sum()
    inside |= torch.arange(len(ranked), device=ranked.device) < count
    return order[proportional(ranked * inside, count)]


def uniform(uncertainty: Tensor, count: int) -> Tensor:
    """Ignores uncertainty: naive DLHF."""
    return torch.rand_like(uncertainty).topk(count).indices


SELECTIONS: dict[str, Selection] = {
    "proportional": proportional,
    "top_k": top_k,
    "nucleus": nucleus,
    "uniform": uniform,
}
