"""MPPI's search distributions over plans, for bounded and for discrete actions.

A plan is ``[H, A]``: each action scaled to [−1, 1], or one-hot. A distribution is a mean and a
spread, ``[B, 1, H, A]`` each, for ``B`` envs.
"""

import torch
from torch import Tensor, nn

from prefworld.modules.layers import one_hot
from prefworld.modules.members import gumbel_like


def compute_elite_weights(
    scores: Tensor, elites: int, temperature: float, relative: bool
) -> tuple[Tensor, Tensor]:
    """Indices and softmax weights of the highest ``scores``, in descending order: ``[B, elites]``.

    A non-finite score ranks last and gets weight 0, unless all scores of its row are non-finite.

    Args:
        scores: of N plans for each of B envs, ``[B, N]``.
        elites: the number of plans to keep.
        temperature: multiplies the scores before the softmax, as in TD-MPC2.
        relative: divides the scores by the elites' standard deviation, for scale invariance.
    """
    elite_scores, indices = scores.masked_fill(~scores.isfinite(), -torch.inf).topk(elites)
    is_finite = elite_scores.isfinite()
    logits = (elite_scores - elite_scores[:, :1]).masked_fill(~is_finite, 0)
    if relative:
        logits = logits / logits.std(-1, keepdim=True, correction=0).clamp_min(1e-12)
    return indices, (temperature * logits).masked_fill(~is_finite, -1e30).softmax(-1)


class GaussianSearch(nn.Module):
    """A diagonal Gaussian over plans of bounded actions. The spread is its standard deviation.

    Args:
        low, high: the bounds of an action, ``[A]`` each.
        min_std, max_std: bound the standard deviation, in half-widths of the action range.
        correlation: of the noise between consecutive steps, in [0, 1].
    """

    low: Tensor
    high: Tensor

    def __init__(
        self, low: Tensor, high: Tensor, *, min_std: float, max_std: float, correlation: float
    ) -> None:
        super().__init__()
        if not 0 <= min_std <= max_std:
            raise ValueError(f"need 0 <= min_std <= max_std, got {min_std=} and {max_std=}")
        if not 0 <= correlation <= 1:
            raise ValueError(f"correlation must lie in [0, 1], got {correlation}")
        self.size = len(low)
        self.min_std, self.max_std, self.correlation = min_std, max_std, correlation
        self.register_buffer("low", low, persistent=False)
        self.register_buffer("high", high, persistent=False)

    def to_actions(self, plans: Tensor) -> Tensor:
        return self.low.lerp(self.high, (plans + 1) / 2)

    def from_actions(self, actions: Tensor) -> Tensor:
        return (2 * (actions - self.low) / (self.high - self.low).clamp_min(1e-12) - 1).clamp(-1, 1)

    def initialize_distribution(self, mean: Tensor) -> tuple[Tensor, Tensor]:
        return mean, torch.full_like(mean, self.max_std)

    def sample_plans(self, mean: Tensor, std: Tensor, count: int) -> Tensor:
        noise = torch.randn(len(mean), count, *mean.shape[2:], device=mean.device)
        if self.correlation:
            steps = list(noise.unbind(2))
            noise_scale = (1 - self.correlation**2) ** 0.5
            for t in range(1, len(steps)):
                steps[t] = self.correlation * steps[t - 1] + noise_scale * steps[t]
            noise = torch.stack(steps, 2)
        return (mean + std * noise).clamp(-1, 1)

    def fit_distribution(self, elites: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        mean = (weights * elites).sum(1, keepdim=True)
        variance = (weights * (elites - mean).square()).sum(1, keepdim=True)
        return mean, variance.sqrt().clamp(self.min_std, self.max_std)

    def select_best_plan(self, elites: Tensor, mean: Tensor) -> Tensor:
        return mean


class CategoricalSearch(nn.Module):
    """A categorical distribution over plans of discrete actions.

    The mean holds the actions' probabilities. The spread is added to each, so that none is 0.

    Args:
        size: the number of actions.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def to_actions(self, plans: Tensor) -> Tensor:
        return plans.argmax(-1)

    def from_actions(self, actions: Tensor) -> Tensor:
        return one_hot(actions, self.size)

    def initialize_distribution(self, mean: Tensor) -> tuple[Tensor, Tensor]:
        return mean, torch.full_like(mean, 1 / self.size)

    def sample_plans(self, mean: Tensor, spread: Tensor, count: int) -> Tensor:
        logits = (mean + spread).log().expand(-1, count, -1, -1)
        return self.from_actions((logits + gumbel_like(logits)).argmax(-1))

    def fit_distribution(self, elites: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        mean = (weights * elites).sum(1, keepdim=True)
        return mean, torch.full_like(mean, 0.2 / self.size)

    def select_best_plan(self, elites: Tensor, mean: Tensor) -> Tensor:
        return elites[:, :1]
