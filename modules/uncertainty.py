"""Uncertainty estimators, which the collector, the planner and pair selection share."""

from abc import ABC, abstractmethod

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from prefworld.modules.distributions import (
    CategoricalDistribution,
    EnsembleDistribution,
    ImplicitDistribution,
    best_guess,
)
from prefworld.modules.members import flatten_event

HASH_MULTIPLIERS = (0x2545F4914F6CDD1D, 0x369DEA0F31A53F85, 0x27BB2EE687B0B0FD)  # odd, below 2**63


class UncertaintyEstimator(nn.Module, ABC):
    """Subclass this and write ``forward``.

    >>> from tensordict import TensorDict
    >>> class Range(UncertaintyEstimator):
    ...     def forward(self, tensordict):
    ...         loc = tensordict["members", "loc"]  # [*batch, E, features]
    ...         return (loc.amax(-2) - loc.amin(-2)).mean(-1)
    >>> members = TensorDict(loc=torch.tensor([[[1.0], [4.0]]]), batch_size=[1, 2])
    >>> Range()(TensorDict(members=members, batch_size=[1]))
    tensor([3.])
    """

    @abstractmethod
    def forward(self, tensordict: TensorDictBase) -> Tensor:
        """From a model's inputs and its ``"members"`` to an uncertainty ``>= 0``, ``[*batch]``."""


def estimate_uncertainty(
    estimator: UncertaintyEstimator, tensordict: TensorDictBase, members: TensorDictBase
) -> Tensor:
    """Call ``estimator`` with ``members`` under ``"members"``, wherever the model wrote them."""
    uncertainty = estimator(tensordict.exclude("privileged").set("members", members))
    if uncertainty.shape != tensordict.batch_size:
        raise ValueError(
            f"{type(estimator).__name__} must return shape {list(tensordict.batch_size)}, "
            f"got {list(uncertainty.shape)}"
        )
    return uncertainty


def _get_distribution(tensordict: TensorDictBase) -> EnsembleDistribution:
    return EnsembleDistribution.from_members(tensordict["members"])


class EnsembleVariance(UncertaintyEstimator):
    """The variance over members of their means, or of their class probabilities (summed).

    It is averaged over cells or features.

    Args:
        relative: measures each feature of Gaussian members in units of its ``"scale"``.
    """

    def __init__(self, *, relative: bool = False) -> None:
        super().__init__()
        self.relative = relative

    def forward(self, tensordict: TensorDictBase) -> Tensor:
        return _get_distribution(tensordict).member_variance(self.relative).mean(-1)


class EnsembleStd(EnsembleVariance):
    """The square root of :class:`EnsembleVariance`."""

    def forward(self, tensordict: TensorDictBase) -> Tensor:
        return (super().forward(tensordict) + 1e-12).sqrt()


class MutualInformation(UncertaintyEstimator):
    """The entropy of the mixture minus the members' mean entropy, averaged over cells or features.

    A mixture of Gaussians counts as the one Gaussian with its mean and variance.
    """

    def forward(self, tensordict: TensorDictBase) -> Tensor:
        return _get_distribution(tensordict).mutual_information().mean(-1)


class PredictiveEntropy(UncertaintyEstimator):
    """The entropy of the mixture, averaged over cells or features: epistemic plus aleatoric.

    The entropy H of a density can be negative, so Gaussian members give ``exp(H)``.
    """

    def forward(self, tensordict: TensorDictBase) -> Tensor:
        return _get_distribution(tensordict).total_uncertainty().mean(-1)


class Doubt(UncertaintyEstimator):
    """The probability that the most probable tile is wrong in any cell of a grid."""

    def forward(self, tensordict: TensorDictBase) -> Tensor:
        grid = _get_distribution(tensordict).factors[-1]
        if isinstance(grid, ImplicitDistribution):
            return grid.total_uncertainty().squeeze(-1)
        if not isinstance(grid, CategoricalDistribution):
            raise ValueError(f'Doubt needs members with "logits", got {grid.members.sorted_keys}')
        top_probs = flatten_event(grid.mean_probs().amax(-1), tensordict.batch_dims)
        return (1 - top_probs.prod(-1)).clamp_min(0)


class FeasibilityInformation(UncertaintyEstimator):
    """The mutual information of a whole clip's feasibility label, at each of its steps.

    It needs clips, ``[*batch, T]``, with ``("next", "observation")``, and members whose step scores
    are log-probabilities of feasibility, as those of :class:`ObstacleDynamics` are.
    """

    def forward(self, tensordict: TensorDictBase) -> Tensor:
        mask = tensordict.get("mask", None)
        scores = _get_distribution(tensordict).score_steps(tensordict["next", "observation"], mask)
        if mask is not None:
            scores = scores * mask[..., None, None]
        probs = scores.sum((-3, -1)).exp()
        information = binary_entropy(probs.mean(-1)) - binary_entropy(probs).mean(-1)
        return information.clamp_min(0).unsqueeze(-1).expand(tensordict.shape)


def binary_entropy(probability: Tensor) -> Tensor:
    """The entropy of a Bernoulli distribution, in nats."""
    return torch.special.entr(probability) + torch.special.entr(1 - probability)


def hash_transition_type(before: Tensor, after: Tensor) -> Tensor:
    """A 64-bit hash of the multiset of tile changes: ``[*batch, cells] -> [*batch]``.

    It ignores positions, and is 0 where no cell changes. Products wrap around, as in SplitMix64.
    """
    mixed = before.long() * 2**32 + after.long()
    for multiplier in HASH_MULTIPLIERS:
        mixed = mixed * multiplier
        mixed = mixed ^ ((mixed >> 32) & 0xFFFFFFFF)
    return (mixed * (after != before)).sum(-1)


class RareChanges(UncertaintyEstimator):
    """For grids: mutual information, plus the rarity of the predicted change within the batch.

    Members can agree on a wrong prediction, mostly for rare events. Two predictions are the same
    change if they have the same (old tile, new tile) pairs, at any positions. Each term is
    normalised to mean 1 over the batch, so values are comparable only within one batch.
    """

    def forward(self, tensordict: TensorDictBase) -> Tensor:
        members = tensordict["members"]
        grids = tensordict["observation"], best_guess(members)
        before, after = (flatten_event(grid, tensordict.batch_dims) for grid in grids)
        hashes = hash_transition_type(before, after).flatten()
        rarity = (hashes.unsqueeze(1) == hashes).sum(1).reciprocal().view(tensordict.shape)
        information = MutualInformation()(tensordict) + 1e-12
        return information / information.mean() + rarity / rarity.mean()
