"""The query pipeline: source, generator, estimator, selection."""

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from prefworld.collectors.candidates.generator import PRIOR_WEIGHT, SCORED_STEPS, CandidateGenerator
from prefworld.collectors.context import QueryContext, StartStateSource
from prefworld.collectors.selection import Selection, uniform
from prefworld.modules.modes import evaluation_mode
from prefworld.modules.rollouts import HISTORY, get_members
from prefworld.modules.uncertainty import UncertaintyEstimator, estimate_uncertainty


@torch.no_grad()
def generate_queries(
    source: StartStateSource,
    generator: CandidateGenerator,
    estimator: UncertaintyEstimator | None,
    selection: Selection,
    shortlist: int,
    context: QueryContext,
) -> TensorDictBase:
    """One batch of queries, ``[B]``, from the models in evaluation mode.

    Args:
        source: gives the start states.
        generator: proposes a query for each.
        estimator: weighs the proposals. With None, their prior weights alone count.
        selection: picks proposals by weight.
        shortlist: the number of start states.
        context: the models, the labels and the shape of a query.
    """
    if selection is uniform:  # the weights do not matter, so no more proposals are needed
        shortlist, estimator = generator.count_selections(context), None
    with evaluation_mode(context.model, context.reference_model, estimator):
        starts = source.sample(max(shortlist, generator.min_shortlist), context)
        proposals = generator(starts, context)
        weight = proposals.get(PRIOR_WEIGHT, None)
        if weight is None:
            weight = torch.ones(len(proposals), device=context.action_spec.device)
        if estimator is not None:
            uncertainty = _estimate_proposals(estimator, proposals, context)
            weight = (
                weight
                * (uncertainty + generator.uncertainty_floor) ** generator.uncertainty_exponent
            )
        selected = selection(weight, generator.count_selections(context))
        queries = generator.make_queries(proposals, selected, context)
        return queries.set("segments", _prepare_segments(queries["segments"], context))


def _estimate_proposals(
    estimator: UncertaintyEstimator, proposals: TensorDictBase, context: QueryContext
) -> Tensor:
    """The estimator's mean over each proposal's scored steps, ``[N]``. It sees the default keys."""
    keys = context.keys
    steps = (
        proposals[SCORED_STEPS]
        if SCORED_STEPS in proposals
        else context.predict(proposals["segments"][:, 0])
    )
    inputs = {
        "observation": steps[keys.observation],
        "action": steps[keys.action],
        ("next", "observation"): steps[keys.next_observation],
    }
    if (mask := steps.get("mask", None)) is not None:
        inputs["mask"] = mask
    uncertainty = estimate_uncertainty(
        estimator, TensorDict(inputs, steps.shape), get_members(steps, keys)
    ).float()
    if mask is None:
        return uncertainty.mean(1)
    return uncertainty.where(mask, 0).sum(1) / mask.sum(1)


def _prepare_segments(segments: TensorDictBase, context: QueryContext) -> TensorDictBase:
    """``segments`` without model outputs, and with what a teacher sees of a latent model's."""
    keys, segments = context.keys, context.select_data(segments).contiguous()
    if decode := getattr(context.model, "decode", None):
        names = [keys.observation, keys.next_observation]
        latents = segments.select(*names, *((HISTORY, name) for name in names), strict=False)
        segments["privileged", "decoded"] = latents.apply(decode)
    return segments
