import os
import subprocess
import sys
from ctypes.util import find_library

import gymnasium
import numpy as np
import pytest
import torch
from PIL import Image
from torchrl.data import Bounded, Categorical
from toys import Reach

from prefworld.envs import GymnasiumBatch, MarkovEnv, make_task, offline_transitions
from prefworld.modules import Agent, VectorDynamics


class InPlaceLineEnv(MarkovEnv):
    """Modifies its input in place, and returns the same buffer from every call."""

    walk_length = 1

    def __init__(self, action_spec=None):
        super().__init__(Bounded(-99, 99, (1,)))
        self.buffer = torch.zeros(1000, 1)
        if action_spec is not None:
            self.action_spec = action_spec

    def initial_states(self, count):
        return self.buffer[:count].uniform_(generator=self.generator)

    def transition(self, observation, action):
        return self.buffer[: len(action)].copy_(observation.add_(action.view(-1, 1)))

    def draw(self, observation):
        return Image.new("RGB", (8, 8))


class SixActionEnv(InPlaceLineEnv):
    action_spec = Categorical(6)


@pytest.mark.parametrize("make_env", [SixActionEnv, lambda: InPlaceLineEnv(Categorical(6))])
def test_markov_env_samples_every_action_and_does_not_alias_stored_tensors(make_env):
    env = make_env()
    steps = offline_transitions(env, 200)
    assert steps["action"].unique().tolist() == list(range(6)) and len(env.action_names) == 6
    displacement = steps["next", "observation"] - steps["observation"]
    torch.testing.assert_close(displacement.flatten(), steps["action"].float())


def test_markov_env_supports_continuous_actions():
    action = offline_transitions(InPlaceLineEnv(Bounded(2, 3, (1,))), 200)["action"]
    assert action.shape == (200, 1) and 2 <= action.min() < 2.1 < 2.9 < action.max() <= 3


class AliasingEnv(Reach):
    """Zeroes its action, shares one array among all instances, and varies its info keys."""

    shared = np.zeros(4, np.float32)

    def __init__(self, state):
        super().__init__(ends_on_goal=True)
        self.reported_state = state

    def reset(self, *, seed=None, options=None):
        self.shared[:] = super().reset(seed=seed)[0]
        info = {"level": {"name": "a"}, "state": self.reported_state} if seed % 2 else {}
        return self.shared, info

    def step(self, action):
        self.shared[:], *rest, info = super().step(action)
        action[:] = 0
        if self.time % 2:
            info["state"] = self.reported_state
        return self.shared, *rest, info


@pytest.mark.parametrize("workers", [False, True])
@pytest.mark.parametrize("state", ["left", {"joints": [1, 2]}, [1.0, 2.0]], ids=str)
def test_batch_is_unaffected_by_aliased_arrays_and_irregular_infos(state, workers):
    def collect_rollout(make_env, **options):
        env = GymnasiumBatch(make_env, num_envs=4, action_repeat=3, **options)
        torch.manual_seed(0)
        steps = env.rollout(30, break_when_any_done=False)
        env.close()
        return steps, env.state_dict()["actions"]

    expected, expected_actions = collect_rollout(lambda: Reach(ends_on_goal=True))
    actual, actual_actions = collect_rollout(lambda: AliasingEnv(state), workers=workers)
    assert (actual.select(*expected.keys(True, True)) == expected).all()
    assert all(map(torch.equal, expected_actions, actual_actions, strict=True))
    assert ("privileged" in actual["next"]) == isinstance(state, list)


def test_integer_box_actions_are_rounded():
    received_actions = []

    class IntegerActionEnv(Reach):
        action_space = gymnasium.spaces.Box(10, 20, (2,), np.int32)

        def step(self, action):
            received_actions.append(action)
            return super().step(action)

    env = GymnasiumBatch(IntegerActionEnv)
    env.step(env.reset().set("action", torch.tensor([[12.7, 19.2]])))
    assert received_actions[0].tolist() == [13, 19] and IntegerActionEnv.action_space.contains(
        received_actions[0]
    )


