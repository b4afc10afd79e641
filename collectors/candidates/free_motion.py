"""Clips that locate obstacles: does this motion pass through something?"""

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from prefworld.collectors.candidates.generator import PRIOR_WEIGHT, SCORED_STEPS, CandidateGenerator
from prefworld.collectors.candidates.independent import IndependentClips
from prefworld.collectors.context import QueryContext
from prefworld.collectors.selection import proportional
from prefworld.modules.distributions import SwitchingDistribution
from prefworld.modules.rollouts import get_distribution

SPEED_QUANTILE = 0.99  # of the data, beyond which the model's free motion is unreliable
AB_EXPONENT = 8  # on the two models' difference in a clip's probability


class FreeMotionClips(IndependentClips):
    """For a model with a :class:`SwitchingDistribution`: two clips of unobstructed motion.

    After a rejection the members disagree most on clips that cover a part of the rejected one,
    which narrows down where it was blocked.
    """

    def __call__(self, starts: TensorDictBase, context: QueryContext) -> TensorDictBase:
        keys = context.keys

        def get_free_outcome(step: TensorDictBase, time: int) -> Tensor:
            if not isinstance(distribution := get_distribution(step, keys), SwitchingDistribution):
                raise ValueError("probing candidates need a model of obstacles")
            return distribution.members["free"].mean(1)

        clips = context.rollout(
            starts, context.sample_actions(starts, context.horizon), get_free_outcome
        )
        velocity = context.model.velocity  # type: ignore[attr-defined]
        known: Tensor = context.source.states[keys.observation]
        outcomes: Tensor = clips[keys.next_observation]
        known_speeds, speeds = (x[..., velocity].norm(dim=-1) for x in (known, outcomes))
        weight = (speeds.amax(1) <= known_speeds.quantile(SPEED_QUANTILE)) + 1e-9
        return TensorDict({SCORED_STEPS: clips, PRIOR_WEIGHT: weight}, starts.shape)

    def make_ab_generator(self) -> CandidateGenerator:
        return FreeMotionDisagreement()


class FreeMotionDisagreement(FreeMotionClips):
    """A/B queries: a clip that only the model finds feasible, and one for the reference."""

    min_shortlist = 8192

    def __call__(self, starts: TensorDictBase, context: QueryContext) -> TensorDictBase:
        proposals = super().__call__(starts, context)
        clips, prior = proposals[SCORED_STEPS], proposals[PRIOR_WEIGHT]
        outcomes = clips[context.keys.next_observation]
        current, reference = (
            get_distribution(steps, context.keys).score_steps(outcomes).sum((1, 3)).exp().mean(1)
            for steps in (clips, context.predict(clips, context.reference_model))
        )
        proposals["reference_weight"] = (reference - current).clamp_min(0) ** AB_EXPONENT * prior
        return proposals.set(
            PRIOR_WEIGHT, (current - reference).clamp_min(0) ** AB_EXPONENT * prior
        )

    def count_selections(self, context: QueryContext) -> int:
        return context.query_count

    def make_queries(
        self, proposals: TensorDictBase, selected: Tensor, context: QueryContext
    ) -> TensorDictBase:
        opposite = proportional(proposals["reference_weight"], len(selected))
        return super().make_queries(
            proposals, torch.stack([selected, opposite], 1).flatten(), context
        )
