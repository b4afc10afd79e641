"""Reads an ``.npz`` file of labelled clip pairs, as Inverse Preference Learning stores them."""

from pathlib import Path

import numpy as np

from prefworld.data.arrays import open_archive, read_arrays
from prefworld.data.logs import Log

PAIR_ARRAY_NAMES = ("obs_1", "obs_2", "action_1", "action_2", "label")
TIE_LABELS = (0.5, -1)


def is_pair_file(path: Path) -> bool:
    """Whether the ``.npz`` file ``path`` holds clip pairs, and not a log of episodes."""
    with open_archive(path) as archive:
        return "obs_1.npy" in archive.namelist()


def read_pair_log(path: Path) -> Log:
    """Read the clips as episodes of an ``[N, ...]`` log: pair i has the episodes 2i and 2i + 1."""
    arrays = read_arrays(path, PAIR_ARRAY_NAMES.__contains__)
    _validate_arrays(arrays, path)
    label = arrays["label"].reshape(-1).astype(np.float32)
    invalid_indices = np.flatnonzero(~np.isin(label, (0, 1, *TIE_LABELS)))
    if len(invalid_indices):
        raise ValueError(
            f"label {invalid_indices[0]} of {path} is {label[invalid_indices[0]]:g}: "
            "expected 0, 1, or for a tie 0.5 or -1"
        )
    label[np.isin(label, TIE_LABELS)] = 0.5

    def interleave_clips(name: str) -> np.ndarray:
        clips = np.stack([arrays[f"{name}_1"], arrays[f"{name}_2"]], 1)
        return clips.reshape(-1, *clips.shape[3:])

    observation, action = interleave_clips("obs"), interleave_clips("action")
    clip_length = arrays["action_1"].shape[1]
    is_last = np.arange(len(action)) % clip_length == clip_length - 1
    return Log(observation, action, markers={"is_last": is_last}, pair_labels=label)


def _validate_arrays(arrays: dict[str, np.ndarray], path: Path) -> None:
    for name in PAIR_ARRAY_NAMES:
        if name not in arrays or arrays[name].dtype.kind not in "biuf":
            raise ValueError(f"{path} holds clip pairs, so it needs a numeric array {name}")
    shapes = {name: list(arrays[name].shape) for name in PAIR_ARRAY_NAMES}
    batch_shape = shapes["obs_1"][:2]
    is_consistent = (
        len(batch_shape) == 2
        and 0 not in batch_shape
        and shapes["obs_1"] == shapes["obs_2"]
        and shapes["action_1"] == shapes["action_2"]
        and shapes["action_1"][:2] == batch_shape
        and arrays["label"].size == batch_shape[0]
    )
    if not is_consistent:
        raise ValueError(
            f"{path} needs non-empty clips of shape [pairs, T, ...] and one label per pair, "
            f"and has {shapes}"
        )
