"""Translates stored labels and models to the tile codes of a run's env."""

from pathlib import Path
from typing import Any

import torch

from prefworld.data import PreferenceStore
from prefworld.envs import GymnasiumWorld, MarkovEnv, RecordedWorld
from prefworld.modules.code_table import MAX_CODES, CodeTable
from prefworld.modules.states import mask_excluded_states
from prefworld.trainers.runs.labels import read_config

LEGACY_RECORDED_WORLD = "RecordedWorld"  # a store's world when it has no data set hash


def translate_labels(store: PreferenceStore, source: Path, env: MarkovEnv) -> None:
    """Translate labels in place to the tile codes of ``env``.

    Args:
        store: the labels.
        source: the file or run directory from which they were loaded.
        env: the target env. Any tile that it lacks is added to it.
    """
    if env.code_table is None or not store.asked:
        return
    if store.code_table is None:
        store.code_table = recover_code_table(source, env)
        if store.held_out is not None:
            store.held_out.code_table = store.code_table
    if store.code_table is not None:
        env.add_tiles(store.code_table)
    elif (
        isinstance(env, GymnasiumWorld)
        and env.was_surveyed(_get_start_observations(store)).float().mean() < 0.5
    ):
        raise ValueError(
            f"{source} has no code table, and most of its states are not in this survey: "
            "give the env.survey of its run, or give that run's directory as stored_labels"
        )
    store.translate_codes(env.code_table)


def translate_model(model: Any, source: Path, env: MarkovEnv) -> Any:
    """Return ``model`` if its tile codes match those of ``env``, and else a translated copy.

    Args:
        model: a loaded world model.
        source: the file from which it was loaded.
        env: the target env.
    """
    if (target := env.code_table) is None:
        return model
    table = model.code_table or recover_code_table(source, env) or target
    actions_match = _is_prefix(target.actions, table.actions)
    # The model's table may have more codes than occur in this data set.
    tiles_match = isinstance(env, RecordedWorld) and _is_prefix(target.tiles, table.tiles)
    if table == target or (actions_match and tiles_match):
        model.code_table = model.code_table or target
        return model
    if not (actions_match and getattr(model, "tile_axes", None)):
        raise ValueError(
            f"{source} numbers its tiles or actions differently from this env, and a "
            f"{type(model).__name__} cannot be renumbered: keep its env.survey and data, or leave "
            "out model= and start from its run's stored_labels"
        )
    model.code_table = table
    return model.translate_tiles(env)


def recover_code_table(source: Path, env: MarkovEnv) -> CodeTable | None:
    """Reconstruct the code table of a ``source`` that has none, or return None if it is unknown."""
    if isinstance(env, RecordedWorld):  # such a file uses the data set's raw values as codes
        assert env.code_table is not None
        tiles = tuple((0, code) for code in range(MAX_CODES)) if env.code_table.tiles else ()
        return CodeTable(tiles, tuple(range(MAX_CODES)) if env.code_table.actions else ())
    settings = read_config(source if source.is_dir() else source.parent).get("env") or {}
    if not isinstance(env, GymnasiumWorld) or not isinstance(survey := settings.get("survey"), int):
        return None
    # The task comes from the command. Only the survey length is read from the file.
    return (env if survey == env.survey else GymnasiumWorld(env.task, survey=survey)).code_table


def matches_recorded_data(store: PreferenceStore, env: object) -> bool:
    """Return whether ``store`` has no data set hash, but a start state in the data of ``env``."""
    if store.world != LEGACY_RECORDED_WORLD or not isinstance(env, RecordedWorld):
        return False
    return not mask_excluded_states(env.states, store.comparisons["segments"][:, 0, 0].cpu()).all()


def _get_start_observations(store: PreferenceStore) -> torch.Tensor:
    return store.comparisons["segments", "observation"][:, 0, 0].cpu()


def _is_prefix(prefix: tuple[Any, ...], values: tuple[Any, ...]) -> bool:
    return values[: len(prefix)] == prefix
