"""Reads and relabels HDF5 files in the layouts of D4RL and robomimic."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from prefworld.data.arrays import MAX_UNCOMPRESSED_BYTES
from prefworld.data.logs import Camera, Log, get_array_role, is_frame_name, is_reward_name, make_log
from prefworld.modules.extras import import_extra

HDF5_SUFFIXES = (".hdf5", ".h5")
DEMO_NAME = re.compile(r"demo_(\d+)")


@contextmanager
def open_hdf5(path: Path, mode: str = "r") -> Iterator[Any]:
    """Open ``path`` as an ``h5py.File``. Read errors within the block become a ``ValueError``."""
    h5py = import_extra("h5py", "hdf5")
    try:
        with h5py.File(path, mode) as file:
            yield file
    except (KeyError, OSError, RuntimeError) as error:
        if mode != "r":
            raise
        raise ValueError(f"cannot read {path} as an HDF5 file: {error}") from error


def read_hdf5_log(path: Path) -> Log:
    """Read robomimic's groups ``data/demo_<index>``, or else arrays named as in an ``.npz``."""
    with open_hdf5(path) as file:
        if demos := _list_demos(file):
            return _read_demos(demos, path)
        datasets = _list_datasets(file)
        selected = {name: dataset for name, dataset in datasets.items() if get_array_role(name)}
        _require_size_limit(list(selected.values()), path)
        log = make_log({name: np.asarray(dataset) for name, dataset in selected.items()}, path)
        log.cameras = [
            partial(_read_frame, path, name)
            for name, dataset in datasets.items()
            if is_frame_name(name) and log.has_frame_per_step(dataset.shape)
        ]
        return log


def write_hdf5_rewards(source: Path, target: Path, rewards: np.ndarray) -> None:
    """Copy ``source`` to ``target``, with ``rewards`` in place of its rewards.

    Args:
        source, target: the paths of the two HDF5 files.
        rewards: one reward per action, in the batch shape of the source's actions.
    """
    shutil.copyfile(source, target)
    with open_hdf5(target, "r+") as file:
        if not (demos := _list_demos(file)):
            _replace_rewards(file, rewards)
            return
        if any(demo.file != file for demo in demos):  # writing would change the linked file
            raise ValueError(f"cannot relabel {source}: its demos are links to other files")
        ends = np.cumsum([len(demo["actions"]) for demo in demos])
        for demo, demo_rewards in zip(demos, np.split(rewards, ends[:-1]), strict=True):
            _replace_rewards(demo, demo_rewards)


def _replace_rewards(group: Any, rewards: np.ndarray) -> None:
    for name in list(filter(is_reward_name, group)) or ["rewards"]:
        shape = getattr(group.get(name), "shape", ())  # which may have a trailing axis of 1
        if name in group:
            del group[name]
        group[name] = (
            rewards.reshape(shape) if shape and np.prod(shape) == rewards.size else rewards
        )


def _list_datasets(group: Any) -> dict[str, Any]:
    """Return the data sets under ``group``, by their relative paths in alphabetical order."""
    names: list[str] = []
    group.visit_links(names.append)
    return {name: group[name] for name in sorted(names) if hasattr(group.get(name), "shape")}


def _list_demos(file: Any) -> list[Any]:
    """Return the groups ``data/demo_<index>`` in the order of their indices."""
    data = file.get("data")
    names = data.keys() if hasattr(data, "keys") else ()
    matches = filter(None, map(DEMO_NAME.fullmatch, names))
    return [data[match[0]] for match in sorted(matches, key=lambda match: int(match[1]))]


def _require_size_limit(datasets: list[Any], path: Path) -> None:
    if sum(dataset.nbytes for dataset in datasets) > MAX_UNCOMPRESSED_BYTES:
        raise ValueError(f"{path} exceeds the limit of {MAX_UNCOMPRESSED_BYTES >> 30} GiB")


def _read_demos(demos: list[Any], path: Path) -> Log:
    """Concatenate robomimic's demos. ``dones`` may flag success, so it is not read."""
    datasets = _list_datasets(demos[0])
    observations = {
        name.removeprefix("obs/"): dataset
        for name, dataset in datasets.items()
        if name.startswith("obs/")
    }
    keys = [key for key, dataset in observations.items() if dataset.ndim <= 2]
    if not keys:
        raise ValueError(
            f"{demos[0].name} in {path} has no vector under obs: "
            "extract observations with robomimic's dataset_states_to_obs.py"
        )
    lengths = [len(demo["actions"]) for demo in demos]

    def read_column(name: str) -> np.ndarray:
        parts = [demo[name] for demo in demos]
        _require_size_limit(parts, path)
        for part, length in zip(parts, lengths, strict=True):
            expected_shape = (length, *parts[0].shape[1:])
            if part.shape != expected_shape or part.dtype.kind not in "biuf":
                raise ValueError(
                    f"{part.name} in {path} must be numeric with shape {list(expected_shape)}, "
                    f"got {part.dtype} {list(part.shape)}"
                )
        return np.concatenate([part[()] for part in parts])

    def read_vectors(group: str) -> np.ndarray:
        return np.column_stack([read_column(f"{group}/{key}") for key in keys])

    demo_indices = np.repeat(np.arange(len(demos)), lengths)
    log = Log(read_vectors("obs"), read_column("actions"))
    log.markers["is_last"] = np.diff(demo_indices, append=-1) != 0
    if all("next_obs" in demo for demo in demos):
        log.next_observation = read_vectors("next_obs")
    demo_names, start_rows = [demo.name for demo in demos], np.cumsum([0, *lengths])

    def make_camera(key: str) -> Camera:
        def read_frame(index: tuple[int, ...]) -> np.ndarray:
            demo_index = demo_indices[index]
            name = f"{demo_names[demo_index]}/obs/{key}"
            return _read_frame(path, name, (index[0] - start_rows[demo_index],))

        return read_frame

    log.cameras = [
        make_camera(key)
        for key, dataset in observations.items()
        if dataset.ndim == 4 and dataset.dtype == np.uint8
    ]
    return log


def _read_frame(path: Path, name: str, index: tuple[int, ...]) -> np.ndarray:
    with open_hdf5(path) as file:
        return file[name][index]
