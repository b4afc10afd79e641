"""From offline runs that never touch a wall to a planner that solves PointMaze, with no real step.

python examples/offline_maze.py [env.maze=Medium] [seed=1] [teacher=human] [output_dir=runs/maze]
"""

import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule

from prefworld.collectors import GrowingPool, UncertaintyWeightedCollector
from prefworld.envs import WorldModelEnv
from prefworld.evaluation import animate, format_table
from prefworld.modules import EnsembleStd, ObstacleDynamics
from prefworld.objectives import DLHFLoss
from prefworld.planners import GraphPlanner
from prefworld.trainers import RenewTrainer, command, make_feedback, pretrain

OUTCOME, WEIGHTS = ("next", "observation"), (0.03, 0.1, 0.3, 1, 3, 10)


@command("renew", "env=pointmaze", "teacher=person", "starts=data", "model=obstacles", "device=cpu")
def main(recipe, run):
    env, data = run.env, run.env.scripted_runs(2000)  # they cover half of the corridors
    extent = env.observation_spec["observation"].high[:2]  # the learner knows the maze's size
    bounds = torch.cat([extent, torch.tensor([3.6, 3.6])])  # plans keep to the data's speeds
    lattice = {"low": -bounds, "high": bounds, "cells": [*(8 * extent).long().tolist(), 3, 3]}
    actions = torch.cartesian_prod(*[torch.tensor([-1.0, 0, 1])] * 2)

    def get_reward(state, goal):  # each step costs, and a little more far from the goal
        cost = 1 + 0.1 * (state[..., :2] - goal).norm(dim=-1)
        return -(cost * ((state[..., :2] - goal).norm(dim=-1) > 0.3)).unsqueeze(-1)

    def make_planner(dynamics, tasks, penalty=None):
        reward_model = TensorDictModule(get_reward, [OUTCOME, "goal"], ["reward"])
        return GraphPlanner(dynamics, reward_model, actions, **lattice, penalty=penalty).prepare(
            tasks
        )

    def run_planner(planner, tasks, target_env):
        return target_env.rollout(
            env.time_limit, planner, tensordict=tasks.clone(), auto_reset=False
        )

    # The repair. The simulator serves the teacher alone, who watches clips drawn over the maze.
    tasks = TensorDict(observation=env.initial_states(50), goal=env.places(50), batch_size=[50])
    model = ObstacleDynamics.for_env(env, **recipe.models.obstacles)
    feedback = make_feedback(recipe, env, run)
    pretrain(model, data, **recipe.pretrain.fit)
    pool = GrowingPool(data, walk=recipe.walk)
    collector = UncertaintyWeightedCollector(model, pool, env.action_spec, **recipe.collector)
    trainer = RenewTrainer(collector, feedback, DLHFLoss(model, **recipe.loss), **recipe.repair)
    run.train(trainer, dict)
    before, after = trainer.original, trainer.result()
    after.save(run.folder / "world_model.pt")

    # The score: the same planner, in each model, drives the real ball to 50 goals.
    def measure_success(dynamics, penalty=None):
        path = run_planner(make_planner(dynamics, tasks, penalty), tasks, env)
        return env.arrived(path[OUTCOME], path["goal"]).any(1).float().mean().item()

    def get_data_distance(steps):
        return torch.cdist(steps[OUTCOME][..., :2], data["observation"][:, :2]).amin(-1)

    penalized = {
        f"{name}, weight {weight}": measure_success(before, lambda x, w=weight, f=penalty: w * f(x))
        for name, penalty in (("disagreement", EnsembleStd()), ("distance", get_data_distance))
        for weight in WEIGHTS
    }
    scores = {
        "pretrained": measure_success(before),
        "pessimistic": max(penalized.values()),
        "repaired": measure_success(after),
        "true_dynamics": measure_success(
            TensorDictModule(env.transition, model.in_keys, [OUTCOME])
        ),
    }
    task = tasks[(tasks["observation"][:, :2] - tasks["goal"]).norm(dim=1).argmax()].unsqueeze(0)
    clips = {
        f"{stage}: {kind}": run_planner(make_planner(version, task), task, target_env)[OUTCOME][0]
        for stage, version in (("before", before), ("after", after))
        for kind, target_env in (
            ("imagined", WorldModelEnv(version, data, env.action_spec)),
            ("real", env),
        )
    }
    animate(run.folder / "paths.gif", lambda state: env.draw(state, task["goal"][0]), clips)
    metrics = {"labels": feedback.asked, "true_steps": len(data), "real_success": scores}
    table = format_table({name: {"real success": value} for name, value in scores.items()})
    run.finish(metrics | {"pessimists": penalized}, f"{table}\n{trainer.outcome()}")


if __name__ == "__main__":
    main()
