"""Small envs, models and runners that several test files use."""

import json
import resource
import subprocess
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import gymnasium
import numpy as np
import pytest
import torch
from PIL import Image
from tensordict import TensorDict
from tensordict.nn import TensorDictModuleBase
from torchrl.envs import PendulumEnv, StepCounter

from prefworld.trainers import renew_command, reward_command, ubp2_command

ROOT = Path(__file__).parents[1]
COMMANDS = {"renew": renew_command.main, "reward": reward_command.main, "ubp2": ubp2_command.main}
QUICK = {
    "reward": "clip_length=5",
    "renew": "env=sliding3 labels=192 pool=500 validation=128 pretrain.fit.steps=20 "
    "repair.updates_per_label=0.1 collector.shortlist=128 evaluations=2 device=cpu",
    "ubp2": "task=toys:Reach-v0 steps=400 labels=40 selector.length=5 updates.stride=1 "
    "updates.pairs=32 env.num_envs=4 "
    "trainer.random_steps=80 trainer.updates_per_decision=0.1 updates.batch_size=32 "
    "agent.hidden=[32,32] planner.horizon=2 planner.samples=16 planner.policy_samples=2 "
    "planner.elites=4 evaluations=1 report.episodes=4 report.final_episodes=4 device=cpu",
}


class Reach(gymnasium.Env):
    """A point must move to a goal that it observes. Actions lie in [10, 20], and 15 is rest."""

    observation_space = gymnasium.spaces.Box(-2, 2, (4,))
    action_space = gymnasium.spaces.Box(10, 20, (2,))

    def __init__(self, ends_on_goal=False, nan_at=None):
        self.ends_on_goal, self.nan_at = ends_on_goal, nan_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = self.np_random.uniform(-1, 1, 4).astype(np.float32), 0
        return self.state.copy(), {}

    def step(self, action):
        self.time += 1
        self.state[:2] = np.clip(self.state[:2] + (action - 15) / 25, -2, 2)
        distance = float(np.linalg.norm(self.state[:2] - self.state[2:]))
        observation = self.state * (np.nan if self.time == self.nan_at else 1)
        arrived = distance < 0.25
        return observation, -distance, arrived and self.ends_on_goal, False, {"success": arrived}


gymnasium.register("Reach-v0", Reach, max_episode_steps=20)
gymnasium.register("ReachAndStop-v0", Reach, max_episode_steps=20, kwargs={"ends_on_goal": True})
gymnasium.register(
    "Broken-v0", Reach, max_episode_steps=20, kwargs={"nan_at": 7}, disable_env_checker=True
)


gymnasium.register(
    "ReachByImage-v0",
    lambda: gymnasium.wrappers.TransformObservation(
        Reach(),
        lambda state: np.array(draw_reach({"observation": state})),
        gymnasium.spaces.Box(0, 255, (16, 16, 3), np.uint8),
    ),
    max_episode_steps=20,
)


class Sign(gymnasium.Env):
    """Pays 1 for action 1 where the observation is positive, and for action 0 where it is not."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = 1
        return self.step(1)[0], {}

    def step(self, action):
        reward, self.sign = float(action == (self.sign > 0)), self.np_random.choice([-1, 1])
        return np.float32([self.sign]), reward, False, False, {}


gymnasium.register("Sign-v0", Sign, max_episode_steps=10)


def draw_reach(step):
    image, (x, y, goal_x, goal_y) = (
        Image.new("RGB", (16, 16)),
        (8 + 3.5 * step["observation"]).tolist(),
    )
    image.putpixel((int(goal_x), int(goal_y)), (0, 255, 0))
    image.putpixel((int(x), int(y)), (255, 0, 0))
    return image


def two_levers():
    env = Reach()
    env.action_space = gymnasium.spaces.MultiDiscrete([2, 2])
    return env


def torchrl_pendulum():
    return PendulumEnv().append_transform(StepCounter(20))


class Members(TensorDictModuleBase):
    """A user's ensemble: ``function(observation, action)`` gives ``[*batch, E, ...]``."""

    def __init__(self, function, name="loc", observation="observation"):
        super().__init__()
        self.in_keys, self.out_keys = [observation, "action"], ["members"]
        self.function, self.name = function, name

    def forward(self, td):
        value = self.function(*(td[key] for key in self.in_keys))
        return td.set("members", TensorDict({self.name: value}, value.shape[: td.ndim + 1]))


class Payload:
    """Creates the file ``marker`` if it is ever unpickled."""

    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return self.marker.touch, ()


def grid_steps(*batch, tiles=4, side=4):
    observation, outcome = torch.randint(tiles, (2, *batch, side, side))
    action = torch.randint(4, batch)
    return TensorDict(
        observation=observation, action=action, next={"observation": outcome}, batch_size=batch
    )


def vector_steps(*batch, features=3):
    observation, outcome = torch.randn(2, *batch, features)
    after = {"observation": outcome, "terminated": torch.zeros(*batch, 1, dtype=torch.bool)}
    return TensorDict(
        observation=observation, action=torch.randn(*batch, 2), next=after, batch_size=batch
    )


def as_pairs(segments, label=None):
    label = torch.randint(3, segments.shape[:1]) / 2 if label is None else torch.tensor(label)
    return TensorDict(segments=segments, label=label, batch_size=segments.shape[:1])


def arguments(method, folder, overrides="", quick=True):
    return [*(QUICK[method].split() if quick else []), f"output_dir={folder}", *overrides.split()]


def run(method, folder, overrides="", quick=True):
    """Run a command in this process, and return its metrics."""
    argv = ["prefworld", *arguments(method, folder, overrides, quick)]
    with patch.object(sys, "argv", argv), redirect_stdout(StringIO()):
        COMMANDS[method]()
    return json.loads((Path(folder) / "metrics.json").read_text())


def run_out_of_space(folder, overrides, room):
    sys.stderr = StringIO()  # the limit would hit the captured progress bar first
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    with pytest.raises(SystemExit, match="is the disk full"):
        run("renew", folder, overrides)


def spawn(method, folder, overrides="", **options):
    """Start a command in a process of its own."""
    code = f"import toys; toys.COMMANDS[{method!r}]()"
    command = [sys.executable, "-c", code, *arguments(method, folder, overrides)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(command, cwd=ROOT / "tests", text=True, **pipes | options)


def have_equal_weights(first, second):
    one, other = (torch.load(path)["weights"] for path in (first, second))
    return one.keys() == other.keys() and all(torch.equal(one[key], other[key]) for key in one)


class Kiln(gymnasium.Env):
    """A heater that action 0 switches, unless a fuse has blown from the heat. Action 2 mends it."""

    observation_space = gymnasium.spaces.Dict(
        heat=gymnasium.spaces.Box(0, 1, (1,)), heater=gymnasium.spaces.Discrete(3)
    )
    action_space = gymnasium.spaces.Discrete(3)
    OFF, ON, BLOWN = range(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.heat, self.heater = self.np_random.random(1, np.float32), self.OFF
        return {"heat": self.heat, "heater": self.heater}, {}

    def step(self, action):
        before = self.heater
        if before == self.ON and self.heat > 0.6:
            self.heater = self.BLOWN
        elif action == (2 if before == self.BLOWN else 0):
            self.heater = self.ON if before == self.OFF else self.OFF
        self.heat = self.heat + np.float32(0.1) * ((before == self.ON) - self.heat)
        return {"heat": self.heat, "heater": self.heater}, 0, False, False, {}
