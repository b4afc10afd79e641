"""UBP²'s three exploration bonuses: their estimators, scales and weights."""

import math
from typing import cast

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from prefworld.modules.uncertainty import EnsembleStd, UncertaintyEstimator, estimate_uncertainty

KINDS = ("reward", "dynamics", "value")
MIN_SCALE_RATE = 0.02  # the running mean of σ is exact until its update rate falls to this


class Bonuses(nn.Module):
    """λ · σ for the reward, the dynamics and the value, with each σ divided by its running mean.

    Each method's ``kind`` is ``"reward"``, ``"dynamics"`` or ``"value"``.

    Args:
        reward, dynamics, value: the initial weight λ of each bonus. 0 disables it permanently.
        reward_estimator, dynamics_estimator, value_estimator: compute each uncertainty σ. The
            default is :class:`EnsembleStd`, which for the dynamics is relative to their scale.
        drift: tuning keeps each λ within this factor of its initial value.
    """

    scale: Tensor  # the running mean of each σ
    observed: Tensor  # the number of updates of each scale

    def __init__(
        self,
        *,
        reward: float = 1.0,
        dynamics: float = 1.0,
        value: float = 1.0,
        reward_estimator: UncertaintyEstimator | None = None,
        dynamics_estimator: UncertaintyEstimator | None = None,
        value_estimator: UncertaintyEstimator | None = None,
        drift: float = 10.0,
    ) -> None:
        super().__init__()
        self.initial_weights = dict(zip(KINDS, (reward, dynamics, value), strict=True))
        if min(reward, dynamics, value) < 0:
            raise ValueError(f"bonus weights must be at least 0, got {self.initial_weights}")
        if drift < 1:
            raise ValueError(f"drift must be at least 1, got {drift}")
        self.active = [kind for kind in KINDS if self.initial_weights[kind]]
        self.estimators = nn.ModuleDict(
            {
                "reward": reward_estimator or EnsembleStd(),
                "dynamics": dynamics_estimator or EnsembleStd(relative=True),
                "value": value_estimator or EnsembleStd(),
            }
        )
        self.log_drift = math.log(drift)
        self.log_gain = nn.Parameter(torch.zeros(len(KINDS)))  # log(λ / initial λ)
        self.register_buffer("scale", torch.ones(len(KINDS)))
        self.register_buffer("observed", torch.zeros(len(KINDS)))

    def weight(self, kind: str) -> Tensor:
        """The current λ of ``kind``, without a gradient."""
        return self.initial_weights[kind] * self.log_gain[KINDS.index(kind)].detach().exp()

    def uncertainty(self, kind: str, inputs: TensorDictBase, members: TensorDictBase) -> Tensor:
        """The unscaled σ, ``[*batch]``, from a model's ``inputs`` and its ``members``."""
        estimator = cast(UncertaintyEstimator, self.estimators[kind])
        return estimate_uncertainty(estimator, inputs, members)

    def forward(
        self, kind: str, inputs: TensorDictBase, members: TensorDictBase, *, centred: bool = False
    ) -> Tensor:
        """The bonus λ · σ / mean(σ), ``[*batch]``.

        Args:
            kind: selects the bonus.
            inputs: the model's inputs, ``[*batch]``.
            members: its predictions, ``[*batch, E]``.
            centred: subtract the mean bonus, λ, which would reward avoiding termination.
        """
        gain = self.weight(kind) / self.scale[KINDS.index(kind)]
        bonus = gain * self.uncertainty(kind, inputs, members)
        return bonus - self.weight(kind) if centred else bonus

    def get_running_scale(self, kind: str, uncertainty: Tensor) -> Tensor:
        """The running mean of σ as :meth:`observe` would update it with ``uncertainty``."""
        index = KINDS.index(kind)
        rate = (self.observed[index] + 1).reciprocal().clamp_min(MIN_SCALE_RATE)
        return self.scale[index].lerp(uncertainty.mean().clamp_min(1e-8), rate)

    @torch.no_grad()
    def observe(self, kind: str, uncertainty: Tensor) -> None:
        """Update the running mean of σ with ``uncertainty``, measured on real transitions."""
        self.scale[KINDS.index(kind)] = self.get_running_scale(kind, uncertainty)
        self.observed[KINDS.index(kind)] += 1

    @torch.no_grad()
    def bound(self) -> None:
        """Clamp each λ to its ``drift`` range, after each tuning step.

        The bonuses do not enter the policy's loss, so no feedback bounds λ.
        """
        self.log_gain.clamp_(-self.log_drift, self.log_drift)
