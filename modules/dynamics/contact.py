"""A world model for vectors that learns contacts with the bounds of the observation box."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from prefworld.modules.dynamics.vector import VectorDynamics
from prefworld.modules.normalizer import Normalizer

JUMP_GAIN = 20  # raises the effective learning rate of the contact factors: contacts are rare


class ContactDynamics(VectorDynamics):
    """Switches between free motion and contact, a discontinuity that one MLP would smooth over.

    The network predicts free motion. A feature that would cross a face of the observation box is
    clamped to it, and each other feature is multiplied by a factor: 1 slides, 0 stops and −1
    bounces. The factors start at 1, and are learned for each face.

    Args:
        observation_dim, action_dim, options: see :class:`VectorDynamics`. ``normalizer`` is
            required, and must map the observation box to [−1, 1].

    >>> from tensordict import TensorDict
    >>> from prefworld.envs import MountainCarEnv
    >>> model = ContactDynamics.for_env(MountainCarEnv(), normalize=True)
    >>> step = TensorDict(observation=torch.tensor([9.0, 0.0]), action=torch.tensor(1))
    >>> model.predict(step)["next", "observation"][0]
    tensor(0.6000)
    """

    def __init__(self, observation_dim: int, action_dim: int, **options: Any) -> None:
        super().__init__(observation_dim, action_dim, **options)
        if not self.network.normalizer:
            raise ValueError("ContactDynamics needs a normalizer: set normalize=True")
        shape = (self.network.members, 2, observation_dim, observation_dim)
        self.jumps = nn.Parameter(torch.zeros(shape))

    def stacked(self, observation: Tensor, action: Tensor) -> dict[str, Tensor]:
        members = super().stacked(observation, action)
        normalizer = cast(Normalizer, self.network.normalizer)
        free_loc = normalizer(members["loc"])
        crossed_faces = (torch.cat([free_loc, -free_loc], -1) > 1).float()
        off_diagonal = 1 - torch.eye(free_loc.shape[-1], device=free_loc.device)
        relative_change = JUMP_GAIN * crossed_faces @ (self.jumps * off_diagonal).flatten(1, 2)
        loc = normalizer(members["loc"] * (1 + relative_change))
        # A straight-through clamp, so that a member that predicts outside the box has a gradient.
        clamped_loc = loc + (loc.clamp(-1, 1) - loc).detach()
        return members | {"loc": normalizer.mean + normalizer.std * clamped_loc}
