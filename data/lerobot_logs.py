"""Reads a local LeRobot data set, of format 2 or 3, as a log.

``LeRobotExperienceReplay`` reads those files only from a hub snapshot. This module reads them with
PyArrow and passes the columns to TorchRL's converter, so that no hub is contacted.
"""

import io
import json
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchrl.data.datasets.lerobot import lerobot_columns_to_tensordict

from prefworld.data.logs import Camera, Log
from prefworld.modules.extras import import_extra

INFO_FILE = "meta/info.json"
INDEX_COLUMNS = ("episode_index", "frame_index")
NUMERIC_DTYPES = ("bool", "float", "int", "uint")  # prefixes of a feature's "dtype"


def read_lerobot_log(directory: Path) -> Log:
    """Read the data set in ``directory`` in the layout ``[N, ...]``, ordered by episode and frame.

    An observation concatenates the numeric ``observation.*`` vectors in alphabetical order.
    """
    if not (directory / INFO_FILE).is_file():
        raise ValueError(f"{directory} is not a LeRobot data set: it has no {INFO_FILE}")
    try:
        return _read_dataset(directory, json.loads((directory / INFO_FILE).read_bytes()))
    except KeyError as error:
        raise ValueError(f"the LeRobot data set {directory} lacks {error}") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"cannot read the LeRobot data set {directory}: {error}") from error


def _read_dataset(directory: Path, info: dict[str, Any]) -> Log:
    features = dict(sorted(info["features"].items()))
    observation_names = [
        name
        for name, feature in features.items()
        if name.startswith("observation.")
        and feature["dtype"].startswith(NUMERIC_DTYPES)
        and len(feature.get("shape", ())) <= 1
    ]
    if not observation_names:
        raise ValueError("it has no observation.* feature that is a vector of numbers")
    table = _read_frame_table(directory, [*observation_names, "action"])
    columns = {name: _convert_column(table[name], name) for name in table.column_names}
    frames = lerobot_columns_to_tensordict(
        columns, key_map={name: ("observation", name) for name in observation_names}
    )
    episode, frame = frames["episode"].numpy(), frames["frame"].numpy()
    observation = np.hstack(
        [frames["observation", name].reshape(len(frames), -1) for name in observation_names]
    )
    is_last = np.append((np.diff(episode) != 0) | (np.diff(frame) != 1), True)
    log = Log(observation, frames["action"].numpy(), markers={"is_last": is_last})
    for name, feature in features.items():
        if feature["dtype"] == "video":
            log.cameras.append(_make_video_camera(directory, info, name, episode, frame))
        elif feature["dtype"] == "image":
            log.cameras.append(_make_image_camera(directory, name))
    return log


def _read_parquet(directory: Path, columns: list[str]) -> Any:
    """Read ``columns`` from all Parquet files under ``directory`` as one ``pyarrow.Table``."""
    files = sorted(map(str, directory.rglob("*.parquet")))
    if not files:
        raise ValueError(f"{directory} holds no Parquet file")
    dataset = import_extra("pyarrow.dataset", "lerobot").dataset(files, format="parquet")
    return dataset.to_table(columns=columns)


def _read_frame_table(directory: Path, columns: list[str]) -> Any:
    table = _read_parquet(directory / "data", [*INDEX_COLUMNS, *columns])
    return table.sort_by([(name, "ascending") for name in INDEX_COLUMNS])


def _convert_column(column: Any, name: str) -> torch.Tensor:
    """Convert a PyArrow column of numbers to ``[N]``, or of equally long lists to ``[N, F]``."""
    values = column.combine_chunks()
    if not len(values) or values.null_count:
        raise ValueError(f"{name} is empty or has missing values")
    shape = [len(values)]
    while hasattr(values, "flatten"):
        if len(values.value_lengths().unique()) > 1:
            raise ValueError(f"the rows of {name} differ in length")
        values, shape = values.flatten(), [shape[0], -1]
    return torch.tensor(values.to_numpy(zero_copy_only=False)).reshape(shape)


def _make_image_camera(directory: Path, name: str) -> Camera:
    """Return the camera of the column ``name`` of encoded images, which is read on first use."""
    read_table = cache(partial(_read_frame_table, directory, [name]))

    def read_frame(index: tuple[int, ...]) -> np.ndarray:
        encoded = read_table()[name][index[0]]["bytes"].as_py()
        return np.asarray(Image.open(io.BytesIO(encoded), formats=("PNG", "JPEG")).convert("RGB"))

    return read_frame


def _make_video_camera(
    directory: Path, info: dict[str, Any], name: str, episode: np.ndarray, frame: np.ndarray
) -> Camera:
    """Return the camera of the video feature ``name``, given each row's episode and frame index."""

    @cache
    def locate_episode(episode_index: int) -> tuple[Path, float]:
        """Return the episode's video file, and its start time in that file in seconds."""
        if info["codebase_version"].startswith("v2"):  # one file per episode
            chunk_index = episode_index // info["chunks_size"]
            fields = {"episode_chunk": chunk_index, "episode_index": episode_index}
        else:
            keys = ("chunk_index", "file_index", "from_timestamp")
            columns = [f"videos/{name}/{key}" for key in keys]
            table = _read_parquet(directory / "meta" / "episodes", ["episode_index", *columns])
            row = table["episode_index"].to_pylist().index(episode_index)
            fields = {key: table[f"videos/{name}/{key}"][row].as_py() for key in keys}
        relative_path = Path(info["video_path"].format(video_key=name, **fields))
        if relative_path.anchor or ".." in relative_path.parts:
            raise ValueError(f"video_path {relative_path} is outside {directory}")
        return directory / relative_path, fields.get("from_timestamp", 0)

    def read_frame(index: tuple[int, ...]) -> np.ndarray:
        path, start_time = locate_episode(int(episode[index]))
        return _decode_frame(path, start_time + frame[index] / info["fps"], 0.5 / info["fps"])

    return read_frame


def _decode_frame(path: Path, seconds: float, tolerance: float) -> np.ndarray:
    """Decode the frame of the MP4 file ``path`` that is within ``tolerance`` of ``seconds``."""
    av = import_extra("av", "lerobot")
    with path.open("rb") as file, av.open(file, format="mp4") as container:
        stream = container.streams.video[0]
        container.seek(round(seconds / stream.time_base), stream=stream)
        for frame in container.decode(stream):
            if abs(frame.time - seconds) <= tolerance:
                return frame.to_ndarray(format="rgb24")
    raise ValueError(f"{path} has no frame at {seconds:.3f} s")
