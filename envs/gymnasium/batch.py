"""Several instances of a Gymnasium env as one seeded, resumable TorchRL env."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Bounded, Categorical, Composite, TensorSpec, Unbounded
from torchrl.envs import EnvBase

from prefworld.envs.gymnasium.action_repeat import SUCCESS_NOT_REPORTED, ActionRepeatWrapper
from prefworld.envs.gymnasium.actions import get_action_values, make_action_spec
from prefworld.envs.gymnasium.reseeding import derive_seed
from prefworld.envs.gymnasium.torchrl_adapter import EnvFactory
from prefworld.envs.gymnasium.workers import WorkerPool, make_sync_envs

FLOAT32_MAX = np.finfo(np.float32).max


class GymnasiumBatch(EnvBase):
    """A batch of Gymnasium envs with discrete or bounded actions, on the CPU.

    Observations other than images are flattened by ``gymnasium.spaces.flatten``. Each step reports
    ``"success"``. An array in ``info["state"]`` is kept for rendering, under ``"privileged"``.

    Args:
        make: a Gymnasium id, or a function that builds one Gymnasium or TorchRL env.
        num_envs: the number of sub-envs, which is the batch size.
        action_repeat: simulator steps per action. Their rewards are summed.
        workers: whether to divide the sub-envs evenly among processes, at most one per core.
        seed: determines the seed of each episode of each sub-env.
        report_seeds: whether to add each episode's seed to ``"privileged"``, for
            :class:`Reenactment`.

    Attributes:
        episode_length: the maximum number of actions per episode, or None without a time limit.
        reports_success: whether any ``info`` so far contained ``"success"`` or ``"is_success"``.

    >>> GymnasiumBatch("Pendulum-v1", num_envs=2).rollout(3)["next", "observation"].shape
    torch.Size([2, 3, 3])
    """

    def __init__(
        self,
        make: EnvFactory,
        *,
        num_envs: int = 1,
        action_repeat: int = 1,
        workers: bool = False,
        seed: int = 0,
        report_seeds: bool = False,
    ) -> None:
        if num_envs < 1 or action_repeat < 1:
            raise ValueError(
                f"num_envs and action_repeat must be at least 1; got {num_envs} and {action_repeat}"
            )
        super().__init__(device="cpu", batch_size=[num_envs])
        make_sub_env = partial(ActionRepeatWrapper, make, action_repeat)
        self.simulators: WorkerPool | SyncVectorEnv
        if workers:
            self.simulators = WorkerPool(make_sub_env, num_envs)
        else:
            self.simulators = make_sync_envs(make_sub_env, num_envs)
        action_space = self.simulators.call("action_space")[0]
        action_spec = make_action_spec(action_space)
        self.action_values = get_action_values(action_space)
        self.action_repeat = action_repeat
        self.episode_length: int | None = None
        env_spec = self.simulators.call("spec")[0]
        if env_spec is not None and env_spec.max_episode_steps is not None:
            self.episode_length = math.ceil(env_spec.max_episode_steps / action_repeat)
        self.reports_success = False
        self._has_stepped = False
        self._render_states: np.ndarray | None = None
        self._episode_seeds = torch.zeros(num_envs, 1, dtype=torch.long) if report_seeds else None

        observation, info = self.simulators.reset(
            seed=[0] * num_envs, options={"reset_mask": np.ones(num_envs, bool)}
        )
        is_uint8_image = observation.dtype == np.uint8 and observation.ndim == 4
        self._observation_dtype = np.uint8 if is_uint8_image else np.float32
        space = self.simulators.call("observation_space")[0]
        observation_spec = _make_observation_spec(space, self._observation_dtype)
        flag_spec = Categorical(2, (num_envs, 1), dtype=torch.bool)
        specs = {"observation": observation_spec.expand(observation.shape), "success": flag_spec}
        if privileged := self._collect_privileged(info):
            specs["privileged"] = Composite(
                {key: Unbounded(x.shape, dtype=x.dtype) for key, x in privileged.items()},
                shape=[num_envs],
            )
        self.observation_spec = Composite(specs, shape=[num_envs])
        self.action_spec = action_spec.expand(num_envs, *action_spec.shape).clone()
        self.reward_spec = Unbounded((num_envs, 1))
        self.done_spec = Composite(
            done=flag_spec, terminated=flag_spec, truncated=flag_spec, shape=[num_envs]
        )
        self._set_seed(seed)

    def _set_seed(self, seed: int | None) -> None:
        self._seed = seed or 0
        self._episode_counts = [0] * self.batch_size[0]
        self._episode_actions: list[list[np.ndarray]] = [[] for _ in self._episode_counts]

    def _reset_simulators(self, reset_mask: np.ndarray) -> TensorDictBase:
        """Reset the sub-envs in ``reset_mask``, each with the seed of its current episode."""
        seeds: list[int | None] = [
            derive_seed(self._seed, env_index, episode_count)
            for env_index, episode_count in enumerate(self._episode_counts)
        ]
        if self._episode_seeds is not None:
            self._episode_seeds = torch.tensor(seeds).unsqueeze(1)
        observation, info = self.simulators.reset(seed=seeds, options={"reset_mask": reset_mask})
        return self._make_output(observation, info, success=np.zeros(self.batch_size, bool))

    def _update_render_states(self, info: dict[str, Any]) -> None:
        """Store each sub-env's ``info["state"]``. The first step fixes the output keys."""
        for env_index, reported in enumerate(info["state"]):
            if not reported:
                continue
            (state,) = reported
            if self._render_states is None and not self._has_stepped:
                self._render_states = np.zeros((*self.batch_size, *state.shape), np.float32)
            if self._render_states is not None and state.shape == self._render_states.shape[1:]:
                self._render_states[env_index] = state

    def _collect_privileged(self, info: dict[str, Any]) -> dict[str, Tensor]:
        self._update_render_states(info)
        entries = {"state": self._render_states, "seed": self._episode_seeds}
        return {key: torch.as_tensor(x).clone() for key, x in entries.items() if x is not None}

    def _make_output(
        self, observation: np.ndarray, info: dict[str, Any], **scalars: np.ndarray
    ) -> TensorDictBase:
        """Build the output of a reset or a step. Each of ``scalars`` is ``[num_envs]``."""
        _require_finite(observation, "observation")
        output: dict[str, Any] = {key: torch.from_numpy(x[:, None]) for key, x in scalars.items()}
        output["observation"] = torch.from_numpy(observation.astype(self._observation_dtype))
        if privileged := self._collect_privileged(info):
            output["privileged"] = privileged
        return TensorDict(output, self.batch_size, device="cpu")

    def _reset(self, tensordict: TensorDictBase | None, **_: object) -> TensorDictBase:
        reset_mask = np.ones(self.batch_size, bool)
        if tensordict is not None and "_reset" in tensordict:
            reset_mask = tensordict["_reset"].flatten().numpy()
        for env_index in reset_mask.nonzero()[0]:
            self._episode_counts[env_index] += 1
            self._episode_actions[env_index] = []
        return self._reset_simulators(reset_mask)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        actions = tensordict["action"].detach().numpy().copy()
        for history, action in zip(self._episode_actions, actions, strict=True):
            history.append(action)
        observation, reward, terminated, truncated, info = self.simulators.step(actions)
        _require_finite(reward, "reward")
        self.reports_success |= bool((info["success"] != SUCCESS_NOT_REPORTED).any())
        output = self._make_output(
            observation,
            info,
            success=info["success"] == 1,
            reward=reward.astype(np.float32),
            terminated=terminated,
            truncated=truncated,
            done=terminated | truncated,
        )
        self._has_stepped = True
        return output

    def _step_proc_data(self, output: TensorDictBase) -> TensorDictBase:
        """Skip TorchRL's per-step completion and reshaping: ``output`` already fits the specs."""
        return output

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return the seed and the current episodes' actions, which can restore any simulator."""
        actions = [torch.tensor(np.array(history)) for history in self._episode_actions]
        return {"seed": self._seed, "episodes": list(self._episode_counts), "actions": actions}

    def load_state_dict(self, state: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        """Replay the episodes in ``state``, a result of :meth:`state_dict`."""
        self._seed = state["seed"]
        self._episode_counts = list(state["episodes"])
        self._episode_actions = [list(history.numpy()) for history in state["actions"]]
        self._reset_simulators(np.ones(self.batch_size, bool))
        self.simulators.set_attr("pending_actions", self._episode_actions)
        self.simulators.call("replay_pending_actions")

    def close(self, *, raise_if_closed: bool = True) -> None:
        self.simulators.close()


def _make_observation_spec(space: spaces.Box, dtype: type) -> TensorSpec:
    low = torch.from_numpy(space.low.astype(dtype))
    high = torch.from_numpy(space.high.astype(dtype))
    if low.isfinite().any() or high.isfinite().any():
        return Bounded(low, high, dtype=low.dtype)
    return Unbounded(low.shape, dtype=low.dtype)


def _require_finite(values: np.ndarray, name: str) -> None:
    if not (np.abs(values) <= FLOAT32_MAX).all():
        raise FloatingPointError(
            f"the env returned NaN, infinity or a value that overflows float32 in its {name}"
        )
