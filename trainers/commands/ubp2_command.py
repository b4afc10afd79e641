"""``prefworld-ubp2``: learn a task from preferences, by UBP² or by one of its baselines."""

from prefworld import trainers
from prefworld.trainers.commands.command import command


@command("ubp2")
def main(recipe: trainers.TaskRecipe, run: trainers.Run) -> None:
    trainer = trainers.make_trainer(recipe, run)
    report = trainers.make_report(recipe, run, trainer)
    run.train(trainer, report.evaluate)
    report.write(run)
