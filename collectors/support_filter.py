"""Decides which imagined steps are reliable enough to lead to a valid state."""

from functools import cached_property

import torch
from tensordict import TensorDictBase
from torch import Tensor

from prefworld.collectors.context import QueryContext
from prefworld.modules.distributions import SwitchingDistribution
from prefworld.modules.rollouts import get_distribution
from prefworld.modules.uncertainty import hash_transition_type

MIN_CLEAR_LOG_ODDS = 1.5  # a walk through unexplored space would end inside obstacles
SAMPLE_SIZE = 512  # offline steps on which the model's uncertainty is measured


class SupportFilter:
    """Judges steps by the offline data and the labels, and by no rule of an env.

    On a grid, a step is supported if its transition type is in the data, or was confirmed more
    often than rejected. Even a wrong prediction of such a type tends to leave a valid grid. For
    vectors, the members' mutual information must be no higher than on the data, and every member
    of a model of obstacles must be confident of free motion.

    Args:
        data: offline transitions, or only states, ``[N]``.
        context: gives the model and the labels.
    """

    def __init__(self, data: TensorDictBase, context: QueryContext) -> None:
        self.data, self.context, self.keys = data, context, context.keys
        self.has_transitions = data.get(self.keys.next_observation, None) is not None

    def __call__(self, steps: TensorDictBase) -> Tensor:
        """Whether each of ``steps``, ``[N]``, with the model's outputs, is supported."""
        if not steps[self.keys.observation].is_floating_point():
            return torch.isin(self._hash_steps(steps), self.supported_types)
        distribution = get_distribution(steps, self.keys)
        if isinstance(distribution, SwitchingDistribution):
            return distribution.members["clear"].amin(1) > MIN_CLEAR_LOG_ODDS
        return distribution.mutual_information().mean(-1) <= self.max_uncertainty

    def find_confirmed_outcomes(self) -> Tensor | None:
        """The outcomes labelled feasible, less those of a type that is mostly rejected."""
        if "verdict" not in (labels := self.context.labels):
            return None
        steps = labels["segments"][labels["verdict"] > 0]
        outcomes = steps[self.keys.next_observation]
        is_valid = steps.get(
            "mask", torch.ones(steps.shape, dtype=torch.bool, device=outcomes.device)
        )
        if not outcomes.is_floating_point():
            is_valid = is_valid & self(steps.flatten()).view_as(is_valid)
        elif len(steps):
            distribution = get_distribution(self.context.predict(steps), self.keys)
            if isinstance(distribution, SwitchingDistribution):
                is_clear = (distribution.members["clear"].mean(2) > 0).cummin(1).values
                is_valid = is_valid & is_clear & (distribution.compute_visibility() > 0.5)
        return outcomes[is_valid]

    @cached_property
    def supported_types(self) -> Tensor:
        known = torch.zeros(
            1, dtype=torch.long, device=self.context.action_spec.device
        )  # no change
        if self.has_transitions:
            known = torch.cat([known, self._hash_steps(self.data)])
        if "verdict" not in (labels := self.context.labels):
            return known
        types, index = self._hash_steps(labels["segments"][:, :, 0].flatten()).unique(
            return_inverse=True
        )
        votes = torch.zeros_like(types).index_add(0, index, labels["verdict"].flatten().long())
        return torch.cat([known, types[votes > 0]])

    @cached_property
    def max_uncertainty(self) -> Tensor | float:
        if not self.has_transitions:
            return torch.inf
        steps = self.context.predict(self.data[:: -(-len(self.data) // SAMPLE_SIZE)].unsqueeze(1))
        return get_distribution(steps, self.keys).mutual_information().mean(-1).max()

    def _hash_steps(self, steps: TensorDictBase) -> Tensor:
        before, after = steps[self.keys.observation], steps[self.keys.next_observation]
        return hash_transition_type(before.flatten(1), after.flatten(1))
