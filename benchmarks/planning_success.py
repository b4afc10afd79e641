"""The real success of a planner that uses a given model, for the experiments on adapters."""

import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.envs import ExplorationType, set_exploration_type

from prefworld.planners import GraphPlanner, OptimisticScore, UBP2Planner

OUTCOME = ("next", "observation")
GOAL_COUNT = 30


def measure_maze_success(env, dynamics):
    """The fraction of goals that a graph planner reaches in PointMaze."""
    env.set_seed(0)
    tasks = TensorDict(observation=env.initial_states(GOAL_COUNT), goal=env.places(GOAL_COUNT))
    tasks.batch_size = [GOAL_COUNT]
    extent = env.observation_spec["observation"].high[:2]
    bounds = torch.cat([extent, torch.tensor([3.6, 3.6])])

    def get_reward(state, goal):
        distance = (state[..., :2] - goal).norm(dim=-1, keepdim=True)
        return -(1 + 0.1 * distance) * (distance > 0.3)

    planner = GraphPlanner(
        dynamics,
        TensorDictModule(get_reward, [OUTCOME, "goal"], ["reward"]),
        torch.cartesian_prod(*[torch.tensor([-1.0, 0, 1])] * 2),
        low=-bounds,
        high=bounds,
        cells=[*(8 * extent).long().tolist(), 3, 3],
    ).prepare(tasks)
    path = env.rollout(env.time_limit, planner, tensordict=tasks, auto_reset=False)
    return env.arrived(path[OUTCOME], path["goal"]).any(1).float().mean().item()


@set_exploration_type(ExplorationType.DETERMINISTIC)
def measure_push_success(env, dynamics):
    """The fraction of episodes in which MPPI pushes the puck to within 0.05 of the centre."""
    env.set_seed(0)
    torch.manual_seed(0)

    def get_reward(state):
        hand, puck = state.chunk(2, -1)
        distance = (puck - 0.5).norm(dim=-1, keepdim=True)
        return -distance - 0.05 * (hand - puck).norm(dim=-1, keepdim=True)

    score = OptimisticScore(TensorDictModule(get_reward, [OUTCOME], ["reward"]))
    search = {"horizon": 10, "samples": 64, "elites": 8, "iterations": 2, "correlation": 0.7}
    planner = UBP2Planner(dynamics, score, env.action_spec, relative=True, **search)
    states = env.initial_states(4 * GOAL_COUNT)
    states = states[(states[:, 2:] - 0.5).norm(dim=-1) > 0.15][:GOAL_COUNT]
    tasks = TensorDict(observation=states, batch_size=[len(states)])
    path = env.rollout(30, planner, tensordict=tasks, auto_reset=False)
    return ((path[OUTCOME][..., 2:] - 0.5).norm(dim=-1) < 0.05).any(1).float().mean().item()
