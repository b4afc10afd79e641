"""Envs whose observation is their full state, so that they can step from any observation."""

import copy
import inspect
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, Self

import torch
from PIL import Image
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Bounded, Categorical, Composite, TensorSpec, Unbounded
from torchrl.envs import EnvBase

from prefworld.modules.code_table import CodeTable

DIRECTIONS = ("up", "right", "down", "left")
HELD_OUT_LEVEL_INTERVAL = 10  # one in this many layouts is held out
_METHODS_WITH_CLONED_TENSORS = (
    "initial_states",
    "transition",
    "draw",
    "landmarks",
    "nearest_outcome",
    "matching_outcome",
    "get_scored_outcome",
)


def _clone_if_tensor(value: object) -> object:
    return value.clone() if isinstance(value, Tensor) else value


def _wrap_with_cloning(method: Callable[..., object]) -> Callable[..., object]:
    """Clone the tensor arguments and result of ``method``, so that it may modify or reuse them."""

    @wraps(method)
    def call_with_clones(*args: object, **kwargs: object) -> object:
        kwargs = {name: _clone_if_tensor(value) for name, value in kwargs.items()}
        return _clone_if_tensor(method(*map(_clone_if_tensor, args), **kwargs))

    return call_with_clones


def find_nearest(outcomes: Tensor, prediction: Tensor) -> int:
    """Return the index of the outcome that is nearest to ``prediction``.

    Args:
        outcomes: ``[N, *event]``. Floats use the Euclidean distance, integers the Hamming distance.
        prediction: ``[*event]``.
    """
    difference = (outcomes - prediction).flatten(1)
    if outcomes.is_floating_point():
        return int(difference.square().sum(1).argmin())
    return int((difference != 0).sum(1).argmin())


def make_transitions(observation: Tensor, action: Tensor, outcome: Tensor) -> TensorDictBase:
    """Pack ``observation``, ``action`` and ``outcome``, each ``[N, ...]``, as ``[N]`` steps."""
    entries = {"observation": observation, "action": action, "next": {"observation": outcome}}
    return TensorDict(entries, [len(observation)])


