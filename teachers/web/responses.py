"""A labeller's response, in terms of the page's left and right segments."""

from typing import NamedTuple

import torch
from tensordict import TensorDict, TensorDictBase

from prefworld.teachers.verdicts import count_follow_ups, make_verdict_entries

# For each choice, whether it selects the left segment and the right segment.
PREFERENCES = {
    "left": (True, False),
    "right": (False, True),
    "equal": (True, True),
    "skip": (False, False),
}
VERDICTS = {
    "only_left": (True, False),
    "only_right": (False, True),
    "both": (True, True),
    "neither": (False, False),
}


def _decode_choice(choice: str, left_side: int) -> list[bool]:
    """Return whether ``choice`` selects each segment, in the query's order."""
    left, right = (PREFERENCES | VERDICTS)[choice]
    return [right, left] if left_side else [left, right]


class PageResponse(NamedTuple):
    """A choice, and for ``"neither"`` its follow-up.

    Attributes:
        choice: a key of ``PREFERENCES`` or ``VERDICTS``.
        closer: the closer segment: ``"left"``, ``"right"`` or ``"equal"``.
        cells: the flat indices of wrong cells in the query's first outcome.
        complete: whether all other cells are correct.
    """

    choice: str
    closer: str | None = None
    cells: tuple[int, ...] = ()
    complete: bool | None = None

    @property
    def follow_up_cost(self) -> int:
        """The number of labels that the follow-up costs."""
        return count_follow_ups(self.closer, self.cells, self.complete)

    def make_label_entries(self, segments: TensorDictBase, left_side: int) -> TensorDictBase:
        """Build the entries that this response adds to its query.

        Args:
            segments: the query's pair, ``[2, T]``.
            left_side: the index of the segment that was shown on the left.
        """
        selected = _decode_choice(self.choice, left_side)
        if self.choice in PREFERENCES:
            return TensorDict(best=torch.tensor(selected))
        closer = _decode_choice(self.closer, left_side) if self.closer else None
        return make_verdict_entries(
            segments, selected, closer=closer, cells=self.cells, complete=self.complete
        )
