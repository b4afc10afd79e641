"""A reward model that is linear in features and distances, for a few hundred noisy labels."""

from collections.abc import Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from prefworld.modules.ensemble import Ensemble, require_shape
from prefworld.modules.state_action import encode_actions

MAX_POINT_DIM = 3  # the most consecutive features that form the coordinates of one point
OVERLAP_THRESHOLD = 3.5  # two features overlap if |mean| / std of their difference is below this
MAX_CANDIDATE_PAIRS = 768  # pairs of points that feature selection considers
MAX_CORRELATION = 0.97  # a feature that correlates more with an earlier one is dropped
SELECTION_STEP_COUNT = 1024  # the most steps that feature selection uses
MAX_DEVIATIONS = 10.0  # clips a standardised feature whose std is below the model's floor


class DistanceReward(Ensemble):
    """Rewards that are linear in a set of features: ``("members", "loc")``, ``[*batch, E, 1]``.

    The features are the standardised inputs, their absolute values, and the distance or proximity
    (see :func:`compute_pairwise_distances`) of pairs of points in the observation. A point is any
    one to three consecutive features, so the model is task-agnostic. It takes no gradient steps:
    :func:`fit_reward` selects the features and sets the weights.

    Args:
        observation_dim: the number of features in an observation.
        action_dim: the dimension of an action, or the number of actions if ``discrete``.
        discrete: whether actions are integers.
        members: the ensemble size, E.
        distances: the maximum number of distance and proximity features.
        floor: the minimum standard deviation of a feature, in the observation's units, so that
            noise is not amplified. :func:`fit_reward` lowers it if the labels require that.
        abs_smoothing: s in ``sqrt(x² + s²)``, which replaces ``|x|``, in standard deviations. With
            0 the reward can have a cusp at the data's mean, which the agent's data then reinforce.
        action_values: the sorted values of discrete actions, unless those are 0, 1, 2 and so on.

    Attributes:
        inputs: ``observation_dim + action_dim``.
        gain: multiplies the rewards, so that an agent sees a constant scale. It is not saved.

    >>> from tensordict import TensorDict
    >>> steps = TensorDict(observation=torch.zeros(8, 6), action=torch.zeros(8, 2), batch_size=[8])
    >>> DistanceReward(6, 2)(steps)["members", "loc"].shape
    torch.Size([8, 8, 1])
    """

    points: Tensor
    reach: Tensor
    mean: Tensor
    std: Tensor
    gain: Tensor
    action_values: Tensor

    def __init__(
        self,
        observation_dim: int,
        action_dim: int,
        *,
        discrete: bool = False,
        members: int = 8,
        distances: int = 192,
        floor: float = 0.02,
        abs_smoothing: float = 0.0,
        action_values: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.observation_dim, self.action_dim, self.floor = observation_dim, action_dim, floor
        self.discrete, self.abs_smoothing = discrete, abs_smoothing
        self.inputs = observation_dim + action_dim
        distances = min(distances, MAX_POINT_DIM * observation_dim * (observation_dim - 1))
        feature_count = 2 * self.inputs + distances
        self.register_buffer("points", torch.zeros(2, MAX_POINT_DIM, distances, dtype=torch.long))
        self.register_buffer("reach", torch.zeros(distances))  # length scale; 0 for a distance
        self.register_buffer("action_values", torch.tensor(action_values), persistent=False)
        self.register_buffer("mean", torch.zeros(feature_count, dtype=torch.float64))
        self.register_buffer("std", torch.ones(feature_count))
        self.register_buffer("gain", torch.ones(()), persistent=False)
        self.weight = nn.Parameter(torch.zeros(feature_count, members), requires_grad=False)
        self.offset = nn.Parameter(torch.zeros(()), requires_grad=False)

    def _concatenate_inputs(self, observation: Tensor, action: Tensor) -> Tensor:
        """``[N, inputs]`` in float32, or float64 if either input is, which keeps large offsets."""
        if len(self.action_values):
            index = torch.searchsorted(self.action_values, action.contiguous())
            action = index.where(torch.isin(action, self.action_values), -1)
        require_shape(observation, (self.observation_dim,), "observation")
        action = encode_actions(action, self.action_dim, self.discrete)
        is_double = torch.float64 in (observation.dtype, action.dtype)
        dtype = torch.float64 if is_double else torch.float32
        return torch.cat([observation.to(dtype), action.to(dtype)], -1)

    def compute_raw_features(self, inputs: Tensor) -> Tensor:
        """The features before standardisation, ``[N, inputs] -> [N, features]``."""
        smoothing = self.abs_smoothing * self.std[: self.inputs]
        mean = self.mean[: self.inputs].to(inputs.dtype)
        magnitudes = ((inputs - mean).square() + smoothing.square()).sqrt()
        observation = inputs[:, : self.observation_dim]
        distances = compute_pairwise_distances(observation, self.points, self.reach)
        return torch.cat([inputs, magnitudes, distances], -1)

    def features(self, observation: Tensor, action: Tensor) -> Tensor:
        """Standardised features, ``[N, ...] -> [N, features]``, starting with the inputs."""
        raw = self.compute_raw_features(self._concatenate_inputs(observation, action))
        limit = torch.where(self.std < self.floor, MAX_DEVIATIONS, torch.inf)
        return ((raw - self.mean.to(raw.dtype)).float() / self.std).clamp(-limit, limit)

    def stacked(self, observation: Tensor, action: Tensor) -> dict[str, Tensor]:
        # Half precision cannot resolve the distance between close points.
        with torch.autocast(observation.device.type, enabled=False):
            rewards = self.features(observation, action) @ self.weight + self.offset
        return {"loc": self.gain * rewards.T.unsqueeze(-1)}

    def _subsample_inputs(self, steps: TensorDictBase) -> Tensor:
        count = min(len(steps), SELECTION_STEP_COUNT)
        steps = steps[torch.linspace(0, len(steps) - 1, count).long()]
        return self._concatenate_inputs(*(steps[key] for key in self.in_keys))

    def find_lower_floor(self, steps: TensorDictBase) -> float | None:
        """Half the least std of a varying input in ``steps``, or None if that std >= ``floor``."""
        inputs = self._subsample_inputs(steps)
        deviations = inputs.std(0, correction=0)
        is_varying = deviations > 4 * torch.finfo(inputs.dtype).eps * inputs.abs().amax(0) + 1e-15
        lowest = float(deviations.where(is_varying, torch.inf).min())
        return lowest / 2 if lowest < self.floor else None

    @torch.no_grad()
    def select_features(self, steps: TensorDictBase, floor: float | None = None) -> None:
        """Select and standardise the features, which invalidates the weights.

        Args:
            steps: observations and actions, ``[N]``.
            floor: overrides the model's ``floor``.
        """
        floor = floor or self.floor
        inputs = self._subsample_inputs(steps)
        observation = inputs[:, : self.observation_dim]
        # Each pair is a candidate twice: as a distance (even index) and as a proximity (odd index).
        points = find_overlapping_points(observation, floor).repeat_interleave(2, -1)
        distances = compute_pairwise_distances(observation, points, torch.zeros_like(points[0, 0]))
        reach = distances.mean(0).clamp_min(floor) / 2
        reach[::2] = 0
        candidates = compute_pairwise_distances(observation, points, reach)
        kept = drop_correlated_features(candidates)[: len(self.reach)]
        self.points.zero_()[..., : len(kept)] = points[..., kept]
        self.reach.zero_()[: len(kept)] = reach[kept]

        self.mean[: self.inputs] = inputs.mean(0)
        self.std[: self.inputs] = inputs.std(0, correction=0).clamp_min(floor)
        features = self.compute_raw_features(inputs)
        self.mean.copy_(features.mean(0))
        self.std.copy_(features.std(0, correction=0).clamp_min(floor))
        self.std[2 * self.inputs :].clamp_(min=0.1 * (self.reach > 0))


def compute_pairwise_distances(observation: Tensor, points: Tensor, reach: Tensor) -> Tensor:
    """The distance d, or the proximity 1 / (1 + (d / reach)²), of pairs of points: ``[N, pairs]``.

    Args:
        observation: ``[N, features]``.
        points: the feature index of each coordinate, ``[2, coordinates, pairs]``, padded with 0.
        reach: the length scale of each proximity, or 0 for a distance, ``[pairs]``.
    """
    first, second = observation.T.contiguous()[points]
    squared = (first - second).square().sum(0).T
    return torch.where(reach > 0, reach.square() / (reach.square() + squared), squared.sqrt())


def find_overlapping_points(observation: Tensor, floor: float) -> Tensor:
    """The pairs of points whose ranges overlap in every coordinate: ``[2, coordinates, pairs]``.

    Points with more coordinates come first.

    Args:
        observation: ``[N, features]``.
        floor: the minimum standard deviation of the difference between two features.
    """
    feature_count, mean = observation.shape[1], observation.mean(0)
    covariance = (observation - mean).T @ (observation - mean) / len(observation)
    variance = covariance.diagonal()
    difference_std = (variance + variance.unsqueeze(1) - 2 * covariance).clamp_min(0).sqrt()
    separation = (mean - mean.unsqueeze(1)).abs() / difference_std.clamp_min(floor)
    separation[difference_std < 5e-4 * floor] = torch.inf  # a constant difference is uninformative
    pairs = []
    for point_dim in range(min(MAX_POINT_DIM, feature_count), 0, -1):
        start_count = feature_count - point_dim + 1
        shifts = [slice(axis, start_count + axis) for axis in range(point_dim)]
        max_separation = torch.stack([separation[shift, shift] for shift in shifts]).amax(0)
        first, second = (max_separation < OVERLAP_THRESHOLD).triu(point_dim).nonzero().T
        order = max_separation[first, second].argsort()
        kept = order[: MAX_CANDIDATE_PAIRS // MAX_POINT_DIM].sort().values
        starts = torch.stack([first[kept], second[kept]])
        coordinates = [(starts + axis) * (axis < point_dim) for axis in range(MAX_POINT_DIM)]
        pairs.append(torch.stack(coordinates, 1))
    return torch.cat(pairs, -1)


def drop_correlated_features(features: Tensor) -> Tensor:
    """The indices of the columns of ``features``, ``[N, F]``, that duplicate no earlier column."""
    normalized = nn.functional.normalize(features - features.mean(0), dim=0)
    correlation = (normalized.T @ normalized).abs()
    is_duplicate = (correlation.triu(1) > MAX_CORRELATION).any(0)
    return (~is_duplicate).nonzero().flatten()