class MarkovEnv(EnvBase):
    """A stateless TorchRL env on the CPU, which steps a TensorDict of any batch size.

    It has dynamics but no task: the reward is 0 and episodes never end. A subclass implements
    :meth:`initial_states`, :meth:`transition` and :meth:`draw`. It has four discrete actions,
    unless it sets ``action_names``, or a categorical or bounded ``action_spec``.

    Args:
        observation_spec: the spec of one observation. Its shape is ``[*event]`` below.
        seed: seeds ``generator``, which is used for all sampling.

    Attributes:
        about: describes the env and its actions on the labelling page.
        tile_names: the name of each tile code on the labelling page.
        draws_numbers: whether :meth:`draw` shows only codes or sliders, and no picture.
        human_incompatibility: why humans cannot label this env, or empty if they can.
        stochastic: whether one observation and action can have several outcomes.
        has_simulator: whether :meth:`transition` is available.
        learner_steps: the env steps consumed so far by offline transitions and start states.
        code_table: the value of each code, if the numbering depends on a survey or a data set.
        walk_length: the mean number of random steps from a reset to a start state.
    """

    batch_locked = False
    about = ""
    tile_names: tuple[str, ...] = ()
    draws_numbers = False
    human_incompatibility = ""
    stochastic = False
    has_simulator = True
    learner_steps = 0
    code_table: CodeTable | None = None
    walk_length = 30
    _class_action_spec: TensorSpec | None = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        action_spec = vars(cls).get("action_spec")
        if isinstance(action_spec, TensorSpec):
            cls._class_action_spec = action_spec
            delattr(cls, "action_spec")  # it would shadow TorchRL's property
        if cls.__module__.startswith("prefworld."):  # built-in envs do not alias tensors
            return
        for name in _METHODS_WITH_CLONED_TENSORS:
            method = vars(cls).get(name)
            if inspect.isfunction(method):
                setattr(cls, name, _wrap_with_cloning(method))

    def __init__(self, observation_spec: TensorSpec, *, seed: int = 0) -> None:
        super().__init__(device="cpu")
        self.observation_spec = Composite(observation=observation_spec)
        action_names = inspect.getattr_static(self, "action_names")
        if self._class_action_spec is not None:
            self.action_spec = self._class_action_spec.clone()
        elif isinstance(action_names, tuple | list):
            self.action_spec = Categorical(len(action_names))
        else:
            self.action_spec = Categorical(len(DIRECTIONS))
        self.reward_spec = Unbounded(1)
        self._set_seed(seed)

    @cached_property
    def action_names(self) -> tuple[str, ...]:
        """The display name of each discrete action."""
        action_count = getattr(self.action_spec, "n", 0)
        if action_count == len(DIRECTIONS):
            return DIRECTIONS
        return tuple(map(str, range(action_count)))

    @property
    def is_tabular(self) -> bool:
        """Whether an observation is a single state index, so that a model cannot generalise."""
        spec = self.observation_spec["observation"]
        return isinstance(spec, Categorical) and spec.shape.numel() == 1

    def is_representable(self, observation: Tensor) -> Tensor:
        """Return whether each row of ``observation``, ``[N, *event]``, has only known tiles."""
        return torch.ones(len(observation), dtype=torch.bool)

    def add_tiles(self, table: CodeTable) -> None:
        """Assign codes to the new tiles in ``table``, if this env's code table can grow."""

    @abstractmethod
    def initial_states(self, count: int) -> Tensor:
        """Sample ``count`` reset observations, ``[count, *event]``, with ``self.generator``."""

    @abstractmethod
    def transition(self, observation: Tensor, action: Tensor) -> Tensor:
        """Return the true next observation, ``[*batch, *event]``.

        Args:
            observation: ``[*batch, *event]``.
            action: indices, ``[*batch]``, or continuous actions, ``[*batch, action_size]``.
        """

    @abstractmethod
    def draw(self, observation: Tensor) -> Image.Image:
        """Render one ``observation``, ``[*event]``, which may be an invalid state."""

    def nearest_outcome(self, observation: Tensor, action: Tensor, imagined: Tensor) -> Tensor:
        """Return the possible next observation that is nearest to ``imagined``.

        Args:
            observation, action: as in :meth:`transition`.
            imagined: a predicted next observation, ``[*batch, *event]``.
        """
        return self.transition(observation, action)

    def matching_outcome(self, observation: Tensor, action: Tensor, imagined: Tensor) -> Tensor:
        """Like :meth:`nearest_outcome`, but maximise the number of cells equal to ``imagined``."""
        return self.nearest_outcome(observation, action, imagined)

    def get_scored_outcome(self, observation: Tensor, action: Tensor, prediction: Tensor) -> Tensor:
        """Return the evaluation target for ``prediction``, which does not penalise randomness.

        The shapes are those of :meth:`nearest_outcome`.
        """
        return self.nearest_outcome(observation, action, prediction)

    def landmarks(self, observation: Tensor) -> Tensor:
        """Return the rendered positions of moving objects, in image widths.

        The result is ``[*batch, points, coordinates]``. By default, each feature is a point with
        one coordinate: its value divided by its range.

        Args:
            observation: ``[*batch, features]``.
        """
        spec = self.observation_spec["observation"]
        if not isinstance(spec, Bounded) or not (spec.high - spec.low).isfinite().all():
            raise ValueError(
                f"a simulated labeller needs {type(self).__name__} to have an observation_spec "
                "with finite bounds, or to override landmarks"
            )
        return (observation / (spec.high - spec.low)).unsqueeze(-1)

    def parts(self, observation: Tensor) -> list[Tensor]:
        """Return ``[vector, grid]`` for a mixed ``observation``, and else ``[observation]``."""
        return [observation]

    def between(self, before: Tensor, after: Tensor, fraction: Tensor) -> Tensor:
        """Interpolate the vector of a step linearly. Tile codes change at the end of the step.

        Args:
            before, after: the step's observation and next observation, ``[features]``.
            fraction: a scalar in [0, 1].
        """
        feature_count = self.parts(before)[0].shape[-1]
        vector = before.lerp(after, fraction)[:feature_count]
        tile_source = before if fraction < 1 else after
        return torch.cat([vector, tile_source[feature_count:]])

    def held_out(self) -> Self:
        """Return a shallow copy that resets to the validation levels, if this env has levels."""
        return copy.copy(self)

    def sample_random_step(self, states: Tensor) -> TensorDictBase:
        """Step each of ``states``, ``[N, *event]``, with a uniformly random action."""
        action = self.random_actions(len(states))
        return make_transitions(states, action, self.transition(states, action))

    def sample_random_walks(self, lengths: Tensor) -> Tensor:
        """Return the last state of a random walk from a reset, for each of ``lengths``, ``[N]``."""
        states = self.initial_states(len(lengths))
        for step in range(int(lengths.max())):
            is_active = lengths > step
            states[is_active] = self.sample_random_step(states[is_active])["next", "observation"]
        return states

    def sample_typical_states(self, count: int) -> tuple[Tensor, int]:
        """Return up to ``count`` start states for queries, and the env steps that they consumed."""
        lengths = torch.randint(2 * self.walk_length + 1, (count,), generator=self.generator)
        return self.sample_random_walks(lengths), int(lengths.sum())

    def sample_held_out_steps(self, count: int) -> TensorDictBase:
        """Return up to ``count`` transitions, each after a random walk on a held-out level."""
        states = self.held_out().sample_random_walks(torch.full((count,), self.walk_length))
        return self.sample_random_step(states)

    def with_renderer(self, draw: Callable[[Any], Image.Image]) -> Callable[[Tensor], Image.Image]:
        """Adapt the user's rendering function ``draw`` to take a model's observation."""
        return draw

    def make_scene_renderer(self) -> Callable[[Tensor], Image.Image] | None:
        """Return a function that renders an observation as a picture, if ``draws_numbers``.

        Unlike :meth:`draw`, it need not align with a grid's cells. None means that there is none.
        """
        return None

    def random_actions(self, *shape: int) -> Tensor:
        """Sample actions uniformly, with the batch shape ``shape``."""
        spec = self.action_spec
        if isinstance(spec, Categorical):
            return torch.randint(spec.n, (*shape, *spec.shape), generator=self.generator)
        if not isinstance(spec, Bounded) or not spec.dtype.is_floating_point:
            raise ValueError(f"action_spec must be Categorical or Bounded floats; got {spec}")
        return spec.low.lerp(spec.high, torch.rand(*shape, *spec.shape, generator=self.generator))

    def _set_seed(self, seed: int | None) -> None:
        self.generator = torch.Generator().manual_seed(seed or 0)

    def _reset(self, tensordict: TensorDictBase | None, **_: object) -> TensorDictBase:
        batch = torch.Size() if tensordict is None else tensordict.batch_size
        states = self.initial_states(batch.numel())
        return TensorDict({"observation": states.reshape(batch + states.shape[1:])}, batch)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        batch = tensordict.batch_size
        outcome = self.full_done_spec.zero(batch).update(self.full_reward_spec.zero(batch))
        observation = self.transition(tensordict["observation"], tensordict["action"])
        return outcome.set("observation", observation)


