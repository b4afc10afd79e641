"""Observations, actions and logs convert losslessly between a Gymnasium env and a model."""

import string

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, Tuple
from PIL import Image
from toys import run

from prefworld.data import load_transitions
from prefworld.envs import (
    GymnasiumBatch,
    GymnasiumWorld,
    offline_transitions,
    start_states,
    validation_transitions,
)


class CycleEnv(gymnasium.Env):
    """Advances through ``observations``, and checks each action against its space."""

    def __init__(self, space, observations, action_space=None):
        self.observation_space, self.observations = space, observations
        self.action_space = action_space or Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.index = 0
        return self.observations[0], {}

    def step(self, action):
        assert action.dtype == self.action_space.dtype and action in self.action_space
        self.index = (self.index + 1) % len(self.observations)
        return self.observations[self.index], 0, False, False, {}


@pytest.mark.parametrize(
    "action_space",
    [Discrete(3, start=2, dtype=np.int32), Box(-3, 3, (2,), np.int32), Box(0, 1, (1,), np.float64)],
)
def test_actions_have_the_dtype_of_their_space(action_space):
    def make_env():
        return CycleEnv(Box(0, 9, (1,)), np.arange(9, dtype=np.float32)[:, None], action_space)

    world = GymnasiumWorld(make_env, survey=10)
    states = world.states.repeat(4, 1)
    assert world.sample_random_step(states)["next", "observation"].equal((states + 1) % 9)
    assert GymnasiumBatch(make_env).rollout(3)["next", "observation"].flatten().tolist() == [
        1,
        2,
        3,
    ]


def test_draw_function_receives_a_tuple_for_a_tuple_space():
    received = []

    def record_observation(observation):
        received.append(observation)
        return Image.new("RGB", (9, 9))

    world = GymnasiumWorld("Blackjack-v1", survey=300)
    world.with_renderer(record_observation)(world.encode((14, 10, 0)))
    assert received == [(14, 10, 0)] and type(received[0]) is tuple


def test_large_integers_stay_distinct():
    values = [(np.array([[10**8 + n, 10**15 + n]]), n % 2) for n in range(5)]
    space = Tuple([Box(0, 10**16, (1, 2), np.int64), Discrete(2)])
    world = GymnasiumWorld(lambda: CycleEnv(space, values), survey=20)
    for grid, flag in values:
        assert world.decode(world.encode((grid, flag)))[0].tolist() == grid.tolist()
    assert not world.stochastic


def test_channel_order_does_not_change_the_encoding_of_an_image():
    rng = np.random.default_rng(0)
    sprites = rng.integers(256, size=(3, 8, 8, 3), dtype=np.uint8)
    images = sprites[rng.integers(3, size=(30, 4, 5))].swapaxes(2, 3).reshape(30, 32, 40, 3)
    channel_last, channel_first = (
        GymnasiumWorld(lambda x=x: CycleEnv(Box(0, 255, x.shape[1:], np.uint8), x), survey=60)
        for x in (images, images.transpose(0, 3, 1, 2))
    )
    grid = channel_first.encode(images[3].transpose(2, 0, 1))
    assert grid.shape == (4, 5) and grid.equal(channel_last.encode(images[3]))
    assert channel_first.draw(grid) == channel_last.draw(grid)


class RareStartEnv(CycleEnv):
    """Only resets with a large seed, which no survey uses, return the value 7."""

    def __init__(self):
        super().__init__(Box(0, 9, (1, 2), int), np.array([[[0, n]] for n in range(6)]))

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        return (np.array([[7, 0]]) if seed > 1000 else observation), info


def test_unsurveyed_value_is_rejected_by_encode_and_excluded_from_offline_data():
    world = GymnasiumWorld(RareStartEnv, survey=30)
    with pytest.raises(ValueError, match=r"values \[7\] has no tile code.*env\.survey"):
        world.encode(np.array([[7, 0]]))
    assert offline_transitions(world, 40)["observation"].min() > 0