def test_model_is_normalised_by_the_finite_bounds_of_a_batch():
    class PartlyBoundedEnv(Reach):
        observation_space = gymnasium.spaces.Box(
            np.float32([0, -4, 0, -np.inf]), np.float32([2, 4, np.inf, np.inf])
        )

    model = VectorDynamics.for_env(GymnasiumBatch(PartlyBoundedEnv, num_envs=3), normalize=True)
    assert model.network.normalizer(torch.tensor([2.0, 2, 5, 5])).tolist() == [1, 0.5, 5, 5]


@pytest.mark.parametrize("shape", [(3, 16, 24), (16, 24, 3)])
def test_encoder_detects_channel_first_and_channel_last_images(shape):
    class ImageEnv(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)
        action_space = Reach.action_space

        def reset(self, *, seed=None, options=None):
            return self.observation_space.sample(), {}

    env = GymnasiumBatch(ImageEnv)
    encoder = Agent(env, latent=8).encoder
    assert encoder.convolutions[0].in_channels == 3
    assert encoder(env.reset()["observation"]).shape == (1, 8)


def test_deprecated_id_error_includes_the_gymnasium_message():
    with pytest.raises(ValueError, match="use `Pendulum-v1`"), pytest.warns(DeprecationWarning):
        make_task("Pendulum-v0")


def test_worker_that_uses_torch_does_not_deadlock_or_block_exit():
    code = """
import gymnasium, torch
from prefworld.envs import GymnasiumBatch
torch.set_num_threads(2)
def run_torch_ops(x):
    (torch.ones(400, 400) @ torch.ones(400, 400)).exp().sum()
    return x
run_torch_ops(0)
make_env = lambda: gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1"), run_torch_ops)
env = GymnasiumBatch(make_env, num_envs=2, workers=True)
env.rollout(3)
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=90)


def test_freeing_a_task_does_not_affect_the_rendering_of_another(tmp_path):
    code = """
import gc, torch
from prefworld.envs import MetaWorldTask
kept, freed = MetaWorldTask("door-close"), MetaWorldTask("hammer")
states = [torch.tensor(task.reset(seed=0)[1]["state"]) for task in (kept, freed)]
freed.draw(states[1])
before = kept.draw(states[0])
del freed
gc.collect()
assert kept.draw(states[0]).tobytes() == before.tobytes() and len(before.getcolors(10**6)) > 50

# The camera covers the gripper's workspace, and the gripper projects onto its cyan finger.
import itertools, threading
import numpy as np
from prefworld.envs.meta_world.task import _get_renderer
image = np.asarray(before)
renderer = _get_renderer("door-close", before.width, threading.current_thread())
workspace = zip(kept.simulator.hand_low, kept.simulator.hand_high)
corners = np.array([renderer.project_point(np.array(x)) for x in itertools.product(*workspace)])
assert corners.min() > 0.03 and corners.max() < 0.97
cyan = np.argwhere((image[..., 0] < 60) & (image[..., 1:].min(-1) > 120))
gripper = renderer.project_point(kept.simulator.tcp_center)
assert abs(cyan.mean(0)[::-1] / len(image) - gripper).max() < 0.05
"""
    if not find_library("OSMesa"):
        pytest.skip("needs OSMesa")
    subprocess.run(
        [sys.executable, "-c", code], check=True, env=os.environ | {"MUJOCO_GL": "osmesa"}
    )


def test_jumanji_import_keeps_the_notebook_matplotlib_backend():
    code = """
import builtins, sys
from unittest.mock import MagicMock
from prefworld.envs import SlidingEnv
builtins.__IPYTHON__, sys.modules["IPython"] = True, MagicMock(version_info=(9, 0))
SlidingEnv(3).reset()
assert builtins.__IPYTHON__ and not sys.modules["IPython"].get_ipython().run_line_magic.called
"""
    subprocess.run([sys.executable, "-c", code], check=True)
