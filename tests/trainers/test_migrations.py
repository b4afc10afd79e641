"""Settings of formats 1 and 2 are migrated to the current names and meanings."""

import json

import pytest
from omegaconf import OmegaConf

from prefworld.trainers import RepairRecipe, TaskRecipe
from prefworld.trainers.runs.fingerprint import RunFingerprint, hash_settings
from prefworld.trainers.runs.migrations import RENAMED_IN_FORMAT_3, migrate_settings

ESTIMATOR = "collector.estimator._target_"


def test_format_2_repair_names_are_migrated_in_settings_and_given_names():
    stored = {
        "kind": "vector",
        "chance": True,
        "coded": True,
        "box": False,
        "verdicts": True,
        "models.tile_copy.glances": 4,
        "models.tile_copy.mirrored": True,
        "models.tile_pointer.glances": 5,
        "models.mixed.glances": 6,
        "models.convnext.as_coded": True,
        "repair.prefetch": True,
        "repair.lr": 0.5,
    }
    settings, given = migrate_settings(stored, ["chance", "repair.prefetch", "repair.lr"])
    assert settings == {
        "observation_type": "vector",
        "stochastic": True,
        "tokenized": True,
        "bounded": False,
        "verdicts": True,
        "models.tile_copy.num_heads": 4,
        "models.tile_copy.mirrored": True,
        "models.tile_pointer.num_heads": 5,
        "models.mixed.num_heads": 6,
        "models.convnext.as_coded": True,
        "repair.lr": 0.5,
        "adapt": False,
        "pretrain.rollout_length": 9,
        "repair.min_warmup_updates": 0,
        "repair.progress_queries": 0,
    }
    assert given == ["stochastic", "repair.lr"]


def test_format_2_task_names_are_migrated_in_settings_and_given_names():
    stored = {
        "task": "hammer",
        "agent.channels_first": None,
        "agent.distances": 192,
        "agent.rounding": 2,
        "agent_loss.cooling": 0.2,
        "selector.dull": 0.4,
        "selector.rematch": True,
        "trainer.finalists": 3,
    }
    settings, given = migrate_settings(stored, ["task", "selector.dull"])
    assert settings == {
        "task": "hammer",
        "agent.channels_first": None,
        "agent.distances": 192,
        "agent.abs_smoothing": 2,
        "agent_loss.final_entropy_scale": 0.2,
        "selector.low_motion_quantile": 0.4,
        "trainer.num_policy_checkpoints": 3,
    }
    assert given == ["task", "selector.low_motion_quantile"]


def test_reward_settings_gain_no_repair_settings():
    settings, _ = migrate_settings({"clip_length": 5, "selector.dull": 0.5}, [])
    assert settings == {"clip_length": 5, "selector.low_motion_quantile": 0.5}


def test_renames_map_removed_names_to_existing_settings():
    names = RepairRecipe().settings.keys() | TaskRecipe().settings.keys()
    assert names >= set(RENAMED_IN_FORMAT_3.values())
    assert names.isdisjoint(RENAMED_IN_FORMAT_3)


@pytest.mark.parametrize(
    ("candidates", "given", "expected"),
    [
        ("probing", [], "FeasibilityInformation"),
        ("switching", [], "Doubt"),
        ("probing", [ESTIMATOR], "MutualInformation"),
        ("bracketing", [], "MutualInformation"),
    ],
)
def test_ignored_estimator_is_replaced_unless_the_user_gave_it(candidates, given, expected):
    stored = {"collector.candidates": candidates, ESTIMATOR: "prefworld.modules.MutualInformation"}
    settings, _ = migrate_settings(stored, given)
    assert settings[ESTIMATOR] == f"prefworld.modules.{expected}"


def test_format_1_gains_the_settings_that_it_implied():
    repair_settings, _ = migrate_settings({"kind": "grid"}, None)
    assert repair_settings == {
        "observation_type": "grid",
        "stochastic": False,
        "verdicts": False,
        "models.convnext.as_coded": False,
        "models.tile_copy.mirrored": False,
    }
    task_settings, _ = migrate_settings({"task": "hammer"}, None)
    assert task_settings == {"task": "hammer", "agent.channels_first": False, "agent.distances": 0}


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ({"labels": 1600, "models.tile_copy.glances": 8}, []),
        ({"labels": 20, "models.tile_copy.glances": 4}, ["labels", "models.tile_copy.num_heads"]),
        # A default may depend on another setting.
        ({"kind": "vector", "model": "mlp"}, ["observation_type"]),
        ({"kind": "grid", "model": "mlp"}, ["observation_type", "model"]),
        ({"task": "hammer", "labels": 10_000}, ["task"]),
        ({"task": "hammer", "labels": 500}, ["task", "labels"]),
        # A default may be a copy of another setting.
        ({"task": "push", "steps": 9, "trainer.steps": 9}, ["task", "steps"]),
        ({"task": "push", "steps": 30_000, "trainer.steps": 9}, ["task", "trainer.steps"]),
    ],
)
def test_format_1_given_names_are_those_that_differ_from_its_defaults(stored, expected):
    _, given = migrate_settings(stored, None)
    assert given == expected


def test_migration_does_not_modify_its_arguments():
    stored, given = {"kind": "vector", "collector.candidates": "probing"}, ["kind"]
    migrate_settings(stored, given)
    assert stored == {"kind": "vector", "collector.candidates": "probing"} and given == ["kind"]


def write_run_directory(directory, version):
    OmegaConf.save({"task": "push", "selector": {"dull": 0.4}}, directory / "config.yaml")
    if version > 1:
        origin = {"version": version, "given": ["task", "selector.dull"], "inputs": {}}
        (directory / "origin.json").write_text(json.dumps(origin))


@pytest.mark.parametrize("version", [1, 2])
def test_fingerprint_is_migrated_on_read_and_keeps_its_stored_digest(tmp_path, version):
    write_run_directory(tmp_path, version)
    fingerprint = RunFingerprint.read(tmp_path)
    assert fingerprint.settings["selector.low_motion_quantile"] == 0.4
    assert fingerprint.given == ["task", "selector.low_motion_quantile"]
    assert fingerprint.digest == hash_settings({"task": "push", "selector.dull": 0.4})


def test_newer_format_is_rejected(tmp_path):
    write_run_directory(tmp_path, 99)
    with pytest.raises(ValueError, match="has format 99: upgrade prefworld"):
        RunFingerprint.read(tmp_path)
