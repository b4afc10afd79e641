"""Files of labelled clips, HDF5 files and LeRobot data sets, and their camera frames."""

import io
import json
import socket

import av
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from prefworld.data import Trajectories, load_transitions
from prefworld.trainers.runs.inputs import hash_inputs

EPISODE_COUNT, LENGTH, FPS = 12, 4, 10  # over 10 episodes, so that demo_10 sorts before demo_2
ROW_COUNT = EPISODE_COUNT * LENGTH
ROWS = np.arange(ROW_COUNT)
IS_LAST = ROWS % LENGTH == LENGTH - 1
OBSERVATIONS = (ROWS + 100 * (ROWS // LENGTH))[:, None] + np.float32([0, 0.25, 0.5])
ACTIONS = -ROWS[:, None] - np.float32([0.125, 0.25])
FRAMES = np.broadcast_to(5 * ROWS.astype(np.uint8).reshape(-1, 1, 1, 1), (ROW_COUNT, 16, 16, 3))
FLAT_ARRAYS = {"observations": OBSERVATIONS, "actions": ACTIONS, "timeouts": IS_LAST}


def write_npz(directory):
    np.savez(directory / "log.npz", images=FRAMES.transpose(0, 3, 1, 2) / 255, **FLAT_ARRAYS)
    return directory / "log.npz"


def write_time_major_npz(directory):
    arrays = {
        name: values.reshape(EPISODE_COUNT, LENGTH, *values.shape[1:]).swapaxes(0, 1)
        for name, values in (FLAT_ARRAYS | {"frames": FRAMES}).items()
    }
    np.savez(directory / "log.npz", **arrays)
    return directory / "log.npz"


def write_d4rl(directory):
    with h5py.File(directory / "log.hdf5", "w") as file:
        file.update(FLAT_ARRAYS | {"terminals": np.zeros(ROW_COUNT, bool), "images": FRAMES})
        file.update({"rewards": np.zeros((ROW_COUNT, 1)), "infos/qpos": OBSERVATIONS})
        file["metadata/algorithm"] = "SAC"
    return directory / "log.hdf5"


def write_robomimic(directory):
    with h5py.File(directory / "demos.hdf5", "w") as file:
        for index, rows in enumerate(np.split(ROWS, EPISODE_COUNT)):
            demo = file.create_group(f"data/demo_{index}")
            demo.update({"actions": ACTIONS[rows], "rewards": 0.0 * rows, "dones": [0, 1, 1, 1]})
            demo["obs/robot0_eef_pos"] = OBSERVATIONS[rows, 1:]
            demo["obs/object"] = OBSERVATIONS[rows, :1]
            demo["obs/agentview_image"] = FRAMES[rows]
            demo["obs/agentview_depth"] = np.zeros((LENGTH, 16, 16, 1))
        file["mask/train"] = [b"demo_0"]
    return directory / "demos.hdf5"


def write_parquet(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def write_video(path, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", FPS, {"crf": "0", "g": "3"}, width=16, height=16)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.copy(), format="rgb24")))
        container.mux(stream.encode())


def encode_png(frame):
    Image.fromarray(frame).save(buffer := io.BytesIO(), "PNG")
    return {"bytes": buffer.getvalue(), "path": "frame.png"}


def write_lerobot(directory, version="v3.0", camera_dtype="video"):
    root, camera = directory / "robot", "observation.images.top"
    dtypes = {"observation.state": "float32", "observation.environment_state": "float32"}
    dtypes |= {"action": "float32", camera: camera_dtype}
    info = {"codebase_version": version, "fps": FPS, "chunks_size": 1000}
    info["features"] = {name: {"dtype": dtype} for name, dtype in dtypes.items()}
    for file_index, rows in enumerate(np.split(ROWS, 2)):
        columns = {"episode_index": rows // LENGTH, "frame_index": rows % LENGTH}
        columns["observation.environment_state"] = OBSERVATIONS[rows, 0]
        columns["observation.state"] = list(OBSERVATIONS[rows, 1:])
        columns["action"] = pa.FixedSizeListArray.from_arrays(ACTIONS[rows].ravel(), 2)
        if camera_dtype == "image":
            columns[camera] = list(map(encode_png, FRAMES[rows]))
        write_parquet(root / f"data/chunk-000/file-{file_index:03d}.parquet", columns)
    episodes = np.arange(EPISODE_COUNT)
    if version == "v3.0":
        info["video_path"] = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
        file_indices, offsets = np.divmod(episodes, EPISODE_COUNT // 2)
        fields = {"chunk_index": 0 * episodes, "file_index": file_indices}
        fields["from_timestamp"] = offsets * LENGTH / FPS
        columns = {f"videos/{camera}/{name}": values for name, values in fields.items()}
        columns["episode_index"] = episodes
        write_parquet(root / "meta/episodes/chunk-000/file-000.parquet", columns)
        for index, frames in enumerate(np.split(FRAMES, 2)):
            write_video(root / f"videos/{camera}/chunk-000/file-{index:03d}.mp4", frames)
    else:
        info["video_path"] = (
            "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        )
        for index, frames in enumerate(np.split(FRAMES, EPISODE_COUNT)):
            write_video(root / f"videos/chunk-000/{camera}/episode_{index:06d}.mp4", frames)
    (root / "meta").mkdir(exist_ok=True)
    (root / "meta/info.json").write_text(json.dumps(info))
    return root


def write_pairs(directory, **replacements):
    arrays = {"label": [0, 1, 0.5, -1, 0, 1]}
    for name, values in {"obs": OBSERVATIONS, "action": ACTIONS}.items():
        clips = values.reshape(EPISODE_COUNT // 2, 2, LENGTH, -1)
        arrays |= {f"{name}_1": clips[:, 0], f"{name}_2": clips[:, 1]}
    np.savez(directory / "pairs.npz", **arrays | replacements)
    return directory / "pairs.npz"


WRITERS = {
    "npz": write_npz,
    "time-major npz": write_time_major_npz,
    "D4RL": write_d4rl,
    "robomimic": write_robomimic,
    "LeRobot 3": write_lerobot,
    "LeRobot 2": lambda directory: write_lerobot(directory, "v2.1"),
    "LeRobot images": lambda directory: write_lerobot(directory, camera_dtype="image"),
    "pairs": write_pairs,
}


@pytest.fixture(autouse=True)
def forbid_network(monkeypatch):
    def fail(*arguments, **options):
        pytest.fail("reading local data used the network")

    monkeypatch.setattr(socket, "getaddrinfo", fail)
    monkeypatch.setattr(socket.socket, "connect", fail)


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_steps_transitions_and_frames(tmp_path, name):
    source = WRITERS[name](tmp_path)
    data, transitions = Trajectories(source), load_transitions(source)
    np.testing.assert_array_equal(data.steps["observation"], OBSERVATIONS)
    np.testing.assert_array_equal(data.steps["action"], ACTIONS)
    np.testing.assert_array_equal(data.done, IS_LAST)
    np.testing.assert_array_equal(transitions["next", "observation"], OBSERVATIONS[~IS_LAST] + 1)
    assert len(data.cameras) == (name != "pairs")
    for row in (0, 7, 9, 26, 47) if data.cameras else ():
        image = data.render_step(data.steps[row])
        assert image.size == (256, 256)
        assert np.asarray(image).mean() == pytest.approx(5 * row, abs=2)


def test_robomimic_next_observations_and_several_cameras_are_read(tmp_path):
    with h5py.File(path := write_robomimic(tmp_path), "r+") as file:
        for demo in file["data"].values():
            for key in ("object", "robot0_eef_pos"):
                demo[f"next_obs/{key}"] = demo[f"obs/{key}"][()] + 1
            demo["obs/wrist_image"] = np.full((LENGTH, 8, 16, 3), 255, np.uint8)
    np.testing.assert_array_equal(load_transitions(path)["next", "observation"], OBSERVATIONS + 1)
    data = Trajectories(path)
    pixels = np.asarray(data.render_step(data.steps[9]))
    assert pixels.shape == (256, 768, 3)
    assert (pixels[:, :256] == 45).all() and (pixels[:, 256:] == 255).all()


def test_pair_file_gives_its_clips_and_labels(tmp_path):
    pairs = Trajectories(path := write_pairs(tmp_path)).pairs
    assert pairs["label"].tolist() == [0, 1, 0.5, 0.5, 0, 1]
    np.testing.assert_array_equal(pairs["segments", "observation"][:, 0], np.load(path)["obs_1"])
    np.testing.assert_array_equal(pairs["segments", "action"][:, 1], np.load(path)["action_2"])


def test_relabelling_writes_each_reward_at_its_step(tmp_path):
    rewards = torch.arange(ROW_COUNT).float()
    Trajectories(write_d4rl(tmp_path)).write(tmp_path / "out.hdf5", rewards)
    with h5py.File(tmp_path / "out.hdf5") as file, h5py.File(tmp_path / "log.hdf5") as source:
        np.testing.assert_array_equal(file["rewards"], ROWS[:, None])
        assert file["metadata/algorithm"][()] == b"SAC" and not source["rewards"][()].any()
    Trajectories(write_robomimic(tmp_path)).write(tmp_path / "out.hdf5", rewards)
    with h5py.File(tmp_path / "out.hdf5") as file:
        assert list(file["data/demo_10/rewards"]) == [40, 41, 42, 43]
    Trajectories(write_pairs(tmp_path)).write(tmp_path / "out.npz", rewards)
    assert np.load(tmp_path / "out.npz")["reward_2"][1].tolist() == [12, 13, 14, 15]
    Trajectories(write_lerobot(tmp_path)).write(tmp_path / "out.npz", rewards)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["rewards"], ROWS)
    np.testing.assert_array_equal(Trajectories(tmp_path / "out.npz").done, IS_LAST)


def test_relabelling_leaves_a_linked_file_unchanged(tmp_path):
    original = (target := write_robomimic(tmp_path)).read_bytes()
    with h5py.File(tmp_path / "links.hdf5", "w") as file:
        file["data/demo_0"] = h5py.ExternalLink(target, "data/demo_0")
    with pytest.raises(ValueError, match="links to other files"):
        Trajectories(tmp_path / "links.hdf5").write(tmp_path / "out.hdf5", torch.ones(LENGTH))
    assert target.read_bytes() == original and not (tmp_path / "out.hdf5").exists()


@pytest.mark.parametrize(
    ("replacements", "message"),
    [
        ({"label": [0, 1, 2, 0, 0, 0]}, "label 2 of .* is 2"),
        ({"label": [0, 1]}, "one label per pair"),
        ({"obs_2": np.zeros((6, 5, 3))}, r"'obs_2': \[6, 5, 3\]"),
        ({"action_2": ["a"]}, "numeric array action_2"),
    ],
)
def test_invalid_pair_file_error_names_the_cause(tmp_path, replacements, message):
    with pytest.raises(ValueError, match=message):
        Trajectories(write_pairs(tmp_path, **replacements))


def test_invalid_hdf5_error_names_the_cause(tmp_path):
    path = write_robomimic(tmp_path)
    for deleted_name, message in [
        ("data/demo_3/obs/object", "as an HDF5 file.*object"),
        ("data/demo_0/obs", "demo_0 .* has no vector under obs"),
        ("data", "needs observations, actions"),
    ]:
        with h5py.File(path, "r+") as file:
            del file[deleted_name]
        with pytest.raises(ValueError, match=message):
            Trajectories(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(ValueError, match=r"cannot read .* as an HDF5 file"):
        Trajectories(path)


def test_changed_or_invalid_lerobot_data_is_detected(tmp_path):
    settings = {"data": str(root := write_lerobot(tmp_path))}
    original_hash = hash_inputs(settings)["data"]
    (root / "data/chunk-000/file-001.parquet").write_bytes(b"damaged")
    assert hash_inputs(settings)["data"] != original_hash
    with pytest.raises(ValueError, match=r"cannot read the LeRobot data set .*file-001"):
        Trajectories(root)
    with pytest.raises(ValueError, match=r"has no meta/info\.json"):
        Trajectories(tmp_path)
