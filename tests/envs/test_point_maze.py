import numpy as np
import pytest
import torch

from prefworld.envs import PointMazeEnv


@pytest.fixture(scope="module")
def env():
    return PointMazeEnv("Medium")


def test_transition_equals_ten_simulator_steps(env):
    states, actions = env.initial_states(40), env.random_actions(40)
    states[:, 2:] = 10 * torch.rand(40, 2) - 5  # fast enough to hit walls and the speed limit
    for state, action, actual in zip(states, actions, env.transition(states, actions), strict=True):
        env.physics.set_state(*np.split(state.double().numpy(), 2))
        expected = [env.physics.step(action.numpy())[0] for _ in range(10)][-1]
        assert actual.tolist() == pytest.approx(expected, abs=1e-4)


def test_scripted_runs_avoid_walls_and_cover_half_of_the_cells(env):
    positions = env.scripted_runs(1000)["next", "observation"][:, :2]
    walls = ((env.walls.nonzero().flip(1) + 0.5) - 4) * torch.tensor([1, -1])
    assert ((positions[:, None] - walls).abs() - 0.5).clamp_min(0).norm(dim=-1).min() >= 0.1
    visit_counts = torch.cdist(positions, env.cells).argmin(1).bincount(minlength=26)
    assert 11 <= (visit_counts > 10).sum() <= 16


def test_matching_outcome_moves_a_state_out_of_a_wall(env):
    state_in_wall = torch.tensor([-0.4, -0.5, 0, 0])  # the wall's cell spans −1 to 0
    assert env.matching_outcome(state_in_wall, torch.zeros(2), state_in_wall)[0] >= 0
