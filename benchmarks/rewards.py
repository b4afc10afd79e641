"""Rewards fitted to the labels of a simulated teacher: python benchmarks/rewards.py [--size]

The data are Meta-World's scripted policies, noisy and stopped early. The results go to
results/rewards.json. With --size, prefworld-reward is timed on a million steps and 10,000 labels.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from experiment import RESULTS
from metaworld.policies import ENV_POLICY_MAP
from tensordict import TensorDict

from prefworld.data import PreferenceStore, subsample_segments
from prefworld.envs import MetaWorldTask
from prefworld.envs.learned import predict_reward
from prefworld.modules import DistanceReward, Normalizer, RewardEnsemble
from prefworld.objectives import PreferenceLoss, bradley_terry_loss, fit_reward
from prefworld.teachers import ReturnTeacher, TaskPersonTeacher
from prefworld.trainers import Learner, TaskRecipe
from prefworld.trainers.rewards.report import compute_held_out_scores

TASKS = ("drawer-open", "door-open")
EPISODE_COUNT, SEED_COUNT = 60, 3
TEACHERS = {
    "person, 300": (TaskPersonTeacher, 300),
    "40% wrong, 300": (lambda: ReturnTeacher(mistakes=0.4), 300),
    "oracle, 2,000": (ReturnTeacher, 2000),
}


def collect_episodes(task):
    """Noisy scripted episodes of ``task``, ``[EPISODE_COUNT, 100]``, with an action repeat of 2."""
    env, expert = MetaWorldTask(task), ENV_POLICY_MAP[f"{task}-v3"]()
    rng, rows = np.random.default_rng(1), []
    for episode in range(EPISODE_COUNT):
        observation, noise = env.reset(seed=1000 + episode)[0], np.zeros(4)
        stop_step, noise_scale = rng.choice([0, 15, 25, 35, 100]), rng.choice([0.3, 0.6, 1])
        for step in range(100):
            noise = 0.8 * noise + 0.6 * rng.normal(size=4)
            expert_action = expert.get_action(observation.copy()).clip(-1, 1) * (step < stop_step)
            action = (expert_action + noise_scale * noise).clip(-1, 1)
            outcomes = [env.step(action) for _ in range(2)]
            rows.append([*observation, *action, sum(outcome[1] for outcome in outcomes)])
            observation = outcomes[-1][0]
    columns = torch.tensor(rows).float().view(EPISODE_COUNT, 100, -1).split([39, 4, 1], -1)
    keys = ("observation", "action", ("privileged", "reward"))
    return TensorDict(dict(zip(keys, columns, strict=True)), [EPISODE_COUNT, 100])


def collect_labels(data, teacher, count):
    steps = torch.randint(76, (count, 2, 1)) + torch.arange(25)
    clips = data[torch.randint(len(data), (count, 2, 1)).expand_as(steps), steps]
    store = PreferenceStore()
    store.add(teacher(TensorDict(segments=clips, batch_size=[count])))
    return store


def fit_linear(store, mistakes=0, **options):
    model = DistanceReward(39, 4, **options)
    fit_reward(model, store.pairs, mistakes=mistakes)
    return model


def fit_network(store, stride=5):
    """Train with the oracle's recipe. A batch has the same number of steps at any ``stride``."""
    recipe, normalizer = TaskRecipe.for_task("door-open", device="cpu"), Normalizer(39, floor=0.05)
    normalizer.update(store.pairs["segments", "observation"])
    model = RewardEnsemble(39, 4, activation="relu", normalizer=normalizer)
    learner = Learner(PreferenceLoss(model, **recipe.reward_loss), lr=recipe.updates.reward_lr)
    for _ in range(300):
        learner(subsample_segments(store.sample(recipe.updates.pairs * stride // 5), stride))
    return model


FITS = {
    "linear in distances": fit_linear,
    "allowing for slips": lambda store: fit_linear(store, mistakes=0.1),
    "the same, without distances": lambda store: fit_linear(store, mistakes=0.1, distances=0),
    "network": fit_network,
    "network, whole pairs": lambda store: fit_network(store, stride=1),
}


def compare_fits():
    """Record each fit's log-loss on 1,000 labels of the same teacher, on held-out episodes."""
    results = {}
    for task in TASKS:
        data = collect_episodes(task)
        for name, (teacher, count) in TEACHERS.items():
            for seed in range(SEED_COUNT):
                torch.manual_seed(seed)
                train_data, test_data = data[torch.randperm(EPISODE_COUNT)].split([40, 20])
                store = collect_labels(train_data, teacher(), count)
                test = collect_labels(test_data, teacher(), 1000).pairs
                scores = compute_held_out_scores(fit_linear(store), store.pairs, test)
                losses = {"logistic regression": scores["logistic_regression"]["log_loss"]}
                for fit_name, fit_model in FITS.items():
                    if fit_name == "network, whole pairs" and count <= 300:
                        continue
                    returns = predict_reward(fit_model(store), test["segments"]).sum((2, 3))
                    losses[fit_name] = bradley_terry_loss(returns, test["label"]).mean().item()
                for fit_name, loss in losses.items():
                    results.setdefault(fit_name, {}).setdefault(f"{task}: {name}", []).append(loss)
    (RESULTS / "rewards.json").write_text(json.dumps(results) + "\n")


def time_large_fit(directory):
    """Print the time and peak memory of prefworld-reward on 10⁶ steps and 10,000 labels."""
    rng, steps = np.random.default_rng(0), 1_000_000
    states = rng.normal(size=(1000, 1000, 17)).cumsum(1).reshape(steps, 17).astype(np.float32)
    actions, timeouts = rng.random((steps, 6), np.float32), np.arange(steps) % 1000 == 999
    np.savez(directory / "log.npz", observations=states, actions=actions, timeouts=timeouts)
    starts = 1000 * rng.integers(1000, size=(10_000, 2)) + rng.integers(950, size=(10_000, 2))
    rows = np.column_stack([starts, states[starts + 25, 0].argmax(1)])
    np.savetxt(directory / "pairs.csv", rows, "%d", ",", header="first,second,label", comments="")
    start_time = time.perf_counter()
    overrides = ["data=log.npz", "stored_labels=pairs.csv", "relabel=true"]
    subprocess.run(["prefworld-reward", *overrides], cwd=directory, check=True)
    peak_gib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(f"{time.perf_counter() - start_time:.0f} s and {peak_gib:.2f} GiB")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="metaworld")
    if "--size" in sys.argv:
        with tempfile.TemporaryDirectory() as directory:
            time_large_fit(Path(directory))
    else:
        compare_fits()
