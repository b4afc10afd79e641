"""A full-batch fit of a linear reward, regularised and calibrated by cross-validation."""

from copy import deepcopy

import torch
from tensordict import TensorDictBase
from torch import Tensor

from prefworld.data.pairs import group_repeated_pairs
from prefworld.modules.distance_reward import DistanceReward
from prefworld.objectives.bradley_terry import bradley_terry_loss
from prefworld.objectives.preference import MIN_STEP_COST, compute_shorter_win_margin

FOLD_COUNT = 5
L1_PENALTIES = (0.5, 1.5, 5.0)  # relative to the loss summed over pairs
EXCLUSION_PENALTY = 1e4  # an L1 penalty that holds a weight at 0
L2_PENALTY = 0.3
STEP_COUNT, LEARNING_RATE = 150, 0.08
PRIOR_PRECISION = 4.0  # of each weight, in the Laplace approximation
BIAS_FEATURE = 3.0  # the constant whose weight is the offset; a larger one is penalised less
MAX_GAIN = 20.0  # limits the amplification of a fit whose weights are near 0
# The held-out log-likelihood that a lower floor must gain: nats in total, plus nats per pair.
FLOOR_MARGIN, FLOOR_MARGIN_PER_PAIR = 4.0, 0.02
CHUNK_SIZE = 128  # pairs whose features are in memory at once


def differences_to_scores(differences: Tensor) -> Tensor:
    """From the second score minus the first, ``[B, ...]``, to two scores, ``[B, 2, ...]``."""
    return torch.stack([torch.zeros_like(differences), differences], 1)


def compute_logistic_loss(logits: Tensor, label: Tensor, mistakes: float = 0.0) -> Tensor:
    """:func:`bradley_terry_loss` on ``logits``, the second score minus the first, ``[B, ...]``."""
    label = label.view(-1, *[1] * (logits.ndim - 1))
    return bradley_terry_loss(differences_to_scores(logits), label, mistakes)


@torch.enable_grad()
def fit_elastic_net(
    differences: Tensor, label: Tensor, train_mask: Tensor, l1_penalty: Tensor, mistakes: float
) -> Tensor:
    """Fit elastic-net logistic regressions in parallel, and return weights ``[S, F, models]``.

    Args:
        differences: each pair's second features minus its first, in S feature sets: ``[S, B, F]``.
        label: the probability that the second segment wins, ``[B]``.
        train_mask: the pairs that each model trains on, ``[B, models]``.
        l1_penalty: on each weight, ``[F, models]``.
        mistakes: see :func:`bradley_terry_loss`.
    """
    weight = l1_penalty.new_zeros(len(differences), *l1_penalty.shape, requires_grad=True)
    optimizer = torch.optim.Adam(
        [weight], LEARNING_RATE, (0.9, 0.99), weight_decay=L2_PENALTY, fused=True
    )
    for step in range(STEP_COUNT):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEP_COUNT)
        losses = compute_logistic_loss((differences @ weight).transpose(0, 1), label, mistakes)
        data_loss = (losses * train_mask.unsqueeze(1)).sum()
        smooth_l1_loss = (l1_penalty * (weight.square() + 1e-4).sqrt()).sum()
        optimizer.zero_grad()
        (data_loss + smooth_l1_loss).backward()
        optimizer.step()
    return weight.detach()


def fit_cross_validated(
    differences: Tensor, pairs: TensorDictBase, penalties: Tensor, mistakes: float
) -> tuple[Tensor, Tensor]:
    """Calibrated weights, ``[S, F]``, and each feature set's lowest held-out log-loss, ``[S]``.

    The weights are an average over penalties and temperature scales, each weighted by its
    held-out likelihood. Repeats of a pair share a fold.

    Args:
        differences: each pair's second features minus its first, in S feature sets: ``[S, B, F]``.
        pairs: the labelled pairs, ``[B]``.
        penalties: P alternative L1 penalties on each weight, ``[F, P]``.
        mistakes: see :func:`bradley_terry_loss`.
    """
    label = pairs["label"].float()
    fold = group_repeated_pairs(pairs).to(label.device) % FOLD_COUNT
    is_held_out = fold.unsqueeze(1) == torch.arange(FOLD_COUNT, device=label.device)
    train_mask = (~is_held_out).repeat_interleave(penalties.shape[1], 1)
    l1_penalty = penalties.repeat(1, FOLD_COUNT)
    weights = fit_elastic_net(differences, label, train_mask, l1_penalty, mistakes)

    logits = (differences @ weights).unflatten(2, (FOLD_COUNT, -1))[:, is_held_out].transpose(0, 1)
    scales = torch.logspace(-1.5, 0.25, 36, device=label.device)
    losses = compute_logistic_loss(logits.unsqueeze(-1) * scales, label).sum(0).flatten(1)
    posterior = (-losses).softmax(1).unflatten(1, (-1, len(scales)))
    mean_weights = weights.unflatten(2, (FOLD_COUNT, -1)).mean(2)
    return (mean_weights @ (posterior @ scales).unsqueeze(-1)).squeeze(-1), losses.amin(1)


