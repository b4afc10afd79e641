"""Running normalisation of vector observations."""

from typing import Self

import torch
from torch import Tensor

from prefworld.modules.saving import Saveable


class Normalizer(Saveable):
    """Standardises features by the mean and std of all data passed to :meth:`update`.

    Args:
        features: the size of the last dimension.
        floor: the minimum standard deviation, which bounds the gain on a constant feature.

    >>> normalizer = Normalizer(2, floor=0.5)
    >>> normalizer.update(torch.tensor([[0.0, 7.0], [4.0, 7.0]]))
    >>> normalizer(torch.tensor([4.0, 8.0]))
    tensor([1., 2.])
    """

    moments: Tensor  # each feature's count, sum and sum of squares
    mean: Tensor
    std: Tensor

    def __init__(self, features: int, *, floor: float = 0.01) -> None:
        super().__init__()
        self.floor = floor
        self.register_buffer("moments", torch.zeros(3, features, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("std", torch.ones(features))

    @classmethod
    def from_bounds(cls, low: Tensor, high: Tensor) -> Self:
        """The normalizer that maps ``low`` to −1 and ``high`` to 1."""
        normalizer = cls(len(low), floor=1e-6)
        normalizer.update(torch.stack([low, high]))
        return normalizer

    @torch.no_grad()
    def update(self, observations: Tensor) -> None:
        """Add ``observations``, ``[*batch, features]``, to the statistics."""
        rows = observations.reshape(-1, len(self.mean)).to(self.moments)
        self.moments += torch.stack([torch.ones_like(rows), rows, rows.square()]).sum(1)
        mean, mean_square = self.moments[1:] / self.moments[0]
        self.mean.copy_(mean)
        self.std.copy_((mean_square - mean.square()).clamp_min(self.floor**2).sqrt())

    def forward(self, observation: Tensor) -> Tensor:
        return (observation - self.mean) / self.std
