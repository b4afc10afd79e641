import subprocess
import sys
from functools import partial
from unittest.mock import patch

import pytest
import torch
from omegaconf import OmegaConf
from toys import COMMANDS, ROOT, run

from prefworld.envs import Game2048Env, MazeEnv, MountainCarEnv, PointMazeEnv
from prefworld.modules import EnsembleStd, MutualInformation
from prefworld.trainers import RepairRecipe, TaskRecipe, hardware

BUDGETS_AND_SPEEDS = {"labels", "steps", "trainer.steps", "speed"}
BUDGETS_AND_SPEEDS |= {
    f"{group}.speed"
    for group in (
        "updates",
        "trainer",
        "sac.updates",
        "pretrain.fit",
        "repair",
        "adapter.proxy_fit",
        "adapter.distillation",
    )
}
QUERY_SCHEDULE = {"trainer.ask_from", "trainer.ask_every"}
LABEL_COUNTS = (0, 1, 200, 2500, 1_000_000)
STEP_COUNTS = (1, 23_990, 24_000, 50_000, 100_000, 300_000, 1_000_000)


@pytest.fixture
def mock_hardware(monkeypatch):
    """Lets a recipe resolve for any device and budget without a GPU or a compiler."""
    monkeypatch.setattr(hardware, "select_device", lambda _: torch.device("cpu"))
    monkeypatch.setattr(hardware, "detect_fastest_speed", lambda _: "compile")


def find_changed_settings(recipe, reference):
    settings, reference_settings = recipe.settings, reference.settings
    assert settings.keys() == reference_settings.keys()
    return {key for key, value in settings.items() if value != reference_settings[key]}


def get_printed_config(capsys, command, overrides):
    with patch.object(sys, "argv", ["prefworld", *overrides.split(), "--cfg", "job"]):
        COMMANDS[command]()
    return OmegaConf.create(capsys.readouterr().out)


def test_repair_settings_depend_on_env_specs():
    car, game = (RepairRecipe.for_env(env()) for env in (MountainCarEnv, Game2048Env))
    assert (car.model, car.collector.candidates) == ("mlp", "bracketing")
    assert (game.models.tile_copy.window, game.collector.candidates) == (7, "drawn")
    assert isinstance({**car.collector}["estimator"], MutualInformation)


def test_user_settings_override_presets_and_propagate_to_linked_settings():
    estimator = EnsembleStd()
    recipe = TaskRecipe.for_task(
        "hammer", preset="paper", discount=0.5, selector={"recent": 7, "estimator": estimator}
    )
    assert (recipe.agent_loss.discount, recipe.selector.recent) == (0.5, 7)
    recipe.planner.horizon = 11
    recipe.steps = 123
    assert (recipe.trainer.steps, recipe.planner.horizon, recipe.agent.latent) == (123, 11, 512)
    assert {**recipe.selector}["estimator"] is estimator


@pytest.mark.parametrize("teacher", ["oracle", "person"])
@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("door-close", {}),
        ("door-open", {}),
        ("hammer", {}),
        ("Pendulum-v1", {}),
        ("door-close", {"device": "cuda"}),
        ("door-close", {"preset": "paper"}),
        ("push", {"method": "mbp"}),
        ("push", {"method": "pebble"}),
        ("push", {"method": "rune", "preset": "paper"}),
    ],
)
def test_task_budget_changes_only_speeds_and_query_schedule(mock_hardware, task, settings, teacher):
    settings = {"teacher": teacher, "device": "cpu"} | settings
    reference = TaskRecipe.for_task(task, **settings)
    budgets = [{"steps": count} for count in STEP_COUNTS]
    budgets += [{"labels": count} for count in LABEL_COUNTS]
    budgets += [{"steps": 1, "labels": 1}, {"steps": 1_000_000, "labels": 1_000_000}]
    for budget in budgets:
        recipe = TaskRecipe.for_task(task, **settings, **budget)
        assert budget.items() <= recipe.settings.items()
        assert find_changed_settings(recipe, reference) <= BUDGETS_AND_SPEEDS | QUERY_SCHEDULE
        assert recipe.presets == reference.presets


@pytest.mark.parametrize("teacher", ["oracle", "noisy", "person"])
@pytest.mark.parametrize(
    ("make_env", "settings"),
    [
        (partial(MazeEnv, 5), {}),
        (partial(MazeEnv, 5), {"preset": "paper"}),
        (Game2048Env, {}),
        (MountainCarEnv, {}),
        (PointMazeEnv, {"starts": "data"}),
    ],
    ids=["maze", "maze-paper", "2048", "mountaincar", "pointmaze-offline"],
)
def test_repair_budget_changes_only_speeds(mock_hardware, make_env, settings, teacher):
    env = make_env()
    reference = RepairRecipe.for_env(env, teacher=teacher, **settings)
    for label_count in LABEL_COUNTS:
        recipe = RepairRecipe.for_env(env, teacher=teacher, labels=label_count, **settings)
        assert recipe.labels == label_count
        assert find_changed_settings(recipe, reference) <= BUDGETS_AND_SPEEDS
        assert recipe.presets == reference.presets


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"planner": {"horizn": 3}}, "no setting planner.horizn"),
        ({"planner.horizon": 2.5}, "planner.horizon must be an integer"),
        ({"agent.hidden": 64}, "agent.hidden must be a list"),
        ({"preset": "best"}, "preset must be one of"),
        ({"size": "huge"}, "size must be one of"),
    ],
)
def test_invalid_setting_error_names_the_setting(settings, message):
    with pytest.raises(ValueError, match=message):
        TaskRecipe.for_task("hammer", **settings)


