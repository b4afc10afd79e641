"""The world model for observations that hold both floats and integers."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torchrl.envs import EnvBase

from prefworld.modules.dynamics.tile_pointer import TilePointerModel
from prefworld.modules.dynamics.vector import VectorDynamics
from prefworld.modules.ensemble import WorldModel, require_shape
from prefworld.modules.layers import get_matrix_weights, one_hot
from prefworld.modules.members import split_mixed_row
from prefworld.modules.normalizer import Normalizer
from prefworld.modules.state_action import get_action_options, get_finite_bounds

LOGIT_GAIN = 10  # an MLP's outputs are small relative to the logits of a confident grid model


class MixedDynamics(WorldModel):
    """Predicts a Gaussian for each feature of a vector, and a categorical for each cell of a grid.

    An observation is one row: the vector, and then the grid's tile codes. An MLP reads both, with
    the tiles one-hot. It predicts the vector, and adds to the logits of a model of the grid.

    Args:
        vector: the MLP. Its observation is the features followed by each cell's one-hot tile.
        grid: the model of the grid.
        shape: the grid's rows and columns.
    """

    def __init__(
        self, vector: VectorDynamics, grid: TilePointerModel, shape: Sequence[int]
    ) -> None:
        super().__init__()
        self.vector, self.grid, self.shape = vector, grid, tuple(shape)
        self.cell_count = shape[0] * shape[1]
        self.feature_count = vector.network.observation_dim - self.cell_count * grid.num_tiles

    @classmethod
    def for_env(
        cls, env: EnvBase, *, members: int = 3, window: int = 3, num_heads: int = 2, **network: Any
    ) -> Self:
        """A model sized by the specs of ``env``.

        Args:
            env: a :class:`GymnasiumWorld` with both float and integer observations.
            members: the ensemble size, E.
            window, num_heads: see :class:`TileCopyModel`.
            network: the options of :class:`VectorDynamics`.
        """
        codes = getattr(env, "codes", None)
        if codes is None or not len(codes.floats):
            raise ValueError("MixedDynamics needs observations of both floats and integers")
        low, high = get_finite_bounds(env.observation_spec["observation"])
        one_hot_bound = torch.ones(
            codes.allowed.numel()
        )  # bounds of ±1 leave these inputs unscaled
        low = torch.cat([low[: len(codes.floats)], -one_hot_bound])
        high = torch.cat([high[: len(codes.floats)], one_hot_bound])
        network |= get_action_options(env.action_spec)
        network["normalizer"] = Normalizer.from_bounds(low, high)
        grid = TilePointerModel.for_env(env, members=members, window=window, num_heads=num_heads)
        model = cls(VectorDynamics(len(low), members=members, **network), grid, codes.shape)
        model.code_table = grid.code_table
        return model

    def complexity(self) -> Tensor:
        """The grid model's penalty, plus L2 on the MLP, which would otherwise fit label noise."""
        weights = get_matrix_weights(self.vector).values()
        squared_norm = sum(weight.square().sum() for weight in weights)
        return self.grid.complexity() + squared_norm / self.vector.network.members

    def stacked(self, observation: Tensor, action: Tensor) -> dict[Any, Tensor]:
        require_shape(observation, (self.feature_count + self.cell_count,), "observation")
        vector, grid = split_mixed_row(observation, self.shape)
        logits = self.grid.stacked(grid, action)["logits"]
        inputs = torch.cat([vector, one_hot(grid, self.grid.num_tiles).flatten(1)], -1)
        members = self.vector.stacked(inputs, action)
        logit_shift = (members["loc"] - inputs)[..., self.feature_count :].view_as(logits)
        gaussian = {("vector", name): x[..., : self.feature_count] for name, x in members.items()}
        return gaussian | {("grid", "logits"): logits + LOGIT_GAIN * logit_shift}
