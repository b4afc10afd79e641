"""Conversion between the actions of a Gymnasium env and those of a model."""

from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torchrl.data import Bounded, Categorical, TensorSpec


def make_action_spec(space: spaces.Space) -> TensorSpec:
    """Return the model's action spec for ``space``. Discrete actions become indices from 0."""
    if isinstance(space, spaces.Discrete):
        return Categorical(int(space.n))
    if not isinstance(space, spaces.Box) or len(space.shape) != 1:
        raise ValueError(f"action_space must be Discrete or a Box of one dimension; got {space}")
    if not space.is_bounded():
        raise ValueError(f"action_space must have finite bounds; got the unbounded {space}")
    return Bounded(torch.tensor(space.low).float(), torch.tensor(space.high).float())


def to_env_action(space: spaces.Space, action: np.ndarray) -> np.ndarray | np.integer:
    """Convert a model's ``action``, an index from 0 or a vector, to an element of ``space``."""
    if isinstance(space, spaces.Discrete):
        return space.dtype.type(space.start + int(action))  # type: ignore[union-attr]
    action = np.asarray(action)
    if np.dtype(space.dtype).kind != "f":
        action = action.round()
    return action.astype(space.dtype)


def to_model_action(space: spaces.Space, action: Any) -> Tensor:
    """Convert ``action``, an element of ``space``, to an index from 0 or a float32 vector."""
    if isinstance(space, spaces.Discrete):
        return torch.tensor(int(action) - int(space.start))
    return torch.tensor(action, dtype=torch.float32)


def get_action_values(space: spaces.Space) -> range:
    """Return the element of ``space`` for each action index. Empty for continuous actions."""
    if isinstance(space, spaces.Discrete):
        return range(int(space.start), int(space.start) + int(space.n))
    return range(0)


def get_action_names(env: gymnasium.Env) -> tuple[str, ...]:
    """Return the members of the enum ``env.actions``, as in MiniGrid, or else the action values."""
    action_enum = getattr(env.unwrapped, "actions", None)
    names = tuple(getattr(action_enum, "__members__", ()))
    values = get_action_values(env.action_space)
    if len(names) == len(values):
        return names
    return tuple(map(str, values))
