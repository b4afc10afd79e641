"""Decides whether two commands are the same run, even if a release has changed the defaults."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from omegaconf import OmegaConf

from prefworld import modules
from prefworld.trainers.options import flatten_settings
from prefworld.trainers.recipe import Recipe
from prefworld.trainers.runs.inputs import TASK_SETTINGS, find_input_files, hash_inputs
from prefworld.trainers.runs.labels import CONFIG_FILE
from prefworld.trainers.runs.migrations import migrate_settings
from prefworld.trainers.user_models import hash_weights, load_user_model

ORIGIN_FILE = "origin.json"
FORMAT_VERSION = 3
BUDGET_SETTINGS = ("labels", "steps", "trainer.steps")  # may increase when a run is resumed
RESULT_INDEPENDENT_SETTINGS = {  # in addition to each component's speed
    "checkpoint_seconds",
    "human",
    "logger",
    "long_run",
    "output_dir",
    "relabel",
    "root",
    "threads",
    "video",
    "vlm",  # except its model
    "world",
}


def select_result_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the dotted ``settings`` that affect a run's result."""
    selected = {
        key: value
        for key, value in settings.items()
        if key.split(".")[0] not in RESULT_INDEPENDENT_SETTINGS and key.split(".")[-1] != "speed"
    }
    if settings.get("vlm.model"):
        selected["vlm.model"] = settings["vlm.model"]
    return selected


def hash_settings(settings: Mapping[str, Any]) -> str:
    """Return six hex digits of the hash of the JSON-serialisable ``settings``."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:6]


class RunFingerprint(NamedTuple):
    """The settings and inputs that determine a run's result.

    Attributes:
        settings: the settings that affect the result, by their dotted names.
        given: the names of those that the user gave.
        inputs: hashes of the script, and of the files and code that settings name.
        digest: the hash of the settings as they were stored, before any migration.
        config_mtime: the config's modification time, for a directory without input hashes.
    """

    settings: dict[str, Any]
    given: list[str]
    inputs: dict[str, str]
    digest: str
    config_mtime: float | None = None

    @classmethod
    def from_recipe(cls, recipe: Recipe, script_hash: str) -> Self:
        """Fingerprint ``recipe``. An empty ``script_hash`` means that there is no user script."""
        settings = select_result_settings(recipe.settings)
        inputs = hash_inputs(settings)
        if getattr(recipe, "has_user_model", False):
            inputs["the model's weights"] = hash_weights(load_user_model(vars(recipe)["model"]))
        if script_hash:
            inputs["the script"] = script_hash
        given = list(select_result_settings(recipe.given))
        return cls(settings, given, inputs, hash_settings(settings))

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read the fingerprint of the run in ``directory``, migrated to the current format."""
        config = directory / CONFIG_FILE
        settings = select_result_settings(dict(flatten_settings(OmegaConf.load(config))))
        digest = hash_settings(settings)
        if not (directory / ORIGIN_FILE).exists():  # format 1
            return cls(*migrate_settings(settings, None), {}, digest, config.stat().st_mtime)
        saved = json.loads((directory / ORIGIN_FILE).read_bytes())
        if saved["version"] > FORMAT_VERSION:
            raise ValueError(f"{directory} has format {saved['version']}: upgrade prefworld")
        if saved["version"] < FORMAT_VERSION:
            return cls(*migrate_settings(settings, saved["given"]), saved["inputs"], digest)
        return cls(settings, saved["given"], saved["inputs"], digest)

    def to_json(self) -> str:
        """Return the contents of ``origin.json``."""
        saved = {"version": FORMAT_VERSION, "given": self.given, "inputs": self.inputs}
        return json.dumps(saved, indent=2) + "\n"

    def find_changed_input(self, new: Self) -> str | None:
        """Return the name of the first input whose content differs in ``new``, or None."""
        if self.config_mtime is None:
            for key in self.inputs | new.inputs:
                if self.inputs.get(key) != new.inputs.get(key):
                    return key
        else:
            for key, files in find_input_files(new.settings).items():
                if any(file.stat().st_mtime > self.config_mtime for file in files):
                    return key
        return None

    def find_conflict(self, new: Self, *, allow_larger_budget: bool) -> str | None:
        """Describe the first setting that prevents resuming this run, or return None.

        Only the device, the task and the settings given to either command can conflict.

        Args:
            new: the fingerprint of the resuming command.
            allow_larger_budget: whether ``new`` may increase ``labels`` and ``steps``.
        """
        for key in dict.fromkeys([*self.given, *new.given, "device", *TASK_SETTINGS]):
            old_value, new_value = self.settings.get(key), new.settings.get(key)
            is_larger_budget = key in BUDGET_SETTINGS and (new_value or 0) > (old_value or 0)
            if old_value != new_value and not (allow_larger_budget and is_larger_budget):
                return f"{key}={old_value}, not {new_value}"
        return None

    def get_resumed_settings(self, new: Self) -> dict[str, Any]:
        """Return this run's derived settings, which stay in effect when ``new`` resumes it.

        Raises:
            ValueError: if a stored setting names code that is neither built in nor in ``new``.
        """
        valid_names = {key.removesuffix("._target_") for key in new.settings}
        excluded_names = set(self.given)
        if "steps" in new.given and new.settings["steps"] != self.settings.get("steps"):
            excluded_names.add("trainer.steps")
        settings = {
            key: value
            for key, value in self.settings.items()
            if key.removesuffix("._target_") in valid_names and key not in excluded_names
        }
        for key, value in settings.items():
            is_given = value == new.settings.get(key) and key in new.given
            names_code = key.endswith("_target_") or str(value).startswith("call:")
            if names_code and not (is_given or _is_builtin_component(value)):
                raise ValueError(
                    f"the run's {CONFIG_FILE} has {key}={value}, which the command does not name: "
                    "a file cannot choose code, so add that override if you trust it"
                )
        return settings


def _is_builtin_component(target: object) -> bool:
    """Whether ``target`` names a built-in estimator, or ``for_env`` of a built-in world model."""
    match = re.fullmatch(r"prefworld\.modules\.(\w+)(\.for_env)?", str(target))
    if not match or match[1] not in modules.__all__:
        return False
    component = getattr(modules, match[1])
    base = modules.WorldModel if match[2] else modules.UncertaintyEstimator
    return isinstance(component, type) and issubclass(component, base)
