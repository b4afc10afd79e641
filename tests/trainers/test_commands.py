import signal
import subprocess
import sys

import pytest
from filelock import FileLock
from toys import have_equal_weights, run, spawn

from prefworld.trainers import Run

WEIGHTS_FILES = {"renew": "world_model.pt", "ubp2": "policy.pt"}


@pytest.mark.parametrize(
    ("command", "overrides", "message"),
    [
        ("renew", "lables=5", "Could not override 'lables'"),
        ("renew", "env=chess", "env/chess"),
        (
            "renew",
            "env=sokoban env.levels=nowhere",
            "no level file or (folder|directory) at nowhere",
        ),
        ("renew", "teacher=cat", "teacher must be one of"),
        ("renew", "collector.selection=best", "selection must be one of"),
        ("renew", "labels=-1", "labels must be at least 0"),
        ("renew", "labels=many", "labels must be an integer"),
        ("renew", "device=tpu", "device must be"),
        ("renew", "repair.lr=1e30", "not finite"),
        ("ubp2", "task=door-slam", "unknown task 'door-slam'"),
        ("ubp2", "task=call:toys.two_levers", "must be Discrete or a Box"),
        ("ubp2", "selector.length=21", "longer than an episode of 20"),
        ("ubp2", "task=toys:Broken-v0", "the env returned NaN"),
        ("ubp2", "method=magic", "method must be one of.*mbp"),
    ],
)
def test_invalid_input_gives_one_line_error_and_leaves_directory_usable(
    tmp_path, command, overrides, message
):
    with pytest.raises(SystemExit, match=message) as error:
        run(command, tmp_path, overrides)
    assert str(error.value).startswith("error: ") and "\n" not in str(error.value)
    if "teacher" in overrides or "lr" in overrides:
        assert run(command, tmp_path)["labels"]


@pytest.mark.parametrize(
    ("command", "stop_at", "extra_overrides"),
    [
        ("renew", 60, ""),
        ("ubp2", 210, ""),
        ("ubp2", 210, "teacher=person updates.refit_every=8"),
        ("ubp2", 210, "method=mrn mrn.every=4 trainer.ask_from=160 trainer.ask_every=80"),
    ],
)
def test_resumed_run_equals_uninterrupted_run(
    tmp_path, monkeypatch, capsys, command, stop_at, extra_overrides
):
    overrides = f"evaluations=10 {extra_overrides}"
    reference = spawn(command, tmp_path / "reference", overrides)  # same seed, separate process
    log = Run.log

    def log_and_interrupt(self, progress, values):
        log(self, progress, values)
        if progress >= stop_at:
            signal.raise_signal(signal.SIGTERM)

    with (
        monkeypatch.context() as patch,
        pytest.raises(SystemExit, match="the same command resumes"),
    ):
        patch.setattr(Run, "log", log_and_interrupt)
        run(command, tmp_path / "interrupted", overrides)
    run(command, tmp_path / "interrupted", overrides)
    assert "Resumed from" in capsys.readouterr().err
    assert reference.wait() == 0
    assert have_equal_weights(
        *(tmp_path / name / WEIGHTS_FILES[command] for name in ("reference", "interrupted"))
    )
    curve = "curves/scalars/" + ("l1.csv" if command == "renew" else "return.csv")
    expected = (tmp_path / "reference" / curve).read_text()
    assert (tmp_path / "interrupted" / curve).read_text() == expected


@pytest.mark.parametrize(
    ("command", "extra_overrides"), [("renew", "labels=300"), ("ubp2", "labels=300 steps=600")]
)
def test_finished_run_accepts_only_a_larger_budget(tmp_path, command, extra_overrides):
    first_metrics = run(command, tmp_path)
    assert run(command, tmp_path)["final"] == first_metrics["final"]
    with pytest.raises(SystemExit, match="holds a run with seed=0, not 1"):
        run(command, tmp_path, "seed=1")
    assert run(command, tmp_path, extra_overrides)["labels"] == 300
    with pytest.raises(SystemExit, match=r"holds a run with (labels=300|steps=600)"):
        run(command, tmp_path)


def test_locked_run_directory_is_rejected(tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(SystemExit, match="another run is using"):
        run("renew", tmp_path)


@pytest.mark.parametrize("command", ["renew", "reward", "ubp2"])
def test_help_and_invalid_overrides_do_not_import_torch(command):
    code = f"""
import contextlib, sys
from prefworld.trainers import {command}_command
for argument in "--help labls=3 labels=many preset=best teacher=me speed=warp model=big".split():
    sys.argv[1:] = [argument]
    with contextlib.suppress(SystemExit):
        {command}_command.main()
assert "torch" not in sys.modules
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert b"--cfg job" in process.stdout
