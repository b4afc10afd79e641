"""A world model for a body that moves among obstacles at unknown positions."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from prefworld.modules.dynamics.vector import VectorDynamics
from prefworld.modules.normalizer import Normalizer

PRIOR_MEAN, PRIOR_STD = 3.0, 4.0  # of the log-odds that a position is free
# Predict a collision below this logit: labellers miss shallow contacts, so a threshold of 0
# underestimates obstacles.
COLLISION_THRESHOLD = 1.5
OUT_OF_BOUNDS_LOG_ODDS = -20.0  # that a position just outside the observation box is free
MAP_GAIN = 100  # raises the map's effective learning rate, so that a few labels can change it


class ObstacleDynamics(VectorDynamics):
    """Switches between free motion and a stop, according to a learned occupancy map.

    The network predicts free motion, independently of the position. The map is a Gaussian-process
    classifier on a grid of radial basis functions, and each member has its own random prior. A step
    that is predicted to collide keeps its position and ends with zero velocity.

    Its members also hold ``"clear"``, the log-odds that the path is free; the outcomes ``"free"``
    and ``"stopped"``; and ``"travel"``, the free displacement in widths of the observation box.

    Args:
        observation_dim, action_dim, options: see :class:`VectorDynamics`. ``normalizer`` is
            required, and must map the observation box to [−1, 1].
        place: the indices of the one to three position features.
        velocity: the indices of the features that a stop sets to 0.
        resolution: the number of basis functions along each axis of the box.
    """

    position_mask: Tensor
    velocity: Tensor  # a mask over the features
    position_indices: Tensor
    prior: Tensor
    centres: Tensor

    def __init__(
        self,
        observation_dim: int,
        action_dim: int,
        *,
        place: Sequence[int] = (0, 1),
        velocity: Sequence[int] = (2, 3),
        resolution: int = 16,
        **options: Any,
    ) -> None:
        super().__init__(observation_dim, action_dim, **options)
        if self.network.normalizer is None or self.output != "change":
            raise ValueError(
                "ObstacleDynamics needs normalize=true and output=change, got "
                f"normalize={self.network.normalizer is not None} and output={self.output}"
            )
        indices = [*place, *velocity]
        are_distinct = len(set(indices)) == len(indices)
        are_in_range = all(index in range(observation_dim) for index in indices)
        if not (1 <= len(place) <= 3 and are_distinct and are_in_range):
            raise ValueError(
                "place (one to three) and velocity must be distinct feature indices below "
                f"{observation_dim}, got {list(place)} and {list(velocity)}"
            )
        for name, features in (("position_mask", place), ("velocity", velocity)):
            mask = torch.tensor([index in features for index in range(observation_dim)])
            self.register_buffer(name, mask, persistent=False)
        # Indexing by position_mask would synchronise with the GPU.
        self.register_buffer("position_indices", torch.tensor(sorted(place)), persistent=False)
        self.register_buffer("centres", torch.linspace(-1, 1, resolution), persistent=False)
        self.register_buffer("prior", torch.randn(self.network.members, resolution ** len(place)))
        self.map = nn.Parameter(torch.zeros_like(self.prior))

    def complexity(self) -> Tensor:
        """The negative log-density of the map's Gaussian prior, centred on each member's sample."""
        return (MAP_GAIN * self.map).square().sum(1).mean() / 2

    def compute_free_log_odds(self, states: Tensor) -> Tensor:
        """Each member's log-odds that ``states``, ``[N, features]``, are free: ``[E, N]``."""
        normalizer = cast(Normalizer, self.network.normalizer)
        positions = normalizer(states)[:, self.position_indices]
        offsets = (positions.unsqueeze(-1) - self.centres) * (len(self.centres) - 1) / 2
        # The basis is the outer product of one unit-norm vector of Gaussian RBFs per axis.
        basis, *other_axes = (-2 * offsets.square()).softmax(-1).sqrt().unbind(1)
        for axis_basis in other_axes:
            basis = (basis.unsqueeze(2) * axis_basis.unsqueeze(1)).flatten(1)
        log_odds = PRIOR_MEAN + PRIOR_STD * (self.prior + MAP_GAIN * self.map) @ basis.T
        overshoot = (positions.abs().amax(1) - 1).clamp_min(0)
        return log_odds.where(overshoot == 0, OUT_OF_BOUNDS_LOG_ODDS * (1 + overshoot))

    def stacked(self, observation: Tensor, action: Tensor) -> dict[str, Tensor]:
        normalizer = cast(Normalizer, self.network.normalizer)
        # The network always sees the centre of the box, so free motion is translation-invariant.
        centred = normalizer.mean.where(self.position_mask, observation)
        members = super().stacked(centred, action)
        free = members["loc"] - centred + observation
        stopped = observation.where(self.position_mask, free * ~self.velocity)
        path = [observation.lerp(free.detach().mean(0), fraction) for fraction in (0, 0.5, 1)]
        at_start, at_middle, at_end = self.compute_free_log_odds(torch.cat(path)).chunk(3, 1)
        log_odds = torch.minimum(at_middle, at_end)
        # A body inside an obstacle may still move towards higher log-odds.
        is_blocked = log_odds < at_start.clamp_max(COLLISION_THRESHOLD)
        loc = stopped.where(is_blocked.unsqueeze(-1), free)
        travel = (free - observation) / (2 * normalizer.std)
        members["travel"] = travel[..., self.position_indices]
        return members | {"loc": loc, "clear": log_odds, "free": free, "stopped": stopped}
