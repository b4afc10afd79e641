"""Generators that form the candidates' outcomes step by step, from the model's distribution."""

import math
from abc import abstractmethod
from collections.abc import Callable

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Categorical

from prefworld.collectors.candidates.generator import SCORED_STEPS, CandidateGenerator
from prefworld.collectors.context import PLANNED_ACTIONS, QueryContext
from prefworld.modules.distributions import EnsembleDistribution, ImplicitDistribution
from prefworld.modules.rollouts import get_distribution

CONTINUOUS_PROBES = 4  # random actions over which a start state's uncertainty is averaged
OutcomeFunction = Callable[[TensorDictBase, Tensor], Tensor]


class StepwiseGenerator(CandidateGenerator):
    """Rolls out ``K`` candidates from each selected start state. Write :meth:`make_outcomes`.

    With an implicit model, the candidates are that model's own samples.
    """

    is_static = True

    @abstractmethod
    def make_outcomes(self, distribution: EnsembleDistribution, observation: Tensor) -> Tensor:
        """Each candidate's next observation, ``[B, K, ...]``.

        Args:
            distribution: the model's, for one step of each candidate, with batch ``[B, K]``.
            observation: from which that step starts, ``[B, K, ...]``.
        """

    def __call__(self, starts: TensorDictBase, context: QueryContext) -> TensorDictBase:
        actions = context.action_spec.rand((len(starts), context.num_candidates, context.horizon))
        if PLANNED_ACTIONS in starts:
            actions[:, 0] = starts[PLANNED_ACTIONS]
        if context.shared_actions:
            actions = actions[:, :1].expand_as(actions)
        if context.choose_actions:
            scored = context.rollout(starts, actions[:, 0])
        else:
            scored = _probe_first_actions(starts, context)
        return TensorDict(
            {"starts": starts, "actions": actions, SCORED_STEPS: scored}, starts.shape
        )

    def make_queries(
        self, proposals: TensorDictBase, selected: Tensor, context: QueryContext
    ) -> TensorDictBase:
        starts, actions = proposals["starts"][selected], proposals["actions"][selected]
        return TensorDict(
            segments=self.make_segments(starts, actions, context), batch_size=starts.shape
        )

    def make_segments(
        self,
        starts: TensorDictBase,
        actions: Tensor,
        context: QueryContext,
        member: Tensor | None = None,
    ) -> TensorDictBase:
        """Segments ``[B, K, T]`` from ``starts``, ``[B]``, under ``actions``, ``[B, K, T, ...]``.

        Args:
            member: for each query, the one member whose distribution counts, ``[B]``.
        """
        keys, shape = context.keys, actions.shape[:2]

        def get_outcomes(step: TensorDictBase, time: int) -> Tensor:
            distribution = get_distribution(step, keys)
            if isinstance(distribution, ImplicitDistribution):
                return step[keys.next_observation]
            if member is not None:
                distribution = distribution.select_member(member.unsqueeze(1))
            observation = step[keys.observation]
            return self.make_outcomes(distribution, observation).to(observation.dtype)

        if not (context.shared_actions and context.is_markov):
            return context.rollout(starts.unsqueeze(1).expand(shape), actions, get_outcomes)
        # The candidates of a query share the prediction for their first step.
        step = context.rollout(starts, actions[:, 0, :1]).expand(shape)
        outcomes = get_outcomes(step, 0)
        first = context.select_data(step).clone().set(keys.next_observation, outcomes).unsqueeze(2)
        if context.horizon == 1:
            return first
        states = TensorDict({keys.observation: outcomes}, shape)
        later = context.rollout(states, actions[:, :, 1:], get_outcomes)
        return TensorDict.cat([first, context.select_data(later)], 2)


class ModelSamples(StepwiseGenerator):
    """Independent samples from the model, as in the RENEW paper.

    With ``context.apart``, each start state gives one query for each member, which that member
    alone samples. The queries name it in ``"member"``, counting from 1.
    """

    def make_outcomes(self, distribution: EnsembleDistribution, observation: Tensor) -> Tensor:
        return distribution.sample()

    def make_queries(
        self, proposals: TensorDictBase, selected: Tensor, context: QueryContext
    ) -> TensorDictBase:
        if not context.apart:
            return super().make_queries(proposals, selected, context)
        member_count = proposals[SCORED_STEPS][context.keys.members].shape[-1]
        selected = selected[: math.ceil(len(selected) / member_count)]
        selected = selected.repeat_interleave(member_count)[: context.query_count]
        member = torch.arange(len(selected), device=selected.device) % member_count
        starts, actions = proposals["starts"][selected], proposals["actions"][selected]
        segments = self.make_segments(starts, actions, context, member)
        return TensorDict(segments=segments, member=member + 1, batch_size=member.shape)


class FunctionGenerator(StepwiseGenerator):
    """Takes its outcomes from ``function(members, observation)``, as in :meth:`make_outcomes`."""

    def __init__(self, function: OutcomeFunction) -> None:
        self.function = function

    def make_outcomes(self, distribution: EnsembleDistribution, observation: Tensor) -> Tensor:
        return self.function(distribution.members, observation)


def _probe_first_actions(starts: TensorDictBase, context: QueryContext) -> TensorDictBase:
    """One step from each of ``starts`` under each discrete action, or random ones: ``[N, A]``."""
    spec = context.action_spec
    if isinstance(spec, Categorical):
        probes = torch.arange(spec.n, device=spec.device).expand(len(starts), -1)
    else:
        probes = spec.rand((len(starts), CONTINUOUS_PROBES))
    repeated = starts.unsqueeze(1).expand(probes.shape[:2]).reshape(-1)
    return context.rollout(repeated, probes.flatten(0, 1).unsqueeze(1)).reshape(probes.shape[:2])
