"""Candidates for observations that hold a vector and a grid, which differ in one of the two."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from prefworld.collectors.candidates.categorical import CategoricalAlternatives
from prefworld.collectors.candidates.continuous import ContinuousAlternatives
from prefworld.collectors.candidates.stepwise import StepwiseGenerator
from prefworld.modules.distributions import EnsembleDistribution, ProductDistribution
from prefworld.modules.members import join_mixed_row


@dataclass
class ProductAlternatives(StepwiseGenerator):
    """For a vector with a grid: alternatives in one factor, and the mode in the other.

    Args:
        vector_prob: the probability that a query's candidates differ in the vector.
        vector, grid: form the alternatives in each factor.
    """

    vector_prob: float = 0.5
    vector: StepwiseGenerator = field(default_factory=ContinuousAlternatives)
    grid: StepwiseGenerator = field(
        default_factory=lambda: CategoricalAlternatives(inverse_temperature=0.1)
    )

    def make_outcomes(self, distribution: EnsembleDistribution, observation: Tensor) -> Tensor:
        if not isinstance(distribution, ProductDistribution):
            raise ValueError("mixed and switching candidates need a model of a vector and a grid")
        (features, codes), vector, grid = (
            distribution.split_value(observation),
            distribution.vector,
            distribution.grid,
        )
        return torch.where(
            torch.rand(len(observation), 1, 1, device=observation.device) < self.vector_prob,
            join_mixed_row(self.vector.make_outcomes(vector, features), grid.mode()),
            join_mixed_row(vector.mode(), self.grid.make_outcomes(grid, codes)),
        )
