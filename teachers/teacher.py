"""The teacher interface. Labelling is asynchronous: ``ask`` submits and ``collect`` receives."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor


class Teacher(ABC):
    """Labels queries, whose ``"segments"`` have batch size ``[B, K, T]``, with the best candidate.

    A labelled query has two more entries: ``"id"``, and ``"best"``, boolean ``[B, K]``. Several
    true values in a row of ``"best"`` are a tie, and none is a skip. A later label with the same id
    replaces the earlier one. A teacher of feasibility adds the entries of
    :func:`make_verdict_entries`.

    Attributes:
        asked: the number of labels requested so far. A query of K candidates costs K − 1, and each
            key press or click of a follow-up costs one more.
        held: the number of labels reserved for follow-ups and for second labellers.
        repeats: whether a training query may also go to a second labeller.
        finished: whether the teacher accepts no more training queries.
        is_person: whether the teacher is human, and so gets status messages and episodes.
    """

    asked: int = 0
    held: int = 0
    repeats = finished = is_person = False

    @property
    @abstractmethod
    def pending(self) -> int:
        """The number of queries whose labels :meth:`collect` has not returned yet."""

    @abstractmethod
    def ask(self, queries: TensorDictBase) -> None:
        """Submit ``queries``, ``[B]``, without blocking."""

    @abstractmethod
    def collect(self, timeout: float = 0.0) -> list[TensorDictBase]:
        """Return batches of newly labelled queries, waiting up to ``timeout`` seconds for one."""

    def watch(self, steps: TensorDictBase) -> None:  # noqa: B027
        """Observe the agent's ``steps``, for a teacher whose thresholds depend on them."""

    def show(self, episode: TensorDictBase) -> None:  # noqa: B027
        """Display the agent's latest ``episode``, ``[T]``, to a human labeller."""

    def announce(  # noqa: B027
        self,
        text: str,
        *,
        may_finish: bool = False,
        ended: bool = False,
        seconds: float | None = None,
    ) -> None:
        """Report the run's status to a human labeller.

        Args:
            text: the status message.
            may_finish: whether the labeller may end the training early.
            ended: whether the run has ended.
            seconds: the estimated duration of this stage, if known.
        """

    def report_progress(self, text: str) -> None:  # noqa: B027
        """Show ``text``, the trainer's current estimate of its progress, to a human labeller."""

    def settle(self) -> bool:
        """Finalize the labels so far. Return False if one is pending or may still be undone."""
        return not self.pending

    def __call__(self, queries: TensorDictBase) -> TensorDictBase:
        """Submit ``queries``, block until none is pending, and return each id's last label."""
        self.ask(queries)
        batches = self.collect()
        while self.pending:
            batches += self.collect(timeout=1.0)
        labelled = TensorDict.cat(batches)
        last_row_by_id = {query_id: row for row, query_id in enumerate(labelled["id"].tolist())}
        rows = [last_row_by_id[query_id] for query_id in sorted(last_row_by_id)]
        return labelled[torch.tensor(rows, dtype=torch.long)]

    def summary(self) -> dict[str, Any]:
        """Return the teacher's statistics, for a run's metrics."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {"asked": self.asked}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.asked = state["asked"]

    def close(self) -> None:  # noqa: B027
        """Release the teacher's resources."""


def count_comparisons_per_query(queries: TensorDictBase) -> int:
    """Validate the batch size of ``queries`` and return K − 1, for K candidates per query."""
    shape = queries["segments"].batch_size
    if queries.batch_dims != 1 or len(shape) != 3 or shape[1] < 2:
        raise ValueError(f"queries need segments of batch size [B, K >= 2, T], got {list(shape)}")
    return shape[1] - 1


class SimulatedTeacher(Teacher):
    """A teacher that labels synchronously. Subclasses implement :meth:`judge`.

    Args:
        mistakes: the label noise: the probability that a query's label moves to another candidate.
    """

    def __init__(self, *, mistakes: float = 0.0) -> None:
        if not 0 <= mistakes <= 1:
            raise ValueError(f"mistakes must lie in [0, 1], got {mistakes}")
        self.mistakes = mistakes
        self._uncollected: list[TensorDictBase] = []

    @abstractmethod
    def judge(self, segments: TensorDictBase) -> Tensor:
        """Return ``"best"``, boolean ``[B, K]``, for ``segments``, ``[B, K, T]`` on the CPU."""

    @property
    def pending(self) -> int:
        return sum(len(batch) for batch in self._uncollected)

    def ask(self, queries: TensorDictBase) -> None:
        cost = count_comparisons_per_query(queries)
        labelled = self.label_queries(queries.cpu().clone())
        labelled["id"] = self.asked + cost * torch.arange(len(labelled))
        self.asked += cost * len(labelled)
        if "follow_ups" in labelled:
            self.asked += int(labelled["follow_ups"].sum())
        self._uncollected.append(labelled)

    def label_queries(self, queries: TensorDictBase) -> TensorDictBase:
        """Add this teacher's labels to ``queries``, ``[B]``, in place, and return them."""
        best = self.judge(queries["segments"])
        if self.mistakes:
            is_corrupted = torch.rand(len(best), 1) < self.mistakes
            shift = int(torch.randint(best.shape[1] - 1, ())) + 1
            best = best.roll(shift, 1).where(is_corrupted, best)
        return queries.set("best", best)

    def collect(self, timeout: float = 0.0) -> list[TensorDictBase]:
        batches, self._uncollected = self._uncollected, []
        return batches


class NoTeacher(SimulatedTeacher):
    """A null teacher for runs that use only stored labels. It skips every query."""

    def judge(self, segments: TensorDictBase) -> Tensor:
        return torch.zeros(segments.shape[:2], dtype=torch.bool)
