"""Builds a recipe from Hydra overrides. Hydra knows the names, and the recipe sets the values."""

import re
from typing import TYPE_CHECKING, Any

from hydra.core.config_store import ConfigStore
from omegaconf import MISSING, DictConfig, OmegaConf

from prefworld.envs import NAMED_ENVS
from prefworld.trainers.options import flatten_settings, instantiate_target, nest_settings
from prefworld.trainers.recipe import Recipe
from prefworld.trainers.repair.recipe import RepairRecipe, describe_env
from prefworld.trainers.rewards.recipe import RewardRecipe
from prefworld.trainers.tasks.recipe import TaskRecipe

if TYPE_CHECKING:
    from prefworld.envs import MarkovEnv

RECIPES = {"renew": RepairRecipe, "reward": RewardRecipe, "ubp2": TaskRecipe}
HYDRA_SETTINGS = {  # Run manages the output directory, so Hydra creates none
    "output_subdir": None,
    "run": {"dir": "."},
    "sweep": {"dir": "${root}", "subdir": "."},
}


def register_configs(pipeline: str) -> None:
    """Register the Hydra config of ``pipeline``, in which settings default to ``MISSING``."""
    store, defaults = ConfigStore.instance(), RECIPES[pipeline]().settings
    for name, env in NAMED_ENVS.items():
        # The recipe derives a Gymnasium env's name from its task.
        name_setting = {} if name == "gymnasium" else {"name": name}
        store.store(name, name_setting | {"env": env}, group="env", package="_global_")
    hydra_visible_defaults = {key: defaults[key] for key in ("root", "output_dir", "seed")}
    defaults_list: list[Any] = ["_self_", {"env": "sokoban"}] if pipeline == "renew" else ["_self_"]
    defaults_list += [{f"override hydra/{log}_logging": "none"} for log in ("hydra", "job")]
    names = nest_settings(dict.fromkeys(defaults, MISSING) | hydra_visible_defaults)
    store.store(
        pipeline, OmegaConf.merge(names, {"defaults": defaults_list, "hydra": HYDRA_SETTINGS})
    )


def expand_env_override(argument: str) -> list[str]:
    """Rewrite ``argument`` if it is an ``env=`` override that names no config of the env group."""
    key, _, name = argument.partition("=")
    if key == "env" and re.search(r":|-v\d+$", name):
        return ["env=gymnasium", f"env.task={name}"]
    if argument == "env=2048":  # Hydra would parse the name as an integer
        return ["env='2048'"]
    return [argument]


def build_env(config: DictConfig) -> MarkovEnv:
    """Instantiate ``config.env``. With ``env=none``, the specs are inferred from the data set."""
    from prefworld.data import load_transitions  # deferred: imports torch

    source = OmegaConf.select(config, "pretrain.data")
    reader = {key: value for key, value in flatten_settings(config.reader) if value != MISSING}
    if config.env._target_ == NAMED_ENVS["none"]["_target_"]:
        if not source:
            raise ValueError("env=none requires offline transitions: set pretrain.data=<file>")
        return instantiate_target(
            config.env, load_transitions(str(source), **reader), seed=config.seed
        )
    env = instantiate_target(config.env, seed=config.seed)
    if source and getattr(env, "code_table", None):
        # Loading adds the data set's tiles to the env, which must happen before a model is built.
        load_transitions(str(source), env, **reader)
    return env


def validate_config(pipeline: str, config: DictConfig) -> None:
    """Raise for a value of the wrong type or an unknown choice, without importing torch."""
    given = {
        key: value
        for key, value in flatten_settings(config)
        if value != MISSING and "${" not in str(value)
    }
    recipe = RECIPES[pipeline]()
    recipe.update(**given)
    recipe.check()


def build_recipe(pipeline: str, config: DictConfig) -> tuple[Recipe, MarkovEnv | None]:
    """Return the recipe of ``pipeline`` resolved with ``config``, and the env if it has one."""
    recipe, env, env_settings = RECIPES[pipeline](), None, {}
    if pipeline == "renew":
        env = build_env(config)
        env_settings = describe_env(env)
    given = {key: value for key, value in flatten_settings(config) if value != MISSING}
    interpolated_keys = [key for key, value in given.items() if "${" in str(value)]
    recipe.resolve(
        env_settings | {key: value for key, value in given.items() if key not in interpolated_keys}
    )
    if interpolated_keys:  # an interpolation may refer to a derived setting
        merged = OmegaConf.merge(nest_settings(recipe.settings), config)
        OmegaConf.resolve(merged)
        recipe.resolve(
            env_settings | {key: value for key, value in flatten_settings(merged) if key in given}
        )
    return recipe, env
