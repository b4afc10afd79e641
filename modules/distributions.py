"""The predictive distribution that an ensemble's ``"members"`` describe.

``members`` has batch size ``[*batch, E]``, and its keys select the distribution:

- ``"logits"``, ``[*batch, E, *event, classes]``: a categorical for each element;
- ``"loc"`` and ``"scale"``, ``[*batch, E, *event]``: a diagonal Gaussian. Without ``"scale"`` it is
  a point prediction, whose likelihood is that of a unit Gaussian;
- ``"clear"``, beside those: a switch between two Gaussians;
- ``"vector"`` and ``"grid"``, members of the first two kinds: their product;
- ``"log_prob"``, ``[*batch, E]``: the likelihood of an outcome that the model was given.
"""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.nn import functional as F

from prefworld.modules.checks import require_within
from prefworld.modules.feasibility import (
    FeasibilityLabels,
    cauchy_loss,
    discrete_feasibility_loss,
    independent_feasibility_loss,
    nearest_confirmed_loss,
)
from prefworld.modules.members import (
    flatten_event,
    gumbel_like,
    join_mixed_row,
    split_mixed_row,
)

# Both are fractions of the width of the observation box.
VISIBLE_TRAVEL = 0.07  # the travel after a step from which a stop at that step is visible
MIN_STEP_LENGTH = 0.03  # a shorter step tests proportionally less of the map


class EnsembleDistribution(ABC):
    """A uniform mixture of the members' distributions over one outcome, ``[*batch, *event]``.

    Methods on segments need ``batch`` to be ``[B, K, T]``. ``elements`` is the flattened event.

    Args:
        members: ``[*batch, E]``.

    >>> from tensordict import TensorDict
    >>> members = TensorDict(loc=torch.tensor([[1.0], [3.0]]), batch_size=[2])
    >>> EnsembleDistribution.from_members(members).mode()
    tensor([2.])
    """

    classes_by_key: ClassVar[dict[str, type[EnsembleDistribution]]] = {}

    def __init_subclass__(cls, key: str | None = None) -> None:
        """Register the subclass for members that hold ``key``. A later class takes precedence."""
        if key is not None:
            EnsembleDistribution.classes_by_key[key] = cls

    def __init__(self, members: TensorDictBase) -> None:
        self.members, self.member_dim = members, members.batch_dims - 1

    @staticmethod
    def from_members(members: TensorDictBase) -> EnsembleDistribution:
        """The distribution that the keys of ``members`` select."""
        for key, distribution_class in reversed(EnsembleDistribution.classes_by_key.items()):
            if key in members.keys():  # noqa: SIM118
                return distribution_class(members)
        raise ValueError(f'"members" must hold "logits" or "loc", got {members.sorted_keys}')

    @property
    def factors(self) -> tuple[EnsembleDistribution, ...]:
        """Its independent factors: those of a product, or else itself."""
        return (self,)

    @abstractmethod
    def mode(self) -> Tensor:
        """The mixture's most probable classes, or its mean: ``[*batch, *event]``."""

    @abstractmethod
    def sample(self) -> Tensor:
        """One sample of the mixture, ``[*batch, *event]``."""

    @abstractmethod
    def element_log_prob(self, value: Tensor) -> Tensor:
        """Each member's log-likelihood of each element of ``value``: ``[*batch, E, *event]``."""

    def log_prob(self, value: Tensor) -> Tensor:
        """Each member's log-likelihood of ``value``: ``[*batch, *event] -> [*batch, E]``."""
        return flatten_event(self.element_log_prob(value), self.member_dim + 1).sum(-1)

    def select_member(self, index: Tensor) -> EnsembleDistribution:
        """The one-member distribution of the members ``index``, which expands to ``[*batch]``."""
        index = index.expand(self.members.shape[:-1]).unsqueeze(-1)
        return type(self)(self.members.gather(self.member_dim, index))

    @abstractmethod
    def member_variance(self, relative: bool = False) -> Tensor:
        """The variance over members, ``[*batch, elements]``, optionally in units of the scale."""

    @abstractmethod
    def mutual_information(self) -> Tensor:
        """The mixture's entropy minus the members' mean entropy, ``[*batch, elements]``."""

    @abstractmethod
    def total_uncertainty(self) -> Tensor:
        """The mixture's entropy H, or ``exp(H)`` for a density: ``[*batch, elements]``."""

    def score_steps(self, outcomes: Tensor, mask: Tensor | None = None) -> Tensor:
        """The terms that a segment's Bradley-Terry score sums: ``[B, K, T, E, elements]``.

        Args:
            outcomes: ``[B, K, T, *event]``.
            mask: the steps that are not padding, ``[B, K, T]``. By default all.
        """
        return flatten_event(self.element_log_prob(outcomes), self.member_dim + 1)

    @abstractmethod
    def feasibility_loss(
        self, outcomes: Tensor, scores: Tensor, labels: FeasibilityLabels
    ) -> Tensor:
        """Each member's negative log-likelihood of feasibility labels, ``[B, E]``.

        Args:
            outcomes: ``[B, 2, T, *event]``.
            scores: :meth:`score_steps` of ``outcomes``.
            labels: of the ``B`` pairs.
        """

    @abstractmethod
    def select_segment(self, outcomes: Tensor, mask: Tensor, stochastic: bool) -> Tensor:
        """The index of the segment that the ensemble predicts, or −1 for none: ``[B]``.

        Args:
            outcomes: ``[B, K, T, *event]``.
            mask: the steps that are not padding, ``[B, K, T]``.
            stochastic: whether outcomes are random, so that no exact match is expected.
        """

    def _take_random_member(self, values: Tensor) -> Tensor:
        """``[*batch, E, ...] -> [*batch, ...]``, with a random member for each batch element."""
        *batch, member_count = self.members.batch_size
        index = torch.randint(member_count, batch, device=values.device)
        index = index.reshape(*batch, *[1] * (values.ndim - len(batch)))
        return values.take_along_dim(index, len(batch)).squeeze(len(batch))

    def _align_value(self, value: Tensor, shape: torch.Size) -> Tensor:
        """``value`` with a member dimension, once its event matches that of ``shape``."""
        dim = self.member_dim
        if value.shape[dim:] != (event := shape[dim + 1 :]):
            raise ValueError(
                f"the model predicts shape {list(event)}, got {list(value.shape[dim:])}"
            )
        return value.unsqueeze(dim)

    def _flatten_event(self, values: Tensor) -> Tensor:
        return flatten_event(values, self.member_dim)


