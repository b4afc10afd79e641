"""What the stages of the query pipeline may read, and the interface of its first stage."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Self

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import TensorSpec

from prefworld.modules.keys import Keys
from prefworld.modules.rollouts import (
    HISTORY,
    NextStateFunction,
    StepFunction,
    is_markov_predictor,
    rollout,
    run_sequence,
)

PLANNED_ACTIONS = "planned_actions"
CPU_CHUNK_SIZE = 64  # grids that are predicted at once on a CPU, where more fall out of the cache


class StartStateSource(ABC):
    """Supplies the states from which queries start.

    Args:
        states: valid states or offline transitions, ``[N]``, on the model's device.
    """

    is_static = False  # whether sampling has fixed shapes and never waits for the device

    def __init__(self, states: TensorDictBase) -> None:
        if states.batch_dims != 1 or len(states) == 0:
            raise ValueError(f"start_states must have batch size [N > 0], got {states.shape}")
        self.states = states

    def to(self, device: torch.device | str) -> Self:
        self.states = self.states.to(device)
        return self

    @abstractmethod
    def sample(self, count: int, context: QueryContext) -> TensorDictBase:
        """Up to ``count`` start states, ``[N]``.

        Each holds the observation, and may hold a ``"history"``, and ``"planned_actions"`` of
        shape ``[N, context.horizon, ...]``, which generators take in place of random ones.
        """

    def get_valid_observations(self, context: QueryContext) -> Tensor:
        """The observations that are known to be valid, ``[N, ...]``."""
        return self.states[context.keys.observation]

    def get_unbiased_source(self) -> StartStateSource:
        """The source for the env at large, on which two models are compared."""
        return self


@dataclass(frozen=True)
class QueryContext:
    """What a source and a generator read for one batch of queries.

    Attributes:
        model: the world model in its current state.
        reference_model: the model before its repair.
        source: the collector's, for the states that are known to be valid.
        action_spec: of one action.
        labels: the comparisons so far, ``[labels]``.
        keys: those of both models.
        query_count: B, the queries in the batch.
        num_candidates: K, the segments in a query.
        horizon: T, the steps in a segment.
        shared_actions: whether all candidates of a query take the same actions.
        choose_actions: whether a start state is scored with the actions of its query.
        apart: whether each query is sampled by one member, and trains that member alone.
    """

    model: StepFunction
    reference_model: StepFunction
    source: StartStateSource
    action_spec: TensorSpec
    labels: TensorDictBase = field(default_factory=lambda: TensorDict(batch_size=[0]))
    keys: Keys = field(default_factory=Keys)
    query_count: int = 64
    num_candidates: int = 2
    horizon: int = 1
    shared_actions: bool = True
    choose_actions: bool = False
    apart: bool = False

    @property
    def is_markov(self) -> bool:
        """Whether the model predicts from an observation and an action alone."""
        return is_markov_predictor(self.model, self.keys) and HISTORY not in self.source.states

    def sample_actions(self, starts: TensorDictBase, horizon: int) -> Tensor:
        """The planned actions of ``starts``, ``[N]``, or uniform ones: ``[N, horizon, ...]``."""
        if PLANNED_ACTIONS in starts:
            return starts[PLANNED_ACTIONS][:, :horizon]
        return self.action_spec.rand((len(starts), horizon))

    def sample_held_actions(self, starts: TensorDictBase) -> Tensor:
        """One action for each of ``starts``, repeated over the horizon: ``[N, T, ...]``."""
        return torch.cat([self.sample_actions(starts, 1)] * self.horizon, 1)

    def rollout(
        self,
        starts: TensorDictBase,
        actions: Tensor,
        next_state_fn: NextStateFunction | None = None,
        model: StepFunction | None = None,
    ) -> TensorDictBase:
        """:func:`rollout` of ``model``, by default the current one. Each step keeps its history.

        Args:
            starts: ``[*batch]``.
            actions: ``[*batch, T, ...]``.
            next_state_fn: see :func:`rollout`.
            model: in place of the current one.
        """
        keys, model = self.keys, self.model if model is None else model
        starts = starts.select(keys.observation, HISTORY, strict=False)
        if next_state_fn is None and self._needs_chunks(starts):
            chunks = zip(starts.split(CPU_CHUNK_SIZE), actions.split(CPU_CHUNK_SIZE), strict=True)
            return TensorDict.cat([self.rollout(*chunk, model=model) for chunk in chunks])
        steps = rollout(model, starts, actions, next_state_fn, keys=keys)
        if HISTORY in starts:
            steps[HISTORY] = starts[HISTORY].unsqueeze(starts.ndim).expand(steps.shape)
        return steps

    def predict(
        self, segments: TensorDictBase, model: StepFunction | None = None
    ) -> TensorDictBase:
        """``segments``, ``[*batch, T]``, with the outputs of ``model`` for each given step."""
        model = self.model if model is None else model
        inputs = self.select_data(segments)
        chunks = inputs.split(CPU_CHUNK_SIZE) if self._needs_chunks(inputs) else [inputs]
        outputs = TensorDict.cat([run_sequence(model, chunk.copy(), self.keys) for chunk in chunks])
        return outputs.update(inputs)

    def select_data(self, segments: TensorDictBase) -> TensorDictBase:
        """``segments`` without the outputs of any model."""
        keys = self.keys
        kept = keys.observation, keys.action, keys.next_observation, HISTORY, "mask"
        return segments.select(*kept, strict=False)

    def _needs_chunks(self, steps: TensorDictBase) -> bool:
        observation = steps[self.keys.observation]
        is_cpu_grid = not observation.is_cuda and not observation.is_floating_point()
        return is_cpu_grid and len(steps) > CPU_CHUNK_SIZE
