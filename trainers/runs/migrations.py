"""Migrates the settings of a run directory from an earlier format to the current one.

A resumed run rewrites its settings in the current format, so each is migrated once.
"""

from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from prefworld.trainers.options import flatten_settings

RENAMED_IN_FORMAT_3 = {
    "kind": "observation_type",
    "chance": "stochastic",
    "coded": "tokenized",
    "box": "bounded",
    "models.tile_copy.glances": "models.tile_copy.num_heads",
    "models.tile_pointer.glances": "models.tile_pointer.num_heads",
    "models.mixed.glances": "models.mixed.num_heads",
    "agent.rounding": "agent.abs_smoothing",
    "agent_loss.cooling": "agent_loss.final_entropy_scale",
    "selector.dull": "selector.low_motion_quantile",
    "trainer.finalists": "trainer.num_policy_checkpoints",
}
REMOVED_IN_FORMAT_3 = ("repair.prefetch", "selector.rematch")
# Format 2 ignored the recorded estimator for these candidates, and used the equivalent of these.
BUILT_IN_ESTIMATORS = {"probing": "FeasibilityInformation", "switching": "Doubt"}
# Formats 1 and 2 predate these settings, whose defaults would change a resumed repair.
IMPLIED_BY_FORMAT_2_REPAIR = {
    "adapt": False,
    "pretrain.rollout_length": 9,
    "repair.min_warmup_updates": 0,
    "repair.progress_queries": 0,
}
# Format 1 predates these settings, on which the meaning of its weights and labels depends.
IMPLIED_BY_FORMAT_1: dict[str, dict[str, Any]] = {
    "renew": {
        "stochastic": False,
        "verdicts": False,
        "models.convnext.as_coded": False,
        "models.tile_copy.mirrored": False,
    },
    "tasks": {"agent.channels_first": False, "agent.distances": 0},
}


def migrate_settings(
    settings: dict[str, Any], given: list[str] | None
) -> tuple[dict[str, Any], list[str]]:
    """Convert the settings and the given names of a run from format 1 or 2 to format 3.

    Args:
        settings: the stored settings, by their dotted names.
        given: the names that the user gave. Format 1 did not record them, and has None.
    """
    pipeline = "tasks" if "task" in settings else "renew"
    if given is None:
        given = _infer_given_names(settings, pipeline)
    settings = {
        RENAMED_IN_FORMAT_3.get(key, key): value
        for key, value in settings.items()
        if key not in REMOVED_IN_FORMAT_3
    }
    given = [RENAMED_IN_FORMAT_3.get(key, key) for key in given if key not in REMOVED_IN_FORMAT_3]
    if "clip_length" not in settings:  # prefworld-reward has no directories of format 1
        settings = IMPLIED_BY_FORMAT_1[pipeline] | settings
    if "repair.lr" in settings:
        settings |= IMPLIED_BY_FORMAT_2_REPAIR
    estimator = BUILT_IN_ESTIMATORS.get(settings.get("collector.candidates", ""))
    if estimator and "collector.estimator._target_" not in given:
        settings["collector.estimator._target_"] = f"prefworld.modules.{estimator}"
    return settings, given


def _infer_given_names(settings: dict[str, Any], pipeline: str) -> list[str]:
    """Return the names whose values differ from those that release 0.1.0 would have derived."""
    layers: Any = OmegaConf.to_container(OmegaConf.load(Path(__file__).with_name("format_1.yaml")))
    defaults: dict[str, Any] = {}
    for layer in layers[pipeline]:
        if all(settings.get(key) in values for key, values in layer.get("when", {}).items()):
            defaults.update(flatten_settings(layer["set"]))
    interpolations = {
        key: value[2:-1] for key, value in defaults.items() if str(value).startswith("${")
    }
    defaults |= {key: settings.get(source) for key, source in interpolations.items()}
    return [key for key, value in settings.items() if defaults.get(key, ...) != value]