class CategoricalDistribution(EnsembleDistribution, key="logits"):
    """A categorical for each element, such as each cell of a grid."""

    def class_log_probs(self) -> Tensor:
        """Normalised logits, ``[*batch, E, *event, classes]``."""
        logits = self.members["logits"]
        return logits - logits.logsumexp(-1, keepdim=True)

    def mean_probs(self) -> Tensor:
        """The mixture's probabilities, ``[*batch, *event, classes]``."""
        return self.class_log_probs().exp().mean(self.member_dim)

    def mode(self) -> Tensor:
        return self.mean_probs().argmax(-1)

    def sample(self) -> Tensor:
        logits = self._take_random_member(self.members["logits"])
        return (logits + gumbel_like(logits)).argmax(-1)

    def element_log_prob(self, value: Tensor) -> Tensor:
        shape = self.members["logits"].shape
        value = self._align_value(value, shape[:-1])
        require_within(value, 0, shape[-1] - 1, "tile codes")
        return self.class_log_probs().take_along_dim(value.long().unsqueeze(-1), -1).squeeze(-1)

    def member_variance(self, relative: bool = False) -> Tensor:
        return self._flatten_event(
            _compute_variance(self.class_log_probs().exp(), self.member_dim).sum(-1)
        )

    def mutual_information(self) -> Tensor:
        probs, dim = self.class_log_probs().exp(), self.member_dim
        return self._flatten_event(
            (_compute_entropy(probs.mean(dim)) - _compute_entropy(probs).mean(dim)).clamp_min(0)
        )

    def total_uncertainty(self) -> Tensor:
        return self._flatten_event(_compute_entropy(self.mean_probs()))

    def feasibility_loss(
        self, outcomes: Tensor, scores: Tensor, labels: FeasibilityLabels
    ) -> Tensor:
        return discrete_feasibility_loss(outcomes, scores, labels)

    def select_segment(self, outcomes: Tensor, mask: Tensor, stochastic: bool) -> Tensor:
        if stochastic:
            return self.log_prob(outcomes).logsumexp(-1).where(mask, 0).sum(2).argmax(1)
        is_mode = (self._flatten_event(self.mode() == outcomes).all(-1) | ~mask).all(2)
        return torch.where(is_mode.any(1), is_mode.byte().argmax(1), -1)


