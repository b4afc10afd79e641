"""The outputs of ``prefworld-reward``: models, relabelled data, and metrics beside baselines."""

import torch
from tensordict import TensorDictBase
from torch import Tensor

from prefworld.data import Trajectories
from prefworld.data.sources import detect_format
from prefworld.envs.learned import predict_reward
from prefworld.evaluation import format_table
from prefworld.modules import DistanceReward
from prefworld.modules.saving import REWARD_FILE
from prefworld.objectives import bradley_terry_loss, preference_accuracy
from prefworld.objectives.reward_fit import (
    compute_feature_differences,
    differences_to_scores,
    fit_cross_validated,
)
from prefworld.trainers.feedback import Feedback
from prefworld.trainers.runs.run import Run

BASELINE_PENALTIES = (0.0, 1.5, 5.0)  # L1 penalties, weighted by cross-validation
CHUNK_SIZE = 2048  # steps per forward pass


def predict_rewards(model: DistanceReward, steps: TensorDictBase) -> Tensor:
    """Return the reward that ``model`` predicts for each of ``steps``, in their batch shape."""
    chunks = steps.reshape(-1).split(CHUNK_SIZE)
    return torch.cat([predict_reward(model, chunk) for chunk in chunks]).view(steps.shape)


def compute_held_out_scores(
    model: DistanceReward, training: TensorDictBase, held_out: TensorDictBase
) -> dict[str, dict[str, float]]:
    """Return the held-out log-loss and accuracy of ``model`` and of the two baselines.

    The accuracy excludes ties, and is omitted if all labels are ties.

    Args:
        model: the fitted reward model, reported as ``"final"``.
        training: the labelled pairs, ``[N]``, to which the logistic regression is fitted.
        held_out: the labelled pairs, ``[M]``, on which the metrics are computed.
    """
    held_out_differences, training_differences = (
        compute_feature_differences(model, pairs)[:, : model.inputs]
        for pairs in (held_out, training)
    )
    scale = training_differences.square().mean(0).sqrt().clamp_min(1e-6)
    penalties = torch.tensor(BASELINE_PENALTIES).repeat(model.inputs, 1)
    features = (training_differences / scale).unsqueeze(0)
    weights, _ = fit_cross_validated(features, training, penalties, 0)
    baseline_weights = weights[0] / scale

    def compute_metrics(logits: Tensor) -> dict[str, float]:
        scores = differences_to_scores(logits)
        metrics = {
            "accuracy": preference_accuracy(scores, held_out["label"]),
            "log_loss": bradley_terry_loss(scores, held_out["label"]).mean(),
        }
        return {name: value.item() for name, value in metrics.items() if not value.isnan()}

    segments = held_out["segments"]
    returns = (predict_rewards(model, segments) * segments.get("mask", 1)).sum(2)
    return {
        "coin": compute_metrics(torch.zeros(len(held_out_differences))),
        "logistic_regression": compute_metrics(held_out_differences @ baseline_weights),
        "final": compute_metrics(returns[:, 1] - returns[:, 0]),
    }


def save_reward(
    run: Run, model: DistanceReward, feedback: Feedback, relabel_data: Trajectories | None
) -> None:
    """Save the reward model, and a copy of the data set with its rewards.

    Args:
        run: owns the output directory.
        model: the fitted reward model.
        feedback: holds the training labels.
        relabel_data: the data set to copy, or None.
    """
    if not len(feedback.store):
        raise ValueError("there are no training labels, so there is no reward model to save")
    model.save(run.folder / REWARD_FILE)
    if relabel_data is not None:
        suffix = "hdf5" if detect_format(relabel_data.source) == "hdf5" else "npz"
        rewards = predict_rewards(model, relabel_data.steps)
        relabel_data.write(run.folder / f"relabelled.{suffix}", rewards)
    feedback.teacher.announce("The reward is saved.", ended=True)


def write_report(
    run: Run, model: DistanceReward, feedback: Feedback, policy_scores: dict[str, float]
) -> None:
    """Save and print the metrics.

    Args:
        run: owns the output directory.
        model: the fitted reward model.
        feedback: holds the training and held-out labels.
        policy_scores: the result of :func:`evaluate_policy`, or empty if there was no evaluation.
    """
    training, held_out = feedback.store, feedback.held_out
    scores = compute_held_out_scores(model, training.pairs, held_out.pairs) if len(held_out) else {}
    row_titles = {"final": "learned reward", "logistic_regression": "logistic regression"}
    table = f"Fitted to {len(training)} labels, and scored on {len(held_out)} others."
    if scores:
        table += f" The accuracy is on the {held_out.decided} of those that are not ties."
        table += "\n" + format_table(
            {row_titles.get(name, name): row for name, row in scores.items()}
        )
    if policy_scores:
        scores["policy"] = policy_scores
        table += "\n\n" + format_table({"policy": policy_scores})
    counts = {"labels": training.asked + held_out.asked, "held_out_labels": len(held_out)}
    counts["held_out_decided_labels"] = held_out.decided
    run.finish(counts | {"final": {}} | scores, table)
