"""The whole of DLHF with no trainer: collector, teacher, store, loss and optimiser."""

import torch

from prefworld.collectors import UncertaintyWeightedCollector
from prefworld.data import PreferenceStore
from prefworld.envs import SlidingEnv, start_states, validation_transitions
from prefworld.evaluation import outcome_error, predictions
from prefworld.modules import TileCopyModel
from prefworld.objectives import DLHFLoss
from prefworld.teachers import RealismTeacher
from prefworld.trainers import RepairRecipe

torch.manual_seed(0)
env = SlidingEnv(3)
recipe = RepairRecipe.for_env(env)  # the tuned values
held_out = validation_transitions(env, 1000)
pool = start_states(env, 5000, avoid=held_out)

model = TileCopyModel.for_env(env)  # untrained
collector = UncertaintyWeightedCollector(
    model, pool, env.action_spec, total_queries=1600, **recipe.collector
)
teacher = RealismTeacher(env.nearest_outcome)
store = PreferenceStore()
loss = DLHFLoss(model, **recipe.loss)
optimizer = torch.optim.Adam(loss.parameters(), lr=recipe.repair.lr)

for queries in collector:
    store.add(teacher(queries))
    for _ in range(40):
        terms = loss(store.sample(recipe.repair.batch_size))
        optimizer.zero_grad()
        (terms["loss_dlhf"] + terms["loss_agreement"] + terms["loss_simplicity"]).backward()
        optimizer.step()
    error = outcome_error(predictions(model, held_out), held_out["next", "observation"])
    print(f"{teacher.asked} labels: {error['exact_match']:.1%} of held-out grids predicted exactly")
