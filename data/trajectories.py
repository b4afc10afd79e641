"""An offline dataset that preserves row indices, so that labels and rewards can refer to them."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from prefworld.data.arrays import downcast_floats, open_archive
from prefworld.data.episodes import read_episodes
from prefworld.data.frames import tile_frames
from prefworld.data.logs import ReaderSettings
from prefworld.data.replay import Replay
from prefworld.data.sources import detect_format, write_rewards
from prefworld.data.tables import open_table, parse_index, parse_label, parse_number
from prefworld.data.transitions import interpret_actions

PAIR_COLUMNS = ("first", "second", "label")


class Trajectories:
    """The steps of an offline dataset, with one row per action. Logged rewards are never read.

    Args:
        source: an ``.npz`` or HDF5 file, a LeRobot directory, or ``"minari:<dataset id>"``. An
            ``.npz`` file may hold labelled clips: ``obs_1``, ``obs_2``, ``action_1``,
            ``action_2`` and ``label``. Each clip is then an episode.
        reader: fields of :class:`ReaderSettings`.

    Attributes:
        steps: ``[N]``, with each row's index under ``("privileged", "row")`` for rendering.
            Observations are float32, or float64 if a feature needs the precision.
        done: boolean ``[N]``, true at the last row of each episode.
        replay: a :class:`Replay` that shares ``steps``, for sampling segments.
        pairs: the labelled pairs, ``[B]``, of a file of labelled clips, and otherwise None.
        cameras: one function per logged camera, which :meth:`render_step` calls.
    """

    def __init__(self, source: str | Path, **reader: str) -> None:
        self.source = str(source)
        settings = ReaderSettings(**reader)
        episodes = read_episodes(source, settings)
        observation = episodes.observation
        row_count = len(episodes.action)
        if observation.ndim > 2:
            raise ValueError(f"observations must be vectors, got {list(observation.shape[1:])}")
        observation = downcast_floats(observation.reshape(row_count, -1), f"{source}: observations")
        action = interpret_actions(episodes.action, settings.actions)
        if action.dtype.kind == "f":
            action = downcast_floats(action.reshape(row_count, -1), f"{source}: actions")
        self.steps = TensorDict({"observation": observation, "action": action}, [row_count])
        self.steps["privileged", "row"] = torch.arange(row_count)
        self.done = torch.from_numpy(episodes.is_last)
        self.replay = Replay.of(self.steps, self.done)
        self._source_rows = episodes.to_source_layout(np.arange(row_count))
        self.cameras, self._is_time_major = episodes.cameras, episodes.layout == "time_major"
        self.pairs: TensorDictBase | None = None
        if episodes.pair_labels is not None:
            label = torch.from_numpy(episodes.pair_labels)
            last_rows = self.done.nonzero().view(len(label), 2)
            segments = self.replay.segments(last_rows, row_count // last_rows.numel())
            self.pairs = TensorDict(segments=segments, label=label, batch_size=[len(label)])

    def render_step(self, step: TensorDictBase) -> Image.Image:
        """Return the logged frames of ``step``, an element of ``steps``, side by side."""
        if not self.cameras:
            raise ValueError(f"{self.source} has no camera frames")
        row, order = int(step["privileged", "row"]), "F" if self._is_time_major else "C"
        index = tuple(map(int, np.unravel_index(row, self._source_rows.shape, order)))  # type: ignore[call-overload]
        return tile_frames([camera(index) for camera in self.cameras])

    def labelled_pairs(self, table: str | Path, length: int) -> TensorDictBase:
        """Read labelled pairs, ``[B]``, from a table. Rows with an empty label are skipped.

        Args:
            table: the path of a table with the columns ``first`` and ``second``, the row indices at
                which the segments start, and ``label``: 0, 1, or for a tie 0.5 or −1.
            length: the number of steps in each segment.
        """
        end_rows = self.done.nonzero().flatten().numpy()
        start_rows, labels = [], []
        with open_table(Path(table).expanduser(), *PAIR_COLUMNS, optional_header=True) as rows:
            for line_number, row in rows:
                text = row.get("label", "")
                label = 0.5 if parse_number(text) == -1 else parse_label(text, line_number)
                if label is None:
                    continue
                labels.append(label)
                for column in ("first", "second"):
                    start = parse_index(row, column, len(self.steps), line_number)
                    start_rows.append(start)
                    end = end_rows[end_rows.searchsorted(start)]
                    if start + length - 1 > end:
                        raise ValueError(
                            f"line {line_number}: the clip of {length} steps from row {start} "
                            f"leaves its episode, which ends at row {end}"
                        )
        if not labels:
            raise ValueError(f"{table} holds no labels")
        last_rows = torch.tensor(start_rows).view(-1, 2) + length - 1
        segments = self.replay.segments(last_rows, length)
        return TensorDict(segments=segments, label=torch.tensor(labels), batch_size=[len(labels)])

    def check_archive(self) -> None:
        """Raise a ``ValueError`` if an array that :meth:`write` would copy is corrupt."""
        if detect_format(self.source) in ("npz", "pairs"):
            with open_archive(Path(self.source).expanduser()) as archive:
                if corrupt_name := archive.testzip():
                    raise ValueError(f"{corrupt_name} is damaged")

    def write(self, path: Path, rewards: Tensor) -> None:
        """Write a copy of the dataset with new rewards.

        Other arrays are copied byte for byte, so object arrays are never unpickled.

        Args:
            path: the file to write: HDF5 if the source is, and otherwise ``.npz``.
            rewards: one reward per row of ``steps``, ``[N]``.
        """
        values = rewards.detach().cpu().numpy().reshape(-1)[self._source_rows]
        write_rewards(self.source, path, values)
