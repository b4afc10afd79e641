"""Rewards and policies from people's labels: python benchmarks/human_labels.py DIRECTORY rewards

DIRECTORY holds the files of labelled clips that docs/rewards.md describes. The stage `rewards`
cross-validates three reward models. The stage `policies` trains and evaluates policies, and skips
those already recorded. Records go to results/human_labels/.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from experiment import RESULTS
from tensordict import TensorDict
from torch import nn

from prefworld.data import Trajectories, make_offline_transitions, subsample_segments
from prefworld.data.pairs import group_repeated_pairs
from prefworld.modules import Normalizer, RewardEnsemble
from prefworld.objectives import (
    PreferenceLoss,
    bradley_terry_loss,
    fit_reward,
    preference_accuracy,
)
from prefworld.trainers import Learner, make_offline_policy
from prefworld.trainers.rewards.factories import make_reward_model
from prefworld.trainers.rewards.iql import clamp_actions, run_updates
from prefworld.trainers.rewards.policy import evaluate_policy, train_policy
from prefworld.trainers.rewards.recipe import RewardRecipe
from prefworld.trainers.rewards.report import compute_held_out_scores, predict_rewards

RECORDS = RESULTS / "human_labels"
PAIR_COUNTS = {
    "hopper-medium-expert": 100,
    "hopper-medium-replay": 500,
    "walker2d-medium-expert": 100,
    "walker2d-medium-replay": 500,
}
TASKS = {"hopper-medium-replay": "Hopper-v4", "walker2d-medium-replay": "Walker2d-v4"}
FOLD_COUNT = 5
MLP_STEPS, MLP_CHECK_INTERVAL = 200, 10


def load_data(directory, name):
    """Load a set from the source repository's subdirectory, or from a file with both names."""
    stem, file_name = f"{name}-v2", f"num{PAIR_COUNTS[name]}_human_train.npz"
    path = directory / stem / file_name
    return Trajectories(path if path.exists() else directory / f"{stem}_{file_name}")


def append_record(stage, record):
    print(record, flush=True)
    with (RECORDS / f"{stage}.jsonl").open("a") as file:
        file.write(json.dumps(record) + "\n")


def fit_linear_reward(data, pairs):
    model = make_reward_model(RewardRecipe(), data)
    fit_reward(model, pairs)
    return model


def score_mlp_ensemble(training, held_out):
    """Train three MLPs, stop early on a fifth of ``training``, and score them on ``held_out``."""
    segments = training["segments"]
    normalizer = Normalizer(segments["observation"].shape[-1])
    normalizer.update(segments["observation"])
    dims = [segments[key].shape[-1] for key in ("observation", "action")]
    model = RewardEnsemble(*dims, members=3, hidden=(64, 64), normalizer=normalizer)
    learner = Learner(PreferenceLoss(model), lr=3e-4, speed="eager")
    validation, training = training[: len(training) // 5], training[len(training) // 5 :]

    def score(pairs):
        returns = predict_rewards(model, pairs["segments"]).sum(2)
        return {
            "accuracy": preference_accuracy(returns, pairs["label"]).item(),
            "log_loss": bradley_terry_loss(returns, pairs["label"]).mean().item(),
        }

    best_loss, scores = np.inf, None
    for step in range(1, MLP_STEPS + 1):
        learner(subsample_segments(training[torch.randint(len(training), (32,))], 5))
        if step % MLP_CHECK_INTERVAL == 0 and (loss := score(validation)["log_loss"]) < best_loss:
            best_loss, scores = loss, score(held_out)
    return scores


def compare_rewards(directory):
    """Record each model's scores on each fold. Repeats of a pair share a fold."""
    (RECORDS / "rewards.jsonl").unlink(missing_ok=True)
    for name in PAIR_COUNTS:
        torch.manual_seed(0)
        data = load_data(directory, name)
        pairs = data.pairs[torch.randperm(len(data.pairs))]
        folds = group_repeated_pairs(pairs) % FOLD_COUNT
        for fold in range(FOLD_COUNT):
            training, held_out = pairs[folds != fold], pairs[folds == fold]
            scores = compute_held_out_scores(fit_linear_reward(data, training), training, held_out)
            scores["mlp_ensemble"] = score_mlp_ensemble(training, held_out)
            counts = {"pairs": len(held_out), "decided": int((held_out["label"] != 0.5).sum())}
            append_record("rewards", {"data": name, "fold": fold, **counts, "scores": scores})


class CloningLoss(nn.Module):
    """The negative log-likelihood of the data's actions, or the squared error of the policy's."""

    def __init__(self, policy, squared_error):
        super().__init__()
        self.policy, self.squared_error = policy, squared_error

    def forward(self, batch):
        if self.squared_error:
            losses = (self.policy(batch.select("observation"))["action"] - batch["action"]).square()
        else:
            losses = -self.policy.get_dist(batch).log_prob(batch["action"])
        return TensorDict(loss=losses.mean())


def clone_behaviour(recipe, data, squared_error=False):
    """Train the network of IQL's policy on the same steps, with the same optimiser and schedule."""
    transitions = make_offline_transitions(data, torch.zeros(len(data.steps))).exclude("next")
    policy = make_offline_policy(transitions, recipe.iql.hidden)
    learner = Learner(CloningLoss(policy, squared_error), lr=recipe.iql.lr, speed="eager")
    run_updates(
        learner, clamp_actions(transitions, policy), recipe.iql.steps, recipe.iql.batch_size
    )
    return policy


def train_on_learned_reward(recipe, data):
    """Do what ``prefworld-reward policy=iql held_out=0`` does."""
    model = fit_linear_reward(data, data.pairs[torch.randperm(len(data.pairs))])
    return train_policy(recipe, data, predict_rewards(model, data.steps))


METHODS = {
    "IQL, learned reward": train_on_learned_reward,
    "IQL, constant reward": lambda recipe, data: train_policy(
        recipe, data, torch.zeros(len(data.steps))
    ),
    "cloning, likelihood": clone_behaviour,
    "cloning, squared error": lambda recipe, data: clone_behaviour(recipe, data, True),
}


def compare_policies(directory, seeds):
    """Record the return of each method's policy, and the CPU time to train and evaluate it."""
    path = RECORDS / "policies.jsonl"
    records = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    finished = {(record["task"], record["method"], record["seed"]) for record in records}
    for name, task in TASKS.items():
        data = load_data(directory, name)
        for method, train in METHODS.items():
            for seed in seeds:
                if (task, method, seed) in finished:
                    continue
                recipe, start_time = RewardRecipe(task=task, seed=seed), time.process_time()
                torch.manual_seed(seed)
                scores = evaluate_policy(recipe, train(recipe, data))
                scores["cpu_seconds"] = time.process_time() - start_time
                append_record("policies", {"task": task, "method": method, "seed": seed, **scores})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("stage", choices=["rewards", "policies"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="gymnasium")
    torch.set_num_threads(1)
    RECORDS.mkdir(exist_ok=True)
    if arguments.stage == "rewards":
        compare_rewards(arguments.directory)
    else:
        compare_policies(arguments.directory, arguments.seeds)
