import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule

from prefworld.planners import GraphPlanner

NEXT_KEY = ("next", "observation")
ACTIONS = torch.tensor([[1.0, 0], [0, 1], [-1, 0], [0, -1]])


def step_env(state, action):
    """A 5×5 grid, with a wall along x = 2 that is open at y = 4."""
    next_state = state + action
    return state.where((next_state[..., :1] == 2) & (next_state[..., 1:] < 4), next_state)


def make_planner(**options):
    dynamics = TensorDictModule(step_env, ["observation", "action"], [NEXT_KEY])
    reward = TensorDictModule(
        lambda x, goal: -(x != goal).any(-1, keepdim=True).float(), [NEXT_KEY, "goal"], ["reward"]
    )
    options = {"low": [-0.5] * 2, "high": [4.5] * 2, "cells": [5, 5]} | options
    return GraphPlanner(dynamics, reward, ACTIONS, **options)


def run_policy(policy, goals, step_count):
    tasks = TensorDict(observation=torch.zeros(len(goals), 2), goal=goals, batch_size=[len(goals)])
    policy.prepare(tasks)
    path = []
    for _ in range(step_count):
        path.append(step_env(tasks["observation"], policy(tasks)["action"]))
        tasks["observation"] = path[-1]
    return torch.stack(path, 1)


def test_each_task_follows_its_shortest_path():
    goals = torch.tensor([[4.0, 0], [1, 1], [3, 4]])
    is_at_goal = (run_policy(make_planner(), goals, 14) == goals[:, None]).all(-1)
    assert (is_at_goal.byte().argmax(1) + 1).tolist() == [12, 2, 7]


def test_path_avoids_a_penalised_state():
    def compute_penalty(steps):
        return 5.0 * (steps[NEXT_KEY] == torch.tensor([0.0, 1])).all(-1)

    path = run_policy(make_planner(penalty=compute_penalty), torch.tensor([[0.0, 2]]), 4)
    assert path[0].tolist() == [[1, 0], [1, 1], [1, 2], [0, 2]]


def test_invalid_use_raises_a_specific_error():
    tasks = TensorDict(observation=torch.full((1, 2), 9.0), batch_size=[1])
    with pytest.raises(ValueError, match="call prepare"):
        make_planner()(tasks)
    with pytest.raises(ValueError, match="no start state"):
        make_planner().prepare(tasks)
    with pytest.raises(ValueError, match="product of cells"):
        make_planner(cells=[10**4, 10**4])
    with pytest.raises(ValueError, match=r"discount must lie in \(0, 1\), got 1"):
        make_planner(discount=1)
