import json
import re
import runpy
import sys

import numpy as np
import pytest
from toys import ROOT, arguments, have_equal_weights, run

from prefworld.modules import load_policy
from prefworld.trainers import RepairRecipe


@pytest.fixture
def example(monkeypatch, tmp_path, capsys):
    """Runs an example in a temporary directory, and returns what it printed."""

    def start(name, *words):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *words])
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return start


def find_numbers(pattern, text):
    return [float(match) for match in re.findall(pattern, text)]


@pytest.mark.parametrize(
    ("name", "method"), [("renew_sokoban", "renew"), ("ubp2_metaworld", "ubp2")]
)
def test_a_main_example_trains_what_its_command_does(example, tmp_path, name, method):
    assert "Saved in" in example(name, *arguments(method, tmp_path / "example"))
    run(method, tmp_path / "command", "teacher=person" * (method == "renew"))
    models = {path.name for path in (tmp_path / "command").glob("*_model.pt")}
    assert "world_model.pt" in models
    assert all(
        have_equal_weights(tmp_path / "example" / x, tmp_path / "command" / x) for x in models
    )


def test_the_pebble_example_trains_what_its_command_does(example, tmp_path):
    early = "trainer.ask_from=160 trainer.ask_every=80 sac.agent.hidden=[8]"
    example("pebble", *arguments("ubp2", tmp_path / "example", early))
    run("ubp2", tmp_path / "command", f"method=pebble {early}")
    assert have_equal_weights(
        *(tmp_path / directory / "policy.pt" for directory in ("example", "command"))
    )


def test_a_script_gets_the_commands_result_from_the_recipe(example, tmp_path, monkeypatch):
    for_env, less = RepairRecipe.for_env, {"labels": 64, "pool": 500, "validation": 64}
    monkeypatch.setattr(RepairRecipe, "for_env", lambda env, **given: for_env(env, **given | less))
    example("from_recipe")
    words = "env=sliding5 pretrain.transitions=0 labels=64 pool=500 validation=64"
    run("renew", tmp_path / "command", words, quick=False)
    (script,) = tmp_path.glob("runs/*/world_model.pt")
    assert have_equal_weights(script, tmp_path / "command" / "world_model.pt")


def test_bare_loop(example):
    assert (
        find_numbers(r"([\d.]+)% of", example("bare_loop"))[-1] > 60
    )  # copying gets a third right


def test_custom_uncertainty(example):
    uniform, top_k = find_numbers(r"is ([\d.]+)", example("custom_uncertainty"))
    assert top_k > 1.08 * uniform


def test_custom_candidates(example):
    pretrained, repaired = find_numbers(r"([\d.]+)%", example("custom_candidates"))
    assert pretrained < 60 and repaired > 80


def test_own_env(example):
    small = "updates.batch_size=64 planner.horizon=3"
    printed = example("own_env", "device=cpu", "evaluations=1", *small.split())
    pretrained, repaired = find_numbers(r"'mse': ([\d.e-]+)", printed)
    assert repaired < pretrained / 10
    assert find_numbers(r"labels \| ([\d.]+)", printed)[0] >= 0.7


def test_own_model(example):
    network, adapter, distilled = find_numbers(r"([\d.]+)% exact", example("own_model"))
    assert network < 60 and adapter > 90 and distilled > 90


def test_own_data(example):
    pretrained, repaired = find_numbers(r"'mse': ([\d.e-]+)", example("own_data"))
    assert repaired < pretrained / 1.5


def test_learned_reward(example):
    random, sac = find_numbers(r"true reward ([\d.]+)", example("learned_reward"))
    assert random < 0.7 and sac > 0.85


def test_repair_exploitation(example, tmp_path):
    printed = example("repair_exploitation", "101", "5")
    real = {
        row.split("|")[1].split()[0]: float(row.split("|")[3]) for row in printed.splitlines()[2:-1]
    }
    assert real["pretrained"] < 0.8 < real["repaired,"] <= real["true"]
    assert (tmp_path / "runs" / "exploitation.gif").stat().st_size


def test_preferences_only(example):
    planner, random = find_numbers(r"': (\d+)", example("preferences_only"))
    assert planner >= 90 and random < 30


def test_reward_from_data(example):
    assert find_numbers(r"true reward: ([\d.]+)", example("reward_from_data"))[0] > 0.8


def test_offline_policy(example, tmp_path):
    rng = np.random.default_rng(0)
    arrays = {f"obs_{side}": rng.normal(size=(20, 5, 4)) for side in (1, 2)}
    arrays |= {f"action_{side}": rng.uniform(10, 20, (20, 5, 2)) for side in (1, 2)}
    np.savez(tmp_path / "pairs.npz", label=rng.integers(2, size=20), **arrays)
    output = example("offline_policy", "pairs.npz", "toys:Reach-v0", "--steps=5")
    assert -60 < find_numbers(r"episodes: (-[\d.]+)", output)[0] < 0
    assert load_policy(tmp_path).center.tolist() == pytest.approx([15, 15], abs=0.2)


def test_offline_maze(example, tmp_path):
    overrides = "labels=120 pretrain.fit.steps=200 repair.guard=0 output_dir=maze"
    example("offline_maze", *overrides.split())
    metrics = json.loads((tmp_path / "maze" / "metrics.json").read_text())
    success = metrics["real_success"]
    assert list(success) == ["pretrained", "pessimistic", "repaired", "true_dynamics"]
    assert metrics["labels"] == 120
    assert success["pretrained"] + 0.05 < success["repaired"] <= success["true_dynamics"]
    assert (tmp_path / "maze" / "paths.gif").stat().st_size


def test_memory(example):
    before, after, _, without_memory = find_numbers(r"\| ([\d.]+)", example("memory", "0", "200"))
    assert before < 0.85 and without_memory < 0.88 and after > 0.95


@pytest.mark.parametrize("name", ["door_key", "pixels"])
def test_minigrid_example_improves_on_its_pretraining(example, tmp_path, monkeypatch, name):
    monkeypatch.syspath_prepend(ROOT / "examples")
    overrides = "labels=48 env.survey=1500 validation=200 evaluations=1 output_dir=run "
    overrides += "pretrain.transitions=40 pretrain.fit.steps=60 repair.guard=0"
    example(name, *overrides.split())
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert metrics["final"]["exact_match"] > metrics["pretrained"]["exact_match"] + 0.05


def test_discrete_actions(example, tmp_path):
    overrides = "task=toys:Sign-v0 teacher=oracle selector.length=2 labels=120 discount=0.5 "
    overrides += "trainer.updates_per_decision=0.5"
    printed = example("discrete_actions", *arguments("ubp2", tmp_path, overrides))
    assert printed.rpartition("Gymnasium:")[2].split() == ["10.0"] * 5  # random actions get 5
