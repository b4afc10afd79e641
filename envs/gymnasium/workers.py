"""Vector envs that run their sub-envs in this process, or in at most one process per core."""

import os
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.util import Finalize
from typing import Any, cast

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import create_empty_array


def make_sync_envs(make: Callable[[], gymnasium.Env], num_envs: int) -> SyncVectorEnv:
    """Call ``make`` ``num_envs`` times in this process, with no autoreset and a reused buffer."""
    return SyncVectorEnv([make] * num_envs, copy=False, autoreset_mode=AutoresetMode.DISABLED)


def get_usable_cores() -> list[int]:
    """Return the ids of the CPU cores on which this process may run."""
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _drop_masks(info: dict[str, Any]) -> dict[str, Any]:
    """Remove a vector env's ``_key`` masks from ``info``, since all sub-envs report all keys."""
    return {key: value for key, value in info.items() if not key.startswith("_")}


class _EnvGroup(gymnasium.Env):
    """The sub-envs of one worker as a single env, with their rewards and done flags in ``info``."""

    def __init__(self, make: Callable[[], gymnasium.Env], num_envs: int, parent_pid: int) -> None:
        if os.getpid() != parent_pid:
            torch.set_num_threads(1)  # the parent's thread pool is unusable after a fork
        self.envs = make_sync_envs(make, num_envs)
        self.observation_space = self.envs.observation_space
        self.action_space = self.envs.action_space
        # Set before a call, because AsyncVectorEnv.call takes no per-worker arguments.
        self.call_arguments: tuple[Any, ...] = ()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.envs.step(action)
        info = _drop_masks(info)
        info.update(reward=reward, terminated=terminated, truncated=truncated)
        return observation, 0.0, False, False, info

    def ignore_signals(self) -> None:
        """Ignore signals to the process group: the parent needs the envs until it has saved."""
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_IGN)

    def call_method(self, name: str) -> Any:
        return getattr(self.envs, name)(*self.call_arguments)

    def reset_masked_envs(self) -> tuple[Any, dict[str, Any]]:
        """Reset the sub-envs in the mask. The outputs for the others are undefined."""
        seeds, reset_mask = self.call_arguments
        if reset_mask.any():
            return self.envs.reset(seed=seeds, options={"reset_mask": reset_mask})
        observation = create_empty_array(self.envs.single_observation_space, len(reset_mask))
        return observation, {"state": np.full(len(reset_mask), None)}

    def close(self) -> None:
        self.envs.close()


class WorkerPool:
    """The vector env methods that :class:`GymnasiumBatch` uses, with several sub-envs per process.

    With one process per sub-env, context switches cancel the speedup once envs outnumber cores.

    Args:
        make: builds one sub-env.
        num_envs: the number of sub-envs. The number of workers is its largest divisor that does
            not exceed the number of cores.
    """

    def __init__(self, make: Callable[[], gymnasium.Env], num_envs: int) -> None:
        cores = get_usable_cores()
        self.num_workers = max(n for n in range(1, len(cores) + 1) if num_envs % n == 0)
        self.envs_per_worker = num_envs // self.num_workers
        self._groups = AsyncVectorEnv(
            [partial(_EnvGroup, make, self.envs_per_worker, os.getpid())] * self.num_workers,
            copy=False,
            autoreset_mode=AutoresetMode.DISABLED,
            context="fork" if sys.platform == "linux" else None,  # spawn would import torch again
        )
        # At exit, Python would otherwise send SIGTERM, which workers ignore, and block on them.
        for process in self._groups.processes:
            Finalize(self, process.kill, exitpriority=0)
        self._groups.call("ignore_signals")
        if sys.platform == "linux" and self.num_workers == len(cores):
            # Unpinned workers would be scheduled on the core of the process that wakes them.
            for core, process in zip(cores, self._groups.processes, strict=True):
                os.sched_setaffinity(cast(int, process.pid), {core})

    def _split_by_worker(self, values: Sequence[Any] | np.ndarray) -> list[Any]:
        size = self.envs_per_worker
        return [values[index * size : (index + 1) * size] for index in range(self.num_workers)]

    def _call_workers(self, method: str, arguments: list[tuple[Any, ...]]) -> list[Any]:
        self._groups.set_attr("call_arguments", arguments)
        return list(self._groups.call("call_method", method))

    def step(self, actions: np.ndarray) -> tuple[Any, ...]:
        observation, *_, info = self._groups.step(np.stack(self._split_by_worker(actions)))
        info = {key: np.concatenate(value) for key, value in _drop_masks(info).items()}
        reward = info.pop("reward")
        terminated = info.pop("terminated")
        truncated = info.pop("truncated")
        return np.concatenate(observation), reward, terminated, truncated, info

    def reset(
        self, *, seed: list[int | None], options: dict[str, Any]
    ) -> tuple[np.ndarray, dict[str, Any]]:
        seeds = self._split_by_worker(seed)
        masks = self._split_by_worker(options["reset_mask"])
        self._groups.set_attr("call_arguments", list(zip(seeds, masks, strict=True)))
        observations, infos = zip(*self._groups.call("reset_masked_envs"), strict=True)
        keys = _drop_masks(infos[0])
        merged_info = {key: np.concatenate([info[key] for info in infos]) for key in keys}
        return np.concatenate(observations), merged_info

    def call(self, name: str) -> list[Any]:
        results = self._call_workers("call", [(name,)] * self.num_workers)
        return [value for worker_results in results for value in worker_results]

    def set_attr(self, name: str, values: Sequence[Any]) -> None:
        self._call_workers("set_attr", [(name, chunk) for chunk in self._split_by_worker(values)])

    def close(self) -> None:
        self._groups.close()
