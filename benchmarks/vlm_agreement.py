"""Measure the agreement of teacher=vlm with the oracle, beside chance.

python benchmarks/vlm_agreement.py sokoban|door-close --base-url URL --model NAME

The same command resumes. With --minutes it stops early, and scores the pairs labelled so far.
"""

import argparse
import math
import time
from collections import Counter

import torch
from tensordict import TensorDict

from prefworld import trainers
from prefworld.collectors import UncertaintyWeightedCollector
from prefworld.envs import MetaWorldTask, SokobanEnv
from prefworld.teachers import PersonTeacher, ReturnTeacher

EPISODE_COUNT = 20
DECISIONS_PER_EPISODE = 100


def label_sokoban(settings, pair_count, deadline):
    """Label the queries that a repair proposes for its pretrained model."""
    env = SokobanEnv(seed=settings["seed"])
    recipe = trainers.RepairRecipe.for_env(env, **settings)
    with trainers.Run(recipe, env) as run:
        model = trainers.make_model(recipe, env)
        feedback = trainers.make_feedback(recipe, env, run)
        data = trainers.make_datasets(recipe, env, feedback)
        model = trainers.prepare_model(recipe, env, model, data)
        options = {**recipe.collector, "queries_per_batch": 2 * pair_count}
        queries = UncertaintyWeightedCollector(
            model, data.pool, env.action_spec, **options
        ).propose()
        oracle = PersonTeacher(env.matching_outcome, slips=0)
        return label_queries(feedback.teacher, oracle, queries.select("segments"), deadline)


def label_door_close(settings, pair_count, deadline):
    """Label random pairs of clips of Meta-World's scripted policy, from noiseless to random."""
    from metaworld.policies import SawyerDoorCloseV3Policy

    recipe = trainers.TaskRecipe.for_task("door-close", **settings)
    with trainers.Run(recipe) as run:
        task, policy, length = (
            MetaWorldTask(recipe.task),
            SawyerDoorCloseV3Policy(),
            recipe.selector.length,
        )
        steps = []
        for episode, noise in enumerate(torch.linspace(0, 1, EPISODE_COUNT)):
            observation, _ = task.reset(seed=EPISODE_COUNT * recipe.seed + episode)
            for _ in range(DECISIONS_PER_EPISODE):
                action = torch.tensor(policy.get_action(observation)).clamp(-1, 1)
                if torch.rand(()) < noise:
                    action = 2 * torch.rand(4) - 1
                reward = 0.0
                for _ in range(recipe.env.action_repeat):
                    observation, step_reward, _, _, info = task.step(action.numpy())
                    reward += float(step_reward)
                privileged = {
                    "state": torch.tensor(info["state"]),
                    "reward": torch.tensor([reward]),
                }
                steps.append(
                    TensorDict(
                        observation=torch.tensor(observation), action=action, privileged=privileged
                    )
                )
        episodes = torch.stack(steps).reshape(EPISODE_COUNT, DECISIONS_PER_EPISODE)
        episode_indices = torch.randint(EPISODE_COUNT, (pair_count, 2, 1))
        offsets = torch.randint(DECISIONS_PER_EPISODE - length + 1, (pair_count, 2, 1))
        segments = episodes[episode_indices, offsets + torch.arange(length)]
        queries = TensorDict(segments=segments, batch_size=[pair_count])
        return label_queries(
            trainers.make_task_teacher(recipe, run), ReturnTeacher(), queries, deadline
        )


def label_queries(teacher, oracle, queries, deadline):
    """Return both teachers' choices as the page shows them, and the mean seconds per reply."""
    teacher.ask(queries)
    batches = teacher.collect()
    while teacher.pending and (time.monotonic() < deadline or not batches):
        batches += teacher.collect(timeout=1)
    labelled = TensorDict.cat(batches)
    expected = oracle(labelled.select("segments"))
    provenance = teacher.query_queue.database.get_provenance()
    rows = [provenance[query_id] for query_id in labelled["id"].tolist()]
    choices = [
        [format_choice(label, row["shown_left"]) for label, row in zip(labels, rows, strict=True)]
        for labels in (labelled, expected)
    ]
    return *choices, sum(row["seconds"] for row in rows) / len(rows)


def format_choice(label, left_side):
    if not label["best"].any():
        return "skip"
    selected = (label["verdict"] > 0 if "verdict" in label else label["best"]).tolist()
    left, right = selected[left_side], selected[1 - left_side]
    return {(1, 0): "1", (0, 1): "2", (1, 1): "both", (0, 0): "neither"}[left, right]


def print_agreement(choices, expected, seconds):
    print(f"model: {dict(Counter(choices))}\noracle: {dict(Counter(expected))}")
    answered = [pair for pair in zip(choices, expected, strict=True) if pair[0] != "skip"]
    decided = [pair for pair in answered if set(pair) <= {"1", "2"}]
    for name, pairs in (("answered", answered), ("both chose one side", decided)):
        if pairs:
            agreement = sum(actual == target for actual, target in pairs) / len(pairs)
            # The agreement that the model's choices would have if they were shuffled over pairs.
            chance = sum(actual == target for actual, _ in pairs for _, target in pairs)
            print(
                f"{name}: {len(pairs)} of {len(choices)} pairs, agreement {agreement:.0%}, "
                f"chance {chance / len(pairs) ** 2:.0%}"
            )
    print(f"{seconds:.1f} s per reply")


if __name__ == "__main__":
    benchmarks = {"sokoban": label_sokoban, "door-close": label_door_close}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--concurrency", type=int, default=1)
    parser.add_argument("--max-tokens", type=int, default=16)
    parser.add_argument("--minutes", type=float, default=math.inf)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    vlm = {
        name: vars(arguments)[name] for name in ("base_url", "model", "concurrency", "max_tokens")
    }
    settings = {"teacher": "vlm", "vlm": vlm, "labels": arguments.pairs, "seed": arguments.seed}
    settings |= {"device": "cpu", "root": "runs/vlm_agreement"}
    deadline = time.monotonic() + 60 * arguments.minutes
    print_agreement(*benchmarks[arguments.benchmark](settings, arguments.pairs, deadline))
