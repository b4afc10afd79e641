"""The acceptance test: whether held-out labels prefer the repaired model to the original."""

import itertools
import math

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase

from prefworld.collectors import UncertaintyWeightedCollector
from prefworld.collectors.ab_queries import predict_preferred_index
from prefworld.data import PreferenceStore

MIN_VALIDATION_LABELS = 24  # a clear result takes about 7 of them
# The stored labels to withhold are many, because few of them distinguish the two models.
WITHHELD_FRACTION = 1 / 3
MAX_WITHHELD_LABELS = 150
MAX_REGRESSION_PROBABILITY = 0.025
MIN_WINS = 5  # the fewest that can pass the test


def compute_regression_probability(wins: int, losses: int) -> float:
    """The posterior probability that the repair's win rate is below 0.5, under a uniform prior.

    >>> compute_regression_probability(5, 0)
    0.015625
    """
    trials = wins + losses + 1
    return sum(math.comb(trials, k) for k in range(losses + 1)) / 2**trials


def count_missing_wins(wins: int, losses: int) -> int:
    """The further wins in a row with which the test passes.

    >>> count_missing_wins(0, 0), count_missing_wins(4, 1), count_missing_wins(9, 2)
    (5, 3, 0)
    """
    return next(
        extra
        for extra in itertools.count()
        if compute_regression_probability(wins + extra, losses) < MAX_REGRESSION_PROBABILITY
    )


def count_validation_labels(fraction: float, label_count: int) -> int:
    """The number of labels, out of ``label_count``, that the acceptance test gets."""
    if not fraction:
        return 0
    minimum = min(MIN_VALIDATION_LABELS, label_count // 3)
    return max(int(fraction * label_count), minimum)


class AcceptanceTest:
    """Compares the repaired model with the original on labels that trained neither.

    Args:
        collector: its ``world_model`` is the repaired model.
        original: the model before the repair.
        held_out: the labels of this run's A/B queries.

    Attributes:
        withheld_pairs: the stored labels that :meth:`withhold_labels` excluded from training.
        stored_held_out: the A/B labels of the run that collected the stored labels.
    """

    def __init__(
        self,
        collector: UncertaintyWeightedCollector,
        original: TensorDictModuleBase,
        held_out: PreferenceStore,
    ) -> None:
        self.collector, self.held_out = collector, held_out
        self.models = {"original": original, "repaired": collector.world_model}
        self.withheld_pairs: TensorDictBase | None = None
        self.stored_held_out: PreferenceStore | None = None

    def withhold_labels(self, store: PreferenceStore) -> torch.Tensor:
        """Take test labels from ``store``, for a run that has no budget for A/B queries.

        Returns:
            The rows of ``store.comparisons`` to exclude from training: all that share a start
            state and action with a test label, or only the test labels if that would leave none.
        """
        pairs, keys = store.comparisons.cpu(), self.collector.tensor_keys
        decided = ((pairs["label"] - 0.5).abs() > 0).nonzero().flatten()
        order = torch.randperm(len(decided), generator=torch.Generator().manual_seed(0))
        count = min(count_validation_labels(WITHHELD_FRACTION, len(decided)), MAX_WITHHELD_LABELS)
        rows = decided[order[:count]]
        self.withheld_pairs, self.stored_held_out = pairs[rows], store.held_out

        first_steps = pairs["segments"][:, 0, 0]
        inputs = [
            first_steps[key].reshape(len(pairs), -1).double()
            for key in (keys.observation, keys.action)
        ]
        _, input_ids = torch.cat(inputs, 1).unique(dim=0, return_inverse=True)
        shares_input = torch.isin(input_ids, input_ids[rows])
        if shares_input[pairs["label"].isfinite()].all():
            return rows
        return shares_input.nonzero().flatten()

    def check_predictions(self, *sources: TensorDictBase | None) -> dict[str, torch.Tensor]:
        """For each model, whether it predicts the preferred segment of each pair that is no tie.

        Args:
            sources: batches of labelled pairs. The default is all test labels.

        Returns:
            A boolean ``[N]`` under ``"original"`` and ``"repaired"``, or nothing if N is 0.
        """
        if not sources:
            stores = (self.held_out, self.stored_held_out)
            sources = (self.withheld_pairs, *(store.pairs for store in stores if store))
        batches = [pairs[pairs["label"] != 0.5] for pairs in sources if pairs is not None]
        batches = [pairs for pairs in batches if len(pairs)]
        if not batches:
            return {}
        preferred = torch.cat([pairs["label"].cpu() > 0.5 for pairs in batches])
        is_correct = {}
        for name, model in self.models.items():
            predicted = [predict_preferred_index(self.collector, model, pairs) for pairs in batches]
            is_correct[name] = torch.cat(predicted).cpu() == preferred
        return is_correct

    def count_wins(self, *sources: TensorDictBase | None) -> tuple[int, int]:
        """The numbers of labels that only the repaired model, and only the original, predicts."""
        is_correct = self.check_predictions(*sources)
        if not is_correct:
            return 0, 0
        original, repaired = is_correct["original"], is_correct["repaired"]
        return int((repaired & ~original).sum()), int((original & ~repaired).sum())

    def count_next_queries(self, available: int) -> int:
        """How many of ``available`` A/B queries to issue next, or 0 once the test is decided.

        That is the fewest with which it could pass, so no label is spent past the decision.
        """
        own_labels = self.held_out.pairs if self.held_out else None
        missing_count = count_missing_wins(*self.count_wins())
        if missing_count > available:
            return 0
        # Stored A/B labels alone do not end the test: they miss this repair's regressions.
        own_missing_count = count_missing_wins(*self.count_wins(own_labels))
        return min(max(missing_count, own_missing_count), available)

    def is_accepted(self) -> bool:
        # Another run's A/B queries miss this repair's regressions; the withheld labels do not.
        wins, losses = self.count_wins(self.withheld_pairs)
        if wins < losses:
            return False
        return compute_regression_probability(*self.count_wins()) < MAX_REGRESSION_PROBABILITY
