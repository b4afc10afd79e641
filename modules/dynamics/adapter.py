"""The base class of the models that repair a frozen world model."""

from copy import deepcopy
from typing import Self

import torch
from tensordict import TensorDict
from torch import Tensor

from prefworld.modules.distributions import EnsembleDistribution
from prefworld.modules.ensemble import WorldModel


class Adapter(WorldModel):
    """A small ensemble that corrects the predictions of a frozen model.

    A few hundred labels cannot train an ordinary network, but can train one with a strong prior.

    Args:
        base: the model to correct. The adapter holds a frozen copy, which runs in evaluation mode.
    """

    def __init__(self, base: WorldModel) -> None:
        super().__init__()
        self.base = deepcopy(base).requires_grad_(False)
        self.arguments["base"] = self.base
        self.code_table = base.code_table
        self.base.eval()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.base.eval()
        return self

    @torch.no_grad()
    def predict_base(self, observation: Tensor, action: Tensor) -> EnsembleDistribution:
        """The frozen model's distribution, with batch ``[N]``, for inputs ``[N, ...]``."""
        keys = self.base.tensor_keys
        step = TensorDict({keys.observation: observation, keys.action: action}, [len(observation)])
        return EnsembleDistribution.from_members(self.base(step)[keys.members])
