"""Queries that compare two world models, and the segment that each model predicts."""

from dataclasses import replace

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from prefworld.collectors.candidates.disagreement import ModelDisagreement
from prefworld.collectors.pipeline import generate_queries
from prefworld.collectors.selection import proportional
from prefworld.collectors.uncertainty_weighted import UncertaintyWeightedCollector
from prefworld.modules.modes import evaluation_mode
from prefworld.modules.rollouts import StepFunction, get_distribution

SHORTLIST_PER_QUERY, MIN_SHORTLIST, MAX_SHORTLIST = 32, 256, 4096


def sample_disagreement_queries(
    collector: UncertaintyWeightedCollector,
    reference_model: StepFunction,
    count: int,
    *,
    max_attempts: int = 32,
) -> TensorDictBase:
    """Up to ``count`` A/B queries: the prediction of the collector's model, then another model's.

    They are those on which the two visibly differ. Start states and actions are uniform, and no
    estimator weighs them, so the labels are an unbiased comparison.

    Args:
        collector: gives the model, the start states and the horizon.
        reference_model: the other model.
        count: the most queries to return.
        max_attempts: the batches that are searched for disagreements.
    """
    usual = collector.generator
    generator = usual.make_ab_generator() or ModelDisagreement(stochastic=usual.stochastic)
    source, batches = collector.source.get_unbiased_source(), []
    context = replace(collector.context, reference_model=reference_model, query_count=count)
    shortlist = max(min(SHORTLIST_PER_QUERY * count, MAX_SHORTLIST), 2 * count, MIN_SHORTLIST)
    for _ in range(max_attempts):
        batches.append(
            generate_queries(source, generator, None, proportional, shortlist, context)["segments"]
        )
        if sum(map(len, batches)) >= count:
            break
    segments = TensorDict.cat(batches)[:count]
    return TensorDict(segments=segments, batch_size=[len(segments)])


@torch.no_grad()
def predict_preferred_index(
    collector: UncertaintyWeightedCollector, model: StepFunction, queries: TensorDictBase
) -> Tensor:
    """The index of the segment that ``model`` predicts in each query, or −1 for none: ``[B]``.

    On a deterministic grid that is an exact match of its mode. Otherwise it is the nearer or the
    more probable segment.

    Args:
        collector: gives the keys and the device.
        model: any world model.
        queries: ``[B]``, with ``"segments"`` of batch size ``[B, K, T]``.
    """
    context, segments = collector.context, queries["segments"].to(collector.device)
    with evaluation_mode(model):
        distribution = get_distribution(context.predict(segments, model), context.keys)
    mask = segments.get("mask", torch.ones(segments.shape, device=collector.device)).bool()
    outcomes = segments[context.keys.next_observation]
    return distribution.select_segment(outcomes, mask, collector.generator.stochastic)
