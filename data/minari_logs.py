"""Reads a local Minari dataset as a log."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from prefworld.data.logs import Log
from prefworld.modules.extras import import_extra

SUPPORTED_SPACES = (
    spaces.Box,
    spaces.Discrete,
    spaces.MultiBinary,
    spaces.MultiDiscrete,
    spaces.Dict,
    spaces.Tuple,
)


def read_minari_log(name: str, flatten: Callable[[Any], np.ndarray] | None = None) -> Log:
    """Read all episodes of a dataset in the layout ``[N, ...]``.

    Args:
        name: the Minari dataset id.
        flatten: maps one episode's observations to ``[T + 1, ...]``. By default a ``Box`` is
            unchanged, and any other space is flattened as by ``gymnasium.spaces.flatten``.
    """
    dataset = import_extra("minari", "minari").load_dataset(name)
    space = dataset.observation_space
    if isinstance(dataset.action_space, spaces.Dict | spaces.Tuple):
        raise ValueError(
            f"the actions of {name} must be indices or vectors, got {dataset.action_space}"
        )
    if not dataset.total_episodes:
        raise ValueError(f"minari:{name} holds no transition")
    if flatten is None:
        flatten = np.asarray if isinstance(space, spaces.Box) else partial(_flatten_episode, space)
    episode_arrays = []
    for episode in dataset.iterate_episodes():
        states = flatten(episode.observations)
        is_last = np.arange(len(episode)) == len(episode) - 1
        episode_flags = (episode.terminations, episode.truncations, is_last)
        episode_arrays.append((states[:-1], episode.actions, states[1:], *episode_flags))
    observation, action, next_observation, terminals, timeouts, is_last = map(
        np.concatenate, zip(*episode_arrays, strict=True)
    )
    flags = {"terminals": terminals, "timeouts": timeouts}
    return Log(observation, action, next_observation, flags, {"is_last": is_last})


def _flatten_episode(space: spaces.Space, values: Any) -> np.ndarray:
    """Flatten an episode's observations to ``[T + 1, features]``, omitting text subspaces."""
    if isinstance(space, spaces.Box):
        return values.reshape(len(values), -1)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        subspaces = (
            space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        )
        components = [
            _flatten_episode(subspace, values[key])
            for key, subspace in subspaces
            if isinstance(subspace, SUPPORTED_SPACES)
        ]
        return np.hstack(components, dtype=np.result_type(np.float32, *components))
    return np.array([spaces.flatten(space, value) for value in values], np.float32)