def sample_posterior_noise(differences: Tensor, weight: Tensor, member_count: int) -> Tensor:
    """Centred samples of the Laplace approximation around ``weight``: ``[F, member_count]``."""
    probs = (differences @ weight).sigmoid()
    precision = (differences.T * probs * (1 - probs)).double() @ differences.double()
    precision.diagonal().add_(PRIOR_PRECISION)
    generator = torch.Generator().manual_seed(len(differences))
    noise = torch.randn(len(weight), member_count, generator=generator).to(precision)
    cholesky_factor = torch.linalg.cholesky(precision, upper=True)
    samples = torch.linalg.solve_triangular(cholesky_factor, noise, upper=True).float()
    return samples - samples.mean(1, keepdim=True)


def _select_inputs(model: DistanceReward, pairs: TensorDictBase) -> tuple[TensorDictBase, Tensor]:
    """The segments' entries that ``model`` reads, and the mask of their unpadded steps."""
    segments = pairs["segments"]
    full_mask = pairs["label"].new_ones(segments.shape, dtype=torch.bool)
    return segments.select(*model.in_keys), segments.get("mask", full_mask)


def compute_feature_differences(model: DistanceReward, pairs: TensorDictBase) -> Tensor:
    """Each pair's second mean features minus its first, ``[B, F + 1]``.

    The last feature is a constant, so its difference is proportional to that of the lengths.
    """
    differences = []
    for chunk in pairs.split(CHUNK_SIZE):
        segments, mask = _select_inputs(model, chunk)
        features = model.features(*(segments[key].flatten(0, 2) for key in model.in_keys))
        features = torch.cat([features, torch.full_like(features[:, :1], BIAS_FEATURE)], -1)
        features = features.unflatten(0, mask.shape).masked_fill(~mask.unsqueeze(-1), 0)
        differences.append(features.mean(2).diff(dim=1)[:, 0])
    return torch.cat(differences)


@torch.no_grad()
def fit_reward(
    model: DistanceReward,
    pairs: TensorDictBase,
    *,
    mistakes: float = 0.0,
    step_cost: bool = False,
    size: float = 0.0,
) -> None:
    """Fit ``model`` from scratch, so that a difference in return is a calibrated log-odds.

    Cross-validation also considers logistic regression on the raw inputs. If a feature's standard
    deviation is below the model's ``floor``, it tries a lower floor too, and keeps that if it
    predicts clearly better.

    Args:
        model: the reward model, which is changed in place.
        pairs: ``[B]``, with ``"segments"`` of batch size ``[B, 2, T]`` and ``"label"``.
        mistakes: see :func:`bradley_terry_loss`.
        step_cost: shifts the rewards towards negative values, in proportion to how much more
            often the shorter segment of a pair wins.
        size: above 0, sets the model's ``gain`` so that this is the rewards' root mean square.
    """
    label = pairs["label"].float()
    segments, mask = _select_inputs(model, pairs)
    steps, length = segments[mask], mask.shape[2]
    model.select_features(steps)
    candidates = [model]
    if lower_floor := model.find_lower_floor(steps):
        candidates.append(deepcopy(model))
        candidates[1].select_features(steps, lower_floor)

    differences = torch.stack(
        [compute_feature_differences(candidate, pairs) for candidate in candidates]
    )
    # Each penalty is tried twice: on all features, and on the raw inputs alone.
    penalties = differences.new_tensor(L1_PENALTIES * 2).repeat(differences.shape[2], 1)
    penalties[model.inputs :, len(L1_PENALTIES) :] = EXCLUSION_PENALTY
    penalties[-1] = 0  # the offset has no L1 penalty
    weights, losses = fit_cross_validated(differences, pairs, penalties, mistakes)
    losses[1:] += FLOOR_MARGIN + FLOOR_MARGIN_PER_PAIR * len(label)
    best_index = int(losses.argmin())

    model.load_state_dict(candidates[best_index].state_dict())
    weight = weights[best_index]
    noise = sample_posterior_noise(differences[best_index], weight, model.weight.shape[1])
    model.weight.copy_((weight.unsqueeze(1) + noise)[:-1] / length)
    model.offset.copy_(BIAS_FEATURE * weight[-1] / length)
    model.gain.fill_(1)
    if not (size or step_cost):
        return

    members_key, chunks = model.tensor_keys.members, steps.split(CHUNK_SIZE * length)
    rewards = torch.cat([model(chunk)[members_key]["loc"].mean(1) for chunk in chunks])
    if size:
        model.gain.copy_((size / rewards.square().mean().sqrt()).clamp_max(MAX_GAIN))
    if step_cost:
        excess = (rewards.max() + MIN_STEP_COST / model.gain).relu()
        model.offset.sub_(compute_shorter_win_margin(mask, label) * excess)
