"""Policies: a squashed Gaussian, and a softmax over discrete actions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, distributions
from torch.nn import functional as F
from torchrl.data import Categorical, TensorSpec
from torchrl.envs import ExplorationType, exploration_type

from prefworld.modules.keys import Keyed
from prefworld.modules.layers import make_stacked_mlp
from prefworld.modules.members import gumbel_like
from prefworld.modules.normalizer import Normalizer
from prefworld.modules.saving import Saveable
from prefworld.modules.state_action import get_action_bounds

LOG_STD_RANGE = (-5.0, 1.0)


class PolicyModule(Keyed, TensorDictModuleBase):
    """Reads ``"observation"`` and writes ``"action"``."""

    @property  # type: ignore[misc]
    def in_keys(self) -> list[NestedKey]:
        return [self.tensor_keys.observation]

    @property  # type: ignore[misc]
    def out_keys(self) -> list[NestedKey]:
        return [self.tensor_keys.action]


class PolicyNetwork(Saveable, PolicyModule, ABC):
    """An MLP from ``"observation"`` to the parameters of a distribution over ``"action"``.

    Args:
        outputs: the number of those parameters.
        observation_dim, hidden, activation, layer_norm, normalizer: see :class:`StateActionMLP`.
    """

    def __init__(
        self,
        observation_dim: int,
        outputs: int,
        *,
        hidden: Sequence[int] = (128, 128),
        activation: str = "silu",
        layer_norm: bool = False,
        normalizer: Normalizer | None = None,
    ) -> None:
        super().__init__()
        self.normalizer = normalizer
        sizes = [observation_dim, *hidden, outputs]
        self.layers = make_stacked_mlp(1, sizes, activation=activation, layer_norm=layer_norm)

    def _run_network(self, observation: Tensor) -> Tensor:
        state = observation.float()
        if self.normalizer is not None:
            state = self.normalizer(state)
        output = self.layers(state.reshape(-1, state.shape[-1])).float()
        return output.reshape(*state.shape[:-1], -1)

    @abstractmethod
    def sample(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """An action, and its log-probability or log-density, ``[*batch]``."""

    @abstractmethod
    def get_dist(self, tensordict: TensorDictBase) -> distributions.Distribution:
        """The action distribution at the observations of ``tensordict``, for TorchRL's losses."""


class Policy(PolicyNetwork):
    """A tanh-squashed Gaussian policy.

    It samples under ``ExplorationType.RANDOM``, as in a collector, and otherwise squashes the mean.

    Args:
        observation_dim: the number of features in an observation.
        low, high: the bounds of an action, ``[A]``.
        network: ``hidden``, ``activation``, ``layer_norm`` and ``normalizer``, as in
            :class:`StateActionMLP`.

    >>> from tensordict import TensorDict
    >>> policy = Policy(3, torch.tensor([10.0]), torch.tensor([20.0]))
    >>> bool(10 <= policy(TensorDict(observation=torch.zeros(3)))["action"] <= 20)
    True
    """

    center: Tensor
    radius: Tensor

    def __init__(self, observation_dim: int, low: Tensor, high: Tensor, **network: Any) -> None:
        super().__init__(observation_dim, 2 * len(low), **network)
        self.register_buffer("center", (high + low) / 2)
        self.register_buffer("radius", (high - low) / 2)

    def gaussian(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log standard deviation before squashing, ``[*batch, A]``."""
        mean, raw_log_std = self._run_network(observation).chunk(2, -1)
        low, high = LOG_STD_RANGE
        return mean, low + (high - low) * (raw_log_std + 1).sigmoid()

    def sample(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """A reparameterised action, and its log-density on the unit box, ``[*batch]``."""
        mean, log_std = self.gaussian(observation)
        noise = torch.randn_like(mean)
        pre_tanh = mean + noise * log_std.exp()
        log_jacobian = 2 * (math.log(2) - pre_tanh - F.softplus(-2 * pre_tanh))
        log_density = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi) - log_jacobian
        return self.center + self.radius * pre_tanh.tanh(), log_density.sum(-1)

    def get_dist(self, tensordict: TensorDictBase) -> distributions.Distribution:
        mean, log_std = self.gaussian(tensordict[self.tensor_keys.observation])
        normal = distributions.Normal(mean, log_std.exp(), validate_args=False)
        rescale = distributions.AffineTransform(self.center, self.radius, event_dim=1)
        return distributions.TransformedDistribution(
            normal, [distributions.TanhTransform(), rescale], validate_args=False
        )

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        observation = tensordict[self.tensor_keys.observation]
        pre_tanh, log_std = self.gaussian(observation)
        if exploration_type() == ExplorationType.RANDOM:
            pre_tanh = pre_tanh + torch.randn_like(pre_tanh) * log_std.exp()
        return tensordict.set(self.tensor_keys.action, self.center + self.radius * pre_tanh.tanh())


class DiscretePolicy(PolicyNetwork):
    """A categorical policy. It samples under ``ExplorationType.RANDOM``, else takes the argmax.

    Args:
        observation_dim: the number of features in an observation.
        outputs: the number of actions.
        hidden, activation, layer_norm, normalizer: see :class:`StateActionMLP`.

    >>> from tensordict import TensorDict
    >>> DiscretePolicy(3, 1)(TensorDict(observation=torch.zeros(3)))["action"]
    tensor(0)
    """

    def log_probs(self, observation: Tensor) -> Tensor:
        """The log-probability of each action, ``[*batch, actions]``."""
        return self._run_network(observation).log_softmax(-1)

    def sample(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = self.log_probs(observation)
        action = (log_probs + gumbel_like(log_probs)).argmax(-1, keepdim=True)
        return action.squeeze(-1), log_probs.take_along_dim(action, -1).squeeze(-1)

    def get_dist(self, tensordict: TensorDictBase) -> distributions.Distribution:
        logits = self._run_network(tensordict[self.tensor_keys.observation])
        return distributions.Categorical(logits=logits, validate_args=False)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        observation = tensordict[self.tensor_keys.observation]
        if exploration_type() == ExplorationType.RANDOM:
            action, _ = self.sample(observation)
        else:
            action = self._run_network(observation).argmax(-1)
        return tensordict.set(self.tensor_keys.action, action)


def make_policy(spec: TensorSpec, observation_dim: int, **network: Any) -> Policy | DiscretePolicy:
    """A policy for the action ``spec``. The other arguments are those of :class:`Policy`."""
    if isinstance(spec, Categorical):
        return DiscretePolicy(observation_dim, spec.n, **network)
    return Policy(observation_dim, *get_action_bounds(spec), **network)
