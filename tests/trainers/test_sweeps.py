import os
import subprocess
import sys
from unittest.mock import patch

import matplotlib
import pytest
from toys import COMMANDS, QUICK, ROOT, run

from prefworld.trainers import Run, load_records
from prefworld.trainers.commands import report_command
from prefworld.trainers.runs.records import append_records, make_arm_names

TINY_OVERRIDES = [*QUICK["ubp2"].split(), "steps=160", "labels=8"]


def run_sweep(*arguments):
    with patch.object(sys, "argv", ["prefworld", "-m", *TINY_OVERRIDES, *arguments]):
        COMMANDS["ubp2"]()


def run_report(*arguments):
    with patch.object(sys, "argv", ["prefworld-report", *map(str, arguments)]):
        report_command.main()


def test_repeated_sweep_skips_finished_runs_and_resumes_failed_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    arguments, finish = ["method=ubp2,mbp", "seed=0,1"], Run.finish

    def fail_once(self, *arguments):
        if (self.recipe.method, self.recipe.seed) == ("ubp2", 1):
            raise OSError("node failure")
        finish(self, *arguments)

    with patch.object(Run, "finish", fail_once), pytest.raises(SystemExit, match="node failure"):
        run_sweep(*arguments)
    assert "ubp2-seed1" in capsys.readouterr().err.split("Failed ")[1].splitlines()[0]
    assert len(load_records(["runs"])) == 3 and "has not finished" in capsys.readouterr().err

    run_sweep(*arguments)
    output = capsys.readouterr()
    assert output.out.count("Skipped") == 3 and output.err.count("Resumed from 160 steps") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]

    run_report("runs", "--keep", "kept.jsonl")
    run_report("runs", "--keep", "kept.jsonl")
    tables = (tmp_path / "runs" / "report.md").read_text()
    assert "p against ubp2" in tables and "(n = 2)" in tables
    assert load_records(["kept.jsonl"]) == load_records(["runs"])
    assert (tmp_path / "runs" / "report.png").stat().st_size

    run_report("kept.jsonl", "--by-return")
    returns = [run["final"]["return"] for run in load_records(["runs"]) if run["arm"] == "mbp"]
    assert f"| {sum(returns) / 2:.4g} ± " in capsys.readouterr().out


def test_saved_records_are_deduplicated_and_renamed_on_load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, lr in enumerate((0.1, 0.2)):
        run("ubp2", f"runs/{seed}", f"steps=8 seed={seed} updates.lr={lr}")
        run_report(f"runs/{seed}", "--keep", "kept.jsonl")
    run_report("runs", "--keep", "kept.jsonl")
    assert len((tmp_path / "kept.jsonl").read_text().splitlines()) == 2
    arms = [record["arm"] for record in load_records(["kept.jsonl", "runs"])]
    assert arms == ["ubp2 updates.lr=0.1", "ubp2 updates.lr=0.2"]


def test_extended_but_unfinished_run_is_excluded(tmp_path):
    run("ubp2", tmp_path, "steps=8")
    with patch.object(Run, "finish", side_effect=OSError), pytest.raises(SystemExit):
        run("ubp2", tmp_path, "steps=16")
    assert load_records([tmp_path]) == []


def test_task_without_success_flag_is_reported_by_return(tmp_path, capsys):
    assert "success" not in run("ubp2", tmp_path, "task=Pendulum-v1 steps=8")["final"]
    run_report(tmp_path, "--out", tmp_path / "report")
    output = capsys.readouterr().out
    assert "final return" in output and "never" not in output


def test_sweep_rejects_shared_output_directory(tmp_path):
    with pytest.raises(SystemExit, match="cannot share an output_dir"):
        run_sweep("seed=0,1", f"root={tmp_path}", f"output_dir={tmp_path}/one")


@pytest.fixture(scope="module")
def single_run_return(tmp_path_factory):
    directory = tmp_path_factory.mktemp("single_run")
    return run("ubp2", directory, "steps=160 labels=8 seed=1")["final"]["return"]


