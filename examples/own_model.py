"""Repair your own pretrained PyTorch network from 200 labels, and get a state_dict back.

python examples/own_model.py [--seed 1]
"""

import argparse

import torch
from torch import nn
from torch.nn import functional as F

from prefworld.collectors import UncertaintyWeightedCollector
from prefworld.envs import MazeEnv, offline_transitions, start_states, validation_transitions
from prefworld.evaluation import outcome_error, predictions
from prefworld.modules import NetworkDynamics
from prefworld.objectives import DLHFLoss
from prefworld.teachers import PersonTeacher
from prefworld.trainers import Feedback, RenewTrainer, RepairRecipe, distill, make_adapter


class Network(nn.Module):
    """Plain PyTorch: from a grid and an action to logits, ``[N, rows, cols, tiles]``."""

    def __init__(self, tile_count, width=24):
        super().__init__()
        self.tiles, self.actions = nn.Embedding(tile_count, width), nn.Embedding(4, width)
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.head = nn.Conv2d(width, tile_count, 1)

    def forward(self, grid, action):
        features = self.tiles(grid).movedim(-1, 1)
        hidden = (self.first(features) + self.actions(action)[..., None, None]).relu()
        return self.head(features + self.second(hidden).relu()).movedim(1, -1)


parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
torch.manual_seed(seed := parser.parse_args().seed)
env = MazeEnv(6, seed=seed)
held_out = validation_transitions(env, 1000)

# Your own training. The data hold no blocked move, so the network walks through walls.
network = Network(env.observation_spec["observation"].n)
data = offline_transitions(env, 1000, blocked_moves=False, avoid=held_out)
optimizer = torch.optim.Adam(network.parameters(), lr=5e-3)
for rows in torch.randint(len(data), (300, 32)):
    logits = network(data[rows]["observation"], data[rows]["action"])
    optimizer.zero_grad()
    F.cross_entropy(logits.movedim(-1, 1), data[rows]["next", "observation"]).backward()
    optimizer.step()

# The repair. The network stays frozen, and the labels train a small adapter over it.
recipe = RepairRecipe.for_env(env, model=network, teacher="person", device="cpu")
pool = start_states(env, 3000, avoid=held_out)
adapter = make_adapter(recipe, env, NetworkDynamics(network), pool)
collector = UncertaintyWeightedCollector(adapter, pool, env.action_spec, **recipe.collector)
feedback = Feedback(PersonTeacher(env.matching_outcome), budget=200)  # or a HumanTeacher
trainer = RenewTrainer(collector, feedback, DLHFLoss(adapter, **recipe.loss), **recipe.repair)
for _ in trainer:
    pass
print(trainer.outcome())

# Distillation trains a copy of the network on the adapter's predictions.
distilled = distill(adapter, pool, env.action_spec, **recipe.adapter.distillation)
for name, model in (("network", adapter.base), ("adapter", adapter), ("distilled", distilled)):
    error = outcome_error(predictions(model, held_out), held_out["next", "observation"])
    print(f"{name}: {error['exact_match']:.1%} exact match")
network.load_state_dict(distilled.networks[0].state_dict())
