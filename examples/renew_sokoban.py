"""Repair a Sokoban world model from 200 labels: "which of these could really happen?".

python examples/renew_sokoban.py
python examples/renew_sokoban.py env.levels=boxoban-levels/unfiltered/train labels=300 seed=1
python examples/renew_sokoban.py teacher=human

The recipe holds every tuned value, after the overrides: add --cfg job to see them.
"""

from prefworld.collectors import UncertaintyWeightedCollector
from prefworld.trainers import (
    Feedback,
    RenewTrainer,
    RepairReport,
    command,
    make_datasets,
    make_loss,
    make_model,
    make_teacher,
    prepare_model,
)


@command("renew", "teacher=person")
def main(recipe, run):
    env = run.env  # a SokobanEnv, unless env= names another

    # A PersonTeacher: a simulated labeller who says which of two imagined outcomes are feasible,
    # and marks the wrong cells, with 10% label noise. Any Teacher can replace it.
    teacher = make_teacher(recipe, env, run)
    feedback = Feedback(teacher, budget=recipe.labels, store=run.stored_labels)

    # A TileCopyModel: an ensemble that predicts each cell's next tile. Any WorldModel fits.
    model = make_model(recipe, env).to(run.device)

    # A random policy gives 225 transitions to pretrain on, a held-out set, and unpaired start
    # states. Each start state is the end of a random walk, whose other steps are discarded.
    data = make_datasets(recipe, env, feedback)
    model = prepare_model(recipe, env, model, data)  # pretrains it

    # From here on the model sees no true outcome. It proposes two wherever it is uncertain.
    collector = UncertaintyWeightedCollector(
        model, data.pool.to(run.device), env.action_spec, **recipe.collector
    )
    # A DLHFLoss: outcomes with positive labels become more probable, and the others less.
    loss = make_loss(recipe, collector)

    # The trainer alternates queries and updates, and keeps the repair only if it passes an
    # acceptance test on fresh labels. The run logs and checkpoints it.
    trainer = RenewTrainer(collector, feedback, loss, transitions=data.offline, **recipe.repair)
    report = RepairReport(trainer, env, data.validation)
    run.train(trainer, report.evaluate)
    report.write(run)


if __name__ == "__main__":
    main()