@pytest.mark.parametrize(
    ("package", "launcher"),
    [
        ("joblib", "joblib hydra.launcher.n_jobs=2"),
        ("submitit", "submitit_local"),
        ("ray", "ray +hydra.launcher.ray.init={num_cpus:1,include_dashboard:false}"),
    ],
    ids=["joblib", "submitit", "ray"],
)
def test_launcher_reproduces_single_run(tmp_path, single_run_return, package, launcher):
    pytest.importorskip(f"hydra_plugins.hydra_{package}_launcher")
    code = "from prefworld.trainers.commands.ubp2_command import main; main()"
    arguments = ["-m", *TINY_OVERRIDES, "seed=0,1", *f"hydra/launcher={launcher}".split()]
    paths = os.pathsep.join([str(ROOT / "tests"), *sys.path])
    # Without this file in its home directory, Ray queries cloud metadata servers when it starts.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    environment = os.environ | {
        "PYTHONPATH": paths,
        "RAY_USAGE_STATS_ENABLED": "0",
        "HOME": str(tmp_path),
        "MPLCONFIGDIR": matplotlib.get_cachedir(),
    }
    command = [sys.executable, "-c", code, *arguments]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    records = {record["seed"]: record for record in load_records([tmp_path / "runs"])}
    assert records[1]["final"]["return"] == pytest.approx(single_run_return, rel=1e-4)
    assert records[0]["final"]["return"] != records[1]["final"]["return"]


def test_arms_are_named_by_the_fewest_settings_that_differ():
    base = {"task": "a", "seed": 0, "method": "ubp2", "preset": "default", "lr": 1, "labels": 5}
    runs = [base, base | {"seed": 1}, base | {"task": "b", "labels": 9}]
    assert set(make_arm_names(runs)) == {"ubp2"}
    assert make_arm_names([base, base | {"lr": 2}]) == ["ubp2 lr=1", "ubp2 lr=2"]
    assert make_arm_names([base, base | {"preset": "paper", "lr": 2}])[1] == "ubp2 preset=paper"


def test_result_file_accepts_bom_crlf_and_blank_lines(tmp_path):
    source = ROOT / "benchmarks" / "results" / "sokoban.jsonl"
    saved = tmp_path / "saved.jsonl"
    saved.write_bytes(b"\xef\xbb\xbf" + source.read_bytes().strip().replace(b"\n", b"\r\n\r\n"))
    first, *_ = records = load_records([source])
    assert load_records([saved]) == records
    append_records(saved, [first, first | {"seed": 9}])
    assert load_records([saved]) == [*records, first | {"seed": 9}]


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "no finished run"), ("{}", "line 1 of"), ("\nseed,score", "line 2 of")],
)
def test_invalid_result_file_error_names_the_cause(tmp_path, text, message):
    (tmp_path / "bad.jsonl").write_text(text)
    with pytest.raises(SystemExit, match=message):
        run_report(tmp_path / "bad.jsonl")


def test_curves_are_logged_to_tensorboard(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    curve = run("ubp2", tmp_path, "logger=tensorboard evaluations=2")["curve"]
    logged = events.EventAccumulator(str(next(tmp_path.rglob("events.*")))).Reload()
    assert [[point.step, point.value] for point in logged.Scalars("success")] == curve


def test_curves_are_logged_to_one_wandb_run_across_resumptions(tmp_path, monkeypatch):
    wandb = pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    run("ubp2", tmp_path, "logger=wandb")
    assert wandb.run is None  # otherwise the next run of a sweep would log to this one
    wandb.teardown()
    assert b"held_out_accuracy" in next(tmp_path.rglob("*.wandb")).read_bytes()
    run("ubp2", tmp_path, "logger=wandb steps=440")
    wandb.teardown()
    logs = list(tmp_path.rglob("*.wandb"))
    assert len(logs) == 2 and len({log.name for log in logs}) == 1  # the file name is the run id