class GaussianDistribution(EnsembleDistribution, key="loc"):
    """A diagonal Gaussian for each member, with scale 1 unless ``members`` has ``"scale"``."""

    @property
    def scale(self) -> Tensor:
        """``[*batch, E, *event]``, or the scalar 1."""
        return self.members["scale"] if self.has_scale else self.members["loc"].new_ones(())

    @property
    def has_scale(self) -> bool:
        return "scale" in self.members.keys()  # noqa: SIM118

    def mode(self) -> Tensor:
        return self.members["loc"].mean(self.member_dim)

    def sample(self) -> Tensor:
        loc = self.members["loc"]
        if not self.has_scale:
            return self._take_random_member(loc)
        return self._take_random_member(loc + self.scale * torch.randn_like(loc))

    def element_log_prob(self, value: Tensor) -> Tensor:
        loc, scale = self.members["loc"], self.scale
        error = (self._align_value(value, loc.shape) - loc) / scale
        return -0.5 * error.square() - scale.log() - 0.5 * math.log(2 * math.pi)

    def member_variance(self, relative: bool = False) -> Tensor:
        variance = _compute_variance(self.members["loc"], self.member_dim)
        if relative and self.has_scale:
            variance = variance / self.scale.mean(self.member_dim).square()
        return self._flatten_event(variance)

    def mutual_information(self) -> Tensor:
        """The mixture counts as the one Gaussian with its mean and variance."""
        log_noise = self._get_noise_variance().log().mean(self.member_dim)
        return self._flatten_event(
            0.5 * (self._compute_total_variance().log() - log_noise).clamp_min(0)
        )

    def total_uncertainty(self) -> Tensor:
        return self._flatten_event((2 * math.pi * math.e * self._compute_total_variance()).sqrt())

    def compute_step_errors(self, outcomes: Tensor) -> Tensor:
        """The mean pseudo-Huber error in units of the scale, ``[B, K, T, E]``."""
        error = (self.members["loc"] - outcomes.unsqueeze(3)) / self.scale.detach()
        return flatten_event((1 + error.square()).sqrt() - 1, 4).mean(-1)

    def feasibility_loss(
        self, outcomes: Tensor, scores: Tensor, labels: FeasibilityLabels
    ) -> Tensor:
        return nearest_confirmed_loss(self.compute_step_errors(outcomes), labels)

    def select_segment(self, outcomes: Tensor, mask: Tensor, stochastic: bool) -> Tensor:
        scale = self.scale.mean(self.member_dim) if self.has_scale else 1
        error = self._flatten_event((self.mode() - outcomes) / scale).square().sum(-1)
        return error.where(mask, 0).sum(2).argmin(1)

    def _get_noise_variance(self) -> Tensor:
        return self.scale.square().expand_as(self.members["loc"])

    def _compute_total_variance(self) -> Tensor:
        dim = self.member_dim
        return self._get_noise_variance().mean(dim) + _compute_variance(self.members["loc"], dim)


class SwitchingDistribution(GaussianDistribution, key="clear"):
    """Gaussians that switch between free motion and a stop.

    ``members`` also holds both means, ``"free"`` and ``"stopped"``; ``"clear"``, the log-odds of
    free motion, ``[*batch, E]``; and ``"travel"``, the free displacement in widths of the box.
    """

    def log_prob(self, value: Tensor) -> Tensor:
        free, stopped = self._compute_branch_log_probs(value)
        log_odds = self.members["clear"]
        return torch.logaddexp(free + F.logsigmoid(log_odds), stopped + F.logsigmoid(-log_odds))

    def compute_visibility(self) -> Tensor:
        """The probability that a stop at each step of a clip would be visible, ``[*batch, T]``."""
        travel = self.members["travel"].detach().mean(-2)
        remaining = (travel.flip(-2).cumsum(-2).flip(-2) - travel / 2).norm(dim=-1)
        return (4 * (remaining / VISIBLE_TRAVEL - 1)).sigmoid()

    def score_steps(self, outcomes: Tensor, mask: Tensor | None = None) -> Tensor:
        """Each member's log-probability that each step looks feasible, ``[*batch, T, E, 1]``."""
        free, stopped = self._compute_branch_log_probs(outcomes)
        log_odds = self.members["clear"]
        length = (self.members["travel"].detach().norm(dim=-1) / MIN_STEP_LENGTH).clamp_max(1)
        infeasible = -(F.logsigmoid(log_odds.where(free >= stopped, -log_odds)) * length).expm1()
        visible = infeasible * self.compute_visibility().unsqueeze(-1)
        return (-visible * (1 - 1e-4)).log1p().unsqueeze(-1)

    def feasibility_loss(
        self, outcomes: Tensor, scores: Tensor, labels: FeasibilityLabels
    ) -> Tensor:
        return independent_feasibility_loss(scores, labels)

    def select_segment(self, outcomes: Tensor, mask: Tensor, stochastic: bool) -> Tensor:
        scores = self.score_steps(outcomes).squeeze(-1).where(mask.unsqueeze(-1), 0)
        return scores.sum(2).logsumexp(-1).argmax(1)

    def _compute_branch_log_probs(self, value: Tensor) -> list[Tensor]:
        branches = (
            self.members.copy().set("loc", self.members[key]) for key in ("free", "stopped")
        )
        return [GaussianDistribution(branch).log_prob(value) for branch in branches]


