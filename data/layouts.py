"""Infers which axes of a log's arrays are time and episodes."""

import math

import numpy as np

from prefworld.data.arrays import is_integer_valued, is_one_hot
from prefworld.data.logs import Log, has_padded_episodes

SAMPLE_SIZE = 128  # entries along each batch axis that are used to measure smoothness
MAX_SAMPLED_FEATURES = 1024
MIN_SMOOTHNESS_RATIO = 1.5  # of the mean change between streams to the mean change over time
AMBIGUOUS_LAYOUT_MESSAGE = (
    "its shapes and values fit several layouts: set reader.layout to steps for [N, ...], "
    "episodes for [episodes, T, ...] or time_major for [T, envs, ...]"
)


def infer_layout(log: Log, event_shape: tuple[int, ...] | None) -> str:
    """Return ``"steps"``, ``"episodes"`` or ``"time_major"``; raise if the log is ambiguous.

    Args:
        log: the arrays to inspect.
        event_shape: the shape of one observation, or None if it is unknown.
    """
    if not _has_two_batch_axes(log, event_shape):
        return "steps"
    observation, action = log.observation, log.action
    if len(observation) > len(action):
        return "time_major"
    if observation.shape[1] > action.shape[1] or len(action) == 1 or "lengths" in log.markers:
        return "episodes"
    if log.next_observation is not None and log.next_observation.shape == observation.shape:
        link_fractions = [
            _compute_link_fraction(observation, log.next_observation, axis) for axis in (0, 1)
        ]
        return "time_major" if link_fractions[0] > link_fractions[1] else "episodes"
    return _infer_from_flags(log) or _infer_from_smoothness(observation)


def _has_two_batch_axes(log: Log, event_shape: tuple[int, ...] | None) -> bool:
    observation, action = log.observation, log.action
    if min(observation.ndim, action.ndim) < 2 or action.shape[1] == 1:
        return False
    if flags := log.get_step_flags():
        return flags[0].shape[:2] == action.shape[:2]
    if log.markers:
        return has_padded_episodes(log.markers, action)
    if observation.shape[1] - action.shape[1] not in (0, 1):
        return False
    if event_shape is not None:
        return bool(np.prod(observation.shape[1:]) != np.prod(event_shape))
    if observation.ndim == 2:
        return False
    could_be_steps = log.next_observation is not None or len(observation) > len(action)
    if action.ndim > 2 or not could_be_steps or not is_integer_valued(observation):
        return True
    # Either [N, rows, cols] grids with vector actions, or [episodes, T, F] with scalar actions.
    if log.next_observation is not None and log.next_observation.shape == observation.shape:
        last_index = action.shape[1] - 1
        if (log.next_observation[:, :last_index] == observation[:, 1 : last_index + 1]).all():
            return True
    if is_one_hot(action):
        return False
    raise ValueError(AMBIGUOUS_LAYOUT_MESSAGE)


def _compute_link_fraction(
    observation: np.ndarray, next_observation: np.ndarray, axis: int
) -> float:
    """Return the fraction of next observations equal to the following entry along ``axis``."""
    equal = np.moveaxis(next_observation, axis, 0)[:-1] == np.moveaxis(observation, axis, 0)[1:]
    return float(equal.all(tuple(range(2, equal.ndim))).mean())


def _infer_from_flags(log: Log) -> str | None:
    """Return the layout in which all streams end or start simultaneously, if it is unique."""
    flags = [*log.end_flags.values(), log.markers.get("is_first"), log.markers.get("is_last")]
    shape = log.action.shape[:2]
    is_flagged = np.zeros(shape, bool)
    for values in flags:
        if values is not None and values.size == is_flagged.size:
            is_flagged |= values.reshape(shape) != 0
    has_flagged_row = is_flagged.all(1).any()
    has_flagged_column = is_flagged.all(0).any()
    if has_flagged_row == has_flagged_column:
        return None
    return "time_major" if has_flagged_row else "episodes"


def _infer_from_smoothness(observation: np.ndarray) -> str:
    """Return the layout in which observations change less over time than between streams."""
    sample = observation[:SAMPLE_SIZE, :SAMPLE_SIZE]
    sample = sample.reshape(*sample.shape[:2], -1)
    feature_stride = math.ceil(sample.shape[2] / MAX_SAMPLED_FEATURES)
    sample = sample[..., ::feature_stride].astype(np.float64)
    sample /= np.maximum(sample.std((0, 1)), 1e-30)
    row_change = np.abs(np.diff(sample, axis=0)).mean()
    column_change = np.abs(np.diff(sample, axis=1)).mean()
    if column_change > MIN_SMOOTHNESS_RATIO * row_change:
        return "time_major"
    if row_change < MIN_SMOOTHNESS_RATIO * column_change:
        raise ValueError(AMBIGUOUS_LAYOUT_MESSAGE)
    return "episodes"
