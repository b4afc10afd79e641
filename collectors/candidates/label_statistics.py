"""What the feasibility labels so far say about a grid env, with no model in between."""

from typing import NamedTuple

import torch
from tensordict import TensorDictBase
from torch import Tensor

from prefworld.modules.keys import Keys
from prefworld.modules.layers import one_hot
from prefworld.modules.uncertainty import hash_transition_type


class RejectedTransition(NamedTuple):
    """The labels on one state and action, none of whose outcomes was confirmed.

    Attributes:
        row: of its latest label.
        outcomes: those rejected, ``[count, cells]``.
        wrong: whether each cell was marked wrong with each tile, ``[cells, tiles]``.
        right: the same for marked right, in the latest label.
    """

    row: int
    outcomes: Tensor
    wrong: Tensor
    right: Tensor


class TransitionLabelStatistics:
    """Counts the labels of each transition type, and finds the states with no confirmed outcome.

    Two outcomes have one type if they turn the same tiles into the same others, at any positions.
    An env has few types, and most of a model's errors are of a type that the env lacks.

    Args:
        labels: the comparisons so far, ``[labels]``.
        keys: those of their segments.
        num_tiles: the number of tile codes.
    """

    def __init__(self, labels: TensorDictBase, keys: Keys, num_tiles: int) -> None:
        self.labels, self.num_tiles, self.is_empty = labels, num_tiles, "verdict" not in labels
        if not self.is_empty:
            steps, self.verdict = labels["segments"][:, :, 0], labels["verdict"]
            self.before, self.action = steps[keys.observation][:, 0], steps[keys.action][:, 0]
            self.after = steps[keys.next_observation].flatten(2).long()
            self.types = hash_transition_type(self.before.flatten(1).unsqueeze(1), self.after)

    def count_labels(self, types: Tensor, actions: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """How often each of ``types`` alone was confirmed, and how often rejected as first outcome.

        Args:
            types: hashes, ``[N]``.
            actions: discrete, ``[N]``. If given, only labels about the same action count.
        """
        if self.is_empty:
            return torch.zeros_like(types), torch.zeros_like(types)
        matches = types[..., None, None] == self.types
        if actions is not None:
            matches &= (actions.unsqueeze(1) == self.action).unsqueeze(-1)
        confirmed = matches & (self.verdict > 0) & (self.verdict.flip(1) < 0)
        return confirmed.sum((-2, -1)), (matches[..., 0] & (self.verdict[:, 0] < 0)).sum(-1)

    def find_rejected(
        self, skipped_rows: list[int], max_requeries: int
    ) -> list[RejectedTransition]:
        """The unconfirmed transitions that were requeried fewer than ``max_requeries`` times."""
        if self.is_empty:
            return []
        inputs = torch.cat([x.reshape(len(x), -1).double() for x in (self.before, self.action)], 1)
        _, group, counts = inputs.unique(dim=0, return_inverse=True, return_counts=True)
        rows = torch.arange(len(group), device=group.device)
        latest = torch.zeros_like(counts).scatter_reduce(0, group, rows, "amax")
        is_confirmed = torch.isin(group, group[(self.verdict > 0).any(1)])
        may_repeat = (counts[group] <= max_requeries) & (latest[group] == rows)
        is_due = (self.verdict < 0).all(1) & ~is_confirmed & may_repeat
        due_rows = sorted(set(rows[is_due].tolist()).difference(skipped_rows))
        return [self._collect_evidence(row, group == group[row]) for row in due_rows]

    def _collect_evidence(self, row: int, is_same_input: Tensor) -> RejectedTransition:
        shown = one_hot(self.after[is_same_input, 0], self.num_tiles) > 0
        marks = torch.zeros_like(shown[..., :1], dtype=torch.int8)
        if "cell_verdict" in self.labels:
            marks = self.labels["cell_verdict"][is_same_input].view_as(marks)
        wrong, right = (shown & (marks < 0)).any(0), shown[-1] & (marks[-1] > 0)
        return RejectedTransition(row, self.after[is_same_input].flatten(0, 1), wrong, right)
