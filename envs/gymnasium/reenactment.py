"""Rendering of a recorded episode of a Gymnasium env, by replaying it from its seed."""

import os
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from PIL import Image
from torch import Tensor

from prefworld.envs.gymnasium.action_repeat import ActionRepeatWrapper

MAX_FRAME_SIZE = 360  # pixels, in width and in height


class Reenactment:
    """Replays recorded actions from a recorded seed in a separate env, and renders the frames.

    Args:
        make: a Gymnasium id, or a function that builds an env which can render ``"rgb_array"``.
        repeat: simulator steps per action.
    """

    def __init__(self, make: str | Callable[[], gymnasium.Env], repeat: int = 1) -> None:
        self.make = make
        self.repeat = repeat
        env = gymnasium.make(make) if isinstance(make, str) else make()
        render_modes = getattr(env, "metadata", {}).get("render_modes", ())
        env.close()
        if "rgb_array" not in render_modes:
            raise ValueError(
                f"the env's render_modes, {render_modes}, lack 'rgb_array': "
                "set human.draw to a rendering function"
            )

    @cached_property
    def env(self) -> ActionRepeatWrapper:
        """The env, built on first use because a renderer is bound to the thread that creates it."""
        if isinstance(self.make, str):
            env = gymnasium.make(self.make, render_mode="rgb_array")
        else:
            env = self.make()
        enable_rendering(env)
        return ActionRepeatWrapper(lambda: env, self.repeat)

    def __call__(
        self, seed: int, actions: Tensor, final_observation: Tensor, frame_indices: Collection[int]
    ) -> list[Image.Image]:
        """Replay an episode, and return the selected frames.

        Args:
            seed: the seed of the episode's reset.
            actions: all actions since the reset, ``[T, ...]``.
            final_observation: the recorded observation after the last action. A replay that ends
                in a different one raises a ``ValueError``.
            frame_indices: the indices of the actions after which to render a frame.
        """
        self.env.reset(seed=seed)
        frames = []
        for index, observation in enumerate(self.env.replay_actions(actions.numpy())):  # noqa: B007
            if index in frame_indices:
                frames.append(render_frame(self.env))
        if not np.allclose(observation, final_observation.numpy(), rtol=1e-3, atol=1e-3):
            raise ValueError(
                f"replaying {len(actions)} actions from seed {seed} did not reproduce the episode: "
                "set human.draw to a rendering function"
            )
        return frames


def enable_rendering(env: gymnasium.Env) -> None:
    """Make ``env`` render ``"rgb_array"`` frames off screen."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # stops pygame from opening a window
    env.unwrapped.render_mode = "rgb_array"
    if hasattr(env.unwrapped, "mujoco_renderer"):
        _disable_mujoco_effects(env.unwrapped)


def render_frame(env: gymnasium.Env) -> Image.Image:
    """Render the current state of ``env``, at most ``MAX_FRAME_SIZE`` pixels wide and high."""
    frame = Image.fromarray(np.asarray(env.render()))
    frame.thumbnail((MAX_FRAME_SIZE, MAX_FRAME_SIZE))
    return frame


def _disable_mujoco_effects(env: Any) -> None:
    """Disable multisampling, shadows and reflections, which dominate software rendering time."""
    env.model.vis.quality.offsamples = 0
    env.model.vis.quality.shadowsize = 0
    env.model.mat_reflectance[:] = 0
