"""A stale result is never reused, and no label is lost or requested twice."""

import json
import os
import runpy
import shutil
import sqlite3
import sys
from contextlib import closing

import numpy as np
import pytest
import torch
from toys import COMMANDS, QUICK, ROOT, run

from prefworld.data import PreferenceStore
from prefworld.data.pairs import hash_segments
from prefworld.envs import MountainCarEnv
from prefworld.modules import VectorDynamics
from prefworld.trainers import load_labels
from prefworld.trainers.runs.labels import export_run

V1 = ROOT / "tests" / "formats" / "v1"
MOUNTAINCAR = "env=mountaincar labels=64 models.mlp.hidden=[8]"


@pytest.fixture
def run_renew(tmp_path, monkeypatch, capsys):
    """Runs prefworld-renew with no output_dir, and returns its stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run_command(overrides, flags=()):
        monkeypatch.setattr(sys, "argv", ["x", *flags, *f"{QUICK['renew']} {overrides}".split()])
        COMMANDS["renew"]()
        return "".join(capsys.readouterr())

    return run_command


def write_data(path, variant):
    np.savez(path, obs=np.random.default_rng(variant).normal(size=(9, 2)), actions=np.zeros(8))


def write_model(path, variant):
    torch.manual_seed(variant)
    VectorDynamics.for_env(MountainCarEnv(), hidden=[4]).save(path)


def write_table(path, variant):
    shutil.copy(V1 / "table" / "segments.npz", path.parent)
    path.write_text("pair,label\n" + "".join(f"{pair},{variant}\n" for pair in range(19)))


@pytest.mark.parametrize(
    ("setting", "name", "write_input"),
    [
        ("pretrain.data", "a.npz", write_data),
        ("model", "a.pt", write_model),
        ("stored_labels", "a.csv", write_table),
    ],
)
def test_changed_input_starts_new_run_and_preserves_old_run(
    run_renew, tmp_path, setting, name, write_input
):
    write_input(tmp_path / name, 0)
    overrides = f"{MOUNTAINCAR} {setting}={name} repair.guard=0"
    run_renew(overrides)
    (old_directory,) = tmp_path.glob("runs/*")
    old_files = {file: file.read_bytes() for file in old_directory.glob("*.*")}
    assert "Skipped" in run_renew(overrides, ["-m"])

    write_input(tmp_path / name, 1)
    with pytest.raises(SystemExit, match=f"{setting} has changed"):
        run_renew(f"{overrides} output_dir={old_directory}")
    output = run_renew(overrides, ["-m"])
    assert "Skipped" not in output and "Resumed" not in output
    final_errors = {
        json.loads(f.read_bytes())["final"]["mse"] for f in tmp_path.glob("runs/*/metrics.json")
    }
    assert len(final_errors) == 2 and all(
        file.read_bytes() == content for file, content in old_files.items()
    )


def test_changed_code_starts_new_run_but_changed_comment_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    example = (ROOT / "examples" / "renew_sokoban.py").read_text()

    def run_and_check_resumed(script_prefix, module_source):
        (tmp_path / "script.py").write_text(f"import user_module\n{script_prefix}\n{example}")
        (tmp_path / "user_module.py").write_text(module_source)
        monkeypatch.setattr(sys, "argv", ["x", *f"{QUICK['renew']} {MOUNTAINCAR}".split()])
        runpy.run_path("script.py", run_name="__main__")
        return "Resumed" in capsys.readouterr().err

    edits = [
        ("x = 1", "y = 1"),
        ("x = 1  # comment", "y = 1"),
        ("x = 22", "y = 1"),
        ("x = 1", "y = 22"),
    ]
    assert [run_and_check_resumed(*edit) for edit in edits] == [False, True, False, False]


def test_changed_input_raises_if_run_has_human_labels(run_renew, tmp_path):
    write_data(tmp_path / "a.npz", 0)
    run_renew(f"{MOUNTAINCAR} pretrain.data=a.npz")
    shutil.copy(V1 / "answers.sqlite", next(tmp_path.glob("runs/*")))
    write_data(tmp_path / "a.npz", 1)
    with pytest.raises(SystemExit, match="stored_labels=runs/mountaincar"):
        run_renew(f"{MOUNTAINCAR} pretrain.data=a.npz")


def test_null_setting_cannot_change_on_resume(tmp_path):
    run("ubp2", tmp_path, "steps=80")
    with pytest.raises(SystemExit, match=r"holds a run with bonuses\.dynamics_estimator"):
        run(
            "ubp2",
            tmp_path,
            "steps=80 bonuses.dynamics_estimator={_target_:prefworld.modules.EnsembleStd}",
        )


def test_results_without_a_checkpoint_are_never_overwritten(tmp_path):
    run("renew", tmp_path, MOUNTAINCAR)
    shutil.rmtree(tmp_path / "checkpoints")
    labels = (tmp_path / "labels.pt").read_bytes()
    with pytest.raises(SystemExit, match="holds results but no checkpoint"):
        run("renew", tmp_path, f"{MOUNTAINCAR} seed=1")
    assert (tmp_path / "labels.pt").read_bytes() == labels


@pytest.mark.parametrize(
    ("command", "overrides"), [("renew", f"{MOUNTAINCAR} repair.guard=0"), ("ubp2", "")]
)
def test_stored_query_is_not_repeated(tmp_path, command, overrides):
    first = run(command, tmp_path / "a", overrides)["labels"]
    second = run(
        command, tmp_path / "b", f"{overrides} labels={3 * first} stored_labels={tmp_path / 'a'}"
    )
    pairs = hash_segments(load_labels(tmp_path / "b").pairs["segments"])
    assert len(set(map(frozenset, pairs))) == len(pairs) and second["labels"] == 3 * first


def test_labels_from_another_env_are_rejected(tmp_path):
    run("renew", tmp_path / "maze", "env=maze4 labels=8")
    export_run(tmp_path / "maze", tmp_path / "out" / "labels.csv")
    for source in (tmp_path / "maze", tmp_path / "out" / "labels.csv", V1 / "renew" / "labels.pt"):
        with pytest.raises(SystemExit, match=r"are about M\w+Env, not SlidingEnv"):
            run("renew", tmp_path / "puzzle", f"env=sliding4 stored_labels={source}")


def test_labels_load_from_database_without_modifying_directory(tmp_path):
    database = tmp_path / "answers.sqlite"
    shutil.copy(V1 / database.name, database)
    os.utime(database, (1, 1))
    assert load_labels(tmp_path).pairs["label"].tolist() == [1, 0.5]
    assert database.stat().st_mtime == 1 and list(tmp_path.iterdir()) == [database]


@pytest.mark.parametrize("corruption", ["truncated", "garbage", "query"])
def test_corrupt_label_database_error_names_the_file(tmp_path, corruption):
    content, database = (V1 / "answers.sqlite").read_bytes(), tmp_path / "answers.sqlite"
    contents = {"truncated": content[:9000], "garbage": b"x" * 999, "query": content}
    database.write_bytes(contents[corruption])
    if corruption == "query":
        with closing(sqlite3.connect(database)) as db, db:
            db.execute("UPDATE queries SET tensors = x'00'")
    with pytest.raises(ValueError, match=r"answers\.sqlite is damaged"):
        export_run(tmp_path, tmp_path / "labels.csv")


def test_run_with_only_ties_reports_that_nothing_was_learned(run_renew, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "prefworld.teachers.RealismTeacher.judge", lambda _, s: torch.ones(s.shape[:2]).bool()
    )
    assert "nothing was learned from preferences" in run_renew(MOUNTAINCAR)
    metrics = json.loads(next(tmp_path.glob("runs/*/metrics.json")).read_bytes())
    assert metrics["decided_labels"] == 0 and metrics["held_out_accuracy"] == {}


@pytest.mark.parametrize(
    ("command", "overrides"), [("renew", f"{MOUNTAINCAR} teacher=noisy"), ("ubp2", "teacher=skip")]
)
def test_teacher_gives_no_ties_on_vectors_or_negative_rewards(tmp_path, command, overrides):
    metrics = run(command, tmp_path, overrides)
    assert metrics["decided_labels"] == PreferenceStore.load(tmp_path / "labels.pt").asked
