"""The Bradley-Terry model, and the base class of the losses on pairs of segments."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from torch import Tensor
from torch.nn import functional as F

from prefworld.modules.checks import require_within
from prefworld.modules.feasibility import with_label_noise
from prefworld.objectives.keyed_loss import KeyedLoss


def bradley_terry_loss(scores: Tensor, label: Tensor, mistakes: float = 0.0) -> Tensor:
    """Cross-entropy of ``P(second wins) = logistic(second's score − first's)`` against ``label``.

    Args:
        scores: the scores of both segments, ``[B, 2, ...]``.
        label: the probability that the second wins, broadcastable to the result ``[B, ...]``.
        mistakes: the assumed probability that a label is flipped. Above 0 it bounds the loss, so
            a model stops fitting a label that the others contradict.

    >>> bradley_terry_loss(torch.tensor([[0.0, 0.0], [0.0, 1e4]]), torch.tensor([0.5, 0.0]))
    tensor([6.9315e-01, 1.0000e+04])
    """
    logit = scores[:, 1] - scores[:, 0]
    first_log_prob = with_label_noise(F.logsigmoid(-logit), mistakes)
    second_log_prob = with_label_noise(F.logsigmoid(logit), mistakes)
    return -(1 - label) * first_log_prob - label * second_log_prob


def average_over_pairs(values: Tensor, label: Tensor, ties: float) -> Tensor:
    """The mean of ``values``, ``[B]``, with weight ``ties`` for a tie and 1 for any other pair."""
    weight = torch.where(label == 0.5, float(ties), 1.0)
    return (values * weight).sum() / weight.sum().clamp_min(1)


def preference_accuracy(scores: Tensor, label: Tensor) -> Tensor:
    """The fraction of untied pairs whose preferred segment scores higher, or NaN if all are tied.

    Args:
        scores: the scores of both segments, ``[B, 2]``. Equal scores count as half correct.
        label: the probability that the second wins, ``[B]``; 0.5 is a tie.
    """
    agreement = (scores[:, 1] - scores[:, 0]).sign() * (label - 0.5).sign()
    return (agreement.sum() / (label != 0.5).sum() + 1) / 2


class BradleyTerryLoss(KeyedLoss):
    """A loss on pairs of segments, each of which is scored by the sum over its steps.

    Each member of an ensemble fits the labels independently, and the loss is the mean over pairs
    and members. The output also holds the ``"accuracy"`` of the ensemble's mean score.

    Args:
        ties: the weight of a tie, which trains towards equal scores. 0 excludes ties.
        mistakes: see :func:`bradley_terry_loss`.
    """

    @dataclass
    class _AcceptedKeys(KeyedLoss._AcceptedKeys):
        segments: NestedKey = "segments"
        label: NestedKey = "label"
        mask: NestedKey = "mask"

    loss_key: str

    def __init__(self, *, ties: float = 1.0, mistakes: float = 0.0) -> None:
        super().__init__()
        if not 0 <= mistakes < 0.5:
            raise ValueError(f"mistakes must lie in [0, 0.5), got {mistakes}")
        self.ties, self.mistakes = ties, mistakes

    @property
    def in_keys(self) -> list[NestedKey]:
        return [self.tensor_keys.segments, self.tensor_keys.label]

    @abstractmethod
    def score_steps(
        self, segments: TensorDictBase, mask: Tensor, pairs: TensorDictBase
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Each member's score of each step, ``[B, 2, T, E]``, and any further loss terms."""

    def reduce_members(self, losses: Tensor, pairs: TensorDictBase) -> Tensor:
        """Each pair's loss from those of the members: ``[B, E] -> [B]``."""
        return losses.mean(-1)

    def select_visible_steps(self, pairs: TensorDictBase) -> tuple[TensorDictBase, Tensor]:
        """The segments without ``"privileged"``, and the mask of their unpadded steps."""
        segments = pairs[self.tensor_keys.segments].exclude("privileged")
        if segments.batch_dims != 3 or segments.batch_size[1] != 2:
            raise ValueError(f"segments must have batch size [B, 2, T], got {list(segments.shape)}")
        mask = segments.get(self.tensor_keys.mask, None)
        if mask is None:
            device = pairs[self.tensor_keys.label].device
            return segments, torch.ones(segments.batch_size, dtype=torch.bool, device=device)
        if mask.dtype != torch.bool or mask.shape != segments.batch_size:
            raise ValueError(f"mask must be boolean [B, 2, T], got {mask.dtype} {list(mask.shape)}")
        # Padding may hold anything, and a NaN would reach the gradient even when weighted by 0.
        return segments.masked_fill(~mask, 0), mask

    def forward(self, pairs: TensorDictBase) -> TensorDictBase:
        segments, mask = self.select_visible_steps(pairs)
        label = pairs[self.tensor_keys.label].float()
        if label.shape != segments.batch_size[:1] or len(label) == 0:
            raise ValueError(
                f"need at least one pair and a label for each: got labels of shape "
                f"{list(label.shape)} for {len(segments)} pairs"
            )
        require_within(label, 0, 1, "labels")

        step_scores, terms = self.score_steps(segments, mask, pairs)
        scores = (step_scores * mask.unsqueeze(-1)).sum(2)
        losses = bradley_terry_loss(scores, label.unsqueeze(-1), self.mistakes)
        pair_losses = self.reduce_members(losses, pairs)
        terms[self.loss_key] = average_over_pairs(pair_losses, label, self.ties)
        terms["accuracy"] = preference_accuracy(scores.detach().mean(-1), label)
        return TensorDict(terms, [])