def test_cfg_flag_prints_resolved_and_user_defined_settings(capsys):
    config = get_printed_config(
        capsys, "ubp2", "method=rune preset=paper +my.rate=3 output_dir=x/${name}"
    )
    assert (config.trainer.ask_every, config.env.action_repeat, config.my.rate) == (10000, 2, 3)
    assert config.output_dir == "x/door-close-rune"
    assert get_printed_config(capsys, "renew", "env=2048").repair.batch_size == 128


def test_target_override_selects_the_estimator(tmp_path, monkeypatch):
    monkeypatch.setattr(EnsembleStd, "forward", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run("renew", tmp_path, "collector.estimator._target_=prefworld.modules.EnsembleStd")


def test_importing_trainers_does_not_import_hydra():
    code = "import sys, prefworld.trainers; assert 'hydra' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert len((ROOT / "examples" / "from_recipe.py").read_text().splitlines()) <= 30


@pytest.mark.parametrize(
    ("size", "width", "samples", "distances", "curiosity", "final_entropy_scale"),
    [
        ("small", 64, 32, 192, 0, 1),
        ("medium", 64, 32, 192, 1, 1),
        ("large", 128, 32, 192, 1, 0.2),
        ("full", 128, 64, 0, 1, 1),
    ],
)
@pytest.mark.parametrize("task", ["door-close", "hammer", "Pendulum-v1"])
def test_size_selects_the_components(
    task, size, width, samples, distances, curiosity, final_entropy_scale
):
    recipe = TaskRecipe.for_task(task, size=size, teacher="person", device="cpu", speed="eager")
    assert recipe.agent.hidden == [width, width]
    assert recipe.planner.samples == samples
    assert recipe.agent.distances == distances
    assert recipe.agent_loss.curiosity == curiosity
    assert recipe.agent_loss.final_entropy_scale == final_entropy_scale


@pytest.mark.parametrize(
    ("task", "settings", "expected"),
    [
        ("door-close", {}, "small"),
        ("Pendulum-v1", {}, "small"),
        ("hammer", {}, "full"),
        ("door-close", {"device": "cuda"}, "full"),
        ("door-close", {"agent.latent": 16}, "full"),
        ("door-close", {"method": "pebble"}, "full"),
        ("door-close", {"teacher": "person", "preset": "paper"}, "full"),
        ("door-close", {"teacher": "person", "device": "cuda"}, "small"),
        ("door-open", {"teacher": "person"}, "medium"),
        ("hammer", {"teacher": "person"}, "large"),
    ],
)
def test_default_size_depends_on_task_teacher_and_device(mock_hardware, task, settings, expected):
    assert TaskRecipe.for_task(task, **{"device": "cpu"} | settings).size == expected


@pytest.mark.parametrize(("task", "distances"), [("door-close", 192), ("Pendulum-v1", 0)])
def test_small_size_with_an_oracle_uses_a_linear_reward_only_on_meta_world(task, distances):
    assert TaskRecipe.for_task(task, size="small").agent.distances == distances


def test_user_setting_overrides_the_size_preset():
    recipe = TaskRecipe.for_task("door-close", size="small", agent_loss={"curiosity": 2})
    assert "small" in recipe.presets and recipe.agent_loss.curiosity == 2


def test_task_recipe_reports_presets_in_merge_order(mock_hardware):
    recipe = TaskRecipe.for_task("door-close", teacher="person", device="cpu")
    expected = ["human_feedback", "small", "cpu_planner", "cpu_networks", "linear_reward"]
    assert recipe.presets == expected

    recipe.size = "full"  # an assignment resolves the recipe again
    assert recipe.presets == ["human_feedback"] and recipe.agent.hidden == [128, 128]

    recipe = TaskRecipe.for_task("push", method="pebble", preset="paper", device="cuda")
    assert recipe.presets == ["accelerator", "paper", "model_free", "paper_model_free"]
    assert recipe.discount == 0.99  # paper_model_free overrides the 0.95 of paper


def test_repair_recipe_reports_presets_in_merge_order():
    assert RepairRecipe.for_env(MazeEnv(5)).presets == []
    recipe = RepairRecipe.for_env(MountainCarEnv(), teacher="person")
    assert recipe.presets == [
        "vector",
        "human_budget",
        "human_feedback",
        "human_feedback_vector",
        "adapter_vector",
        "label_noise",
    ]
    assert recipe.repair.batch_size == 64  # adapter_vector overrides the 256 of vector


@pytest.mark.parametrize(
    ("settings", "expected_batch_size"), [({}, 192), ({"queries_per_batch": 64}, 64)]
)
def test_paper_preset_takes_one_update_per_batch(settings, expected_batch_size):
    repair = RepairRecipe.for_env(MazeEnv(5), preset="paper", collector=settings).repair
    assert (repair.batch_size, repair.updates_per_label) == (
        expected_batch_size,
        1 / expected_batch_size,
    )
