"""The terms whose sum is a :class:`VectorAdapter`'s log-odds that a group of features is blocked.

Each is linear in its weights, which are in units of their prior standard deviation. Each member
starts from its own sample of the prior, so the members disagree where no label constrains them.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from prefworld.modules.distance_reward import (
    compute_pairwise_distances,
    drop_correlated_features,
    find_overlapping_points,
)
from prefworld.modules.layers import one_hot

MAP_EXTENT = 1.25  # a map covers this multiple of the valid range
MAP_RESOLUTION = 33
MAP_BASIS_COUNTS = (5, 17)  # radial basis functions along each axis, at each scale
SUPPORT_RESOLUTION = 97
CLOSING_WIDTH = 5  # cells: a narrower gap between valid states is taken for sampling noise
MAX_POINT_PAIRS = 16
# Prior standard deviations, in log-odds
MAP_STD, SUPPORT_STD, PROXIMITY_STD, FEATURE_STD, OFFSET_STD = 0.7, 4.0, 5.0, 1.5, 2.0


class RandomPrior(nn.Module):
    """Weights of ``shape`` that are regularised towards their random initial values.

    Those have mean 0 over the members, so that the ensemble starts from the frozen model's mode.

    Args:
        shape: of the weights.
        member_dim: the dimension of ``shape`` that indexes the members.
        spread: the standard deviation of the initial values.
    """

    initial: Tensor

    def __init__(self, *shape: int, member_dim: int = 0, spread: float = 1.0) -> None:
        super().__init__()
        samples = spread * torch.randn(shape)
        self.register_buffer("initial", samples - samples.mean(member_dim, keepdim=True))
        self.weight = nn.Parameter(self.initial.clone())

    def compute_penalty(self) -> Tensor:
        """The negative log-density of a Student's t prior, which lets a few weights grow large."""
        return 2 * ((self.weight - self.initial).square() / 3).log1p().sum()


class MapTerm(nn.Module):
    """Obstacles: a map over each plane of two features, read where a group's own change leads.

    It is a smooth random field, plus a learned multiple of the region that no valid state occupies.

    Args:
        members: the ensemble size, E.
        planes: pairs of feature indices, ``[P, 2]``. The index ``features`` is a constant 0.
        group_index: each feature's group, ``[features]``.
        is_unvisited: from :func:`find_unvisited_cells`.
    """

    planes: Tensor
    is_moved: Tensor
    assignment: Tensor
    basis: Tensor
    is_unvisited: Tensor

    def __init__(
        self, members: int, planes: Tensor, group_index: Tensor, is_unvisited: Tensor
    ) -> None:
        super().__init__()
        groups = F.pad(group_index, (0, 1), value=-1)[planes]
        is_same_group = groups.unsqueeze(2) == groups.unsqueeze(1)
        # A map is read three times: after either axis has moved with its group, and after both.
        is_moved = F.pad(is_same_group, (0, 0, 0, 1), value=True)
        buffers = {
            "planes": planes,
            "is_moved": is_moved.unsqueeze(2),
            "assignment": one_hot(groups.flatten(), int(group_index.max()) + 1).T,
            "basis": torch.cat([_make_radial_basis(count) for count in MAP_BASIS_COUNTS], 1),
            "is_unvisited": is_unvisited.float().unsqueeze(1),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)
        size = self.basis.shape[1]
        self.field = RandomPrior(len(planes), members, size, size, member_dim=1)
        self.support = RandomPrior(2, len(planes), members, 1, 1, member_dim=2)

    def forward(self, state: Tensor, change: Tensor) -> Tensor:
        """``[E, groups, N]``, from a normalised ``state`` and its ``change``, ``[features, N]``."""
        start, step = (F.pad(x, (0, 0, 0, 1))[self.planes].mT.unsqueeze(1) for x in (state, change))
        points = (start + step * self.is_moved) / MAP_EXTENT  # [P, 3, N, 2]
        field = self.basis @ self.field.weight @ self.basis.T * (MAP_STD / len(MAP_BASIS_COUNTS))
        logits = _interpolate(field, points[:, :2])
        alone, together = _interpolate(self.is_unvisited, points).split([2, 1], 2)
        alone_weight, together_weight = SUPPORT_STD * self.support.weight
        logits = logits.addcmul(alone_weight, alone).addcmul(together_weight, together)
        return self.assignment @ logits.transpose(0, 1).flatten(1, 2)