class LevelEnv(MarkovEnv):
    """A grid env that resets to one of ``levels``, and holds out a tenth of the layouts.

    Args:
        levels: initial grids of tile codes, ``[N, rows, cols]``.
        layouts: the static part of each level, ``[N, rows, cols]``. Levels with equal layouts are
            on the same side of the split.
        num_tiles: the number of tile codes.
        seed: seeds all sampling, but not the split.
    """

    def __init__(self, levels: Tensor, layouts: Tensor, num_tiles: int, *, seed: int) -> None:
        super().__init__(Categorical(num_tiles, shape=levels.shape[1:]), seed=seed)
        distinct_layouts, layout_indices = layouts.flatten(1).unique(dim=0, return_inverse=True)
        layout_count = len(distinct_layouts)
        if layout_count < 2:
            raise ValueError(
                f"levels must have at least 2 distinct layouts, to hold one out; got {layout_count}"
            )
        order = torch.randperm(layout_count, generator=torch.Generator().manual_seed(0))
        is_held_out = order[layout_indices] % HELD_OUT_LEVEL_INTERVAL == 0
        self.levels = levels[~is_held_out]
        self.held_out_levels = levels[is_held_out]

    def initial_states(self, count: int) -> Tensor:
        return self.levels[torch.randint(len(self.levels), (count,), generator=self.generator)]

    def held_out(self) -> Self:
        env = super().held_out()
        env.levels = self.held_out_levels
        return env
