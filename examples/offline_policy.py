"""Learn a reward from labelled clips, then a policy from the same clips, with no simulator.

python examples/offline_policy.py walker2d-medium-replay-v2/num500_human_train.npz Walker2d-v4

docs/rewards.md says where to get that file. The task is used only for the evaluation.
"""

import argparse

import torch

from prefworld.data import Trajectories, make_offline_transitions
from prefworld.envs import make_task
from prefworld.evaluation import episode_scores, play
from prefworld.modules import DistanceReward
from prefworld.objectives import fit_reward
from prefworld.trainers import make_offline_policy, train_iql

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pairs", help="an .npz file of obs_1, obs_2, action_1, action_2 and label")
parser.add_argument("task", help="a Gymnasium id")
parser.add_argument("--steps", type=int, default=6000, help="gradient steps of IQL")
arguments = parser.parse_args()
torch.manual_seed(0)

data = Trajectories(arguments.pairs)
reward_model = DistanceReward(data.steps["observation"].shape[1], data.steps["action"].shape[1])
fit_reward(reward_model, data.pairs)
rewards = reward_model(data.steps.copy())["members", "loc"].mean(1)

# These transitions also fit TorchRL's replay buffers and its other offline losses.
transitions = make_offline_transitions(data, rewards)
policy = make_offline_policy(transitions)
train_iql(policy, transitions, steps=arguments.steps)
policy.save("policy.pt")

episodes = play(make_task(arguments.task, num_envs=10), policy, num_episodes=10)
print(f"Mean return over 10 episodes: {episode_scores(episodes)['return']:.1f}")
