"""Selects the reader of a data source, and writes a copy of the source with new rewards."""

import shutil
import zipfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from prefworld.data.arrays import open_archive, read_array_shape, read_arrays
from prefworld.data.hdf5_logs import HDF5_SUFFIXES, read_hdf5_log, write_hdf5_rewards
from prefworld.data.lerobot_logs import read_lerobot_log
from prefworld.data.logs import Camera, Log, get_array_role, is_frame_name, is_reward_name, make_log
from prefworld.data.minari_logs import read_minari_log
from prefworld.data.pair_files import is_pair_file, read_pair_log
from prefworld.modules.files import atomic_write

MINARI_PREFIX = "minari:"


def detect_format(source: str | Path) -> str:
    """Return ``"minari"``, ``"lerobot"``, ``"hdf5"``, ``"pairs"`` or ``"npz"``."""
    if str(source).startswith(MINARI_PREFIX):
        return "minari"
    path = Path(source).expanduser()
    if path.is_dir():
        return "lerobot"
    if path.suffix.lower() in HDF5_SUFFIXES:
        return "hdf5"
    return "pairs" if is_pair_file(path) else "npz"


def read_log(source: str | Path, flatten: Callable[[Any], np.ndarray] | None = None) -> Log:
    """Read the arrays that describe the steps and episodes of ``source``.

    Args:
        source: an ``.npz`` or HDF5 file, a LeRobot directory, or ``"minari:<dataset id>"``.
        flatten: see :func:`read_minari_log`.
    """
    source_format = detect_format(source)
    if source_format == "minari":
        return read_minari_log(str(source).removeprefix(MINARI_PREFIX), flatten)
    readers = {
        "hdf5": read_hdf5_log,
        "lerobot": read_lerobot_log,
        "npz": _read_npz_log,
        "pairs": read_pair_log,
    }
    return readers[source_format](Path(source).expanduser())


def _read_npz_log(path: Path) -> Log:
    log = make_log(read_arrays(path, lambda name: bool(get_array_role(name))), path)
    with open_archive(path) as archive:
        for member in sorted(archive.namelist()):
            name = member.removesuffix(".npy")
            if is_frame_name(name) and log.has_frame_per_step(read_array_shape(archive, member)):
                log.cameras.append(_make_npz_camera(path, name))
    return log


def _make_npz_camera(path: Path, name: str) -> Camera:
    """Return the camera of the array ``name``, which is read on first use."""
    read_frames = cache(partial(read_arrays, path, name.__eq__))
    return lambda index: read_frames()[name][index]


def write_rewards(source: str | Path, path: Path, rewards: np.ndarray) -> None:
    """Write a copy of ``source`` with new rewards.

    Args:
        source: see :func:`read_log`. A Minari or LeRobot data set gets the array names of D4RL.
        path: the file to write: HDF5 if ``source`` is, and otherwise ``.npz``.
        rewards: one reward per action, in the batch shape of the actions of :func:`read_log`.
    """
    source_format, source_path = detect_format(source), Path(source).expanduser()
    with atomic_write(path) as temporary:
        if source_format == "hdf5":
            write_hdf5_rewards(source_path, temporary, rewards)
        elif source_format == "npz":
            _copy_archive(source_path, temporary, _match_reward_arrays(source_path, rewards))
        elif source_format == "pairs":
            pair_count = len(read_arrays(source_path, "label".__eq__)["label"].reshape(-1))
            first, second = rewards.reshape(pair_count, 2, -1).swapaxes(0, 1)
            _copy_archive(source_path, temporary, {"reward_1.npy": first, "reward_2.npy": second})
        else:
            log = read_log(source)
            arrays: dict[str, Any] = {"observations": log.observation, "actions": log.action}
            is_last = log.markers["is_last"]
            arrays |= log.end_flags or {"terminals": np.zeros_like(is_last), "timeouts": is_last}
            if log.next_observation is not None:
                arrays["next_observations"] = log.next_observation
            with temporary.open("wb") as stream:
                np.savez(stream, rewards=rewards, **arrays)


def _match_reward_arrays(path: Path, rewards: np.ndarray) -> dict[str, np.ndarray]:
    """Return ``rewards`` under the name and in the shape of each reward array of ``path``."""
    arrays = {}
    with open_archive(path) as archive:
        for member in archive.namelist():
            if is_reward_name(member.removesuffix(".npy")):
                shape = read_array_shape(archive, member)  # which may have a trailing axis of 1
                has_same_size = np.prod(shape) == rewards.size
                arrays[member] = rewards.reshape(shape) if has_same_size else rewards
    return arrays or {"rewards.npy": rewards}


def _copy_archive(source_path: Path, path: Path, new_arrays: dict[str, np.ndarray]) -> None:
    """Write ``new_arrays``, and the source's other members byte for byte, so none is unpickled."""
    with open_archive(source_path) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            if name not in new_arrays:
                with source.open(name) as member, target.open(name, "w", force_zip64=True) as copy:
                    shutil.copyfileobj(member, copy)
        for name, values in new_arrays.items():
            with target.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values)