@pytest.mark.parametrize(
    "make_env",
    [
        lambda: gymnasium.make("FrozenLake-v1"),
        lambda: gymnasium.make(next(name for name in gymnasium.registry if "Taxi" in name)),
        lambda: CycleEnv(Discrete(5, start=1), np.arange(1, 6), Discrete(2, start=1)),
        lambda: CycleEnv(
            Box(0, 3, (1, 2), int), np.array([[[1, 2]], [[2, 2]], [[2, 1]], [[3, 1]]])
        ),
    ],
    ids=["FrozenLake", "Taxi", "start=1", "grid"],
)
def test_log_uses_the_encoding_of_the_env(tmp_path, make_env):
    env, rows = make_env(), []
    env.action_space.seed(1)
    for seed in range(20):
        observation, action = env.reset(seed=seed)[0], env.action_space.sample()
        rows.append((observation, action, env.step(action)[0]))
    observations, actions, outcomes = map(np.array, zip(*rows, strict=True))
    np.savez(tmp_path / "log.npz", obs=observations, actions=actions, next_obs=outcomes)
    world = GymnasiumWorld(make_env, survey=100)
    transitions = load_transitions(tmp_path / "log.npz", world)
    for key, expected in (("observation", observations), (("next", "observation"), outcomes)):
        assert np.array_equal([world.decode(x) for x in transitions[key]], expected)
    assert np.array_equal(transitions["action"].numpy() + env.action_space.start, actions)
    assert (load_transitions(transitions, world) == transitions).all()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_minigrid_log_uses_the_encoding_of_the_env(tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    name = "minigrid:MiniGrid-Empty-5x5-v0"
    env = gymnasium.make(name)
    mission = gymnasium.spaces.Text(99, charset=string.printable)  # as in Minari's own data sets
    space = gymnasium.spaces.Dict(env.observation_space.spaces | {"mission": mission})
    collector = minari.DataCollector(env, observation_space=space)
    observations = [collector.reset(seed=0)[0], *(collector.step(a)[0] for a in (2, 1, 2))]
    collector.create_dataset("toy/empty-v0")
    world = GymnasiumWorld(name, survey=50)
    transitions = load_transitions("minari:toy/empty-v0", world)
    assert transitions["observation"].equal(torch.stack(list(map(world.encode, observations[:-1]))))
    assert len(load_transitions("minari:toy/empty-v0")) == 3


class NoisyRingEnv(gymnasium.Env):
    """Moves 1 or 2 cells along a ring, by a hidden per-episode variable or by per-step noise."""

    observation_space, action_space = Box(0, 1, (1, 12), int), Discrete(2)

    def __init__(self, noise_source):
        self.noise_source = noise_source

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.hidden = self.np_random.integers(12), self.np_random.integers(2)
        self.own_generator, self.time = np.random.RandomState(seed), 0
        return self.get_observation(), {}

    def step(self, action):
        if self.noise_source == "np_random":
            extra_distance = self.np_random.random() < 0.2
        elif self.noise_source == "own generator":
            extra_distance = self.own_generator.randint(2)
        else:
            extra_distance = self.hidden
        self.position = (self.position + action * (1 + extra_distance)) % 12
        self.time += 1
        return self.get_observation(), 0, False, self.time == 40, {}

    def get_observation(self):
        return np.eye(12, dtype=int)[self.position][None]


@pytest.mark.parametrize(
    ("noise_source", "survey"), [("hidden", 2000), ("np_random", 30), ("own generator", 30)]
)
def test_nearest_outcome_accepts_exactly_the_possible_outcomes(noise_source, survey):
    world = GymnasiumWorld(lambda: NoisyRingEnv(noise_source), survey=survey)
    states, action = world.states, torch.ones(len(world.states), dtype=torch.long)
    for distance in (0, 1, 2, 3):
        predicted = states.roll(distance, -1)
        is_possible = (world.nearest_outcome(states, action, predicted) == predicted).all((1, 2))
        assert is_possible.tolist() == [distance in (1, 2)] * len(states)
    assert world.stochastic


class NoisyPointEnv(gymnasium.Env):
    """Moves up or down by 1, at random."""

    observation_space, action_space = Box(-50, 50, (1,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.random(1, np.float32)
        return self.position, {}

    def step(self, action):
        self.position = self.position + np.float32(action / 100 + self.np_random.choice([-1, 1]))
        return self.position, 0, False, False, {}


def test_noisy_vector_env_is_stochastic_and_accepts_either_outcome():
    world = GymnasiumWorld(NoisyPointEnv, survey=60)
    states = world.states[:10]
    for predicted in (states - 1, states + 1):
        torch.testing.assert_close(world.nearest_outcome(states, 0 * states, predicted), predicted)
    assert world.stochastic and not GymnasiumWorld("Pendulum-v1", survey=60).stochastic


def test_tabular_env_is_scored_on_every_state_and_action(tmp_path):
    world = GymnasiumWorld(lambda: gymnasium.make("FrozenLake-v1", is_slippery=False), survey=2000)
    validation = validation_transitions(world, 10)
    pairs = {(int(world.decode(x["observation"])), int(x["action"])) for x in validation}
    assert pairs == {(s, a) for s in {*range(16)} - {5, 7, 11, 12, 15} for a in range(4)}
    assert len(start_states(world, 100, avoid=validation)) == 11

    overrides = "env=FrozenLake-v1 env.survey=500 labels=0 pretrain.fit.steps=40 teacher=person"
    metrics = run("renew", tmp_path, overrides, quick=False)
    assert metrics["tabular"] and metrics["pretrained"]["exact_match"] > 0.6
