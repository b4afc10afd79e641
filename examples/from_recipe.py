"""What `prefworld-renew env=sliding5 pretrain.transitions=0 labels=3200` does, with no Hydra."""

from prefworld.collectors import UncertaintyWeightedCollector
from prefworld.envs import SlidingEnv, offline_transitions, start_states, validation_transitions
from prefworld.modules import TileCopyModel
from prefworld.objectives import DLHFLoss
from prefworld.teachers import RealismTeacher
from prefworld.trainers import Feedback, RenewTrainer, RepairRecipe, RepairReport, Run, pretrain

env = SlidingEnv(5)
recipe = RepairRecipe.for_env(env, labels=3200, pretrain={"transitions": 0})

with Run(recipe) as run:  # seeds torch, and keeps a directory from which the script resumes
    held_out = validation_transitions(env, recipe.validation)
    offline = offline_transitions(env, recipe.pretrain.transitions, avoid=held_out)
    pool = start_states(env, recipe.pool, avoid=held_out).to(run.device)

    model = TileCopyModel.for_env(env, **recipe.models.tile_copy).to(run.device)
    pretrain(model, offline, **recipe.pretrain.fit)
    collector = UncertaintyWeightedCollector(model, pool, env.action_spec, **recipe.collector)
    feedback = Feedback(RealismTeacher(env.nearest_outcome), recipe.labels, device=run.device)
    trainer = RenewTrainer(collector, feedback, DLHFLoss(model, **recipe.loss), **recipe.repair)

    report = RepairReport(trainer, env, held_out)
    run.train(trainer, report.evaluate)
    report.write(run)
