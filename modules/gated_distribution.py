"""The distribution of a :class:`VectorAdapter`: each group of features is free or blocked."""

from functools import cached_property

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.nn import functional as F

from prefworld.modules.distributions import MIN_STEP_LENGTH, VISIBLE_TRAVEL, GaussianDistribution
from prefworld.modules.feasibility import FeasibilityLabels, independent_feasibility_loss


class GatedDistribution(GaussianDistribution, key="gate"):
    """Each group of features is free, stopped, or held: blocked, but with its rates unaffected.

    Beside ``"loc"`` and ``"scale"``, ``members`` holds for each feature its ``"group"`` and its
    ``"free"``, ``"stopped"`` and ``"held"`` outcome. For each group it holds ``"gate"``, the
    log-odds that it is blocked; ``"stop"``, the log-odds that it is then stopped and not held; and
    ``"travel"``, its free displacement as a fraction of its range.
    """

    @cached_property
    def shared(self) -> TensorDictBase:
        """The entries that are equal for all members, ``[*batch]``."""
        return self.members.exclude("gate", "stop", "loc")[..., 0]

    def mode(self) -> Tensor:
        gate, stop = (self.members[name].mean(self.member_dim) for name in ("gate", "stop"))
        return self.get_outcome(gate > 0, stop > 0)

    def sample(self) -> Tensor:
        return self._take_random_member(self.members["loc"])

    def get_outcome(self, is_blocked: Tensor, is_stopped: Tensor) -> Tensor:
        """The outcome, ``[*batch, features]``, for the groups' masks, ``[*batch, groups]``."""
        group, free, stopped, held = (
            self.members[name].select(self.member_dim, 0)
            for name in ("group", "free", "stopped", "held")
        )
        blocked = stopped.where(is_stopped.gather(-1, group), held)
        return blocked.where(is_blocked.gather(-1, group), free)

    def compute_mode_log_probs(self, value: Tensor) -> Tensor:
        """The log-probability of the mode nearest to ``value``, ``[*batch, E, groups]``.

        A step shorter than ``MIN_STEP_LENGTH`` is proportionally weaker evidence.
        """
        shared, gate, stop = self.shared, self.members["gate"], self.members["stop"]
        outcomes = torch.stack([shared[name] for name in ("free", "stopped", "held")])
        errors = ((value - outcomes) / shared["scale"]).square()
        totals = errors.new_zeros(*errors.shape[:-1], gate.shape[-1])
        totals.scatter_add_(-1, shared["group"].expand_as(errors), errors)
        free, stopped, held = totals.unsqueeze(-2)
        # Stopped and held are one outcome for a group that has no rate, or whose rates are at rest.
        distinction = (stopped - held).abs().clamp_max(1)
        blocked = F.logsigmoid(gate) + distinction * F.logsigmoid(stop.where(stopped < held, -stop))
        nearest = blocked.where(stopped.minimum(held) < free, F.logsigmoid(-gate))
        return nearest * (self.members["travel"] / MIN_STEP_LENGTH).clamp_max(1)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.compute_mode_log_probs(value).sum(-1)

    def score_steps(self, outcomes: Tensor, mask: Tensor | None = None) -> Tensor:
        """The log-probability that each group's step looks feasible, ``[*batch, T, E, groups]``.

        A wrong mode is visible only if the rest of the clip would move the group far enough.
        """
        travel = self.members["travel"]
        is_shown = torch.ones_like(travel[..., 0, 0]) if mask is None else mask.float()
        steps_left = is_shown.flip(-1).cumsum(-1).flip(-1) - 0.5
        visibility = (4 * (travel * steps_left[..., None, None] / VISIBLE_TRAVEL - 1)).sigmoid()
        infeasible = -self.compute_mode_log_probs(outcomes).expm1()
        return (-infeasible * visibility * (1 - 1e-4)).log1p()

    def feasibility_loss(
        self, outcomes: Tensor, scores: Tensor, labels: FeasibilityLabels
    ) -> Tensor:
        return independent_feasibility_loss(scores, labels)
