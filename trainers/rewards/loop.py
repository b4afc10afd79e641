"""The loop that queries segment pairs of a data set and fits a reward model to the labels."""

from collections.abc import Iterator

from prefworld.collectors import PairSelector
from prefworld.objectives import PreferenceLoss
from prefworld.trainers.feedback import Feedback
from prefworld.trainers.pair_queries import issue_pair_queries
from prefworld.trainers.reward_fitters import FullBatchRewardFitter
from prefworld.trainers.trainer import Trainer

QUERIES_PER_ROUND = 8  # the reward model is refitted after each round


class RewardTrainer(Trainer):
    """Spends the budget on pairs from ``selector``, and fits the reward of ``loss``.

    Args:
        selector: selects segment pairs from the data set.
        feedback: holds the teacher, the budget and the labels.
        loss: holds the :class:`DistanceReward` to fit.
        held_out: the fraction of new queries that is sampled uniformly and excluded from training.
    """

    unit = "labels"
    checkpointed = ("feedback", "selector")

    def __init__(
        self, selector: PairSelector, feedback: Feedback, loss: PreferenceLoss, *, held_out: float
    ) -> None:
        self.selector, self.feedback, self.held_out = selector, feedback, held_out
        self.total, self.fitter = feedback.budget, FullBatchRewardFitter(loss)

    @property
    def progress(self) -> int:
        return self.feedback.asked - self.feedback.teacher.pending

    def __iter__(self) -> Iterator[dict[str, float]]:
        feedback = self.feedback
        feedback.teacher.announce("The reward learns from each answer.", seconds=0)
        while feedback.remaining:
            previous_count = feedback.asked
            if feedback.teacher.pending < QUERIES_PER_ROUND:
                self.fitter.update(feedback.store)
                count = min(QUERIES_PER_ROUND, feedback.remaining)
                issue_pair_queries(self.selector, feedback, count, self.held_out)
                if feedback.asked == previous_count and not feedback.teacher.pending:
                    break  # the data set has no unlabelled pair left
            feedback.receive(timeout=1)
            yield {}
        yield from feedback.wait()
        self.fitter.update(feedback.store)
