from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image
from toys import run

from prefworld.envs import MarkovEnv, SlidingEnv
from prefworld.teachers import PersonTeacher
from prefworld.trainers import load_labels

SMALL_RUN = (
    "labels=24 pretrain.fit.steps=10 repair.updates_per_label=0.5 collector.shortlist=64 walk=2"
)


def shift_state(state, action):
    """A transition function for any observation and action type."""
    forward = (action if action.is_floating_point() else action.unsqueeze(-1)) > 0
    if state.is_floating_point():
        return state + 0.1 * forward
    return state.roll(1, -1).where(forward.unsqueeze(-1), state)


def write_dataset(path, grid, discrete):
    state = torch.randint(3, (200, 3, 4)) if grid else torch.rand(200, 2)
    action = torch.randint(2, (200,)) if discrete else 2 * torch.rand(200, 1) - 1
    outcome = shift_state(state, action)
    np.savez(path, obs=state.double(), actions=action, next_obs=outcome.double())
    return state


@pytest.mark.parametrize("grid", [True, False], ids=["grids", "vectors"])
@pytest.mark.parametrize("discrete", [True, False], ids=["discrete", "continuous"])
def test_repair_needs_only_a_dataset_and_a_labeller(tmp_path, grid, discrete):
    write_dataset(tmp_path / "log.npz", grid, discrete)
    views = []

    def make_simulated_teacher(output_directory, view, **options):
        views.append(view)
        return PersonTeacher(
            lambda state, action, _: shift_state(state, action), lambda x: x.unsqueeze(-1)
        )

    with patch("prefworld.trainers.runs.teachers.HumanTeacher", make_simulated_teacher):
        overrides = f"env=none pretrain.data={tmp_path}/log.npz {SMALL_RUN}"
        metrics = run("renew", tmp_path / "run", overrides, quick=False)
    assert 16 <= metrics["labels"] <= 24 and metrics["validation_transitions"] == 25
    assert metrics["true_steps"] == 175 and metrics["start_states"] > 175
    assert ("exact_match" if grid else "mse") in metrics["final"]
    rendered = views[0](load_labels(tmp_path / "run").pairs["segments"][0])
    assert isinstance(rendered.sides[0][0], Image.Image)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("", "set pretrain.data"),
        ("DATA teacher=person", "needs a simulator"),
        ("DATA starts=simulator", "needs an env with a simulator"),
        ("DATA model=obstacles", "place .* and velocity"),
        ("DATA env.low=[0] env.high=[1]", "need 2 numbers each"),
        ("DATA env.action_names=[go]", "hold 2 actions"),
    ],
)
def test_invalid_settings_are_rejected(tmp_path, overrides, message):
    write_dataset(tmp_path / "log.npz", False, True)
    overrides = overrides.replace("DATA", f"pretrain.data={tmp_path}/log.npz")
    with pytest.raises(SystemExit, match=message):
        run("renew", tmp_path / "run", f"env=none {overrides}", quick=False)


def test_offline_start_states_cost_no_simulator_steps(tmp_path):
    overrides = f"teacher=person pretrain.transitions=90 {SMALL_RUN}"
    assert run("renew", tmp_path / "pool", overrides)["true_steps"] == pytest.approx(
        500 * 30, rel=0.1
    )
    offline = run("renew", tmp_path / "data", f"{overrides} starts=data")
    assert 90 <= offline["true_steps"] < 120  # some transitions start in held-out states
    resumed = run("renew", tmp_path / "data", f"{overrides} starts=data labels=32")
    assert offline["labels"] < resumed["labels"] <= 32


class PermutationEnv(MarkovEnv):
    """An env of 24 states that no action changes."""

    def __init__(self, seed=0):
        super().__init__(SlidingEnv(3).observation_spec["observation"], seed=seed)

    def initial_states(self, count):
        order = torch.rand(count, 4, generator=self.generator).argsort(1)
        return torch.cat([order, order.new_zeros(count, 5)], 1).view(-1, 3, 3)

    def transition(self, observation, action):
        return observation

    def draw(self, observation):
        return Image.new("RGB", (9, 9), "white")


def test_validation_set_leaves_start_states_in_a_small_env(tmp_path):
    metrics = run("renew", tmp_path, f"env=2048 env._target_={__name__}.PermutationEnv {SMALL_RUN}")
    assert metrics["start_states"] > 300 and 15 < metrics["validation_transitions"] < 50
