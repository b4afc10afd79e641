"""The likelihood of feasibility labels, which say whether each of two segments could happen."""

from typing import NamedTuple

import torch
from torch import Tensor

from prefworld.modules.members import flatten_event

CAUCHY_SCALE = 2.0  # the negative log-likelihood, in nats, from which a label's gradient decays
# The likelihood that label noise adds to each kind of label, per unit of ``mistakes``. It is least
# for a positive label, so that a correct one can still overturn a confident model.
POSITIVE_NOISE, NEGATIVE_NOISE, CLICK_NOISE = 0.02, 0.6, 0.2


class FeasibilityLabels(NamedTuple):
    """The labels of ``B`` pairs.

    Attributes:
        verdict: 1 where a segment is feasible, −1 where not, and 0 if unlabelled, ``[B, 2]``.
        cell_verdict: the same for each cell of the first outcome, ``[B, rows, cols]``, or None.
        mask: the steps that are not padding, ``[B, 2, T]``.
        mistakes: the assumed rate of label noise. Above 0 it bounds the loss.
    """

    verdict: Tensor
    cell_verdict: Tensor | None
    mask: Tensor
    mistakes: float = 0.0


def with_label_noise(log_prob: Tensor, mistakes: float) -> Tensor:
    """The log-probability of a label that is flipped with probability ``mistakes``."""
    return (mistakes + (1 - 2 * mistakes) * log_prob.exp()).log() if mistakes else log_prob


def cauchy_loss(negative_log_prob: Tensor) -> Tensor:
    """A heavy-tailed transform of a loss, so that a label that others contradict weighs little."""
    return CAUCHY_SCALE * (negative_log_prob.clamp_min(0) / CAUCHY_SCALE).log1p()


def discrete_feasibility_loss(
    outcomes: Tensor, log_probs: Tensor, labels: FeasibilityLabels
) -> Tensor:
    """Each member's :func:`cauchy_loss` of each label on discrete outcomes, ``[B, E]``.

    "This one" has likelihood P(it), "both" P(first) + P(second), and "neither" 1 less that sum.
    A cell marked wrong has 1 − p, and those marked right have the product of their p.

    Args:
        outcomes: ``[B, 2, T, *event]``.
        log_probs: of each cell of each outcome, ``[B, 2, T, E, cells]``.
        labels: of the ``B`` pairs.
    """
    verdict, cell_verdict, mask, mistakes = labels
    log_probs = log_probs * mask[..., None, None]
    is_distinct = (outcomes[:, 0] != outcomes[:, 1]).flatten(1).any(1)
    has_positive = (verdict > 0).any(1, keepdim=True)
    counted = torch.where(has_positive, verdict > 0, verdict < 0)
    # Two identical outcomes are one event, so the second is not counted again.
    counted = counted & torch.stack([torch.ones_like(is_distinct), is_distinct | ~counted[:, 0]], 1)
    total = log_probs.sum((2, 4)).masked_fill(~counted.unsqueeze(-1), -1e4).logsumexp(1)
    loss = torch.where(
        has_positive,
        _compute_noisy_loss(total, mistakes * POSITIVE_NOISE),
        _compute_noisy_loss(_compute_log_complement(total), mistakes * NEGATIVE_NOISE),
    )
    if cell_verdict is None:
        return loss
    marks, cells = flatten_event(cell_verdict, 1).unsqueeze(1), log_probs[:, 0, 0]
    wrong = (
        _compute_noisy_loss(_compute_log_complement(cells), mistakes * CLICK_NOISE) * (marks < 0)
    ).sum(-1)
    return (
        loss + wrong + _compute_noisy_loss((cells * (marks > 0)).sum(-1), mistakes * POSITIVE_NOISE)
    )


def nearest_confirmed_loss(step_errors: Tensor, labels: FeasibilityLabels) -> Tensor:
    """Each member's error on the worst step of the nearer feasible clip, ``[B, E]``.

    Each clip has one vote, so a minority of noisy labels does not move the fit. A density gives no
    clip a probability, so an infeasible one trains only through the Bradley-Terry term.

    Args:
        step_errors: ``[B, 2, T, E]``.
        labels: of the ``B`` pairs.
    """
    is_feasible = labels.verdict > 0
    clip_errors = (step_errors * labels.mask.unsqueeze(-1)).amax(2)
    nearest = clip_errors.masked_fill(~is_feasible.unsqueeze(-1), torch.inf).amin(1)
    return nearest.where(is_feasible.any(1, keepdim=True), 0)


def independent_feasibility_loss(log_probs: Tensor, labels: FeasibilityLabels) -> Tensor:
    """Each member's cross-entropy for clips that are feasible or not independently, ``[B, E]``.

    Args:
        log_probs: that each step is feasible, ``[B, 2, T, E, 1]``.
        labels: of the ``B`` pairs.
    """
    feasible = (log_probs.sum(-1) * labels.mask.unsqueeze(-1)).sum(2)
    verdict = labels.verdict.unsqueeze(-1)
    likelihood = feasible.where(verdict > 0, _compute_log_complement(feasible))
    return -(with_label_noise(likelihood, labels.mistakes) * (verdict != 0)).sum(1)


def _compute_noisy_loss(log_prob: Tensor, noise: float) -> Tensor:
    if noise:
        log_prob = ((log_prob.exp() + noise) / (1 + noise)).log()
    return cauchy_loss(-log_prob)


def _compute_log_complement(log_prob: Tensor) -> Tensor:
    # The floor is added, not clamped to, so that a confident model still has a gradient.
    return (1e-6 - log_prob.clamp_max(0).expm1()).log()
