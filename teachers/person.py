"""Simulated labellers that use only what the labelling page shows, with label noise."""

from collections.abc import Callable, Sequence

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from prefworld.modules.checks import require_pair
from prefworld.modules.members import flatten_event
from prefworld.modules.rollouts import decode_segments
from prefworld.teachers.names import B_PREF
from prefworld.teachers.realism import RealismTeacher
from prefworld.teachers.returns import ReturnTeacher
from prefworld.teachers.verdicts import MAX_CLICKS, FollowUp, make_verdict_entries

PERCEPTUAL_THRESHOLD = (
    0.05  # the perceptual threshold on landmark error, as a fraction of the image width
)
PREFERENCE_LABELS = [[True, False], [False, True], [True, True]]
FEASIBILITY_LABELS = [*PREFERENCE_LABELS, [False, False]]


class LabelNoise:
    """Replaces a label by a uniformly sampled different one.

    Args:
        probability: the probability that a label is replaced.
    """

    def __init__(self, probability: float) -> None:
        if not 0 <= probability <= 1:
            raise ValueError(f"slips must lie in [0, 1], got {probability}")
        self.probability = probability

    def corrupt_label[Label](self, label: Label, choices: Sequence[Label]) -> Label:
        """Return ``label``, or with ``probability`` another element of ``choices``."""
        alternatives = [choice for choice in choices if choice != label]
        if alternatives and torch.rand(()) < self.probability:
            return alternatives[int(torch.randint(len(alternatives), ()))]
        return label


class PersonTeacher(RealismTeacher):
    """A simulated labeller of feasibility, limited to the labels that the page accepts.

    It labels each of two segments as feasible or infeasible. If neither is feasible, it answers the
    query's ``"follow_up"``: it marks up to three wrong cells and states whether that list is
    complete, or it selects the closer segment. A grid's error is its number of wrong cells. A
    vector segment is feasible if every landmark stays within 5% of the image width of its true
    position.

    Args:
        truth: the true transition function, with the signature of
            :meth:`MarkovEnv.matching_outcome`.
        landmarks: maps observations to image coordinates, as :meth:`MarkovEnv.landmarks` does.
            Required for vector observations.
        slips: the label noise: the probability that a key press or click is replaced by a
            uniformly sampled different one.

    >>> grids = torch.tensor([[[[[1, 0]]], [[[0, 0]]]]])
    >>> segments = TensorDict(observation=grids, action=torch.zeros(1, 2, 1), batch_size=[1, 2, 1])
    >>> segments["next", "observation"] = grids
    >>> teacher = PersonTeacher(lambda grid, action, predicted: grid * 0, slips=0)
    >>> teacher(TensorDict(segments=segments, batch_size=[1]))["verdict"].tolist()
    [[-1, 1]]
    """

    def __init__(
        self,
        truth: Callable[..., Tensor],
        landmarks: Callable[[Tensor], Tensor] | None = None,
        *,
        slips: float = 0.1,
    ) -> None:
        super().__init__(truth)
        self.landmarks = landmarks
        self.label_noise = LabelNoise(slips)

    def label_queries(self, queries: TensorDictBase) -> TensorDictBase:
        segments = queries["segments"]
        require_pair(segments.shape[1])
        follow_ups = queries.get("follow_up", torch.zeros(len(queries))).tolist()
        errors = self.compute_errors(decode_segments(segments))
        labels = [
            self._label_pair(pair, pair_errors, follow_up)
            for pair, pair_errors, follow_up in zip(
                segments.unbind(0), errors, follow_ups, strict=True
            )
        ]
        return queries.update(TensorDict.stack(labels))

    def compute_errors(self, segments: TensorDictBase) -> Tensor:
        """Compare ``segments``, ``[B, 2, T]``, with the true trajectory.

        Returns:
            ``[B, 2, T * elements]``: whether each cell is wrong, or each landmark's distance from
            its true position.
        """
        predicted: Tensor = segments[self.tensor_keys.next_observation]
        target = self.compute_true_trajectory(segments)
        if not predicted.is_floating_point():
            errors = predicted != target
        elif self.landmarks is None:
            raise ValueError("PersonTeacher needs landmarks for vector observations, got None")
        else:
            errors = (self.landmarks(predicted) - self.landmarks(target)).norm(dim=-1)
            errors = errors.nan_to_num(1.0)
        errors = flatten_event(errors, 3)
        if "mask" in segments:
            errors = errors * segments["mask"].unsqueeze(-1)
        return errors.flatten(2)

    def _label_pair(self, pair: TensorDictBase, errors: Tensor, follow_up: int) -> TensorDictBase:
        if errors.is_floating_point():
            distance, tolerance = errors.amax(1), PERCEPTUAL_THRESHOLD
        else:
            distance, tolerance = errors.sum(1), 0
        corrupt_label = self.label_noise.corrupt_label
        feasible = corrupt_label((distance <= tolerance).tolist(), FEASIBILITY_LABELS)
        if any(feasible) or follow_up == FollowUp.NONE:
            return make_verdict_entries(pair, feasible)
        if follow_up == FollowUp.CLOSER:
            is_closest = distance <= distance.min() + tolerance
            closer = corrupt_label(is_closest.tolist(), PREFERENCE_LABELS)
            return make_verdict_entries(pair, feasible, closer=closer)

        wrong_cells = errors[0].nonzero().flatten()
        clicked: list[int] = []
        for cell in wrong_cells[torch.randperm(len(wrong_cells))[:MAX_CLICKS]].tolist():
            if cell not in clicked:  # an earlier corrupted click may have selected it
                unclicked = [index for index in range(errors.shape[1]) if index not in clicked]
                clicked.append(corrupt_label(cell, unclicked))
        complete = corrupt_label(len(wrong_cells) <= MAX_CLICKS, [True, False])
        return make_verdict_entries(pair, feasible, cells=clicked, complete=complete)


class TaskPersonTeacher(ReturnTeacher):
    """A simulated labeller of task performance: the larger return wins, and ties are within 0.1 R.

    R is the mean segment return, as in :class:`ReturnTeacher`.

    Args:
        slips: the label noise: the probability that a label is replaced by one of the other two.
    """

    def __init__(self, *, slips: float = 0.1) -> None:
        super().__init__(**B_PREF["equal"])
        self.label_noise = LabelNoise(slips)

    def judge(self, segments: TensorDictBase) -> Tensor:
        require_pair(segments.shape[1])
        labels = super().judge(segments).tolist()
        noisy = [self.label_noise.corrupt_label(label, PREFERENCE_LABELS) for label in labels]
        return torch.tensor(noisy).view(-1, 2)
