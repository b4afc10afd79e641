import os
import subprocess
import sys
from itertools import chain

import gymnasium
import numpy as np
import pytest
import torch
from PIL import Image
from tensordict import TensorDict

from prefworld.envs import GymnasiumWorld, RecordedWorld, offline_transitions
from prefworld.envs.gymnasium.catalog import get_env_description
from prefworld.teachers import Outcomes


class CorridorEnv(gymnasium.Env):
    """Observes a one-hot position, and renders it as a grey level, plus any hidden offset."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = gymnasium.spaces.Box(0, 1, (1, 3), np.int64)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, has_hidden_offset=False):
        self.has_hidden_offset = has_hidden_offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.step_count = 0, 0
        return np.eye(3, dtype=np.int64)[[0]], {}

    def step(self, action):
        self.position = (self.position + action) % 3
        self.step_count += 1
        return np.eye(3, dtype=np.int64)[[self.position]], 0, False, self.step_count == 7, {}

    def render(self):
        level = 50 * (self.position + 1) + self.has_hidden_offset * self.step_count
        return np.full((20, 60, 3), level, np.uint8)


def render_real_env(env):
    image = Image.fromarray(env.render())
    image.thumbnail((360, 360))
    return image


def make_segments(state, outcomes):
    entries = {
        "observation": torch.stack([state, state])[:, None],
        "action": torch.zeros(2, 1, dtype=torch.long),
        ("next", "observation"): torch.stack(outcomes)[:, None],
    }
    return TensorDict(entries, [2, 1])


def test_tabular_outcomes_are_the_pictures_of_the_real_env(capsys):
    world = GymnasiumWorld("FrozenLake-v1", survey=300)
    view = Outcomes.for_env(world)
    rendered = view(make_segments(world.encode(0), [world.encode(4), world.encode(1)]))
    env = gymnasium.make("FrozenLake-v1", render_mode="rgb_array")
    env.reset()
    for state, image in zip((0, 4, 1), (rendered.start, *chain(*rendered.sides)), strict=True):
        env.unwrapped.s = state
        assert image == render_real_env(env)
    assert rendered.caption == "Action: left" and rendered.grid_top == 1
    assert view.about.startswith("FrozenLake-v1. ") and "human.draw" not in capsys.readouterr().err


@pytest.mark.parametrize("task", ["Pendulum-v1", "CartPole-v1", "Acrobot-v1", "MountainCar-v0"])
def test_classic_control_renders_an_unsurveyed_observation(task):
    render = GymnasiumWorld(task, survey=40).make_scene_renderer()
    env = gymnasium.make(task, render_mode="rgb_array")
    env.reset(seed=12345)
    for _ in range(6):
        observation, *_ = env.step(env.action_space.sample() * 0)
    expected = np.asarray(render_real_env(env), dtype=int)
    actual = np.asarray(render(torch.from_numpy(observation)), dtype=int)
    assert len(actual) > len(expected)  # the speed gauges
    assert (abs(actual[: len(expected)] - expected) > 40).mean() < 1e-4


def test_mujoco_renders_an_unsurveyed_observation():
    code = """
import gymnasium, numpy as np, torch
from prefworld.envs import GymnasiumWorld
from prefworld.envs.gymnasium.reenactment import enable_rendering, render_frame
# Both stay alive, since freeing an OpenGL context corrupts the current one.
envs = {task: gymnasium.make(task) for task in ("Reacher-v5", "Hopper-v5")}
for task, env in envs.items():
    render = GymnasiumWorld(task, survey=40).make_scene_renderer()
    enable_rendering(env)
    env.reset(seed=0)
    render_frame(env)  # the first frame aims the camera
    first, _ = env.reset(seed=12345)
    for _ in range(12):
        last, *_ = env.step(np.full(env.action_space.shape, -0.5))
    simulator = env.unwrapped
    if task == "Hopper-v5":  # its horizontal position is not observed
        simulator.data.qpos[0] = 0
    simulator.set_state(simulator.data.qpos, simulator.data.qvel)
    expected = np.asarray(render_frame(env), dtype=int)
    errors = [abs(np.asarray(render(torch.tensor(x))) - expected).mean() for x in (last, first)]
    assert errors[0] < errors[1] / 4, (task, errors)
"""
    environment = os.environ | {"MUJOCO_GL": "osmesa"}
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120, env=environment)


def test_grid_is_shown_below_its_scene_and_an_unsurveyed_one_gets_a_message():
    world = GymnasiumWorld(CorridorEnv, survey=100)
    start, surveyed, unsurveyed = (
        world.encode(np.array([row])) for row in ([1, 0, 0], [0, 1, 0], [1, 1, 0])
    )
    rendered = Outcomes.for_env(world)(make_segments(start, [surveyed, unsurveyed]))
    images = [rendered.start, *chain(*rendered.sides)]
    assert [image.getpixel((0, 0))[0] for image in images] == [50, 100, 0xDD]
    assert rendered.grid_top == 0.5  # both images are three times as wide as high


def test_env_without_a_picture_warns_and_names_the_setting(capsys):
    hidden = GymnasiumWorld(lambda: CorridorEnv(has_hidden_offset=True), survey=100)
    for world in (hidden, RecordedWorld(offline_transitions(hidden, 50))):
        assert Outcomes.for_env(world).draw_scene is None
        assert "human.draw" in capsys.readouterr().err
    Outcomes.for_env(hidden, lambda _: Image.new("RGB", (9, 9)))
    assert capsys.readouterr().err == ""


def test_only_plain_gymnasium_ids_have_a_description():
    assert "upright" in get_env_description("Pendulum-v1").goal
    for task in ("mine:Pendulum-v1", "call:mine.Pendulum", "mine/Pendulum-v1", CorridorEnv):
        assert not any(get_env_description(task))
