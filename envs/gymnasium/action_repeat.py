"""The wrapper around each sub-env of a :class:`GymnasiumBatch`."""

from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FilterObservation, FlattenObservation

from prefworld.envs.gymnasium.actions import to_env_action
from prefworld.envs.gymnasium.torchrl_adapter import EnvFactory, make_gymnasium_env

SUCCESS_NOT_REPORTED = -1  # info["success"] is otherwise 0 or 1


class ActionRepeatWrapper(gymnasium.Wrapper):
    """Repeats each action, copies all arrays, and gives every ``info`` the same keys.

    Observations other than vectors and images are flattened by ``gymnasium.spaces.flatten``.
    ``info["state"]`` is a tuple of one array, or empty if the env reported no numeric state.

    Args:
        make: a Gymnasium id, or a function that builds a Gymnasium or TorchRL env.
        repeat: simulator steps per action. Their rewards are summed.
    """

    def __init__(self, make: EnvFactory, repeat: int) -> None:
        env = make_gymnasium_env(make)
        space = env.observation_space
        if isinstance(space, spaces.Dict):
            keys = [key for key, subspace in space.spaces.items() if _is_flattenable(subspace)]
            if len(keys) < len(space):
                env = FilterObservation(env, keys)
        is_vector_or_image = isinstance(space, spaces.Box) and len(space.shape) in (1, 3)
        if not is_vector_or_image:
            env = FlattenObservation(env)
        super().__init__(env)
        self.repeat = repeat
        self.pending_actions: list[np.ndarray] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed)
        return np.array(observation), {"state": _extract_state(info)}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        env_action = to_env_action(self.action_space, action)
        total_reward, success = 0.0, SUCCESS_NOT_REPORTED
        for _ in range(self.repeat):
            observation, reward, terminated, truncated, info = self.env.step(env_action.copy())
            total_reward += float(reward)
            reported_success = info.get("success", info.get("is_success"))
            if reported_success is not None:
                success = max(success, int(bool(reported_success)))
            if terminated or truncated:
                break
        info = {"success": success, "state": _extract_state(info)}
        return np.array(observation), total_reward, terminated, truncated, info

    def replay_actions(self, actions: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield the observation after each of ``actions``. Reset with the episode's seed first."""
        for action in actions:
            yield self.step(action)[0]

    def replay_pending_actions(self) -> None:
        """Replay ``pending_actions``: a vector env's ``call`` takes no per-env arguments."""
        for _ in self.replay_actions(self.pending_actions):
            pass


def _is_flattenable(space: spaces.Space) -> bool:
    """Return whether Gymnasium defines ``space``, unlike, for example, MiniGrid's mission."""
    return type(space).__module__.startswith("gymnasium.") or isinstance(space, spaces.Box)


def _extract_state(info: dict[str, Any]) -> tuple[np.ndarray, ...]:
    try:
        state = np.asarray(info.get("state"))
    except ValueError:  # a ragged sequence
        return ()
    if state.dtype.kind not in "biuf":
        return ()
    return (state.astype(np.float32),)
