"""A/B queries: the prediction of the current model against that of the reference model."""

from dataclasses import dataclass

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from prefworld.collectors.candidates.generator import PRIOR_WEIGHT, CandidateGenerator
from prefworld.collectors.context import QueryContext
from prefworld.modules.distributions import (
    CategoricalDistribution,
    GaussianDistribution,
    ProductDistribution,
)
from prefworld.modules.members import sample_expected_event_count
from prefworld.modules.rollouts import get_distribution

UNLIKELY_PROB = 0.02  # of a sampled tile under the other model, from which two samples disagree
VISIBLE_GAP = 0.12  # between two clips, as a fraction of a feature's range


@dataclass
class ModelDisagreement(CandidateGenerator):
    """Both models' rollouts under one held action, where they differ.

    Grids that differ have equal weights, and so do clips that visibly differ. Single steps of
    vectors are weighted by their squared distance. So the fraction of wins says which model has the
    lower error.

    Args:
        stochastic: each outcome of a one-step grid is a sample, and not the mode.
        truncate: a clip of a vector and a grid ends with the first step whose tiles differ, so that
            a later error does not make both clips infeasible.
    """

    stochastic: bool = False
    truncate: bool = False

    def __call__(self, starts: TensorDictBase, context: QueryContext) -> TensorDictBase:
        keys, actions = context.keys, context.sample_held_actions(starts)
        rollouts = [
            context.rollout(starts, actions, model=x)
            for x in (context.model, context.reference_model)
        ]
        segments = TensorDict.stack([context.select_data(steps) for steps in rollouts], 1)
        outcomes = segments[keys.next_observation]
        first, second = outcomes.float().flatten(2).unbind(1)
        gap = (first - second).square().sum(1).nan_to_num(1e30, 1e30)
        distribution = get_distribution(rollouts[0], keys)
        if self.truncate and isinstance(distribution, ProductDistribution):
            grids = distribution.split_value(outcomes)[1].flatten(-2)
            differs = (grids != grids.flip(1)).any(-1)
            segments["mask"] = mask_after_first(differs)
        if self.stochastic:
            both = [CategoricalDistribution(steps[keys.members]).mean_probs() for steps in rollouts]
            probs = torch.stack(both, 1).flatten(2, -2)
            samples = sample_expected_event_count(probs)
            segments[keys.next_observation] = samples.view_as(outcomes).to(outcomes.dtype)
            # Samples also differ at random, so keep those that the other model would not give.
            other_probs = probs.flip(1).take_along_dim(samples.unsqueeze(-1), -1)
            gap = gap * (other_probs.flatten(1).amin(1) < UNLIKELY_PROB)
        weight = gap if outcomes.is_floating_point() else (gap > 0).float()
        if isinstance(distribution, GaussianDistribution) and context.horizon > 1:
            difference = (outcomes - outcomes.flip(1)).abs() / self.get_visible_range(context)
            differs = ~(difference.flatten(3).amax(-1) < VISIBLE_GAP)
            # Longer clips would accumulate other errors, until both were labelled infeasible.
            segments["mask"], weight = mask_after_first(differs), differs[:, 0].any(1).float()
        return TensorDict({"segments": segments, PRIOR_WEIGHT: weight}, starts.shape)

    def make_queries(
        self, proposals: TensorDictBase, selected: Tensor, context: QueryContext
    ) -> TensorDictBase:
        selected = selected[proposals[PRIOR_WEIGHT][selected] > 0]
        return super().make_queries(proposals, selected, context)

    def get_visible_range(self, context: QueryContext) -> Tensor:
        """The range of each feature, or infinity for one whose differences cannot be seen."""
        low, high = context.source.get_valid_observations(context).aminmax(dim=0)
        return (high - low).where(high > low, torch.inf)


def mask_after_first(is_last: Tensor) -> Tensor:
    """True up to and including the first true step of each clip in ``is_last``, ``[*batch, T]``."""
    return is_last.cumsum(-1) == is_last.long()
