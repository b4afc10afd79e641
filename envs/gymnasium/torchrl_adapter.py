"""Gymnasium's interface for a TorchRL env, so that both share one implementation of batching."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from tensordict import TensorDictBase
from torchrl.data import Bounded, Categorical, TensorSpec
from torchrl.envs import EnvBase

from prefworld.modules.modes import preserve_rng_state

EnvFactory = str | Callable[[], gymnasium.Env | EnvBase]  # a Gymnasium id, or a constructor
_SUCCESS_KEYS = ("success", "is_success")
_EXCLUDED_KEYS = ("step_count", "is_init", "privileged", *_SUCCESS_KEYS)


def make_gymnasium_env(make: EnvFactory) -> gymnasium.Env:
    """Build the env of ``make``, and wrap it in an adapter if it is a TorchRL env."""
    env = gymnasium.make(make) if isinstance(make, str) else make()
    if isinstance(env, EnvBase):
        return TorchRLAdapter(env)
    return env


class TorchRLAdapter(gymnasium.Env):
    """A Gymnasium env with a ``Dict`` observation, which leaves torch's global RNG unchanged.

    Args:
        env: an unbatched TorchRL env. All entries of its observation spec are observed, except
            ``"step_count"``, ``"is_init"``, ``"privileged"`` and the success flags.
    """

    def __init__(self, env: EnvBase) -> None:
        if env.batch_size:
            raise ValueError(f"a TorchRL env must be unbatched; got {list(env.batch_size)} envs")
        self.torchrl_env = env
        self._generator = torch.Generator()  # holds the env's global RNG state between calls
        self.action_space = _make_action_space(env.action_spec)
        example = self._extract_observation(env.observation_spec.zero())
        self.observation_space = spaces.Dict(
            {key: spaces.Box(-np.inf, np.inf, value.shape) for key, value in example.items()}
        )

    def _extract_observation(self, tensordict: TensorDictBase) -> dict[str, np.ndarray]:
        keys = [key for key in self.torchrl_env.observation_spec if key not in _EXCLUDED_KEYS]
        entries = tensordict.select(*keys).flatten_keys()
        return {key: value.float().cpu().numpy() for key, value in entries.items()}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        with preserve_rng_state():  # set_seed may seed the global generators
            if seed is not None:
                self.torchrl_env.set_seed(seed)
            self._state = self.torchrl_env.reset()
            self._generator.set_state(torch.get_rng_state())
        return self._extract_observation(self._state), {}

    def step(self, action: Any) -> tuple[dict[str, np.ndarray], float, bool, bool, dict[str, Any]]:
        env = self.torchrl_env
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self._generator.get_state())
            action = torch.as_tensor(action, dtype=env.action_spec.dtype, device=env.device)
            step = env.step(self._state.set(env.action_key, action))
            self._generator.set_state(torch.get_rng_state())
        self._state = env.step_mdp(step)
        outcome = step["next"]
        reward = float(outcome["reward"])
        terminated = bool(outcome["terminated"])
        truncated = bool(outcome["done"]) and not terminated
        info = {key: bool(outcome[key]) for key in _SUCCESS_KEYS if key in outcome}
        return self._extract_observation(outcome), reward, terminated, truncated, info

    def close(self) -> None:
        self.torchrl_env.close()


def _make_action_space(spec: TensorSpec) -> spaces.Space:
    if isinstance(spec, Categorical) and not spec.shape:
        return spaces.Discrete(spec.n)
    if not spec.dtype.is_floating_point:
        raise ValueError(f"a discrete action_spec must be one Categorical index; got {spec}")
    if not isinstance(spec, Bounded):
        raise ValueError(f"action_spec must have finite bounds; got the unbounded {spec}")
    return spaces.Box(spec.low.cpu().numpy(), spec.high.cpu().numpy())
