"""Loads offline transitions from a TensorDict, a file, or a Minari or LeRobot data set."""

from pathlib import Path

import numpy as np
import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from torchrl.data import Categorical, TensorSpec
from torchrl.envs import EnvBase

from prefworld.data.arrays import is_integer_valued, is_one_hot, to_float32
from prefworld.data.episodes import read_episodes
from prefworld.data.logs import ReaderSettings
from prefworld.modules.code_table import MAX_CODES

TRANSITION_KEYS: tuple[NestedKey, ...] = ("observation", "action", ("next", "observation"))
MASK_KEYS: tuple[NestedKey, ...] = (("collector", "mask"), "mask")
MAX_FLOAT_INDEX = 31  # a column of integer-valued floats up to this is read as discrete actions


def load_transitions(
    source: TensorDictBase | str | Path, env: EnvBase | None = None, **reader: str
) -> TensorDictBase:
    """Load offline transitions, omitting rewards and padding.

    Args:
        source: a TensorDict of any batch shape, such as a rollout; ``"minari:<dataset id>"`` of a
            local Minari dataset; the directory of a LeRobot data set; a robomimic HDF5 file; or an
            ``.npz`` or HDF5 file of ``observations``, ``actions``, and either
            ``next_observations`` or end flags, such as ``terminals`` and ``timeouts``.
        env: the environment whose specs the transitions must match. A Gymnasium environment encodes
            the log like its own observations and actions, and adds unknown tiles to its code table,
            so load the log before building a model.
        reader: ``layout``, ``autoreset``, ``action_timing`` and ``actions``, for logs in which they
            are ambiguous; see :class:`ReaderSettings`.

    Returns:
        ``[N]`` transitions with ``"observation"``, ``"action"`` and ``("next", "observation")``.
        Floats are float32 and integers are int64.

    >>> rollout = TensorDict(observation=torch.zeros(2, 5, 3), action=torch.zeros(2, 5, 1))
    >>> rollout["next", "observation"], rollout.batch_size = torch.ones(2, 5, 3), [2, 5]
    >>> load_transitions(rollout).batch_size
    torch.Size([10])
    """
    settings = ReaderSettings(**reader)
    is_tensordict = isinstance(source, TensorDictBase)
    if isinstance(source, TensorDictBase):
        arrays = _extract_arrays(source)
        device = source["action"].device
    else:
        arrays = _read_arrays(source, env, settings)
        device = torch.device("cpu")
    observation, action, next_observation = arrays
    if not len(action):
        raise ValueError(f"{'the TensorDict' if is_tensordict else source} holds no transition")
    for key, values in zip(TRANSITION_KEYS, arrays, strict=True):
        if not np.isfinite(values).all():
            raise ValueError(f"the transitions contain NaN or infinity in {key!r}")

    if env is not None:
        arrays = _convert_to_env(arrays, env, may_be_encoded=is_tensordict)
    elif not is_tensordict:
        action = interpret_actions(action, settings.actions)
        if settings.actions != "continuous" and is_one_hot(action):
            action = action.argmax(1)
        arrays = [observation, action, next_observation]
    entries = {
        key: to_float32(values, repr(key)) if values.dtype.kind == "f" else values.astype(np.int64)
        for key, values in zip(TRANSITION_KEYS, arrays, strict=True)
    }
    transitions = TensorDict(entries, [len(action)])
    return transitions if device.type == "cpu" else transitions.to(device)


def _extract_arrays(source: TensorDictBase) -> list[np.ndarray]:
    """Return an ``[N, ...]`` array for each of ``TRANSITION_KEYS``, without padding."""
    for key in TRANSITION_KEYS:
        if source.get(key, None) is None:
            raise ValueError(f"source lacks the key {key!r}")
    steps = source.select(*TRANSITION_KEYS).reshape(-1).detach().cpu()
    for key in MASK_KEYS:
        mask = source.get(key, None)
        if mask is not None and mask.dtype == torch.bool and mask.numel() == len(steps):
            steps = steps[mask.flatten().cpu()]
            break
    arrays = []
    for key in TRANSITION_KEYS:
        values = steps[key]
        if values.dtype == torch.bfloat16:  # NumPy has no bfloat16
            values = values.float()
        arrays.append(values.numpy())
    return arrays


