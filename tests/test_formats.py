"""Files of format version 1 must load in every later release. Never regenerate them."""

import json
import shutil
import sys
from contextlib import closing

import pytest
import torch
from omegaconf import OmegaConf
from tensordict import TensorDict
from toys import COMMANDS, ROOT, run

from prefworld.data import PreferenceStore, import_labels
from prefworld.evaluation import Comparison
from prefworld.modules import load_policy, load_reward_model, load_world_model
from prefworld.teachers import HumanTeacher, Outcomes
from prefworld.trainers import RepairRecipe, TaskRecipe, load_records
from prefworld.trainers.runs.labels import export_run

V1 = ROOT / "tests" / "formats" / "v1"
OVERRIDES = {
    "renew": "env=mountaincar models.mlp.hidden=[4] labels=20",
    "ubp2": "agent.hidden=[4] steps=160 labels=4",
    "pebble": "method=pebble sac.agent.hidden=[4] trainer.ask_from=80",
}


@pytest.mark.parametrize(
    ("load", "name"),
    [
        (load_world_model, "renew/world_model.pt"),
        (load_world_model, "tile_copy.pt"),
        (load_world_model, "convnext.pt"),
        (load_world_model, "ubp2/world_model.pt"),
        (load_reward_model, "ubp2/reward_model.pt"),
        (load_policy, "ubp2/policy.pt"),
    ],
)
def test_stored_model_reproduces_its_outputs(load, name):
    case = torch.load(V1 / "outputs.pt")[name]
    torch.testing.assert_close(
        load(V1 / name)(TensorDict(case["inputs"]))[case["key"]], case["output"]
    )


def test_stored_labels_equal_their_exported_table():
    stored = PreferenceStore.load(V1 / "renew" / "labels.pt")
    table = import_labels(V1 / "table" / "labels.csv")
    assert len(stored) == 19 and (stored.pairs == table.pairs).all()


def test_label_database_can_be_exported(tmp_path):
    shutil.copy(V1 / "answers.sqlite", tmp_path)
    export_run(tmp_path, tmp_path / "labels.csv")
    assert import_labels(tmp_path / "labels.csv").pairs["label"].tolist() == [1, 0.5]


def test_human_teacher_loads_format_1_labels_as_preferences(tmp_path):
    shutil.copy(V1 / "answers.sqlite", tmp_path)
    with closing(HumanTeacher(tmp_path, Outcomes(lambda _: None))) as teacher:
        store = PreferenceStore()
        for labels in teacher.collect():
            store.add(labels)
        assert teacher.summary()["given"] == store.spent
    assert store.pairs["label"].tolist() == [1, 0.5] and not store.pairs["verdict"].any()


@pytest.mark.parametrize(
    ("name", "extra_overrides", "resumed_from"),
    [
        ("renew", "", "19 labels"),
        *((name, "steps=240", "160 steps") for name in ("ubp2", "pebble")),
    ],
)
def test_finished_run_resumes_with_a_larger_budget(
    tmp_path, capsys, name, extra_overrides, resumed_from
):
    shutil.copytree(V1 / name, tmp_path, dirs_exist_ok=True)
    command = "renew" if name == "renew" else "ubp2"
    assert run(command, tmp_path, f"{OVERRIDES[name]} labels=40 {extra_overrides}")["labels"] == 40
    assert f"Resumed from {resumed_from}" in capsys.readouterr().err


def test_stored_metrics_appear_in_a_report():
    assert "toys:Reach-v0 | 4 " in Comparison(load_records([V1 / "ubp2"])).tables()


@pytest.mark.parametrize(("name", "resumed_from"), [("renew", 64), ("ubp2", 300), ("mrn", 300)])
def test_interrupted_run_keeps_its_settings_when_defaults_change(
    tmp_path, monkeypatch, capsys, name, resumed_from
):
    def change_defaults(recipe_class, new_defaults):
        link_settings = recipe_class.link_settings

        def link_changed_settings(recipe):
            recipe.update(**new_defaults)
            link_settings(recipe)

        monkeypatch.setattr(recipe_class, "link_settings", link_changed_settings)

    change_defaults(RepairRecipe, {"repair.lr": 1.0, "models.mlp.members": 7})
    change_defaults(TaskRecipe, {"discount": 0.1, "agent.members": 7, "sac.agent.members": 7})
    shutil.copytree(V1 / "stopped", tmp_path / "runs")
    monkeypatch.chdir(tmp_path)
    arguments = json.loads((V1 / "stopped" / "commands.json").read_text())[name].split()
    monkeypatch.setattr(sys, "argv", ["prefworld", *arguments])
    COMMANDS["renew" if name == "renew" else "ubp2"]()

    assert f"Resumed from {resumed_from} " in capsys.readouterr().err
    (directory,) = (path.parent for path in tmp_path.glob("runs/*/metrics.json"))
    before = PreferenceStore.load(V1 / "stopped" / directory.name / "labels.pt")
    after = PreferenceStore.load(directory / "labels.pt")
    assert len(after) > len(before) > 0 and (after.pairs[: len(before)] == before.pairs).all()
    settings = OmegaConf.load(directory / "config.yaml")
    if name == "renew":
        assert settings.repair.lr == 0.01
    else:
        assert settings.discount == 0.97


def test_command_without_a_stored_override_starts_a_new_run(tmp_path, monkeypatch, capsys):
    shutil.copytree(V1 / "stopped", tmp_path / "runs")
    monkeypatch.chdir(tmp_path)
    arguments = json.loads((V1 / "stopped" / "commands.json").read_text())["renew"].split()
    arguments.remove("models.mlp.hidden=[4]")
    monkeypatch.setattr(sys, "argv", ["prefworld", *arguments])
    COMMANDS["renew"]()
    assert "Resumed" not in capsys.readouterr().err
    assert len(list(tmp_path.glob("runs/mountaincar-*"))) == 2
