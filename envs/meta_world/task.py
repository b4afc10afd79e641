"""The tasks of Meta-World, with a new goal in every episode."""

import threading
from functools import cache
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from PIL import Image
from torch import Tensor

from prefworld.envs.meta_world.renderer import MetaWorldRenderer
from prefworld.modules.extras import import_extra

EPISODE_STEPS = 200


class MetaWorldTask(gymnasium.Env):
    """A Meta-World task whose goal is observable, and is determined by the seed of ``reset``.

    ``info["state"]`` is the input of :meth:`draw`. Needs the ``metaworld`` extra.

    Args:
        task: a key of ``META_WORLD_TASKS``, such as ``"door-close"``.
    """

    def __init__(self, task: str) -> None:
        classes = import_extra("metaworld.env_dict", "metaworld").ALL_V3_ENVIRONMENTS
        self.simulator = simulator = classes[f"{task}-v3"]()
        # The registered envs freeze their goals, and no public setting unfreezes them.
        simulator._partially_observable = simulator._freeze_rand_vec = False
        simulator._set_task_called = simulator.seeded_rand_vec = True
        del simulator.sawyer_observation_space
        self.observation_space = simulator.sawyer_observation_space
        self.action_space = simulator.action_space
        self.spec = EnvSpec(task, max_episode_steps=EPISODE_STEPS)
        self.task = task

    def _get_state(self) -> np.ndarray:
        return np.concatenate([self.simulator.data.qpos, self.simulator._last_rand_vec])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self.simulator.seed(seed)
        return self.simulator.reset()[0], {"state": self._get_state()}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, _, _, info = self.simulator.step(action)
        truncated = self.simulator.curr_path_length >= EPISODE_STEPS
        info = {"success": info["success"], "state": self._get_state()}
        return observation, reward, False, truncated, info

    def draw(self, state: Tensor, side: int = 352) -> Image.Image:
        """Render ``state``, a stored ``info["state"]``, at ``side`` × ``side`` pixels."""
        return _get_renderer(self.task, side, threading.current_thread()).draw(state)


@cache
def _get_renderer(task: str, side: int, thread: threading.Thread) -> MetaWorldRenderer:
    """Cache a renderer per thread forever: freeing one corrupts the most recently used one."""
    return MetaWorldRenderer(MetaWorldTask(task).simulator, side)
