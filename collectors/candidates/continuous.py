"""Candidates for vectors that lie on either side of the model's prediction in one feature."""

import torch
from torch import Tensor

from prefworld.collectors.candidates.stepwise import StepwiseGenerator
from prefworld.modules.distributions import EnsembleDistribution, GaussianDistribution
from prefworld.modules.layers import one_hot
from prefworld.modules.members import sample_index


class ContinuousAlternatives(StepwiseGenerator):
    """For vectors: outcomes that bracket the prediction in one uncertain feature.

    A label says on which side of their midpoint the true outcome lies, so labels bisect the error.
    The midpoint is jittered: were it always the prediction, nothing would limit a correction.
    """

    def make_outcomes(self, distribution: EnsembleDistribution, observation: Tensor) -> Tensor:
        if not isinstance(distribution, GaussianDistribution):
            raise ValueError("bracketing candidates need a model of vectors")
        loc = distribution.members["loc"]
        count, candidate_count = loc.shape[:2]
        scale = (
            distribution.scale.mean(2)
            if distribution.has_scale
            else _estimate_scale(loc, observation)
        )
        deviation = distribution.member_variance().sqrt()[:, :1]
        feature = one_hot(sample_index(deviation), deviation.shape[-1]).view_as(scale[:, :1])
        jitter = (-2 * torch.rand(count, 1, device=loc.device)).exp()
        offset = torch.linspace(-1, 1, candidate_count, device=loc.device)
        offset = offset + jitter * torch.randn_like(jitter)
        offset = offset.view(*offset.shape, *[1] * (scale.ndim - 2))
        return distribution.mode() + offset * feature * scale


def _estimate_scale(loc: Tensor, observation: Tensor) -> Tensor:
    """A positive scale for point predictions: ``[B, K, E, *event] -> [B, K, *event]``.

    It is the members' standard deviation. Where that is 0, as it is for one member, it is the
    batch's mean absolute predicted change of the feature, or else 1.
    """
    deviation = loc.std(2, correction=int(loc.shape[2] > 1))
    change = (loc.mean(2) - observation).abs().mean((0, 1))
    return deviation.where(deviation > 0, change.where(change > 0, 1))
