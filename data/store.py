"""Storage and sampling of labelled pairs."""

from pathlib import Path
from typing import Any, Self

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase

from prefworld.data.pairs import answers_to_pairs, get_label_details
from prefworld.modules.code_table import CodeTable
from prefworld.modules.files import load_versioned, save_tensors

FORMAT_VERSION = 2


class PreferenceStore:
    """An unbounded store of labelled pairs. ``len(store)`` counts those that have a label.

    Args:
        device: the device that stores copies of the pairs; by default that of the added pairs.

    Attributes:
        asked: the number of stored pairs, including skipped ones.
        world: the name of the environment or task that the pairs come from, or "" if unknown.
        code_table: the values behind the tile codes, if the environment's numbering can vary.
        held_out: a store of held-out labels that were loaded with these, never used for training.
        first_row: the row index of each query's first pair, by query id.

    >>> segments = TensorDict(observation=torch.randn(3, 2, 1, 4), batch_size=[3, 2, 1])
    >>> store = PreferenceStore()
    >>> store.extend(TensorDict(segments=segments, label=torch.tensor([0, 1, 0.5]), batch_size=[3]))
    >>> store.sample(8)["segments"].batch_size
    torch.Size([8, 2, 1])
    """

    def __init__(self, *, device: torch.device | str | None = None) -> None:
        self.device = device
        self.world = ""
        self.code_table: CodeTable | None = None
        self.held_out: PreferenceStore | None = None
        self._clear_storage()

    def _clear_storage(self) -> None:
        self.asked = 0
        self._storage: TensorDictBase = TensorDict(batch_size=[0])
        self._labelled_indices = torch.zeros(0, dtype=torch.long)
        self.first_row: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self._labelled_indices)

    @property
    def comparisons(self) -> TensorDictBase:
        """All stored pairs, ``[asked]``, oldest first. A skipped pair has the label NaN."""
        return self._storage[: self.asked]

    @property
    def pairs(self) -> TensorDictBase:
        """The pairs that have a label, oldest first."""
        return self._storage[self._labelled_indices]

    @property
    def spent(self) -> int:
        """The label budget consumed: one per stored pair, plus one per follow-up input."""
        return self.asked + int(self.comparisons.get("follow_ups", torch.zeros(0)).sum())

    @property
    def decided(self) -> int:
        """The number of labels that are not ties."""
        return int((self.pairs["label"] != 0.5).sum()) if len(self) else 0

    def add(self, answers: TensorDictBase) -> None:
        """Convert labelled queries to pairs, and store them.

        A query with the same ``"id"`` and segments as a stored one replaces it. The id alone is not
        unique, since each teacher numbers its queries independently.

        Args:
            answers: ``[B]`` labelled queries; see :func:`answers_to_pairs`.
        """
        if len(answers) == 0:
            return
        pairs = answers_to_pairs(answers)
        pairs_per_query = len(pairs) // len(answers)
        query_ids: list[Any] = answers["id"].tolist() if "id" in answers else [None] * len(answers)
        self._reserve_rows(pairs)
        pair_index_by_row: dict[int, int] = {}
        for query_index, query_id in enumerate(query_ids):
            first_pair = query_index * pairs_per_query
            first_row = self.first_row.get(query_id)
            if first_row is None or not (
                first_row in pair_index_by_row
                or self._has_same_segments(first_row, pairs[first_pair])
            ):  # a new query, not a replacement
                first_row = self.asked
                self.asked += pairs_per_query
            if query_id is not None:
                self.first_row[query_id] = first_row
            for offset in range(pairs_per_query):
                pair_index_by_row[first_row + offset] = first_pair + offset
        rows = torch.tensor(list(pair_index_by_row))
        pair_indices = torch.tensor(list(pair_index_by_row.values()))
        self._write_rows(rows, pairs[pair_indices])

    def extend(self, pairs: TensorDictBase) -> None:
        """Store labelled pairs.

        Args:
            pairs: ``[B]``, with ``"segments"``, ``[B, 2, T]``, and a ``"label"`` in ``[0, 1]``.
        """
        segments = pairs["segments"].exclude("privileged")
        label = pairs["label"].float()
        if segments.batch_dims != 3 or segments.shape[:2] != (*label.shape, 2):
            raise ValueError(
                f"pairs need segments of batch size [B, 2, T] and labels [B], "
                f"got {list(segments.shape)} and {list(label.shape)}"
            )
        invalid_labels = label[~((label >= 0) & (label <= 1))]
        if len(invalid_labels):
            raise ValueError(f"labels must lie in [0, 1], got {invalid_labels[0].item():g}")
        rows = TensorDict(segments=segments, label=label, batch_size=label.shape)
        self._append_pairs(rows.update(get_label_details(pairs)))

    def sample(self, *shape: int, without: torch.Tensor | None = None) -> TensorDictBase:
        """Sample labelled pairs uniformly with replacement.

        Args:
            shape: the batch size of the result.
            without: row indices of ``comparisons`` to exclude.
        """
        rows = self._select_rows(without)
        if not len(rows):
            raise ValueError("the store holds no labelled pair to sample")
        return self._storage[rows[torch.randint(len(rows), shape, device=rows.device)]]

    def get_latest(
        self, count: int, *, label_count: int | None = None, without: torch.Tensor | None = None
    ) -> TensorDictBase:
        """Return the most recent labelled pairs, oldest first.

        Args:
            count: the maximum number of pairs.
            label_count: restricts the result to the pairs within the first ``label_count`` labels
                of the budget, or to the first labelled pair if there are none.
            without: row indices of ``comparisons`` to exclude.
        """
        rows = self._select_rows(without)
        if label_count is not None and label_count < self.spent:
            follow_ups = self.comparisons.get("follow_ups", rows.new_zeros(self.asked))
            is_within_budget = (1 + follow_ups).cumsum(0)[rows] <= label_count
            rows = rows[: max(int(is_within_budget.sum()), 1)]
        return self._storage[rows[max(len(rows) - count, 0) :]]

    def translate_codes(self, target: CodeTable | None) -> None:
        """Renumber the tile codes of all pairs, including held-out ones, from ``code_table``.

        Args:
            target: the new numbering, which a store with no ``code_table`` is assumed to use
                already. None changes nothing.
        """
        if target is None:
            return
        if self.asked and self.code_table is not None and self.code_table != target:
            segments = self.comparisons["segments"]
            segments.update_(self.code_table.translate(segments, target))
        self.code_table = target
        if self.held_out is not None:
            self.held_out.translate_codes(target)

    def _select_rows(self, excluded: torch.Tensor | None) -> torch.Tensor:
        rows = self._labelled_indices
        if excluded is not None:
            rows = rows[~torch.isin(rows, excluded.to(rows.device))]
        return rows

    def _has_same_segments(self, row: int, pair: TensorDictBase) -> bool:
        return bool((self._storage[row]["segments"].cpu() == pair["segments"].cpu()).all())

    def _append_pairs(self, pairs: TensorDictBase) -> None:
        self._reserve_rows(pairs)
        self.asked += len(pairs)
        self._write_rows(torch.arange(self.asked - len(pairs), self.asked), pairs)

    def _reserve_rows(self, pairs: TensorDictBase) -> None:
        """Allocate storage for ``pairs``, whose keys, dtypes and shapes must match stored ones."""
        if self.asked:
            _add_missing_details(pairs, self._storage)
            _add_missing_details(self._storage, pairs)
            expected, actual = _describe_entries(self._storage), _describe_entries(pairs)
            for key in expected | actual:
                if expected.get(key) != actual.get(key):
                    raise ValueError(
                        f"the stored pairs have {key} as {expected.get(key)}, got {actual.get(key)}"
                    )
        if self.asked + len(pairs) > len(self._storage):
            rows = pairs[:1].detach().to(self.device or pairs["label"].device)
            rows = rows.expand(2 * (self.asked + len(pairs))).clone()
            if self.asked:
                rows[: self.asked] = self.comparisons
            self._storage = rows

    def _write_rows(self, rows: torch.Tensor, pairs: TensorDictBase) -> None:
        if len(pairs):
            self._storage[rows] = pairs.detach().to(self._storage.device)
            self._labelled_indices = self.comparisons["label"].isfinite().nonzero().squeeze(1)

    def state_dict(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "comparisons": self.comparisons.cpu().clone().to_dict(),
            "segment_shape": list(self.comparisons["segments"].shape) if self.asked else None,
            "first_row": dict(self.first_row),
            "world": self.world,
            "code_table": self.code_table.to_json() if self.code_table else "",
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._clear_storage()
        self.world = state.get("world", self.world)
        self.code_table = CodeTable.from_json(state.get("code_table")) or self.code_table
        if shape := state["segment_shape"]:
            segments = TensorDict(state["comparisons"]["segments"], shape)
            self._append_pairs(
                TensorDict({**state["comparisons"], "segments": segments}, shape[:1])
            )
            self.first_row = dict(state["first_row"])

    def save(self, path: str | Path) -> None:
        """Write the store atomically to the file ``path``."""
        save_tensors(self.state_dict(), path)

    @classmethod
    def load(cls, path: str | Path, *, device: torch.device | str | None = None) -> Self:
        """Read the file ``path`` from :meth:`save` onto ``device``, without executing any code."""
        store = cls(device=device)
        store.load_state_dict(load_versioned(path, "label", FORMAT_VERSION, "comparisons"))
        return store


def _add_missing_details(source: TensorDictBase, target: TensorDictBase) -> None:
    """Add to ``target`` what only ``source`` has: zeros for a label detail, and a full mask."""
    if "mask" in source["segments"] and "mask" not in (segments := target["segments"]):
        segments["mask"] = target["label"].new_ones(segments.shape, dtype=torch.bool)
    for key, values in get_label_details(source).items():
        if key not in target:
            zeros = values.new_zeros(len(target), *values.shape[1:])
            target[key] = zeros.to(target["label"].device)


def _describe_entries(pairs: TensorDictBase) -> dict[NestedKey, str]:
    """Return the dtype and per-pair shape of each leaf tensor, as text."""
    leaves = pairs.items(include_nested=True, leaves_only=True)
    return {key: f"{values.dtype} {list(values.shape[1:])}" for key, values in leaves}
