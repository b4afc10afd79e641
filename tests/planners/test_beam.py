import pytest
import torch
from scipy.sparse.csgraph import shortest_path
from tensordict.nn import TensorDictModule

from prefworld.envs import MazeEnv
from prefworld.planners import OptimisticScore, UBP2Planner, beam_search


@pytest.mark.parametrize("offset", [0, -5, 5])
def test_beam_search_finds_shortest_paths_for_any_reward_offset(offset):
    env, next_key = MazeEnv(6), ("next", "observation")
    dynamics = TensorDictModule(env.transition, ["observation", "action"], [next_key])
    reward = TensorDictModule(lambda grid: env.solved(grid) + offset, [next_key], ["reward"])
    planner = UBP2Planner(dynamics, OptimisticScore(reward), env.action_spec, horizon=30)
    for maze in env.initial_states(5):
        cells, tiles = (maze != 1).nonzero().float(), maze[maze != 1].tolist()
        adjacency = torch.cdist(cells, cells, p=1).numpy() == 1
        distance = shortest_path(adjacency)[tiles.index(3), tiles.index(2)]
        plan = beam_search(planner, maze)
        assert len(plan) == distance and env.solved(plan[-1][next_key])
