"""An env without a simulator, defined by a data set of transitions."""

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Any

import numpy as np
import torch
from PIL import Image
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import Bounded, Categorical

from prefworld.envs.default_rendering import draw_codes, draw_features
from prefworld.envs.markov import MarkovEnv
from prefworld.modules.code_table import MAX_CODES, CodeTable

MAX_OVERSHOOT = 0.05  # of a range: a simulator may clip a value before its step, and not after
BOUNDS_MARGIN = 0.5  # added to each side of inferred bounds, as a fraction of the data's range


class RecordedWorld(MarkovEnv):
    """An env whose specs are inferred from a data set. It cannot be stepped.

    Two-dimensional observations of non-negative integers are grids, and one-dimensional ones are
    vectors. If a tile code or an action reaches 512, the distinct values are renumbered from 0 in
    ascending order: pass this env to :func:`load_transitions` to apply that numbering.

    Args:
        transitions: the data set, ``[N]``.
        tiles: the number of tile codes, if the highest does not occur in the data.
        action_names: the name of each discrete action, which also sets the number of actions.
        low, high: the bounds of a vector observation, ``[features]``. Inferred if None.
        stochastic: whether transitions are stochastic. It is also set if the data contain two
            outcomes of one observation and action.
        seed: seeds the sampling of states and actions.

    Attributes:
        world: a name with a hash of the data, so that labels for another data set are rejected.
    """

    has_simulator = False
    draws_numbers = True

    def __init__(
        self,
        transitions: TensorDictBase,
        *,
        tiles: int | None = None,
        action_names: Sequence[str] | None = None,
        low: Sequence[float] | None = None,
        high: Sequence[float] | None = None,
        stochastic: bool = False,
        seed: int = 0,
    ) -> None:
        states = torch.cat([transitions["observation"], transitions["next", "observation"]])
        tile_values: Sequence[int] = ()
        if states.ndim == 3 and ((states % 1 == 0) & (states >= 0)).all():
            tile_values = _list_code_values(states.long(), tiles or 0, "tile codes")
            states = torch.searchsorted(torch.tensor(tile_values), states.long())
            spec = Categorical(len(tile_values), shape=states.shape[1:])
        elif states.ndim <= 2:
            states = states.reshape(len(states), -1).float()
            spec = _extend_box(make_bounding_box(states, low, high), states)
        else:
            raise ValueError(
                "observations must be vectors, or grids of non-negative integers; "
                f"got shape {list(states.shape[1:])}"
            )
        super().__init__(spec, seed=seed)
        self.is_bounded = states.ndim == 3 or None not in (low, high)
        self.states, actions = states, transitions["action"]
        self.tile_values = torch.tensor(tile_values, dtype=torch.long)
        self.action_values: Sequence[int] = ()
        if actions.is_floating_point() or actions.numel() > len(actions) or actions.min() < 0:
            self.action_spec = Bounded(*actions.reshape(len(actions), -1).float().aminmax(dim=0))
        else:
            self.action_values = _list_code_values(actions, len(action_names or ()), "actions")
            if action_names and len(action_names) < len(self.action_values):
                raise ValueError(
                    f"the data hold {len(self.action_values)} actions, "
                    f"but action_names has {len(action_names)} entries"
                )
            self.action_spec = Categorical(len(self.action_values))
            self.action_names = tuple(map(str, action_names or self.action_values))
        tile_table = tuple((0, value) for value in tile_values)
        self.code_table = CodeTable(tile_table, tuple(self.action_values))

        observations, outcomes = states.flatten(1).double().chunk(2)
        flat_actions = actions.reshape(len(actions), -1).double()
        rows = torch.cat([observations, flat_actions, outcomes], 1).numpy()
        distinct_inputs = {row[: -outcomes.shape[1]].tobytes() for row in rows}
        distinct_rows = sorted({row.tobytes() for row in rows})
        self.stochastic = stochastic or len(distinct_rows) > len(distinct_inputs)
        self.world = f"RecordedWorld@{sha256(b''.join(distinct_rows)).hexdigest()[:8]}"

    def encode(self, observation: Tensor) -> Tensor:
        """Convert the data's tile values in ``observation``, of any shape, to a model's codes."""
        if not len(self.tile_values):
            return observation
        unknown = observation[~torch.isin(observation.long(), self.tile_values)]
        if len(unknown):
            raise ValueError(f"observation has the tile {unknown[0].item()}, which the data lack")
        return torch.searchsorted(self.tile_values, observation.long().contiguous())

    def decode(self, observation: Tensor) -> Tensor:
        """Convert a model's codes in ``observation``, of any shape, to the data's tile values."""
        return self.tile_values[observation] if len(self.tile_values) else observation

    def encode_observations(self, logged: np.ndarray, *, may_be_encoded: bool) -> np.ndarray:
        """Apply :meth:`encode` to an array, for :func:`load_transitions`.

        Args:
            logged: observations, ``[N, ...]``.
            may_be_encoded: whether to return ``logged`` unchanged if all values are valid codes.
        """
        if may_be_encoded and logged.max() < len(self.tile_values):
            return logged
        return self.encode(torch.from_numpy(logged)).numpy()

    def with_renderer(self, draw: Callable[[Any], Image.Image]) -> Callable[[Tensor], Image.Image]:
        return lambda observation: draw(self.decode(observation))

    def initial_states(self, count: int) -> Tensor:
        return self.states[torch.randint(len(self.states), (count,), generator=self.generator)]

    def transition(self, observation: Tensor, action: Tensor) -> Tensor:
        raise ValueError("RecordedWorld has no simulator, so it cannot be stepped")

    def draw(self, observation: Tensor) -> Image.Image:
        if not observation.is_floating_point():
            return draw_codes(observation)
        return draw_features(observation, self.observation_spec["observation"])


