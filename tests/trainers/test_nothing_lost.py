import io
import multiprocessing
import random
import signal
import time
import zipfile

import numpy as np
import pytest
import torch
from toys import Payload, have_equal_weights, run, run_out_of_space

from prefworld.data import PreferenceStore
from prefworld.envs import MountainCarEnv, offline_transitions
from prefworld.teachers import RealismTeacher
from prefworld.trainers import Learner
from prefworld.trainers.runs.checkpoints import Checkpoints
from prefworld.trainers.runs.labels import export_run

MOUNTAINCAR = "env=mountaincar repair.batch_size=16 models.mlp.hidden=[16] checkpoint_seconds=0"
# Child processes fork from a server that has imported these modules and has never run autograd.
FORKSERVER = multiprocessing.get_context("forkserver")
FORKSERVER.set_forkserver_preload(
    [
        "prefworld.trainers.commands.job",
        "prefworld.trainers.repair.datasets",
        "prefworld.trainers.repair.factories",
        "prefworld.trainers.repair.report",
        "torch._dynamo",
        "toys",
    ]
)


def read_checkpoints(directory):
    return {file.name: file.read_bytes() for file in directory.glob("checkpoints/checkpoint-*")}


def test_run_killed_twenty_times_has_identical_labels_and_weights(tmp_path):
    overrides, rng, killed = f"{MOUNTAINCAR} labels=6400", random.Random(0), tmp_path / "killed"
    run("renew", tmp_path / "reference", overrides)
    for _ in range(20):
        before = set(killed.glob("checkpoints/checkpoint-*"))
        process = FORKSERVER.Process(target=run, args=("renew", killed, overrides))
        process.start()
        while process.is_alive() and set(killed.glob("checkpoints/checkpoint-*")) <= before:
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 0.06))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    run("renew", killed, overrides)
    assert have_equal_weights(tmp_path / "reference" / "world_model.pt", killed / "world_model.pt")
    reference, resumed = (
        PreferenceStore.load(directory / "labels.pt")
        for directory in (tmp_path / "reference", killed)
    )
    assert (reference.pairs == resumed.pairs).all()
    assert len(list((killed / "checkpoints").iterdir())) == 1


def test_restore_removes_temporary_files_of_an_interrupted_save(tmp_path):
    checkpoints, components = Checkpoints(tmp_path), {"model": torch.nn.Linear(1, 1)}
    checkpoints.save(components)
    (tmp_path / ".checkpoint-000000000001.torchrl.partial").touch()
    (tmp_path / "..checkpoint-000000000001.torchrl.partial.stage-0").mkdir()
    path = checkpoints.restore(components)
    assert list(tmp_path.iterdir()) == [path]


def test_full_disk_preserves_last_checkpoint(tmp_path):
    run("renew", tmp_path, MOUNTAINCAR)
    before = read_checkpoints(tmp_path)
    max_file_size = max(map(len, before.values()))  # the next checkpoint is larger
    process = FORKSERVER.Process(
        target=run_out_of_space, args=(tmp_path, f"{MOUNTAINCAR} labels=400", max_file_size)
    )
    process.start()
    process.join()
    assert process.exitcode == 0 and read_checkpoints(tmp_path) == before
    assert run("renew", tmp_path, f"{MOUNTAINCAR} labels=400")["labels"] == 400


@pytest.mark.parametrize(
    ("command", "overrides", "larger_budget"),
    [("renew", MOUNTAINCAR, "labels=400"), ("ubp2", "", "steps=420")],
)
def test_non_finite_loss_stops_run_and_preserves_checkpoint(
    tmp_path, monkeypatch, command, overrides, larger_budget
):
    run(command, tmp_path, overrides)
    before, step = read_checkpoints(tmp_path), Learner._step

    def step_with_nan_weights(self, batch):
        self.parameters[0].data.fill_(torch.nan)
        return step(self, batch)

    monkeypatch.setattr(Learner, "_step", step_with_nan_weights)
    with pytest.raises(SystemExit, match="is not finite"):
        run(command, tmp_path, f"{overrides} {larger_budget}")
    assert read_checkpoints(tmp_path) == before


@pytest.mark.parametrize("source", ["first", "out/labels.csv"])
def test_repair_learns_from_stored_labels_without_teacher(tmp_path, monkeypatch, source):
    settings = (
        "env=mountaincar pretrain.transitions=0 repair.updates_per_label=0.5 repair.batch_size=64"
    )
    run("renew", tmp_path / "first", f"{settings} labels=600")
    assert export_run(tmp_path / "first", tmp_path / "out" / "labels.csv") == 600
    monkeypatch.delattr(RealismTeacher, "judge")
    metrics = run(
        "renew",
        tmp_path / "second",
        f"{settings} seed=1 teacher=none stored_labels={tmp_path / source}",
    )
    assert metrics["labels"] == 570 and metrics["final"]["mse"] < metrics["pretrained"]["mse"] / 2


def test_new_labels_are_appended_to_stored_labels(tmp_path):
    run("renew", tmp_path / "first", f"{MOUNTAINCAR} labels=64 repair.guard=0")
    run(
        "renew",
        tmp_path / "second",
        f"{MOUNTAINCAR} labels=100 repair.guard=0 seed=1 stored_labels={tmp_path / 'first'}",
    )
    first, second = (
        PreferenceStore.load(tmp_path / name / "labels.pt") for name in ("first", "second")
    )
    assert len(second) == 100 and (second.pairs[:64] == first.pairs).all()


def test_task_run_uses_stored_labels_without_teacher(tmp_path):
    run("ubp2", tmp_path / "first")
    metrics = run("ubp2", tmp_path / "second", f"teacher=none stored_labels={tmp_path / 'first'}")
    assert metrics["labels"] == 38


def test_model_pretrains_on_user_data_and_repair_leaves_its_file_unchanged(tmp_path):
    log = offline_transitions(MountainCarEnv(seed=5), 500).numpy()
    np.savez(
        tmp_path / "log.npz",
        observations=log["observation"],
        actions=log["action"],
        next_observations=log["next"]["observation"],
    )
    first = run(
        "renew",
        tmp_path / "a",
        f"env=mountaincar labels=0 pretrain.fit.steps=300 pretrain.data={tmp_path / 'log.npz'}",
    )
    assert first["pretrained"]["mse"] < first["copy_baseline"]["mse"] / 3
    model_file = tmp_path / "a" / "world_model.pt"
    original = model_file.read_bytes()
    second = run("renew", tmp_path / "b", f"env=mountaincar model={model_file}")
    assert second["pretrained"] == first["final"]
    assert model_file.read_bytes() == original


def test_corrupt_checkpoint_is_rejected_and_never_executed_or_overwritten(tmp_path):
    run("renew", tmp_path, MOUNTAINCAR)
    (path,) = (tmp_path / "checkpoints").iterdir()
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    torch.save(Payload(tmp_path / "ran"), payload := io.BytesIO())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, payload.getvalue() if "trainer" in name else content)
    for content in (path.read_bytes(), b"truncated"):
        path.write_bytes(content)
        with pytest.raises(SystemExit, match="error: "):
            run("renew", tmp_path, MOUNTAINCAR)
        assert (
            read_checkpoints(tmp_path) == {path.name: content} and not (tmp_path / "ran").exists()
        )
