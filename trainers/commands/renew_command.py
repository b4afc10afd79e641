"""``prefworld-renew``: pretrain a world model, then repair it from preferences."""

from prefworld import trainers
from prefworld.trainers.commands.command import command


def repair(recipe: trainers.RepairRecipe, run: trainers.Run) -> None:
    """The whole repair of ``run.env`` that ``recipe`` describes."""
    from prefworld.collectors import UncertaintyWeightedCollector  # deferred: imports torch

    env, model = run.env, trainers.make_model(recipe, run.env).to(run.device)
    feedback = trainers.make_feedback(recipe, env, run)
    data = trainers.make_datasets(recipe, env, feedback)
    model = trainers.prepare_model(recipe, env, model, data)
    pool = data.pool.to(run.device)
    collector = UncertaintyWeightedCollector(model, pool, env.action_spec, **recipe.collector)
    loss = trainers.make_loss(recipe, collector)
    trainer = trainers.RenewTrainer(
        collector, feedback, loss, transitions=data.offline, **recipe.repair
    )
    report = trainers.RepairReport(trainer, env, data.validation)
    run.train(trainer, report.evaluate)
    report.write(run)


main = command("renew")(repair)