def _read_arrays(
    source: str | Path, env: EnvBase | None, settings: ReaderSettings
) -> list[np.ndarray]:
    """Read an ``[N, ...]`` array for each of ``TRANSITION_KEYS``, without padding or resets."""
    shape = None if env is None else env.observation_spec_unbatched["observation"].shape
    episodes = read_episodes(
        source,
        settings,
        event_shape=getattr(env, "row_shape", shape),
        flatten=getattr(env, "flatten_observations", None),
    )
    arrays = episodes.observation, episodes.action, episodes.next_observation
    return [values[episodes.is_transition] for values in arrays]


def interpret_actions(action: np.ndarray, setting: str) -> np.ndarray:
    """Return int64 indices, ``[N]``, if the actions are discrete, and otherwise floats.

    Args:
        action: the logged actions, ``[N, ...]``.
        setting: the value of ``reader.actions``; see :class:`ReaderSettings`.
    """
    is_index = action.size == len(action) and is_integer_valued(action) and action.min() >= 0
    if setting == "discrete" and not (is_index or is_one_hot(action)):
        raise ValueError("reader.actions=discrete needs non-negative integers or one-hot rows")
    if setting == "continuous" or not is_index:
        return action if action.dtype.kind == "f" else action.astype(np.float32)
    distinct_count = len(np.unique(action))
    is_float = action.dtype.kind == "f"
    if distinct_count > MAX_CODES:
        if is_float and setting == "auto":
            return action
        raise ValueError(
            f"the log has {distinct_count} distinct actions, and the limit for discrete ones is "
            f"{MAX_CODES}: set reader.actions=continuous if they are not categorical"
        )
    if is_float and setting == "auto" and action.max() > MAX_FLOAT_INDEX:
        raise ValueError(
            f"the actions are floats with integer values up to {action.max():g}: "
            "set reader.actions to discrete or continuous"
        )
    return action.reshape(-1).astype(np.int64)


def _convert_to_env(
    arrays: list[np.ndarray], env: EnvBase, *, may_be_encoded: bool
) -> list[np.ndarray]:
    """Encode the arrays of ``TRANSITION_KEYS`` for ``env``, and validate them against its specs."""
    action_spec = env.action_spec_unbatched
    observation, action, next_observation = arrays
    observations = np.concatenate([observation, next_observation])
    is_index = isinstance(action_spec, Categorical) and not action_spec.shape
    was_one_hot = is_index and is_one_hot(action) and action.shape[1] <= action_spec.n
    if was_one_hot:
        action = action.argmax(1)
    action = _convert_to_spec(action, action_spec, "action")
    if hasattr(env, "encode_observations"):
        observations = env.encode_observations(observations, may_be_encoded=may_be_encoded)
    if is_index and not was_one_hot and hasattr(env, "action_values"):
        action = _encode_actions(action, np.array(env.action_values), may_be_encoded)
    observation_spec = env.observation_spec_unbatched["observation"]  # includes added tiles
    observations = _convert_to_spec(observations, observation_spec, "observation")
    for name, values, spec in (
        ("action", action, action_spec),
        ("observation", observations, observation_spec),
    ):
        if isinstance(spec, Categorical) and not 0 <= values.min() <= values.max() < spec.n:
            raise ValueError(
                f"the env's {name!r} lies in [0, {spec.n - 1}], "
                f"but the transitions have values in [{values.min()}, {values.max()}]"
            )
    return [observations[: len(action)], action, observations[len(action) :]]


def _encode_actions(
    action: np.ndarray, action_values: np.ndarray, may_be_encoded: bool
) -> np.ndarray:
    """Return each action's index in the sorted ``action_values``, unless it is already an index."""
    is_index = action.min() >= 0 and action.max() < len(action_values)
    unknown_actions = action[~np.isin(action, action_values)]
    if is_index and (may_be_encoded or len(unknown_actions)):
        return action
    if len(unknown_actions):
        raise ValueError(f"the logged action {unknown_actions[0]} is not in the env's action space")
    return action_values.searchsorted(action)


def _convert_to_spec(values: np.ndarray, spec: TensorSpec, name: str) -> np.ndarray:
    shape = values.shape[1:]
    if [size for size in shape if size > 1] != [size for size in spec.shape if size > 1]:
        raise ValueError(f"each {name!r} has shape {list(shape)}, and the env's {list(spec.shape)}")
    values = values.reshape(len(values), *spec.shape)
    if spec.dtype.is_floating_point:
        return to_float32(values, repr(name))
    if not is_integer_valued(values):
        raise ValueError(f"the env's {name!r} is discrete, but the transitions have non-integers")
    return values.astype(np.int64)
