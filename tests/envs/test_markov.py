import sys

import gymnasium
import pytest
import torch
from torchrl.envs.utils import check_env_specs

from prefworld.envs import (
    AcrobotEnv,
    Game2048Env,
    MazeEnv,
    MountainCarEnv,
    SlidingEnv,
    SokobanEnv,
    offline_transitions,
    start_states,
    validation_transitions,
)
from prefworld.envs.grids.jumanji_bridge import import_jumanji

ENV_CLASSES = [SokobanEnv, MazeEnv, SlidingEnv, Game2048Env, MountainCarEnv, AcrobotEnv]


def to_state_set(states):
    return {tuple(state) for state in states.flatten(1).tolist()}


@pytest.mark.parametrize("env_class", ENV_CLASSES)
def test_env_passes_spec_checks_and_renders_distinct_states_differently(env_class):
    env = env_class()
    check_env_specs(env)
    states = start_states(env, 8)["observation"].unique(dim=0)
    assert len({env.draw(state).tobytes() for state in states}) == len(states)


def test_avoid_excludes_validation_states():
    env = SlidingEnv(3)
    validation = validation_transitions(env, 4000)
    held_out = to_state_set(validation["observation"])
    assert held_out & to_state_set(start_states(env, 4000)["observation"])
    assert not held_out & to_state_set(start_states(env, 4000, avoid=validation)["observation"])
    assert not held_out & to_state_set(
        offline_transitions(env, 900, avoid=validation)["observation"]
    )


def test_start_states_exclude_validation_levels():
    env = MazeEnv(6)
    held_out = to_state_set(validation_transitions(env, 500)["observation"] == 1)
    assert not held_out & to_state_set(start_states(env, 4000)["observation"] == 1)


def test_offline_transitions_can_exclude_blocked_moves():
    data = offline_transitions(MazeEnv(), 225, blocked_moves=False)
    assert len(data) == 225
    assert (data["observation"] != data["next", "observation"]).flatten(1).any(1).all()


def test_maze_encodes_the_agent_on_the_goal():
    env, grid = MazeEnv(), torch.ones(10, 10, dtype=torch.long)
    grid[0, :3] = torch.tensor([3, 2, 0])
    rows = []
    for _ in range(3):
        grid = env.transition(grid, torch.tensor(1))
        rows.append(grid[0, :4].tolist())
    assert rows == [[0, 4, 0, 1], [0, 2, 3, 1], [0, 2, 3, 1]]


def test_sliding_moves_the_gap():
    grid = torch.arange(9).view(3, 3)
    right, up = SlidingEnv(3).transition(grid.expand(2, 3, 3), torch.tensor([1, 0]))
    assert right[0].tolist() == [1, 0, 2] and up.equal(grid)


def test_true_2048_outcome_is_its_own_nearest_outcome():
    env = Game2048Env()
    steps = validation_transitions(env, 300)
    start, action, outcome = steps["observation"], steps["action"], steps["next", "observation"]
    afterstate = env.slide(start, action)
    assert env.nearest_outcome(start, action, outcome).equal(outcome)
    spawned = env.nearest_outcome(start, action, afterstate) - afterstate
    assert spawned.sum((1, 2)).equal((outcome != afterstate).sum((1, 2)))
    assert env.get_scored_outcome(start, action, afterstate).equal(afterstate)


@pytest.mark.parametrize("env_class", [MountainCarEnv, AcrobotEnv])
def test_classic_control_matches_gymnasium(env_class):
    env, reference = env_class(), gymnasium.make(env_class.gymnasium_id)
    observation, _ = reference.reset(seed=0)
    for action in torch.randint(3, (50,)):
        predicted = env.transition(torch.tensor(observation), action)
        observation = reference.step(int(action))[0]
        torch.testing.assert_close(predicted, torch.tensor(observation))


def test_import_error_names_the_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jumanji.environments.routing.maze", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[jumanji\]"'):
        import_jumanji("routing.maze")
