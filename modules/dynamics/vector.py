"""The world model for vectors, which DLHF repairs and UBP² plans in."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torchrl.envs import EnvBase

from prefworld.modules.ensemble import WorldModel
from prefworld.modules.layers import make_simnorm_layers
from prefworld.modules.normalizer import Normalizer
from prefworld.modules.state_action import StateActionMLP, get_action_options, get_finite_bounds

# Raises the scale's effective learning rate: while the scale is too large, the mean can fit a label
# only by overshooting.
SCALE_GAIN = 10


class VectorDynamics(WorldModel):
    """An ensemble of MLPs that predict the next observation as a diagonal Gaussian.

    With a ``normalizer``, the outputs and the scale are in its units, so features weigh equally.

    Args:
        observation_dim, action_dim, network: see :class:`StateActionMLP`.
        output: ``"change"`` adds the MLP's output to the observation, ``"state"`` uses it directly,
            and ``"simnorm"`` projects it to TD-MPC2's latent space.
        learn_scale: learn a ``"scale"`` for each feature, and for each discrete action.
        changes: the statistics of the one-step change. If given, they set the units of the output.

    >>> from tensordict import TensorDict
    >>> steps = TensorDict(observation=torch.zeros(8, 6), action=torch.zeros(8, 2), batch_size=[8])
    >>> VectorDynamics(6, 2, members=5)(steps)["members", "loc"].shape
    torch.Size([8, 5, 6])
    """

    def __init__(
        self,
        observation_dim: int,
        action_dim: int,
        *,
        output: str = "change",
        learn_scale: bool = True,
        changes: Normalizer | None = None,
        **network: Any,
    ) -> None:
        super().__init__()
        if output not in ("change", "state", "simnorm"):
            raise ValueError(f"output must be change, state or simnorm, got {output!r}")
        self.output, self.changes = output, changes
        self.network = StateActionMLP(observation_dim, action_dim, observation_dim, **network)
        members = self.network.members
        if output == "simnorm":
            self.network.layers.extend(make_simnorm_layers(members, observation_dim))
        shape = (members, action_dim if self.network.discrete else 1, observation_dim)
        self.log_scale = nn.Parameter(torch.zeros(shape)) if learn_scale else None

    @classmethod
    def for_env(cls, env: EnvBase, *, normalize: bool = False, **options: Any) -> Self:
        """A model sized by the specs of ``env``; ``normalize`` scales by its observation box."""
        box = env.observation_spec["observation"]
        normalizer = Normalizer.from_bounds(*get_finite_bounds(box)) if normalize else None
        return cls(
            box.shape[-1], normalizer=normalizer, **get_action_options(env.action_spec), **options
        )

    def stacked(self, observation: Tensor, action: Tensor) -> dict[str, Tensor]:
        loc = self.network(observation, action)
        normalizer = self.changes or self.network.normalizer
        scale = normalizer.std if normalizer else None
        if normalizer:
            origin = observation if self.output == "change" else normalizer.mean
            loc = torch.addcmul(origin, loc, normalizer.std)
        elif self.output == "change":
            loc = loc + observation
        if self.log_scale is not None:
            log_scale = self.log_scale[:, action] if self.network.discrete else self.log_scale
            learned = (SCALE_GAIN * log_scale).exp()
            scale = learned if scale is None else learned * scale
        return {"loc": loc} if scale is None else {"loc": loc, "scale": scale.expand_as(loc)}
