"""Sends queries to a teacher within a label budget, and stores the labels."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import torch
from tensordict import TensorDictBase

from prefworld.data import PreferenceStore
from prefworld.data.pairs import hash_segments
from prefworld.teachers import FollowUp, Teacher
from prefworld.teachers.teacher import NoTeacher, count_comparisons_per_query

# After this many consecutive batches of only stored queries, duplicates are no longer filtered.
MAX_DUPLICATE_BATCHES = 100


class Feedback:
    """Requests at most ``budget`` labels from ``teacher``, held-out labels included.

    Args:
        teacher: labels the queries.
        budget: the maximum number of labels. A query of K candidates costs K − 1.
        store: initial labels. They count against the budget, and their queries are not repeated.
        device: the device of the stores that this object creates.

    Attributes:
        store: the training labels.
        held_out: the labels that are used only for evaluation.
        stored_count: the number of labels spent on the initial ``store``.
    """

    def __init__(
        self,
        teacher: Teacher,
        budget: int,
        *,
        store: PreferenceStore | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        if budget < 0:
            raise ValueError(f"labels must be at least 0, got {budget}")
        self.store = PreferenceStore(device=device) if store is None else store
        self.held_out = PreferenceStore(device=device or self.store.device)
        self.teacher, self.stored_count = teacher, self.store.spent
        self.budget = max(0 if isinstance(teacher, NoTeacher) else budget, self.stored_count)
        self.held_out.world, self.held_out.code_table = self.store.world, self.store.code_table
        stores = filter(None, (self.store, self.store.held_out))
        self._stored_pair_hashes = {
            frozenset(pair) for source in stores for pair in hash_segments(source.pairs["segments"])
        }
        self._duplicate_batch_count = 0

    @property
    def asked(self) -> int:
        """The number of labels requested so far, the initial ones included."""
        return self.stored_count + self.teacher.asked

    @property
    def remaining(self) -> int:
        """The number of labels that are neither requested nor reserved by the teacher."""
        return max(self.budget - self.asked - self.teacher.held, 0)

    def count_affordable_queries(self, cost: int, *, keep: int = 0) -> int:
        """Return the number of training queries that fit in the remaining budget.

        Args:
            cost: the number of labels per query.
            keep: the number of labels to leave unspent.
        """
        available = max(self.remaining - keep, 0)
        count = available // (cost + self.teacher.repeats)
        if count == 0 and available >= cost and not keep:
            return 1  # the last query needs no reserve for a second labeller
        return count

    def ask(
        self,
        queries: TensorDictBase,
        *,
        held_out: bool = False,
        follow_up: FollowUp = FollowUp.NONE,
        keep: int = 0,
    ) -> None:
        """Send as many of ``queries`` to the teacher as the budget allows.

        Args:
            queries: batch size ``[B]``, with ``"segments"`` of batch size ``[B, K, T]``.
            held_out: whether the labels go to ``held_out`` instead of ``store``.
            follow_up: the follow-up query after a "neither" label, while the budget allows it.
            keep: the number of labels to leave unspent.
        """
        cost = count_comparisons_per_query(queries)
        if not self.count_affordable_queries(cost + follow_up, keep=keep):
            follow_up = FollowUp.NONE
        if held_out:
            count = self.remaining // cost
        else:
            count = self.count_affordable_queries(cost + follow_up, keep=keep)
        queries = self._drop_stored_queries(queries)[:count]
        if len(queries):
            if follow_up:
                queries["follow_up"] = torch.full((len(queries),), int(follow_up))
            self.teacher.ask(queries.set("held_out", torch.full((len(queries),), held_out)))

    def _drop_stored_queries(self, queries: TensorDictBase) -> TensorDictBase:
        if not self._stored_pair_hashes or self._duplicate_batch_count >= MAX_DUPLICATE_BATCHES:
            return queries
        is_new = [
            self._stored_pair_hashes.isdisjoint(map(frozenset, combinations(hashes, 2)))
            for hashes in hash_segments(queries["segments"])
        ]
        self._duplicate_batch_count = 0 if any(is_new) else self._duplicate_batch_count + 1
        return queries[torch.tensor(is_new, dtype=torch.bool)]

    def receive(self, timeout: float = 0.0) -> None:
        """Store the labels that have arrived, waiting up to ``timeout`` seconds for the first."""
        for labels in self.teacher.collect(timeout):
            self.store.add(labels[~labels["held_out"]])
            self.held_out.add(labels[labels["held_out"]])

    def wait(self) -> Iterator[dict[str, float]]:
        """Yield empty metrics until all pending labels have arrived and can no longer be undone."""
        while not self.teacher.settle():
            self.receive(timeout=0.2)
            yield {}

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name).state_dict() for name in ("teacher", "store", "held_out")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, component_state in state.items():
            getattr(self, name).load_state_dict(component_state)
