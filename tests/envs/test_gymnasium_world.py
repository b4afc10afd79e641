from random import Random

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from toys import run

from prefworld.envs import GymnasiumWorld, start_states, validation_transitions
from prefworld.envs.gymnasium.state_restorer import StateRestorer
from prefworld.evaluation import predictions
from prefworld.modules import load_world_model


class LampRingEnv(gymnasium.Env):
    """An agent moves along a ring of lamps and toggles them. Toggles are counted modulo 4."""

    observation_space = Dict(ring=Box(0, 9, (1, 5, 2), int), count=Discrete(4))
    action_space = Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lit, self.position, self.count = self.np_random.integers(2, size=5), 0, 0
        return self.get_observation(), {}

    def step(self, action):
        if action == 5:
            self.position = (self.position + 1) % 5
        else:
            self.lit[self.position] ^= 1
            self.count = (self.count + 1) % 4
        return self.get_observation(), 0, False, False, {}

    def get_observation(self):
        ring = np.stack([self.lit, 9 * (np.arange(5) == self.position)], -1)
        return {"ring": ring[None], "count": self.count}


class HiddenSpeedEnv(gymnasium.Env):
    """Observes a position. The speed is hidden in a closure, which deep copies share."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        speed, self.position = [0.0], self.np_random.random(1, np.float32)
        self.get_speed = lambda: speed
        return self.position.copy(), {}

    def step(self, action):
        self.get_speed()[0] += float(action[0])
        self.position = self.position + np.float32(self.get_speed()[0])
        return self.position.copy(), 0, False, False, {}


def test_dict_observation_is_encoded_as_a_grid_with_the_same_dynamics():
    world, env = GymnasiumWorld(LampRingEnv, survey=2000), LampRingEnv()
    observation, _ = env.reset(seed=0)
    assert world.encode(observation).shape == (2, 5) and not world.stochastic
    for action in torch.randint(2, (30,)):
        encoded, observation = world.encode(observation), env.step(5 + int(action))[0]
        outcome = world.decode(world.transition(encoded, action))
        assert (outcome["ring"] == observation["ring"]).all() and outcome["count"] == observation[
            "count"
        ]


def test_start_states_exclude_held_out_observations():
    world = GymnasiumWorld(LampRingEnv, survey=2000)
    held_out, pool = validation_transitions(world, 100), start_states(world, 1000)
    assert not (held_out["observation"][:, None] == pool["observation"]).flatten(2).all(2).any()
    assert len(pool) > 200 and world.learner_steps >= 2000


def test_consecutive_transitions_preserve_hidden_state_that_copies_share():
    world = GymnasiumWorld(HiddenSpeedEnv, survey=100)
    starts = world.initial_states(3)
    actions = torch.tensor([[1.0], [0.5], [-1.0]])
    first = world.transition(starts, actions)
    second = world.transition(first, 0 * actions)
    assert second.flatten().tolist() == pytest.approx((starts + 2 * actions).flatten().tolist())


@pytest.mark.parametrize("make_env", [HiddenSpeedEnv, lambda: gymnasium.make("Pendulum-v1")])
def test_restorer_reproduces_surveyed_steps_in_any_order(make_env):
    restorer = StateRestorer(make_env)
    nodes = restorer.run_survey(400)
    restorer.detect_copy_support(nodes[:100])
    assert restorer.supports_copy == (make_env is not HiddenSpeedEnv)
    for node in Random(0).choices(nodes, k=100):
        assert (restorer.step(node.parent, node.action).row == node.row).all()
    assert (restorer.step_count < 4000) == restorer.supports_copy


def test_nearest_outcome_accepts_each_outcome_of_slippery_frozen_lake():
    world = GymnasiumWorld("FrozenLake-v1", survey=2000)
    start, right = world.encode(0), torch.tensor(2)
    nearest = {
        n: world.decode(world.nearest_outcome(start, right, world.encode(n))) for n in range(6)
    }
    assert {n for n in nearest if nearest[n] == n} == {0, 1, 4}


def test_unvisited_observation_and_unknown_env_raise_errors():
    world = GymnasiumWorld("CartPole-v1", survey=100)
    with pytest.raises(ValueError, match="never visited"):
        world.transition(torch.ones(4), torch.tensor(0))
    with pytest.raises(ValueError, match="unknown env"):
        GymnasiumWorld("Nothing-v0")


def test_renew_command_reports_errors_by_action(tmp_path):
    overrides = (
        f"env=call:{__name__}.LampRingEnv env.survey=2000 teacher=person labels=16 "
        "pretrain.fit.steps=40 repair.updates_per_label=0.5"
    )
    metrics = run("renew", tmp_path, overrides, quick=False)
    world = GymnasiumWorld(LampRingEnv, survey=2000)
    steps = validation_transitions(world, 4096)
    is_correct = predictions(load_world_model(tmp_path), steps) == steps["next", "observation"]
    for action, name in enumerate(("5", "6")):
        is_exact = is_correct.all((1, 2))[steps["action"] == action]
        errors = metrics["errors_by_action"][name]
        assert errors["transitions"] == len(is_exact)
        assert errors["exact_match"] == pytest.approx(is_exact.float().mean())
    scores = [row["exact_match"] for row in metrics["errors_by_action"].values()]
    assert abs(scores[0] - scores[1]) > 0.1  # otherwise swapped actions would pass
    assert (tmp_path / "mistakes.png").stat().st_size


def test_image_round_trips_through_patch_codes():
    sprites = np.random.default_rng(0).integers(256, size=(20, 32, 32, 3), dtype=np.uint8)

    def render_ring(observation):
        return np.hstack(sprites[observation["ring"][0].sum(-1)])

    def make_env():
        return gymnasium.wrappers.TransformObservation(
            LampRingEnv(), render_ring, Box(0, 255, (32, 160, 3), np.uint8)
        )

    world, image = GymnasiumWorld(make_env, survey=300), make_env().reset(seed=1)[0]
    assert world.encode(image).shape == (1, 5) and len(world.codes.names) == 1 + 4
    assert (world.decode(world.encode(image)) == image).all()
    assert (np.array(world.draw(world.encode(image)))[::2, ::2] == image).all()
