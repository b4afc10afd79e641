"""Clips of motion that a labeller can judge by eye: does it continue, stop or bounce?"""

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from prefworld.collectors.candidates.generator import PRIOR_WEIGHT, SCORED_STEPS, CandidateGenerator
from prefworld.collectors.context import QueryContext
from prefworld.modules.distributions import GaussianDistribution
from prefworld.modules.layers import one_hot
from prefworld.modules.rollouts import get_distribution

MIN_SEPARATION = 0.125  # the fraction of a feature's range by which two clips should differ
INTERIOR_WEIGHT = 0.02  # of a clip that reaches no boundary


class BoundaryAlternatives(CandidateGenerator):
    """For vectors: the model's clip under one held action, and one that hits a boundary.

    The contact is at the step where a clip leaves the range of the valid states, or comes nearest
    to that. There the alternative's feature stops at the boundary, and each other one continues,
    drops to 0 or changes sign. Alternatives follow the reference model, so that what a noisy label
    has taught can be queried again.
    """

    needs_pairs = True
    uncertainty_exponent = 0.25  # members agree on a boundary that no data have shown

    def __call__(self, starts: TensorDictBase, context: QueryContext) -> TensorDictBase:
        keys, valid = context.keys, context.source.get_valid_observations(context)
        if not valid.is_floating_point() or valid.ndim != 2:
            raise ValueError("stopping candidates need a model of vectors")
        low, high = valid.aminmax(dim=0)
        extent = (high - low).clamp_min(1e-6)
        actions = context.sample_held_actions(starts)
        predicted = context.rollout(starts, actions)
        reference = context.rollout(starts, actions, model=context.reference_model)[
            keys.next_observation
        ]

        is_tile = torch.arange(len(extent), device=extent.device) >= _count_floats(
            predicted, context
        )
        excess = (torch.maximum(low - reference, reference - high) / extent).masked_fill(
            is_tile, -1
        )
        nearness = excess.amax(1).clamp_max(0)  # of each feature; 0 if it reaches a boundary
        feature = (nearness + 1e-6 * torch.rand_like(nearness)).argmax(1)
        is_contact_feature, nearest = (
            one_hot(feature, len(extent)) > 0,
            nearness.amax(1, keepdim=True),
        )
        is_contact = excess.masked_fill(~is_contact_feature.unsqueeze(1), -1).amax(2) >= nearest
        contact_time = is_contact.byte().argmax(1, keepdim=True)
        factor = torch.randint(-1, 2, nearness.shape, device=nearness.device)
        factor = factor.masked_fill(is_contact_feature | is_tile, 1)

        def apply_contact(step: TensorDictBase, time: int) -> Tensor:
            return step[keys.next_observation].clamp(low, high) * factor.where(
                contact_time == time, 1
            )

        alternative = context.rollout(starts, actions, apply_contact, context.reference_model)
        gap = (alternative[keys.next_observation] - predicted[keys.next_observation]).abs() / extent
        is_separated = gap.flatten(1).amax(1) > MIN_SEPARATION
        weight = ((nearest[:, 0] >= 0) + INTERIOR_WEIGHT) * (is_separated + 1e-6)
        segments = TensorDict.stack([context.select_data(x) for x in (predicted, alternative)], 1)
        return TensorDict(
            {"segments": segments, SCORED_STEPS: predicted, PRIOR_WEIGHT: weight}, starts.shape
        )


def _count_floats(steps: TensorDictBase, context: QueryContext) -> int:
    """How many leading entries of an observation are floats. Any others are tile codes."""
    vector = get_distribution(steps, context.keys).factors[0]
    values = (
        vector.members["loc"]
        if isinstance(vector, GaussianDistribution)
        else steps[context.keys.observation]
    )
    return values.shape[-1]
