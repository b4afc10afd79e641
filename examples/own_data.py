"""Your own offline transitions in, labels out to a spreadsheet, and a model from stored labels."""

import tempfile
from pathlib import Path

import numpy as np
import torch

from prefworld.collectors import UncertaintyWeightedCollector
from prefworld.data import PreferenceStore, export_labels, import_labels, load_transitions
from prefworld.envs import MountainCarEnv, offline_transitions, start_states, validation_transitions
from prefworld.evaluation import outcome_error, predictions
from prefworld.modules import VectorDynamics
from prefworld.objectives import DLHFLoss
from prefworld.teachers import RealismTeacher
from prefworld.trainers import Learner, RepairRecipe, pretrain

torch.manual_seed(0)
env, directory = MountainCarEnv(), Path(tempfile.mkdtemp())
held_out, log = validation_transitions(env, 500), offline_transitions(env, 9).numpy()
np.savez(
    directory / "log.npz",
    observations=log["observation"],
    actions=log["action"],
    next_observations=log["next"]["observation"],
)

# A TensorDict or "minari:<dataset id>" loads in the same way.
recipe = RepairRecipe.for_env(env)
model = VectorDynamics.for_env(env, **recipe.models.mlp)
pretrain(model, load_transitions(directory / "log.npz"), **recipe.pretrain.fit)
print("pretrained", outcome_error(predictions(model, held_out), held_out["next", "observation"]))

collector = UncertaintyWeightedCollector(
    model, start_states(env, 2000), env.action_spec, total_queries=640, **recipe.collector
)
teacher, store = RealismTeacher(env.nearest_outcome), PreferenceStore()
for queries in collector:
    store.add(teacher(queries))
export_labels(store, directory / "labels.csv")  # edit it in a spreadsheet, if you like

# No teacher from here on.
stored, learner = import_labels(directory / "labels.csv"), Learner(DLHFLoss(model), lr=1e-3)
for _ in range(300):
    learner(stored.sample(256))
print("repaired", outcome_error(predictions(model, held_out), held_out["next", "observation"]))