class ProximityTerm(nn.Module):
    """Contacts: each of two points has a term that is linear in the log of their distance.

    It reads that distance before the step, and after either point alone has moved. A point's
    coordinates share the term, so they stop together.

    Args:
        members: the ensemble size, E.
        points: from :func:`find_point_pairs`.
        group_index: each feature's group, ``[features]``.
        log_distance: the mean and standard deviation of each pair's log distance, ``[2, pairs]``.
    """

    points: Tensor
    assignment: Tensor
    log_distance: Tensor

    def __init__(
        self, members: int, points: Tensor, group_index: Tensor, log_distance: Tensor
    ) -> None:
        super().__init__()
        is_coordinate = (points[0] != points[1]).unsqueeze(-1)
        membership = one_hot(group_index[points], int(group_index.max()) + 1) * is_coordinate
        buffers = {
            "points": points,
            "assignment": membership.amax(1).permute(2, 0, 1).unsqueeze(2),  # [G, 2, 1, pairs]
            "log_distance": log_distance.unsqueeze(-1),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)
        self.slopes = RandomPrior(members, 1, 2, 4, points.shape[-1], spread=0.5)

    def forward(self, observation: Tensor, change: Tensor) -> Tensor:
        """``[E, groups, N]``, from an ``observation`` and its ``change``, ``[features, N]``."""
        (first, second), (first_change, second_change) = (
            observation[self.points],
            change[self.points],
        )
        offset = first - second
        offsets = torch.stack([offset, offset + first_change, offset - second_change])
        mean, std = self.log_distance
        features = ((offsets.square().sum(1) + 1e-12).log() / 2 - mean) / std
        features = F.pad(features.clamp(-3, 3), (0, 0, 0, 0, 0, 1), value=1)
        weight = PROXIMITY_STD * (self.slopes.weight * self.assignment).sum(2)
        return weight.flatten(2) @ features.flatten(0, 1)


class FeatureTerm(nn.Module):
    """Any other smooth dependence: a linear function of fixed random ReLU features.

    Args:
        members: the ensemble size, E.
        input_dim: the number of inputs, each within about [−1, 1].
        group_count: the number of groups.
        width: the number of random features.
    """

    projection: Tensor
    bias: Tensor

    def __init__(self, members: int, input_dim: int, group_count: int, width: int) -> None:
        super().__init__()
        self.register_buffer("projection", 2 * torch.randn(width, input_dim) / input_dim**0.5)
        self.register_buffer("bias", torch.randn(width, 1))
        self.head = RandomPrior(members, group_count, width)
        self.offset = RandomPrior(members, group_count, 1, spread=0.5)

    def forward(self, inputs: Tensor) -> Tensor:
        """``[E, groups, N]``, from ``inputs``, ``[input_dim, N]``."""
        features = torch.addmm(self.bias, self.projection, inputs).relu_()
        weight = self.head.weight * (FEATURE_STD / len(features) ** 0.5)
        return weight @ features + OFFSET_STD * self.offset.weight


def find_planes(is_position: Tensor) -> Tensor:
    """Each two consecutive features of the mask ``is_position``, or a lone one: ``[P, 2]``."""
    indices = is_position.nonzero().flatten()
    if len(indices) < 2:
        indices = F.pad(indices, (0, 2 - len(indices)), value=len(is_position))
    return indices.unfold(0, 2, 1).clone()


def find_unvisited_cells(states: Tensor, planes: Tensor) -> Tensor:
    """The cells of each plane with no normalised state, ``[N, features]``, near: ``[P, R, R]``."""
    coordinates = F.pad(states, (0, 1))[:, planes] / MAP_EXTENT
    columns, rows = ((coordinates + 1) / 2 * (SUPPORT_RESOLUTION - 1)).round().long().unbind(-1)
    visited = torch.zeros(len(planes), SUPPORT_RESOLUTION, SUPPORT_RESOLUTION)
    visited[torch.arange(len(planes)), rows, columns] = 1
    dilated = F.max_pool2d(visited, CLOSING_WIDTH, 1, CLOSING_WIDTH // 2)
    return F.max_pool2d(1 - dilated, CLOSING_WIDTH, 1, CLOSING_WIDTH // 2) > 0


def find_point_pairs(observation: Tensor, is_rate: Tensor) -> tuple[Tensor, Tensor]:
    """The pairs of points that may touch, and the moments of their log distances.

    Args:
        observation: valid states, ``[N, features]``.
        is_rate: the features that are no coordinates, ``[features]``.

    Returns:
        The ``points`` of :func:`compute_pairwise_distances`, and a mean and a standard deviation
        for each pair, ``[2, pairs]``. Points of one coordinate count only if there are no others.
    """
    points = find_overlapping_points(observation, 0.02 * float(observation.std(0).max()))
    is_coordinate = points[0] != points[1]  # padding has equal indices
    is_constant = (observation == observation[0]).all(0)
    has_rate = (is_rate[points] & is_coordinate).flatten(0, 1).any(0)
    has_fixed_point = (is_constant[points] | ~is_coordinate).all(1).any(0)
    points = points[..., ~has_rate & ~has_fixed_point]
    is_multivariate = points[0, 1] != points[1, 1]
    if is_multivariate.any():
        points = points[..., is_multivariate]
    distances = compute_pairwise_distances(observation, points, torch.zeros(points.shape[-1]))
    kept = drop_correlated_features(distances)[:MAX_POINT_PAIRS]
    log_distance = (distances[:, kept] + 1e-6).log()
    mean = log_distance.mean(0)
    std = (log_distance - mean).square().mean(0).sqrt()
    return points[..., kept], torch.stack([mean, std + 1e-3])


def _interpolate(maps: Tensor, points: Tensor) -> Tensor:
    return F.grid_sample(maps, points, padding_mode="border", align_corners=True)


def _make_radial_basis(count: int) -> Tensor:
    """``count`` Gaussian bumps along an axis, with unit norm at each cell: ``[cells, count]``."""
    offsets = torch.linspace(0, count - 1, MAP_RESOLUTION).unsqueeze(1) - torch.arange(count)
    return (-2 * offsets.square()).softmax(1).sqrt()
