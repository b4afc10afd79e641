"""Infers the rows at which an environment was reset, which end flags alone do not determine."""

import math
from collections.abc import Mapping

import numpy as np

from prefworld.data.arrays import reduce_any_per_row

SAMPLE_SIZE = 4096  # maximum number of rows on which a statistic is estimated
JUMP_FACTOR = 1.5  # a jump is a change above this multiple of the largest unflagged change
MIN_JUMP_FRACTION = 0.25  # of the flagged steps; below 1 since a reset may change the state little
TIMEOUT_NAMES = ("timeout", "truncat")


class ResetDetector:
    """Detects resets: steps that change the observation abnormally, or return to the first one.

    Each method takes ``rows``, an integer array of row indices.

    Args:
        observation, next_observation: ``[N, ...]``.
        is_transition: boolean ``[N]``, true for the rows that are known not to be resets.
    """

    def __init__(
        self, observation: np.ndarray, next_observation: np.ndarray, is_transition: np.ndarray
    ) -> None:
        self.observation = observation
        self.next_observation = next_observation
        rows = _subsample_rows(np.flatnonzero(is_transition))
        self.jump_threshold = (
            JUMP_FACTOR * self.measure_changes(rows).max(0) if len(rows) else np.inf
        )

    def measure_changes(self, rows: np.ndarray) -> np.ndarray:
        """Return each feature's absolute change and the changed feature count: ``[rows, F+1]``."""
        change = np.abs(self.next_observation[rows].astype(np.float64) - self.observation[rows])
        change = change.reshape(len(rows), self.observation[0].size)
        return np.column_stack([change, (change > 0).sum(1)])

    def is_first_observation(self, rows: np.ndarray) -> np.ndarray:
        return ~reduce_any_per_row(self.next_observation[rows] != self.observation[0])

    def is_jump(self, rows: np.ndarray) -> np.ndarray:
        return reduce_any_per_row(self.measure_changes(rows) > self.jump_threshold)

    def is_reset(self, rows: np.ndarray) -> np.ndarray:
        return self.is_jump(rows) | self.is_first_observation(rows)

    def compute_reset_fraction(self, rows: np.ndarray) -> float:
        """Return the fraction of ``rows`` that jump, or 1 if all reach the first observation."""
        rows = _subsample_rows(rows)
        if not len(rows):
            return 0.0
        if self.is_first_observation(rows).all():
            return 1.0
        return float(self.is_jump(rows).mean())


def _subsample_rows(rows: np.ndarray) -> np.ndarray:
    stride = max(math.ceil(len(rows) / SAMPLE_SIZE), 1)
    return rows[::stride]


def apply_end_flags(
    observation: np.ndarray,
    next_observation: np.ndarray,
    flags: Mapping[str, np.ndarray],
    is_linked: np.ndarray,
    *,
    autoreset: str,
    has_explicit_next: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Locate the episode ends and resets that a log's end flags imply.

    Args:
        observation, next_observation: ``[N, ...]``.
        flags: boolean ``[N]`` end flags, by array name.
        is_linked: boolean ``[N]``, true where the next observation is the following row's.
        autoreset: see :class:`ReaderSettings`.
        has_explicit_next: whether ``next_observation`` was logged, not copied from following rows.

    Returns:
        Three boolean ``[N]`` masks: the rows that end an episode, the rows whose next observation
        is a reset observation, and the rows that hold only a reset.
    """
    is_end, is_next_reset, is_reset_row = np.zeros((3, len(observation)), bool)
    is_flagged = np.any([is_end, *flags.values()], axis=0)
    if not is_flagged.any():
        return is_end, is_next_reset, is_reset_row
    is_transition = is_linked & ~is_flagged & ~np.roll(is_flagged, 1)
    detector = ResetDetector(observation, next_observation, is_transition)
    for name, values in flags.items():
        is_timeout = any(stem in name.lower() for stem in TIMEOUT_NAMES)
        rows = np.flatnonzero(values & is_linked)
        mode = autoreset
        if mode == "none" and is_timeout:
            mode = "recorded" if has_explicit_next else "same_step"
        elif mode == "auto":
            mode = _infer_autoreset(
                detector, name, values, is_linked, has_explicit_next, is_timeout
            )
        if mode == "none":  # a goal flag, which may still coincide with a reset
            if not has_explicit_next:
                reset_rows = rows[detector.is_jump(rows)]
                is_end[reset_rows] = True
                is_next_reset[reset_rows] = True
            continue
        is_end |= values
        if mode == "next_step":
            is_reset_row[rows + 1] = True
        elif mode == "same_step":
            unlinked_rows = np.flatnonzero(values & ~is_linked)  # such as a stream's last row
            is_next_reset[rows] = True
            is_next_reset[unlinked_rows[detector.is_reset(unlinked_rows)]] = True
    return is_end, is_next_reset, is_reset_row


def _infer_autoreset(
    detector: ResetDetector,
    name: str,
    flags: np.ndarray,
    is_linked: np.ndarray,
    has_explicit_next: bool,
    is_timeout: bool,
) -> str:
    """Return a ``reader.autoreset`` value, or ``"recorded"`` if final observations are logged."""
    rows = np.flatnonzero(flags & is_linked)
    unlinked_count = (flags[:-1] & ~is_linked[:-1]).sum()
    if not len(rows) or (has_explicit_next and 2 * len(rows) < unlinked_count):
        return "recorded"
    same_step_fraction = detector.compute_reset_fraction(rows)
    following_rows = rows[~flags[rows + 1] & (is_linked[rows + 1] | has_explicit_next)] + 1
    next_step_fraction = detector.compute_reset_fraction(following_rows)
    has_consecutive_flags = flags[rows + 1].mean() > 0.5 and not flags.all()
    if has_consecutive_flags and not is_timeout and same_step_fraction < 0.5:
        return "none"
    if max(same_step_fraction, next_step_fraction) >= MIN_JUMP_FRACTION:
        return "next_step" if next_step_fraction > same_step_fraction else "same_step"
    if not has_explicit_next:
        return "same_step"
    if not is_linked[:-1].all():  # the log has the final observation at other resets
        return "none"
    raise ValueError(
        f"wherever {name} is set, the next observation equals the following row's, and no reset "
        "was detected: set reader.autoreset to same_step if that next observation is a reset, "
        "next_step if the following row is, or none if the episode continues"
    )
