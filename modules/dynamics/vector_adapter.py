"""An adapter for vectors: a gate that blocks the changes that should not have happened."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import TensorSpec

from prefworld.modules.dynamics.adapter import Adapter
from prefworld.modules.dynamics.gate_terms import (
    FeatureTerm,
    MapTerm,
    ProximityTerm,
    RandomPrior,
    find_planes,
    find_point_pairs,
    find_unvisited_cells,
)
from prefworld.modules.ensemble import WorldModel
from prefworld.modules.feature_groups import find_constant_features, find_feature_groups
from prefworld.modules.layers import one_hot
from prefworld.modules.normalizer import Normalizer
from prefworld.modules.state_action import encode_actions, get_action_options

# The prior means of "gate" and "stop". A rate is often invisible, and "stop" keeps its prior.
BLOCK_LOG_ODDS, STOP_LOG_ODDS = -3.0, 4.0


class VectorAdapter(Adapter):
    """For each group of features, predicts whether it changes as ``base`` says, or is blocked.

    A blocked group keeps its values, and its rates take their rest values; see
    :func:`find_feature_groups`. The log-odds of that are the sum of a :class:`MapTerm`, a
    :class:`ProximityTerm` and a :class:`FeatureTerm`. A feature that is constant over the valid
    states stays so. Build one with :meth:`for_steps`.

    Args:
        base: a model of vectors.
        normalizer: maps the range of the valid observations to [−1, 1].
        group_index, is_rate, rest_value: the attributes of a :class:`FeatureGroups`.
        step_length: the typical displacement in one step, as a fraction of the range.
        planes, is_unvisited: see :class:`MapTerm`.
        points, log_distance: see :class:`ProximityTerm`.
        action_dim, discrete, action_normalizer: see :class:`StateActionMLP`.
        members: the ensemble size, E.
        width: the number of random features.
    """

    group_index: Tensor
    is_rate: Tensor
    rest_value: Tensor
    is_position: Tensor
    membership: Tensor

    def __init__(
        self,
        base: WorldModel,
        normalizer: Normalizer,
        *,
        group_index: Tensor,
        is_rate: Tensor,
        rest_value: Tensor,
        step_length: float,
        planes: Tensor,
        is_unvisited: Tensor,
        points: Tensor,
        log_distance: Tensor,
        action_dim: int,
        discrete: bool = False,
        action_normalizer: Normalizer | None = None,
        members: int = 6,
        width: int = 64,
    ) -> None:
        super().__init__(base)
        self.normalizer, self.action_normalizer = normalizer, action_normalizer
        self.step_length, self.action_dim, self.discrete = step_length, action_dim, discrete
        self.member_count, self.group_count = members, int(group_index.max()) + 1
        self.register_buffer("group_index", group_index)
        self.register_buffer("is_rate", is_rate)
        self.register_buffer("rest_value", rest_value)
        is_position = torch.isin(torch.arange(len(is_rate)), planes)
        membership = one_hot(group_index, self.group_count).T * is_position
        self.register_buffer("is_position", is_position, persistent=False)
        self.register_buffer("membership", membership, persistent=False)
        self.map_term = MapTerm(members, planes, group_index, is_unvisited)
        self.proximity_term = ProximityTerm(members, points, group_index, log_distance)
        input_dim = 2 * len(is_rate) + action_dim
        self.feature_term = FeatureTerm(members, input_dim, 2 * self.group_count, width)

    @classmethod
    def for_steps(
        cls,
        base: WorldModel,
        steps: TensorDictBase,
        action_spec: TensorSpec,
        *,
        groups: Sequence[Sequence[int]] = (),
        bounds: tuple[Tensor, Tensor] | None = None,
        **options: Any,
    ) -> Self:
        """An adapter whose ranges, groups and support are those of ``steps``.

        Args:
            base: a model of vectors.
            steps: valid states with random actions and the predictions of ``base``, ``[N]``.
            action_spec: of one action.
            groups: lists of features that always stop together.
            bounds: the lowest and highest observation, if ``steps`` cover only a part of the env.
            options: go to the constructor.
        """
        observation: Tensor = steps["observation"].cpu()
        outcome: Tensor = steps["next", "observation"].cpu()
        low, high = bounds or observation.aminmax(dim=0)
        is_constant = find_constant_features(observation, outcome)
        normalizer = Normalizer.from_bounds(low - 1.0 * is_constant, high + 1.0 * is_constant)
        observation, outcome = (x * ~is_constant for x in (observation, outcome))
        found = find_feature_groups(observation, outcome, groups)
        is_position = ~is_constant & ~found.is_rate
        travel = (outcome - observation).abs() / (2 * normalizer.std)
        planes = find_planes(is_position)
        points, log_distance = find_point_pairs(observation, found.is_rate)
        return cls(
            base,
            normalizer,
            step_length=float((travel * is_position).amax(1).median()),
            planes=planes,
            is_unvisited=find_unvisited_cells(normalizer(observation) * is_position, planes),
            points=points,
            log_distance=log_distance,
            **found._asdict(),
            **get_action_options(action_spec),
            **options,
        )

    def complexity(self) -> Tensor:
        """The members' mean negative log-density under the prior."""
        priors = [module for module in self.modules() if isinstance(module, RandomPrior)]
        return torch.stack([prior.compute_penalty() for prior in priors]).sum() / self.member_count

    def stacked(self, observation: Tensor, action: Tensor) -> dict[str, Tensor]:
        with torch.no_grad():
            free = self.base.stacked(observation, action)["loc"].mean(0).to(observation.dtype)
        free = free.where(self.is_position | self.is_rate, observation)
        action = encode_actions(action, self.action_dim, self.discrete)
        if self.action_normalizer:
            action = self.action_normalizer(action)
        # Rows go last: operations along a short last dimension are several times slower.
        start, end = observation.T.contiguous(), free.T.contiguous()
        mean, std = self.normalizer.mean.unsqueeze(1), self.normalizer.std.unsqueeze(1)
        state, change = (start - mean) / std, (end - start) / std
        direction = (change / (2 * self.step_length + 1e-9)).tanh()
        with torch.autocast(observation.device.type, enabled=False):
            inputs = torch.cat([state.clamp(-2, 2), action.T, direction])
            gate, stop = self.feature_term(inputs).chunk(2, 1)
            gate = gate + self.map_term(state, change) + self.proximity_term(start, end - start)
            travel = (self.membership @ change.square()).sqrt() / 2
        gate, stop = gate + BLOCK_LOG_ODDS, stop + STOP_LOG_ODDS
        is_rate = self.is_rate.unsqueeze(1)
        stopped, held = (
            self.rest_value.unsqueeze(1).where(is_rate, start),
            end.where(is_rate, start),
        )
        blocked = stopped.where((stop > 0)[:, self.group_index], held)
        loc = blocked.where((gate > 0)[:, self.group_index], end).mT
        return {
            "gate": gate.mT,
            "stop": stop.mT,
            "travel": travel.T.expand(len(gate), -1, -1),
            "loc": loc,
            "scale": (self.step_length * self.normalizer.std).expand_as(loc),
            "group": self.group_index.expand_as(loc),
            "free": free.expand_as(loc),
            "stopped": stopped.T.expand_as(loc),
            "held": held.T.expand_as(loc),
        }
