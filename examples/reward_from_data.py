"""Learn a reward from logged episodes and a table of comparisons, and relabel the episodes.

python examples/reward_from_data.py
"""

import tempfile
from pathlib import Path

import numpy as np
import torch

from prefworld.data import Trajectories
from prefworld.envs import GymnasiumBatch
from prefworld.modules import DistanceReward
from prefworld.objectives import PreferenceLoss, fit_reward

CLIP_LENGTH = 25
torch.manual_seed(0)


def write_files(directory):
    """Example data: random episodes of a pendulum, and labels with 20% noise."""
    log = GymnasiumBatch("Pendulum-v1", num_envs=50).rollout(200).reshape(-1)
    arrays = {"observations": log["observation"], "actions": log["action"]}
    np.savez(directory / "log.npz", timeouts=log["next", "done"], **arrays)
    starts = 200 * torch.randint(50, (400, 2)) + torch.randint(200 - CLIP_LENGTH, (400, 2))
    returns = log["next", "reward"][starts.unsqueeze(-1) + torch.arange(CLIP_LENGTH)].sum((2, 3))
    labels = returns.argmax(1) ^ (torch.rand(400) < 0.2)
    rows = torch.column_stack([starts, labels])
    np.savetxt(directory / "pairs.csv", rows, "%d", ",", header="first,second,label", comments="")
    return log["next", "reward"].flatten()


with tempfile.TemporaryDirectory() as name:
    true_rewards = write_files(directory := Path(name))

    data = Trajectories(directory / "log.npz")
    pairs = data.labelled_pairs(directory / "pairs.csv", CLIP_LENGTH)
    reward = DistanceReward(observation_dim=3, action_dim=1)
    fit_reward(reward, pairs[:300])
    held_out = PreferenceLoss(reward)(pairs[300:])
    print(f"Held-out accuracy {held_out['accuracy']:.0%}, where the labels allow about 80%")

    rewards = reward(data.steps.copy())["members", "loc"].mean(1).flatten()
    data.write(directory / "relabelled.npz", rewards)  # ready for an offline RL library
    print(f"Correlation with the true reward: {np.corrcoef(rewards, true_rewards)[0, 1]:.2f}")
