"""Parses an offline log in any supported layout into episodes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from prefworld.data.arrays import reduce_any_per_row
from prefworld.data.layouts import infer_layout
from prefworld.data.logs import Camera, Log, ReaderSettings
from prefworld.data.resets import apply_end_flags
from prefworld.data.sources import MINARI_PREFIX, read_log

LENGTH_MISMATCH_MESSAGE = "the arrays differ in length"


class Episodes(NamedTuple):
    """Concatenated episodes, with one row per logged action.

    Attributes:
        observation, action, next_observation: ``[N, ...]``.
        is_transition: ``[N]``, whether the row's ``next_observation`` results from its action.
        is_last: ``[N]``, whether the row ends an episode. Each padding row is its own episode.
        layout: the source's layout; see :class:`ReaderSettings`.
        step_shape: the source's batch shape.
        cameras, pair_labels: see :class:`Log`.
    """

    observation: np.ndarray
    action: np.ndarray
    next_observation: np.ndarray
    is_transition: np.ndarray
    is_last: np.ndarray
    layout: str
    step_shape: tuple[int, ...]
    cameras: list[Camera]
    pair_labels: np.ndarray | None

    def to_source_layout(self, values: np.ndarray) -> np.ndarray:
        """Reshape per-row ``values``, ``[N]``, to ``step_shape`` in the source's axis order."""
        if self.layout == "time_major":
            return values.reshape(self.step_shape[::-1]).T
        return values.reshape(self.step_shape)


def read_episodes(
    source: str | Path,
    settings: ReaderSettings,
    *,
    event_shape: tuple[int, ...] | None = None,
    flatten: Callable[[Any], np.ndarray] | None = None,
) -> Episodes:
    """Read a log and split it into episodes.

    Args:
        source: see :func:`read_log`.
        settings: how to parse the arrays.
        event_shape: the shape of one observation, or None if it is unknown.
        flatten: maps one Minari episode's nested observations to ``[T + 1, ...]``.
    """
    log = read_log(source, flatten)
    if str(source).startswith(MINARI_PREFIX):
        settings = ReaderSettings(layout="steps", autoreset="none")
    if not log.action.size:
        raise ValueError(f"{source} holds no transition")
    try:
        with np.errstate(all="ignore"):  # callers report non-finite values
            return _parse_log(log, settings, event_shape)
    except ValueError as error:
        raise ValueError(
            f"cannot read {source}: {error}. Its array shapes are {log.get_shapes()}"
        ) from error


def _parse_log(log: Log, settings: ReaderSettings, event_shape: tuple[int, ...] | None) -> Episodes:
    layout = infer_layout(log, event_shape) if settings.layout == "auto" else settings.layout
    step_shape = log.action.shape[: 1 if layout == "steps" else 2]
    flat = _flatten_stream(log) if layout == "steps" else _flatten_batch(log, layout, settings)
    has_explicit_next = log.next_observation is not None

    action, has_next_observation = flat.action, flat.has_next_observation
    if settings.action_timing == "auto" and "is_first" in log.markers and not has_explicit_next:
        _require_known_action_timing(action, flat.is_last, flat.is_padding)
    elif settings.action_timing == "previous":
        has_next_observation = has_next_observation & ~flat.is_last
        action = np.roll(action, -1, 0)
    is_linked = ~flat.is_last & ~flat.is_padding
    if has_explicit_next:
        is_linked[:-1] &= ~reduce_any_per_row(flat.next_observation[:-1] != flat.observation[1:])
    is_end, is_next_reset, is_reset_row = apply_end_flags(
        flat.observation,
        flat.next_observation,
        {name: values & ~flat.is_padding for name, values in flat.flags.items()},
        is_linked,
        autoreset=settings.autoreset,
        has_explicit_next=has_explicit_next,
    )
    return Episodes(
        observation=flat.observation,
        action=action,
        next_observation=flat.next_observation,
        is_transition=has_next_observation & ~flat.is_padding & ~is_next_reset & ~is_reset_row,
        is_last=~is_linked | is_end | is_reset_row,
        layout=layout,
        step_shape=step_shape,
        cameras=log.cameras,
        pair_labels=log.pair_labels,
    )


