"""Auxiliary losses against forgetting: on the original model's predictions, or on offline data."""

from dataclasses import asdict

import torch
from tensordict import TensorDictBase
from torch import nn

from prefworld.collectors import UncertaintyWeightedCollector
from prefworld.modules.modes import evaluation_mode
from prefworld.objectives import LikelihoodLoss, RehearsalLoss

REHEARSAL_STATE_COUNT = 2048


class AuxiliaryObjective(nn.Module):
    """The sum of a preference loss and a weighted loss on transitions.

    Args:
        loss: takes a batch of labelled pairs, ``[B]``, with segments of T steps.
        auxiliary_loss: takes ``B * T // 2 + 1`` random rows of ``steps``.
        steps: transitions, ``[N]``.
        weight: multiplies ``auxiliary_loss``.
    """

    def __init__(
        self, loss: nn.Module, auxiliary_loss: nn.Module, steps: TensorDictBase, weight: float
    ) -> None:
        super().__init__()
        self.loss, self.auxiliary_loss = loss, auxiliary_loss
        self.steps, self.weight = steps, weight

    def forward(self, pairs: TensorDictBase) -> TensorDictBase:
        count = len(pairs) * pairs["segments"].shape[2] // 2 + 1
        indices = torch.randint(len(self.steps), (count,), device=pairs["label"].device)
        return self.loss(pairs).update(self.auxiliary_loss(self.steps[indices]) * self.weight)


def add_rehearsal_loss(
    loss: nn.Module, collector: UncertaintyWeightedCollector, weight: float
) -> AuxiliaryObjective:
    """``loss``, plus ``weight`` times a :class:`RehearsalLoss` on the current predictions."""
    keys, rehearsal = collector.tensor_keys, RehearsalLoss(collector.world_model)
    rehearsal.set_keys(**asdict(keys))
    context = collector.context
    if not context.is_markov:
        raise ValueError(
            f"repair.rehearsal must be 0 for {type(context.model).__name__}, which is recurrent or "
            f"implicit, or has histories; got {weight}"
        )
    with torch.no_grad(), evaluation_mode(context.model):
        steps = collector.source.get_unbiased_source().sample(REHEARSAL_STATE_COUNT, context)
    steps[keys.action] = collector.action_spec.rand((REHEARSAL_STATE_COUNT,))
    return AuxiliaryObjective(loss, rehearsal, rehearsal.compute_targets(steps), weight)


def add_offline_loss(
    loss: nn.Module,
    collector: UncertaintyWeightedCollector,
    transitions: TensorDictBase,
    weight: float,
) -> AuxiliaryObjective:
    """``loss``, plus ``weight`` times a :class:`LikelihoodLoss` on ``transitions``."""
    keys, likelihood = collector.tensor_keys, LikelihoodLoss(collector.world_model)
    likelihood.set_keys(**asdict(keys))
    if transitions.get(keys.next_observation, None) is None:
        raise ValueError(
            f"repair.offline={weight} needs transitions, but the collector's pool lacks the key "
            f"{keys.next_observation}"
        )
    return AuxiliaryObjective(loss, likelihood, transitions.to(collector.device), weight)
