"""User-supplied text is passed on verbatim, and stored files cannot select code to run."""

import shutil
import sys

import pytest
import torch
from omegaconf import OmegaConf
from PIL import Image
from toys import COMMANDS, ROOT

from prefworld.envs import MountainCarEnv
from prefworld.evaluation import plot_predictions
from prefworld.trainers import RepairRecipe, TaskRecipe
from prefworld.trainers.runs.fingerprint import RunFingerprint


@pytest.mark.parametrize(
    "text",
    ["données/été.npz", "log (2).npz", "a[1].npz", "[draft]", "Go left, then right; it's \\o/"],
)
def test_path_or_description_reaches_the_recipe_as_typed(monkeypatch, capsys, text):
    overrides = [f"data={text}", f"human.description={text}", "--cfg", "job"]
    monkeypatch.setattr(sys, "argv", ["prefworld", *overrides])
    COMMANDS["reward"]()
    settings = OmegaConf.create(capsys.readouterr().out)
    assert settings.data == settings.human.description == text


def test_parse_error_names_the_override(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["prefworld", "étapes=3"])
    with pytest.raises(SystemExit, match="cannot parse the override 'étapes=3'"):
        COMMANDS["ubp2"]()


def test_action_name_is_not_parsed_as_mathtext(tmp_path):
    grids = torch.zeros(1, 2, 2, dtype=torch.long)
    names, path = [r"pay $5_$ or $\oops$"], tmp_path / "picture.png"
    plot_predictions(
        path, lambda _: Image.new("RGB", (8, 8)), grids, names, grids, {names[0]: grids}
    )
    assert Image.open(path).width > 0


def test_misspelt_recipe_attribute_is_rejected():
    recipe = RepairRecipe.for_env(MountainCarEnv())
    for owner, name, value in (
        (recipe, "lables", 5),
        (recipe.repair, "lrr", 1),
        (recipe, "loss", {"tie": 1}),
    ):
        with pytest.raises(
            ValueError, match=r"has no setting .*the nearest are \[.*(labels|lr|ties)"
        ):
            setattr(owner, name, value)
    recipe.labels, recipe.repair.lr = 5, 1.0
    assert (recipe.labels, recipe.repair.lr) == (5, 1)


@pytest.mark.parametrize(
    "target", ["os.getcwd", "prefworld.modules.load_policy", "prefworld.modules.files.os.getcwd"]
)
def test_stored_config_cannot_name_a_function_to_call(tmp_path, monkeypatch, target):
    source = ROOT / "tests" / "formats" / "v2" / "stopped"
    directory = shutil.copytree(next(source.glob("mountaincar*")), tmp_path / "run")
    config = OmegaConf.load(directory / "config.yaml")
    config.collector.estimator._target_ = target
    OmegaConf.save(config, directory / "config.yaml")
    command = OmegaConf.load(source / "commands.json").vector.split()
    monkeypatch.setattr(sys, "argv", ["prefworld", *command, f"output_dir={directory}"])
    with pytest.raises(SystemExit, match="a file cannot choose code"):
        COMMANDS["renew"]()


def test_stored_config_cannot_replace_the_default_task():
    command = RunFingerprint.from_recipe(TaskRecipe().resolve({}), "")
    stored = command._replace(settings=command.settings | {"task": "call:os.getcwd"})
    conflict = stored.find_conflict(command, allow_larger_budget=True)
    assert conflict == "task=call:os.getcwd, not door-close"
