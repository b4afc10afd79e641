"""A mixture of two generators, for feasibility labels on a vector with a grid."""

from dataclasses import dataclass, field, replace

import torch
from tensordict import TensorDict, TensorDictBase

from prefworld.collectors.candidates.boundary import BoundaryAlternatives
from prefworld.collectors.candidates.categorical import CategoricalAlternatives
from prefworld.collectors.candidates.disagreement import ModelDisagreement
from prefworld.collectors.candidates.generator import PRIOR_WEIGHT, CandidateGenerator
from prefworld.collectors.candidates.product import ProductAlternatives
from prefworld.collectors.context import PLANNED_ACTIONS, QueryContext
from prefworld.modules.uncertainty import Doubt, UncertaintyEstimator


@dataclass
class StepClipMixture(CandidateGenerator):
    """For a vector with a grid: single steps that differ in their tiles, and clips of motion.

    Each start state is proposed both ways. A single step is padded to the horizon, under a mask.

    Args:
        clip_fraction: of the total prior weight, which the clips get.
        steps, clips: the generators of each kind of query.
    """

    clip_fraction: float = 0.25
    steps: CandidateGenerator = field(
        default_factory=lambda: ProductAlternatives(
            vector_prob=0,
            grid=CategoricalAlternatives(random_cell_prob=0.15, inverse_temperature=0.1),
        )
    )
    clips: CandidateGenerator = field(default_factory=BoundaryAlternatives)

    needs_pairs = True
    uncertainty_exponent, uncertainty_floor = 0.5, 1e-3

    def __call__(self, starts: TensorDictBase, context: QueryContext) -> TensorDictBase:
        clips = self.clips(starts, context)
        clip_weight = clips.get(
            PRIOR_WEIGHT, torch.ones(len(starts), device=context.action_spec.device)
        )
        step_context = replace(context, horizon=1, choose_actions=True, shared_actions=True)
        single_starts = starts.exclude(PLANNED_ACTIONS)
        proposals = self.steps(single_starts, step_context)
        everything = torch.arange(len(starts), device=clip_weight.device)
        steps = self.steps.make_queries(proposals, everything, step_context)["segments"]
        steps = context.select_data(steps).expand(len(starts), 2, context.horizon)

        segments = TensorDict.cat([steps, clips["segments"]])
        mask = torch.ones(segments.shape, dtype=torch.bool, device=clip_weight.device)
        mask[: len(starts), :, 1:] = False
        step_weight = torch.full_like(clip_weight, (1 - self.clip_fraction) / len(starts))
        weight = torch.cat([step_weight, self.clip_fraction * clip_weight / clip_weight.sum()])
        return TensorDict(
            {"segments": segments.set("mask", mask), PRIOR_WEIGHT: weight}, weight.shape
        )

    def make_default_estimator(self) -> UncertaintyEstimator:
        return Doubt()

    def make_ab_generator(self) -> CandidateGenerator:
        return ModelDisagreement(truncate=True)
