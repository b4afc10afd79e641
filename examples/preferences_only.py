"""Both papers in one agent: it solves mazes having seen no demonstration and no reward.

python examples/preferences_only.py [seed]
"""

import argparse

import torch
from tensordict import TensorDict

from prefworld.collectors import PairSelector, UncertaintyWeightedCollector
from prefworld.data import PreferenceStore, Replay
from prefworld.envs import MazeEnv, start_states
from prefworld.modules import Encoded, RewardEnsemble, TileCopyModel
from prefworld.objectives import DLHFLoss, PreferenceLoss
from prefworld.planners import OptimisticScore, UBP2Planner, beam_search
from prefworld.teachers import RealismTeacher, ReturnTeacher
from prefworld.trainers import Feedback, Learner, RenewTrainer, RepairRecipe

parser = argparse.ArgumentParser()
parser.add_argument("seed", type=int, nargs="?", default=0)
seed = parser.parse_args().seed
torch.manual_seed(seed)
env = MazeEnv(6, seed=seed)

# "Which could really happen?" teaches the dynamics.
recipe, model = RepairRecipe.for_env(env), TileCopyModel.for_env(env)
pool = start_states(env, 10_000)
collector = UncertaintyWeightedCollector(model, pool, env.action_spec, **recipe.collector)
realism = Feedback(RealismTeacher(env.nearest_outcome), budget=3200)
for _ in RenewTrainer(collector, realism, DLHFLoss(model, **recipe.loss), **recipe.repair):
    pass


class TileCounts(torch.nn.Module):
    """The log of the count of each tile in a grid."""

    def forward(self, grid):
        return torch.nn.functional.one_hot(grid, model.num_tiles).sum((-3, -2)).log1p()


# "Which does the task better?" teaches the reward, from the agent's own random walks.
replay, states = Replay(10_000), env.initial_states(100)
for _ in range(50):
    step = TensorDict(observation=states, action=env.random_actions(100), batch_size=[100])
    replay.add(step.set(("privileged", "reward"), env.solved(states)), done=torch.zeros(100).bool())
    states = env.transition(states, step["action"])

reward = Encoded(TileCounts(), RewardEnsemble(model.num_tiles, 4, discrete=True, hidden=[]))
selector, teacher, store = (
    PairSelector(reward, replay, length=5),
    ReturnTeacher(),
    PreferenceStore(),
)
learner = Learner(PreferenceLoss(reward), lr=1e-2)
for _ in range(10):
    store.add(teacher(selector(30)))
    for _ in range(100):
        learner(store.sample(64))

# The planner uses nothing but the two learned models. Its plans run in real, held-out mazes.
planner = UBP2Planner(model, OptimisticScore(reward), env.action_spec, horizon=25)
solved = {"planner": 0, "random actions": 0}
for maze in env.held_out().initial_states(100):
    plan = beam_search(planner, maze)["action"]
    for name, actions in zip(solved, (plan, env.random_actions(len(plan))), strict=True):
        path = [maze]
        for action in actions:
            path.append(env.transition(path[-1], action))
        solved[name] += bool(env.solved(torch.stack(path)).any())
print(f"{realism.asked} realism labels and {teacher.asked} task labels. Of 100 mazes: {solved}")
