"""Ensembles that predict a reward, a value or termination from an observation and an action."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.modules.models.tdmpc2 import symlog_two_hot_decode

from prefworld.modules.ensemble import Ensemble
from prefworld.modules.state_action import StateActionMLP

VALUE_RANGE = (-10.0, 10.0)  # of the two-hot bins, in symlog space, as in TD-MPC2


class RewardEnsemble(Ensemble):
    """Rewards: ``("members", "loc")``, ``[*batch, E, 1]``.

    Args:
        observation_dim, action_dim, network: see :class:`StateActionMLP`.
        bound: a tanh squashes each output into ``(-bound, bound)``, before the member's offset is
            subtracted.

    >>> from tensordict import TensorDict
    >>> steps = TensorDict(observation=torch.zeros(8, 6), action=torch.zeros(8, 2), batch_size=[8])
    >>> RewardEnsemble(6, 2)(steps)["members", "loc"].shape
    torch.Size([8, 3, 1])
    """

    offset: Tensor

    def __init__(
        self, observation_dim: int, action_dim: int, *, bound: float = 5.0, **network: Any
    ) -> None:
        super().__init__()
        self.bound = bound
        self.network = StateActionMLP(observation_dim, action_dim, 1, **network)
        self.register_buffer("offset", torch.zeros(self.network.members, 1, 1))

    def stacked(self, observation: Tensor, action: Tensor) -> dict[str, Tensor]:
        reward = self.bound * (self.network(observation, action) / self.bound).tanh()
        return {"loc": reward - self.offset}

    def complexity(self) -> Tensor:
        """A group lasso on the first layer, with a group for each input."""
        squared_norms = next(self.network.layers.parameters()).square().sum(-1)
        return (squared_norms + 1e-8).sqrt().sum(-1).mean()

    @torch.no_grad()
    def recenter(self, members: TensorDictBase, rate: float = 0.1) -> None:
        """Move each member's mean reward towards the ensemble's mean.

        Preferences do not identify a member's offset, and unequal offsets inflate the uncertainty.

        Args:
            members: this model's latest predictions, ``[*batch, E]``.
            rate: the fraction of each difference to remove.
        """
        means = members["loc"].reshape(-1, len(self.offset)).mean(0)
        self.offset += rate * (means - means.mean()).view_as(self.offset)


class QEnsemble(Ensemble):
    """Action values: ``("members", "loc")``, ``[*batch, E, 1]``.

    Args:
        observation_dim, action_dim, network: see :class:`StateActionMLP`.
        bins: above 1, values are TD-MPC2's two-hot distributions, whose logits are under
            ``("members", "bins")``.
    """

    def __init__(
        self, observation_dim: int, action_dim: int, *, bins: int = 1, **network: Any
    ) -> None:
        super().__init__()
        self.bins = bins
        self.network = StateActionMLP(observation_dim, action_dim, bins, **network)
        if bins > 1:
            for parameter in self.network.layers[-1].parameters():
                parameter.data.zero_()

    def stacked(self, observation: Tensor, action: Tensor) -> dict[str, Tensor]:
        output = self.network(observation, action)
        if self.bins == 1:
            return {"loc": output}
        return {"loc": symlog_two_hot_decode(output, *VALUE_RANGE, self.bins), "bins": output}


class TerminationEnsemble(Ensemble):
    """Whether a step ends its episode: ``("members", "logits")``, ``[*batch, E, 1, 2]``.

    Args:
        observation_dim, action_dim, network: see :class:`StateActionMLP`.
    """

    def __init__(self, observation_dim: int, action_dim: int, **network: Any) -> None:
        super().__init__()
        self.network = StateActionMLP(observation_dim, action_dim, 2, **network)

    def stacked(self, observation: Tensor, action: Tensor) -> dict[str, Tensor]:
        return {"logits": self.network(observation, action).unsqueeze(-2)}
