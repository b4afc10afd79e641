"""Finds which features of a vector stop together, from a model's own predictions."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

MIN_CORRELATION = 0.85


class FeatureGroups(NamedTuple):
    """A partition of the features. Each attribute is ``[features]``.

    Attributes:
        group_index: each feature's group.
        is_rate: whether it measures the change of another feature, as a velocity does.
        rest_value: for such a feature, its value when the other does not change.
    """

    group_index: Tensor
    is_rate: Tensor
    rest_value: Tensor


def find_constant_features(observation: Tensor, outcome: Tensor) -> Tensor:
    """The features whose whole range is within half of their mean predicted change: ``[features]``.

    Args:
        observation, outcome: valid states and a model's predictions for them, ``[N, features]``.
    """
    low, high = observation.aminmax(dim=0)
    return high - low <= (outcome - observation).abs().mean(0) / 2


def find_feature_groups(
    observation: Tensor, outcome: Tensor, groups: Sequence[Sequence[int]] = ()
) -> FeatureGroups:
    """Put each feature in a group of its own, except for rates and the given ``groups``.

    A feature is the rate of another if its next value is nearly linear in that one's change.

    Args:
        observation, outcome: steps, ``[N, features]``.
        groups: lists of features that always stop together.

    >>> observation = torch.tensor([[0.0, 1.0], [5.0, 0.0], [2.0, -1.0], [1.0, 0.0]])
    >>> outcome = observation + 0.1 * observation[:, 1:] * torch.tensor([1, 0])
    >>> found = find_feature_groups(observation, outcome)
    >>> found.group_index.tolist(), found.is_rate.tolist()
    ([0, 0], [False, True])
    """
    feature_count = observation.shape[1]
    listed = [feature for group in groups for feature in group]
    if len(set(listed)) < len(listed) or not all(0 <= x < feature_count for x in listed):
        raise ValueError(
            f"groups must list features from 0 to {feature_count - 1} at most once, got {groups}"
        )
    index = torch.arange(feature_count)
    is_static = (observation == outcome).all(0)
    index[is_static] = int(is_static.byte().argmax())  # one group serves all that never change
    for group in groups:
        index[list(group)] = min(group)

    change, outcome = (outcome - observation).double().cpu(), outcome.double().cpu()
    covariance = torch.cat([change, outcome], 1).T.cov()
    variance = covariance.diagonal().clamp_min(1e-30)
    cross = covariance[:feature_count, feature_count:]  # [change of i, next value of j]
    correlation = cross.abs() / (variance[:feature_count, None] * variance[feature_count:]).sqrt()
    correlation.fill_diagonal_(0)
    is_rate, rest_value = torch.zeros(feature_count, dtype=torch.bool), torch.zeros(feature_count)
    while correlation.max() > MIN_CORRELATION:
        source, rate = divmod(int(correlation.argmax()), feature_count)
        slope = cross[source, rate] / variance[source]
        rest_value[rate] = outcome[:, rate].mean() - slope * change[:, source].mean()
        is_rate[rate], index[rate] = True, index[source]
        correlation[rate], correlation[:, rate], correlation[:, source] = 0, 0, 0
    return FeatureGroups(index.unique(return_inverse=True)[1], is_rate, rest_value)
