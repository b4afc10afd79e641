"""Repair a recurrent model, built from TorchRL's modules, of a partially observed env.

A lamp shows one of three colours, and goes dark. The button lights it in that colour again.
In the offline data nobody presses it after it has gone dark.

    python examples/memory.py [seed] [labels]
"""

import argparse

import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torch.nn.functional import one_hot
from torchrl.data import Categorical
from torchrl.modules import MLP, GRUModule

from prefworld.collectors import UncertaintyWeightedCollector
from prefworld.data import with_history
from prefworld.evaluation import format_table, outcome_error, predictions
from prefworld.modules import Doubt
from prefworld.objectives import DLHFLoss
from prefworld.teachers import PersonTeacher
from prefworld.trainers import Feedback, RenewTrainer, pretrain

parser = argparse.ArgumentParser()
parser.add_argument("seed", type=int, nargs="?", default=0)
parser.add_argument("labels", type=int, nargs="?", default=600)
arguments = parser.parse_args()
torch.manual_seed(arguments.seed)
STEPS = 8


def make_episodes(actions):  # the lamp is a grid of one cell, and 0 is dark
    colour = torch.randint(1, 4, (len(actions), 1))
    lamp = torch.cat([colour, colour * actions], 1)[..., None, None]
    steps = {"observation": lamp[:, :-1], "action": actions, ("next", "observation"): lamp[:, 1:]}
    return with_history(TensorDict(steps, actions.shape), STEPS - 1)


def get_true_outcome(lamp, action, imagined, history):  # for the simulated teacher
    return torch.maximum(lamp, history["observation"].amax(-3)) * action[..., None, None]


class Head(nn.Module):
    def __init__(self, members=3):
        super().__init__()
        self.layers = MLP(32, members * 4, num_cells=[32])

    def forward(self, features):
        logits = self.layers(features).unflatten(-1, (-1, 1, 1, 4))
        return TensorDict(logits=logits, batch_size=logits.shape[:-3])


def pretrain_and_repair(core):
    def encode(lamp, action):
        return torch.cat([one_hot(lamp[..., 0, 0], 4), one_hot(action, 2)], -1).float()

    model = TensorDictSequential(
        TensorDictModule(encode, ["observation", "action"], ["input"]),
        core,
        TensorDictModule(Head(), ["features"], ["members"]),
    )
    pretrain(model, offline, steps=100, batch_size=32, lr=1e-2)
    querying = {"candidates": "drawn", "queries_per_batch": 8, "shortlist": 64}
    collector = UncertaintyWeightedCollector(
        model, pool, Categorical(2), estimator=Doubt(), **querying
    )
    loss = DLHFLoss(model, verdicts=1, ties=0, mistakes=0.05)
    fitting = {"lr": 1e-2, "batch_size": 64, "updates_per_label": 1, "anneal": True, "guard": 0.05}
    feedback = Feedback(PersonTeacher(get_true_outcome), arguments.labels)
    trainer = RenewTrainer(collector, feedback, loss, **fitting)
    for _ in trainer:
        pass
    return trainer.original, trainer.result()


# Of the 256 ways to press, a quarter are held out. The pool has histories, and no outcome.
presses = (torch.randperm(256).unsqueeze(1) >> torch.arange(STEPS)) & 1
held_out, pool = (
    make_episodes(presses[:64]),
    make_episodes(presses[64:]).select("observation", "history"),
)
offline = make_episodes(presses[64:].cummin(1).values)
gru = GRUModule(6, 32, in_key="input", out_key="features")
gru.gru.bias_hh_l0.data[32:64] += 2  # its update gates start out keeping the state
cores = {
    "with memory": gru,
    "without": TensorDictModule(MLP(6, 32, num_cells=[32]), ["input"], ["features"]),
}
table = {name: {} for name in cores}
for name, core in cores.items():
    for stage, model in zip(("pretrained", "repaired"), pretrain_and_repair(core), strict=True):
        error = outcome_error(predictions(model, held_out), held_out["next", "observation"])
        table[name][stage] = error["exact_match"]
print(format_table(table))