def _list_code_values(values: Tensor, min_count: int, name: str) -> list[int]:
    """Return the value of each code: the identity, unless a value reaches ``MAX_CODES``."""
    distinct_values = values.unique().tolist()
    count = max(len(distinct_values), min_count)
    if count > MAX_CODES:
        raise ValueError(f"the data have {count} different {name}, and the limit is {MAX_CODES}")
    if distinct_values[-1] >= MAX_CODES:
        return distinct_values
    return list(range(max(distinct_values[-1] + 1, min_count)))


def _extend_box(box: Bounded, states: Tensor) -> Bounded:
    """``box``, extended to hold ``states``. Raises if one exceeds it by over ``MAX_OVERSHOOT``."""
    tolerance = MAX_OVERSHOOT * (box.high - box.low)
    outside = ((states < box.low - tolerance) | (states > box.high + tolerance)).nonzero()
    if len(outside):
        row, feature = outside[0].tolist()
        raise ValueError(
            f"feature {feature} of the data reaches {states[row, feature]:g}, outside env.low and "
            f"env.high, which are [{box.low[feature]:g}, {box.high[feature]:g}]"
        )
    minimum, maximum = states.aminmax(dim=0)
    return Bounded(box.low.minimum(minimum), box.high.maximum(maximum))


def make_bounding_box(
    states: Tensor,
    low: Sequence[float] | Tensor | None = None,
    high: Sequence[float] | Tensor | None = None,
) -> Bounded:
    """Return the spec of a vector observation.

    Args:
        states: observations, ``[N, features]``.
        low, high: the bounds, ``[features]``. If None, the extremes of ``states`` with a margin.
    """
    minimum, maximum = states.aminmax(dim=0)
    margin = BOUNDS_MARGIN * (maximum - minimum).clamp_min(1e-3)
    lower = minimum - margin if low is None else torch.tensor(list(low)).float()
    upper = maximum + margin if high is None else torch.tensor(list(high)).float()
    if lower.shape != minimum.shape or upper.shape != maximum.shape or not (lower < upper).all():
        raise ValueError(
            f"low and high need {len(minimum)} numbers each, with low < high; "
            f"got {lower.tolist()} and {upper.tolist()}"
        )
    return Bounded(lower, upper)
