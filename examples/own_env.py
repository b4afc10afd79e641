"""Your own env through both pipelines: dict observations, episodes that end, any action bounds.

python examples/own_env.py [overrides of prefworld-ubp2, such as steps=8000]
"""

import sys

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict

from prefworld.collectors import UncertaintyWeightedCollector
from prefworld.data import load_transitions
from prefworld.envs import GymnasiumBatch
from prefworld.evaluation import outcome_error, predictions
from prefworld.modules import VectorDynamics
from prefworld.objectives import DLHFLoss
from prefworld.teachers import RealismTeacher
from prefworld.trainers import Feedback, RenewTrainer, RepairRecipe, pretrain, ubp2_command


class Ferry(gymnasium.Env):
    """Row to the dock. A stroke of 15 only holds the ferry against the current."""

    observation_space = Dict(boat=Box(-2, 2, (2,)), dock=Box(-1, 1, (2,)))
    action_space = Box(10, 20, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.boat, self.dock = self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32)
        return self.observe(), {}

    def step(self, action):
        self.boat = np.clip(self.boat + (action - 15) / 25, -2, 2)
        distance = float(np.linalg.norm(self.boat - self.dock))
        docked = distance < 0.2
        return self.observe(), -distance, docked, False, {"success": docked}

    def observe(self):
        return {"boat": self.boat.copy(), "dock": self.dock.copy()}


gymnasium.register("Ferry-v0", Ferry, max_episode_steps=30)


def get_true_outcome(observation, action, imagined):
    """For the simulated teacher. With a HumanTeacher you need no such function."""
    boat, dock = observation.chunk(2, -1)  # a dict is flattened in the order of its keys
    return torch.cat([(boat + (action - 15) / 25).clamp(-2, 2), dock], -1)


# RENEW: a model from 5 transitions, repaired by 1,000 comparisons.
torch.manual_seed(0)
env = GymnasiumBatch("Ferry-v0", num_envs=4)
offline, held_out = (
    load_transitions(env.rollout(200, break_when_any_done=False)) for _ in range(2)
)
recipe, model = RepairRecipe.for_env(env, repair={"lr": 3e-3}), VectorDynamics.for_env(env)
pretrain(model, offline[:5], **recipe.pretrain.fit)
pool, actions = offline.select("observation"), env.action_spec[0]
collector = UncertaintyWeightedCollector(model, pool, actions, **recipe.collector)
feedback = Feedback(RealismTeacher(get_true_outcome), budget=1000)
trainer = RenewTrainer(collector, feedback, DLHFLoss(model, **recipe.loss), **recipe.repair)
for _ in trainer:
    pass
for name, version in (("pretrained", trainer.original), ("repaired", model)):
    print(name, outcome_error(predictions(version, held_out), held_out["next", "observation"]))

# UBP²: the command takes any registered env. From a shell, name its module too: task=ferry:Ferry-v0
sys.argv[1:1] = [
    "task=Ferry-v0",
    "steps=4000",
    "selector.length=8",
    "updates.stride=2",
    "trainer.random_steps=400",
]
ubp2_command.main()
