"""The MLP that every ensemble for vector observations uses, and helpers for action specs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchrl.data import Bounded, Categorical, TensorSpec

from prefworld.modules.checks import require_category_count, require_within
from prefworld.modules.ensemble import require_shape
from prefworld.modules.layers import make_stacked_mlp, one_hot
from prefworld.modules.normalizer import Normalizer
from prefworld.modules.saving import Saveable

MAX_FINITE_RANGE = 1e30  # a spec may represent an infinite bound by its dtype's maximum


class StateActionMLP(Saveable):
    """Stacked MLPs from an observation and an action, ``[N, ...]``, to ``[E, N, outputs]``.

    Args:
        observation_dim: the number of features in an observation.
        action_dim: the dimension of an action, or the number of actions if ``discrete``.
        outputs: the number of output features.
        discrete: whether actions are indices, which are one-hot encoded.
        members: the ensemble size, E.
        hidden: the width of each hidden layer.
        activation: ``gelu``, ``gelu_tanh``, ``mish``, ``relu``, ``silu`` or ``tanh``.
        layer_norm: apply LayerNorm before each activation.
        normalizer, action_normalizer: standardise the inputs. Several networks may share one.
    """

    def __init__(
        self,
        observation_dim: int,
        action_dim: int,
        outputs: int,
        *,
        discrete: bool = False,
        members: int = 3,
        hidden: Sequence[int] = (128, 128),
        activation: str = "silu",
        layer_norm: bool = False,
        normalizer: Normalizer | None = None,
        action_normalizer: Normalizer | None = None,
    ) -> None:
        super().__init__()
        self.observation_dim, self.action_dim = observation_dim, action_dim
        self.discrete, self.members = discrete, members
        self.normalizer, self.action_normalizer = normalizer, action_normalizer
        sizes = [observation_dim + action_dim, *hidden, outputs]
        self.layers = make_stacked_mlp(members, sizes, activation=activation, layer_norm=layer_norm)

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        require_shape(observation, (self.observation_dim,), "observation")
        action = encode_actions(action, self.action_dim, self.discrete)
        if self.normalizer:
            observation = self.normalizer(observation)
        if self.action_normalizer:
            action = self.action_normalizer(action)
        return self.layers(torch.cat([observation, action], -1)).float()


def encode_actions(action: Tensor, action_dim: int, discrete: bool) -> Tensor:
    """Validate ``action`` and return it as ``[N, action_dim]``, one-hot if ``discrete``."""
    if not discrete:
        require_shape(action, (action_dim,), "action")
        return action
    require_shape(action, (), "action")
    require_within(action, 0, action_dim - 1, "actions")
    return one_hot(action, action_dim)


def get_action_options(spec: TensorSpec) -> dict[str, Any]:
    """The arguments of :class:`StateActionMLP` that describe the action ``spec``."""
    if isinstance(spec, Categorical):
        require_category_count(spec.n, "discrete actions")
        return {"action_dim": spec.n, "discrete": True}
    low, high = get_action_bounds(spec)
    is_unit_box = bool((low == -1).all() and (high == 1).all())
    return {
        "action_dim": len(low),
        "action_normalizer": None if is_unit_box else Normalizer.from_bounds(low, high),
    }


def get_action_bounds(spec: TensorSpec) -> tuple[Tensor, Tensor]:
    """The lower and upper bound of an action, ``[A]``, for any batch shape of ``spec``."""
    if not spec.dtype.is_floating_point or not spec.shape:
        raise ValueError(f"actions must be continuous vectors, got a {type(spec).__name__} spec")
    if not isinstance(spec, Bounded) or not (spec.high - spec.low < MAX_FINITE_RANGE).all():
        raise ValueError(f"actions must have finite bounds, got the unbounded spec {spec}")
    return get_finite_bounds(spec)


def get_finite_bounds(spec: TensorSpec) -> tuple[Tensor, Tensor]:
    """The bounds of each feature of ``spec``, ``[features]``, or −1 and 1 if it is unbounded."""
    ones = torch.ones(spec.shape[-1])
    if not isinstance(spec, Bounded):
        return -ones, ones
    low, high = (x.reshape(-1, len(ones))[0].float().cpu() for x in (spec.low, spec.high))
    is_finite = high - low < MAX_FINITE_RANGE
    return low.where(is_finite, -ones), high.where(is_finite, ones)
