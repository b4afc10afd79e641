"""Issues queries on pairs of real segments, for the loops that learn a reward."""

from prefworld.collectors import PairSelector
from prefworld.collectors.pair_selection import uniform
from prefworld.trainers.feedback import Feedback


def issue_pair_queries(
    selector: PairSelector, feedback: Feedback, count: int, held_out: float
) -> None:
    """Select ``count`` segment pairs and send them to the teacher.

    Args:
        selector: selects the pairs.
        feedback: holds the teacher, the budget and the labels.
        count: the number of queries, held-out ones included.
        held_out: the fraction of queries that is sampled uniformly and excluded from training.
    """
    held_out_count = int(held_out * (feedback.asked + count)) - int(held_out * feedback.asked)
    if count > 0 and held_out_count:
        feedback.ask(selector(held_out_count, score=uniform), held_out=True)
    if count > held_out_count:
        score = None if len(feedback.store) else uniform  # untrained scores are uninformative
        feedback.ask(selector(count - held_out_count, score=score))
