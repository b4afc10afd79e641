"""Clips that test the gates of a :class:`VectorAdapter`."""

from dataclasses import replace

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from prefworld.collectors.candidates.disagreement import ModelDisagreement, mask_after_first
from prefworld.collectors.candidates.generator import SCORED_STEPS, CandidateGenerator
from prefworld.collectors.candidates.independent import IndependentClips
from prefworld.collectors.context import QueryContext
from prefworld.modules.dynamics.vector_adapter import VectorAdapter
from prefworld.modules.gated_distribution import GatedDistribution
from prefworld.modules.rollouts import get_distribution

CLIP_TRAVEL = 0.15  # ends a clip, as a fraction of the range
MAX_TYPICAL_TRAVEL = 0.2  # at the typical speed, which sets the number of steps
MIN_CLIP_LENGTH = 3  # steps
MAX_BLOCKED_GROUPS = 3
MIN_MODE_PROB = 0.2  # that a blocked group is shown stopped, and that it is shown held


class GatedClips(IndependentClips):
    """For a :class:`VectorAdapter`: short clips under one held action.

    Half follow the gates of one member. In the others a few consecutive groups are blocked, or
    none, since the members can be wrong together. A clip ends once free motion would have crossed
    15% of the range, and has at most ``context.horizon`` steps.
    """

    def __call__(self, starts: TensorDictBase, context: QueryContext) -> TensorDictBase:
        context = _shorten_horizon(context)
        follows_member, member, first, width, stop_sample = torch.rand(
            5, len(starts), 1, device=context.action_spec.device
        )

        def get_outcome(step: TensorDictBase, time: int) -> Tensor:
            distribution = get_distribution(step, context.keys)
            assert isinstance(distribution, GatedDistribution)
            _, member_count, group_count = distribution.members["gate"].shape
            index = (member * member_count).long().unsqueeze(1)
            gate, stop = (
                distribution.members[name].take_along_dim(index, 1)[:, 0]
                for name in ("gate", "stop")
            )
            offset = torch.arange(group_count, device=first.device) - (first * group_count).long()
            is_chosen = (offset >= 0) & (offset < (width * (MAX_BLOCKED_GROUPS + 1)).long())
            is_blocked = (gate > 0).where(follows_member < 0.5, is_chosen)
            stop_prob = stop.sigmoid().clamp(MIN_MODE_PROB, 1 - MIN_MODE_PROB)
            return distribution.get_outcome(is_blocked, stop_sample < stop_prob)

        clips = context.rollout(starts, context.sample_held_actions(starts), get_outcome)
        travel = clips[context.keys.members, "travel"][:, :, 0].cumsum(1).amax(-1)
        clips["mask"] = mask_after_first(travel >= CLIP_TRAVEL)
        return TensorDict({SCORED_STEPS: clips}, starts.shape)

    def make_ab_generator(self) -> CandidateGenerator:
        return GateDisagreement()


class GateDisagreement(ModelDisagreement):
    """A/B clips as short as :class:`GatedClips`, which differ in more than a rate."""

    def __call__(self, starts: TensorDictBase, context: QueryContext) -> TensorDictBase:
        return super().__call__(starts, _shorten_horizon(context))

    def get_visible_range(self, context: QueryContext) -> Tensor:
        adapter = _get_adapter(context)
        return (2 * adapter.normalizer.std).where(adapter.is_position, torch.inf)


def _get_adapter(context: QueryContext) -> VectorAdapter:
    if not isinstance(context.model, VectorAdapter):
        raise ValueError(
            f"gated candidates need a VectorAdapter, got {type(context.model).__name__}: pass the "
            "model through make_adapter or prepare_model, or resolve the recipe with adapt=False"
        )
    return context.model


def _shorten_horizon(context: QueryContext) -> QueryContext:
    length = round(MAX_TYPICAL_TRAVEL / max(_get_adapter(context).step_length, 1e-6))
    if len(context.labels):  # a store holds one length, which an earlier run may have set
        return replace(context, horizon=context.labels["segments"].shape[2])
    return replace(context, horizon=min(max(length, MIN_CLIP_LENGTH), context.horizon))
