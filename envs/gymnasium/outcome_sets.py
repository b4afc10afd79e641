"""The possible next observations of an observation and an action, in a surveyed Gymnasium env."""

import zlib
from collections import defaultdict
from collections.abc import Callable
from itertools import cycle
from random import Random

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from prefworld.envs.gymnasium.actions import to_env_action, to_model_action
from prefworld.envs.gymnasium.state_restorer import (
    StateRestorer,
    TrajectoryNode,
    is_same_observation,
)

MAX_HISTORIES = 32  # per observation, sampled uniformly from its visits
MAX_GRID_SAMPLES = 256  # per observation and action
MAX_VECTOR_SAMPLES = 16  # fewer, since the outcomes of a noisy vector never repeat
MAX_CONSECUTIVE_DUPLICATES = 32  # samples with no new outcome, after which sampling stops
RANDOMNESS_TEST_STEPS = 1000
HIDDEN_STATE_TEST_OBSERVATIONS = 64

PairKey = tuple[bytes, bytes]  # an observation and an action


def to_key(values: Tensor) -> bytes:
    """Return ``values`` as a hashable dictionary key."""
    return values.numpy().tobytes()


class OutcomeSets:
    """Steps from any visited observation, by restoring a history that led to it.

    In a stochastic env, outcomes are sampled over those histories, which covers hidden state, and
    over new seeds of the env's generators, which covers transition noise.

    Args:
        restorer: the env that was surveyed.
        nodes: the result of ``restorer.run_survey``.
        encode_row: converts a row, ``[row_size]``, to a model's observation.

    Attributes:
        stochastic: whether one observation and action can have several outcomes.
        first_transitions: by the key of each observation that the survey stepped from, its first
            ``(observation, action, next_observation)``.
    """

    def __init__(
        self,
        restorer: StateRestorer,
        nodes: list[TrajectoryNode],
        encode_row: Callable[[np.ndarray], Tensor],
    ) -> None:
        self._restorer = restorer
        self._encode_row = encode_row
        self._action_space = restorer.env.action_space
        self._observations: dict[int, Tensor] = {}  # by the id of a row, which restorer keeps alive
        self._histories: dict[bytes, list[TrajectoryNode]] = defaultdict(list)
        self._outcomes: dict[PairKey, dict[bytes, Tensor]] = defaultdict(dict)
        self._completed_pairs: set[PairKey] = set()
        self.first_transitions: dict[bytes, tuple[Tensor, Tensor, Tensor]] = {}

        successors: dict[bytes, list[TrajectoryNode]] = defaultdict(list)
        for node in nodes:
            observation = self._get_observation(node.get_parent())
            outcome = self._get_observation(node)
            action = to_model_action(self._action_space, node.action)
            key = to_key(observation)
            self.first_transitions.setdefault(key, (observation, action, outcome))
            pair_key = self._get_pair_key(observation, action)
            self._outcomes[pair_key].setdefault(to_key(outcome), outcome)
            successors[key].append(node)
        for key, (first, *others) in successors.items():
            sampled = Random(0).sample(others, min(len(others), MAX_HISTORIES - 1))
            self._histories[key] = [node.get_parent() for node in [first, *sampled]]
        for node in nodes:
            self.register_node(node)

        test_steps = min(RANDOMNESS_TEST_STEPS, len(nodes) // 2)
        self._has_random_steps = restorer.has_random_steps(nodes[:test_steps])
        self.stochastic = self._has_random_steps or self._detect_hidden_state(successors)

    def register_node(self, node: TrajectoryNode) -> Tensor:
        """Return the observation of ``node``, and allow later steps from that observation."""
        observation = self._get_observation(node)
        key = to_key(observation)
        if key not in self.first_transitions and len(self._histories[key]) < MAX_HISTORIES:
            self._histories[key].append(node)
        return observation

    def sample_outcome(
        self, observation: Tensor, action: Tensor, generator: torch.Generator
    ) -> Tensor:
        """Sample the next observation of an unbatched ``observation`` and ``action``."""
        if not self.stochastic:
            return self.find_outcomes(observation, action)[0]
        seed = int(torch.randint(2**31, (), generator=generator))
        histories = self._get_histories(observation)
        return self._step_from(histories[seed % len(histories)], action, seed)

    def find_outcomes(self, observation: Tensor, action: Tensor) -> Tensor:
        """Return the distinct outcomes of an unbatched ``observation`` and ``action``.

        The result is ``[outcome_count, ...]``, and is a sample if there are many outcomes.
        """
        pair_key = self._get_pair_key(observation, action)
        if pair_key not in self._completed_pairs:
            histories = list(self._get_histories(observation))
            outcomes = self._outcomes[pair_key]
            if not self.stochastic:
                sample_count = 0 if outcomes else 1
            elif not self._has_random_steps:
                sample_count = len(histories)
            elif observation.is_floating_point():
                sample_count = MAX_VECTOR_SAMPLES
            else:
                sample_count = MAX_GRID_SAMPLES
            first_seed = zlib.crc32(b"".join(pair_key))
            duplicate_count = 0
            for index, node in zip(range(sample_count), cycle(histories)):
                outcome = self._step_from(node, action, first_seed + index)
                if to_key(outcome) in outcomes:
                    duplicate_count += 1
                else:
                    outcomes[to_key(outcome)] = outcome
                    duplicate_count = 0
                if duplicate_count >= MAX_CONSECUTIVE_DUPLICATES:
                    break
            self._completed_pairs.add(pair_key)
        return torch.stack(list(self._outcomes[pair_key].values()))

    def _detect_hidden_state(self, successors: dict[bytes, list[TrajectoryNode]]) -> bool:
        """Return whether one action has different outcomes in two visits to an observation."""
        for outcomes in self._outcomes.values():
            first_outcome, *others = (outcome.numpy() for outcome in outcomes.values())
            if not all(is_same_observation(first_outcome, other) for other in others):
                return True
        if isinstance(self._action_space, spaces.Discrete):  # the survey has repeated these actions
            return False
        revisited = [nodes for nodes in successors.values() if len(nodes) > 1]
        for first, *_, last in revisited[:HIDDEN_STATE_TEST_OBSERVATIONS]:
            repeated = self._restorer.step(last.get_parent(), first.action)
            if not is_same_observation(first.row, repeated.row):
                return True
        return False

    def _get_pair_key(self, observation: Tensor, action: Tensor) -> PairKey:
        return to_key(observation), to_env_action(self._action_space, action.numpy()).tobytes()

    def _get_observation(self, node: TrajectoryNode) -> Tensor:
        row_id = id(node.row)
        if row_id not in self._observations:
            self._observations[row_id] = self._encode_row(node.row)
        return self._observations[row_id]

    def _get_histories(self, observation: Tensor) -> list[TrajectoryNode]:
        histories = self._histories.get(to_key(observation))
        if not histories:
            raise ValueError(
                "cannot step from an observation that was never visited; its first values are "
                f"{observation.flatten()[:8].tolist()}"
            )
        return histories

    def _step_from(self, node: TrajectoryNode, action: Tensor, seed: int) -> Tensor:
        env_action = to_env_action(self._action_space, action.numpy())
        noise_seed = seed if self._has_random_steps else None
        return self.register_node(self._restorer.step(node, env_action, noise_seed))