class _FlatLog(NamedTuple):
    """A log's rows, ``[N, ...]``, before its end flags are interpreted.

    Attributes:
        has_next_observation: whether ``next_observation`` was logged in the same stream.
        is_last: the episode ends that are already known, including the last row.
        flags: the end flags that remain to be interpreted.
    """

    observation: np.ndarray
    action: np.ndarray
    next_observation: np.ndarray
    has_next_observation: np.ndarray
    is_last: np.ndarray
    is_padding: np.ndarray
    flags: dict[str, np.ndarray]


def _convert_flags(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if values.size != np.prod(shape) or values.shape[: len(shape)] != shape:
        raise ValueError(LENGTH_MISMATCH_MESSAGE)
    return np.asarray(values.reshape(shape) != 0)


def _find_marked_ends(log: Log, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks ``is_last`` and ``is_padding`` that the per-step markers specify."""
    is_last, is_padding = np.zeros((2, *shape), bool)
    if "is_first" in log.markers:
        is_last[..., :-1] |= _convert_flags(log.markers["is_first"], shape)[..., 1:]
    if "is_last" in log.markers:
        is_last |= _convert_flags(log.markers["is_last"], shape)
    if "valid" in log.markers:
        is_padding |= ~_convert_flags(log.markers["valid"], shape)
    return is_last, is_padding


def _find_indexed_ends(log: Log) -> np.ndarray:
    """Return each episode's last row index, from lengths or offsets, if the log has either."""
    step_count, markers = len(log.action), log.markers
    if "lengths" in markers:
        ends = markers["lengths"].ravel().cumsum()
        if ends[-1] == step_count + len(ends):  # the lengths include final observations
            ends = ends - np.arange(1, len(ends) + 1)
    elif "episode_ends" in markers:
        ends = markers["episode_ends"].ravel()
        if ends[-1] == step_count - 1:  # the offsets are inclusive
            ends = ends + 1
    elif "split_indices" in markers:
        ends = np.append(markers["split_indices"], step_count)
    else:
        return np.zeros(0, np.int64)
    if ends[-1] != step_count or (np.diff(ends, prepend=0) <= 0).any() or (ends % 1).any():
        raise ValueError(f"its episode lengths or offsets do not partition its {step_count} steps")
    return ends.astype(np.int64) - 1


def _flatten_stream(log: Log) -> _FlatLog:
    """Align the observations of an ``[N, ...]`` log with its actions."""
    observation, next_observation = log.observation, log.next_observation
    step_count = len(log.action)
    flags = {name: _convert_flags(values, (step_count,)) for name, values in log.end_flags.items()}
    is_last, is_padding = _find_marked_ends(log, (step_count,))
    is_last[_find_indexed_ends(log)] = True
    has_next_observation = np.ones(step_count, bool)
    extra_count = len(observation) - step_count
    is_flagged = np.any([is_last, *flags.values()], axis=0)
    if next_observation is not None:
        if next_observation.shape != observation.shape or extra_count:
            raise ValueError(LENGTH_MISMATCH_MESSAGE)
    elif extra_count == is_flagged[:-1].sum() + 1:  # each episode has its final observation
        rows = np.arange(step_count) + np.cumsum(is_flagged) - is_flagged
        observation, next_observation = observation[rows], observation[rows + 1]
        is_last = is_flagged
        flags = {}
    elif extra_count not in (0, 1):
        raise ValueError(LENGTH_MISMATCH_MESSAGE)
    elif not (extra_count or flags or log.markers):
        raise ValueError("it needs observations, actions, and next_observations or terminals")
    else:
        next_rows = np.minimum(np.arange(1, step_count + 1), len(observation) - 1)
        observation, next_observation = observation[:step_count], observation[next_rows]
        has_next_observation = ~is_last
        has_next_observation[-1] &= bool(extra_count) and not is_flagged[-1]
        # In OGBench's layout, the invalid row after an episode holds its final observation.
        flags = {name: values & ~np.roll(is_padding, -1) for name, values in flags.items()}
    is_last[:-1] |= is_padding[1:]
    is_last[-1] = True
    return _FlatLog(
        observation, log.action, next_observation, has_next_observation, is_last, is_padding, flags
    )


def _flatten_batch(log: Log, layout: str, settings: ReaderSettings) -> _FlatLog:
    """Concatenate the streams of a ``[streams, T, ...]`` or ``[T, streams, ...]`` log."""
    if min(log.observation.ndim, log.action.ndim) < 2:
        raise ValueError(f"reader.layout={layout} needs arrays with two batch axes")
    if layout == "time_major":
        log = _swap_batch_axes(log)
    observation, next_observation = log.observation, log.next_observation
    shape = log.action.shape[:2]
    stream_count, step_count = shape
    extra_count = observation.shape[1] - step_count
    if next_observation is None:
        is_consistent = extra_count in (0, 1)
    else:
        is_consistent = extra_count == 0 and next_observation.shape == observation.shape
    if len(observation) != stream_count or not is_consistent:
        raise ValueError(LENGTH_MISMATCH_MESSAGE)

    flags = {name: _convert_flags(values, shape) for name, values in log.end_flags.items()}
    is_last, is_padding = _find_marked_ends(log, shape)
    is_flagged = np.any([is_last, *flags.values()], axis=0)
    if "lengths" in log.markers:
        lengths = log.markers["lengths"].reshape(-1, 1)
        if len(lengths) != stream_count or lengths.max() > step_count or lengths.min() < 0:
            raise ValueError(f"lengths must have {stream_count} entries from 0 to {step_count}")
        is_padding |= np.arange(step_count) >= lengths
    elif settings.autoreset != "none":
        is_padding |= _find_trailing_padding(observation[:, extra_count:], is_flagged)
    is_stream_end = np.column_stack([is_padding[:, 1:], np.ones(stream_count, bool)])

    has_next_observation = np.ones(shape, bool)
    if next_observation is None:
        next_indices = np.minimum(np.arange(1, step_count + 1), observation.shape[1] - 1)
        observation, next_observation = observation[:, :step_count], observation[:, next_indices]
        if not extra_count:
            has_next_observation = ~is_last & ~is_stream_end
        elif (is_flagged & ~is_stream_end & ~is_padding).any():
            # Streams contain resets, so the extra observation after a flag may be a reset too.
            has_next_observation = ~is_last & ~(is_flagged & is_stream_end)
        else:  # each stream is one episode with its final observation
            has_next_observation = ~is_padding
        flags = {name: values & ~is_stream_end for name, values in flags.items()}

    def merge_axes(values: np.ndarray) -> np.ndarray:
        return values.reshape(stream_count * step_count, *values.shape[2:])

    return _FlatLog(
        observation=merge_axes(observation),
        action=merge_axes(log.action),
        next_observation=merge_axes(next_observation),
        has_next_observation=merge_axes(has_next_observation),
        is_last=merge_axes(is_last | is_stream_end),
        is_padding=merge_axes(is_padding),
        flags={name: merge_axes(values) for name, values in flags.items()},
    )


def _swap_batch_axes(log: Log) -> Log:
    def swap_axes(values: np.ndarray) -> np.ndarray:
        return values.swapaxes(0, 1) if values.ndim > 1 else values

    return Log(
        observation=swap_axes(log.observation),
        action=swap_axes(log.action),
        next_observation=None if log.next_observation is None else swap_axes(log.next_observation),
        end_flags={name: swap_axes(values) for name, values in log.end_flags.items()},
        markers={role: swap_axes(values) for role, values in log.markers.items()},
    )


def _find_trailing_padding(observation: np.ndarray, is_flagged: np.ndarray) -> np.ndarray:
    """Return a ``[streams, T]`` mask of the zero or flagged rows that follow a stream's end."""
    is_zero_or_flagged = is_flagged | ~observation.any(tuple(range(2, observation.ndim)))
    is_trailing = np.logical_and.accumulate(is_zero_or_flagged[:, ::-1], axis=1)[:, ::-1]
    has_ended = np.logical_or.accumulate(is_flagged & is_trailing, axis=1)
    return np.column_stack([np.zeros(len(has_ended), bool), has_ended[:, :-1]])


def _require_known_action_timing(
    action: np.ndarray, is_last: np.ndarray, is_padding: np.ndarray
) -> None:
    """Raise if a row's action may have led to that row's observation, as in Dreamer's logs."""
    is_zero = ~reduce_any_per_row(action)
    is_first = np.roll(is_last, 1) & ~is_padding
    zero_fraction = is_zero[~is_first & ~is_padding].mean()
    coincidence_probability = zero_fraction ** is_first.sum()
    if is_zero[is_first].all() and coincidence_probability < 0.01:
        raise ValueError(
            "each episode's first action is 0: set reader.action_timing to previous if an action "
            "led to the observation in its own row, or next if it led to the following one"
        )
