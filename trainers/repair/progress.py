"""An unbiased estimate of a repair's progress, from A/B queries among its training queries.

The other queries are chosen against the current model, so its accuracy on them measures nothing.
An A/B query is labelled before the model trains on it.
"""

import torch
from tensordict import TensorDictBase

from prefworld.collectors import UncertaintyWeightedCollector, sample_disagreement_queries
from prefworld.data.pairs import get_label_details
from prefworld.trainers.repair.acceptance import compute_regression_probability

AB_KEY = "is_ab_query"
WINDOW_SIZE = 12  # the latest decided labels: older ones were about an older model
MAX_ERROR_PROBABILITY = 0.1


def insert_ab_queries(
    queries: TensorDictBase, collector: UncertaintyWeightedCollector, count: int
) -> TensorDictBase:
    """``queries``, ``[B]``, with up to ``count`` of the first replaced by marked A/B queries."""
    found = sample_disagreement_queries(collector, collector.reference_model, count, max_attempts=1)
    segments, found_count = found["segments"], len(found)
    if "mask" not in segments:
        segments["mask"] = torch.ones(segments.shape, dtype=torch.bool, device=collector.device)
    queries = queries.clone()
    queries["segments"][:found_count] = segments.select(*queries["segments"].keys())
    for values in get_label_details(queries).values():
        values[:found_count] = 0
    return queries.set(AB_KEY, torch.arange(len(queries), device=collector.device) < found_count)


def count_recent_wins(pairs: TensorDictBase) -> tuple[int, int]:
    """The latest A/B labels in ``pairs``, ``[N]``, for the repair and for the original."""
    if AB_KEY not in pairs:
        return 0, 0
    labels = pairs["label"][pairs[AB_KEY] & ((pairs["label"] - 0.5).abs() > 0)][-WINDOW_SIZE:]
    return int((labels < 0.5).sum()), int((labels > 0.5).sum())


def estimate_progress(wins: int, losses: int) -> int:
    """1 if the repair is probably better, −1 if it is probably worse, and 0 if it is too early.

    >>> [estimate_progress(*counts) for counts in [(3, 0), (2, 1), (1, 5)]]
    [1, 0, -1]
    """
    probability = compute_regression_probability(wins, losses)
    return (probability < MAX_ERROR_PROBABILITY) - (probability > 1 - MAX_ERROR_PROBABILITY)


def describe_progress(wins: int, losses: int) -> str:
    """The estimate as a sentence for the labeller."""
    verdicts = {1: "Better than before", 0: "Too early to tell", -1: "Worse than before, so far"}
    verdict = verdicts[estimate_progress(wins, losses)]
    if not wins + losses:
        return f"{verdict} whether the model has improved."
    return f"{verdict}: the new model won {wins} of its last {wins + losses} checks."