class ProductDistribution(EnsembleDistribution, key="grid"):
    """A Gaussian ``vector`` and a categorical ``grid``. A value concatenates them in that order."""

    def __init__(self, members: TensorDictBase) -> None:
        super().__init__(members)
        self.vector = GaussianDistribution(members["vector"])
        self.grid = CategoricalDistribution(members["grid"])

    @property
    def factors(self) -> tuple[EnsembleDistribution, ...]:
        return self.vector, self.grid

    def split_value(self, value: Tensor) -> tuple[Tensor, Tensor]:
        """The vector and the grid of tile codes within ``value``."""
        return split_mixed_row(value, self.members["grid", "logits"].shape[-3:-1])

    def mode(self) -> Tensor:
        return join_mixed_row(self.vector.mode(), self.grid.mode())

    def sample(self) -> Tensor:
        return join_mixed_row(self.vector.sample(), self.grid.sample())

    def element_log_prob(self, value: Tensor) -> Tensor:
        features, codes = self.split_value(value)
        return join_mixed_row(
            self.vector.element_log_prob(features), self.grid.element_log_prob(codes)
        )

    def member_variance(self, relative: bool = False) -> Tensor:
        return torch.cat([factor.member_variance(relative) for factor in self.factors], -1)

    def mutual_information(self) -> Tensor:
        return torch.cat([factor.mutual_information() for factor in self.factors], -1)

    def total_uncertainty(self) -> Tensor:
        return torch.cat([factor.total_uncertainty() for factor in self.factors], -1)

    def feasibility_loss(
        self, outcomes: Tensor, scores: Tensor, labels: FeasibilityLabels
    ) -> Tensor:
        features, codes = self.split_value(outcomes)
        errors = self.vector.compute_step_errors(features) + cauchy_loss(-self.grid.log_prob(codes))
        return nearest_confirmed_loss(errors, labels)

    def select_segment(self, outcomes: Tensor, mask: Tensor, stochastic: bool) -> Tensor:
        error = (self.mode() - outcomes).square().sum(-1)
        return error.where(mask, 0).sum(2).argmin(1)


class ImplicitDistribution(EnsembleDistribution, key="log_prob"):
    """Known only by the ``"log_prob"`` of the outcome that the model was given.

    Each measure of uncertainty is the standard deviation of that over the members, or for one
    member its deficit to the batch's highest.
    """

    def mode(self) -> Tensor:
        raise ValueError('a model that writes only "log_prob" has no mode: use its method draw')

    def sample(self) -> Tensor:
        raise ValueError('a model that writes only "log_prob" samples through its method draw')

    def element_log_prob(self, value: Tensor) -> Tensor:
        return self.members["log_prob"].unsqueeze(-1)

    def mutual_information(self) -> Tensor:
        log_probs = self.members["log_prob"]
        if log_probs.shape[-1] == 1:
            return log_probs.max() - log_probs
        return log_probs.std(-1, keepdim=True)

    def member_variance(self, relative: bool = False) -> Tensor:
        return self.mutual_information().square()

    def total_uncertainty(self) -> Tensor:
        return self.mutual_information()

    def feasibility_loss(
        self, outcomes: Tensor, scores: Tensor, labels: FeasibilityLabels
    ) -> Tensor:
        if outcomes.is_floating_point():
            raise ValueError("feasibility labels on vectors need the members' predictions")
        return discrete_feasibility_loss(outcomes, scores, labels._replace(cell_verdict=None))

    def select_segment(self, outcomes: Tensor, mask: Tensor, stochastic: bool) -> Tensor:
        return self.log_prob(outcomes).mean(-1).where(mask, 0).sum(2).argmax(1)


def best_guess(members: TensorDictBase) -> Tensor:
    """The mode or mean, ``[*batch, *event]``, of the mixture of ``members``, ``[*batch, E]``."""
    return EnsembleDistribution.from_members(members).mode()


def _compute_entropy(probs: Tensor) -> Tensor:
    return -(probs * probs.clamp_min(1e-30).log()).sum(-1)


def _compute_variance(values: Tensor, dim: int) -> Tensor:
    # Several times faster than Tensor.var, which is slow along a short inner dimension.
    return (values - values.mean(dim, keepdim=True)).square().mean(dim)
