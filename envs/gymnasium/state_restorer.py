"""Restoration of any visited state of a Gymnasium env, including its unobserved variables."""

import copy
import hashlib
import warnings
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

import gymnasium
import numpy as np

from prefworld.envs.gymnasium.observation_rows import (
    flatten_observation,
    get_leaf_paths,
    get_row_dtype,
)
from prefworld.envs.gymnasium.reseeding import find_generators, reseed_generators

MAX_EPISODE_STEPS = 200  # in a survey; bounds the cost of a replay
MAX_BRANCH_STEPS = 50  # in a survey, from a restored state
MAX_SURVEY_BYTES = 2**29  # for all distinct observations
MAX_SNAPSHOTS = 2048  # size of the LRU cache of env copies
SNAPSHOT_INTERVAL = 16  # replayed steps between snapshots


@dataclass(frozen=True, eq=False)
class TrajectoryNode:
    """A state of the env, identified by the seed and the actions that lead to it.

    Attributes:
        row: the flattened observation, ``[row_size]``.
        action: the env action taken in ``parent``. In a root node, the seed of the reset.
        parent: the previous state, or None after a reset.
        done: whether the episode terminated or was truncated.
        noise_seed: the seed given to the env's generators before the action, if any.
    """

    row: np.ndarray
    action: Any
    parent: TrajectoryNode | None = None
    done: bool = False
    noise_seed: int | None = None

    def get_parent(self) -> TrajectoryNode:
        """Return the parent of a node that is not a root."""
        assert self.parent is not None
        return self.parent


def is_same_observation(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two rows are equal, up to rounding error in their non-integer entries."""
    if first is second:
        return True
    is_close = np.isclose(first, second, rtol=1e-4, atol=1e-5)
    is_fractional = first % 1 + second % 1 != 0
    return bool(((first == second) | (is_close & is_fractional)).all())


class StateRestorer:
    """Steps an env from any visited state, by replaying the seed and actions that led to it.

    If :meth:`detect_copy_support` succeeds, a replay starts from the nearest snapshot instead: a
    cached deep copy of the env.

    Args:
        make: builds the env.

    Attributes:
        rows: the distinct flattened observations, by their hash.
        step_count: the simulator steps taken so far, including replays.
    """

    def __init__(self, make: Callable[[], gymnasium.Env]) -> None:
        self.env = make()
        space = self.env.observation_space
        self._paths = get_leaf_paths(space)
        self._dtype = get_row_dtype(space)
        if not self._paths:
            raise ValueError(f"observation_space must have a numeric subspace; got {space}")
        self.rows: dict[bytes, np.ndarray] = {}
        self._snapshots: OrderedDict[TrajectoryNode, gymnasium.Env] = OrderedDict()
        self.supports_copy = False
        self.step_count = 0

    def run_survey(self, step_count: int) -> list[TrajectoryNode]:
        """Take ``step_count`` random actions with fixed seeds, and return the node after each.

        The first half runs episodes from resets. The second half branches from states that are
        sampled uniformly over the distinct observations.
        """
        self.env.action_space.seed(0)
        nodes: list[TrajectoryNode] = []
        first_visits: dict[int, TrajectoryNode] = {}  # by the id of the row
        while len(nodes) < step_count:
            if 2 * len(nodes) < step_count or not first_visits:
                node = self.reset(seed=len(nodes))
                max_steps = MAX_EPISODE_STEPS
            else:
                node = Random(len(nodes)).choice(list(first_visits.values()))
                max_steps = MAX_BRANCH_STEPS
                self._restore_state(node)
            for _ in range(min(max_steps, step_count - len(nodes))):
                node = self._step_env(self.env, node, self.env.action_space.sample())
                nodes.append(node)
                if len(self.rows) * node.row.nbytes > MAX_SURVEY_BYTES:
                    raise ValueError(
                        f"the distinct observations exceed {MAX_SURVEY_BYTES >> 20} MiB: lower "
                        f"env.survey from {step_count}, or reduce the observation size"
                    )
                if node.done:
                    break
                first_visits.setdefault(id(node.row), node)
        return nodes

    def detect_copy_support(self, nodes: list[TrajectoryNode]) -> None:
        """Enable snapshots if deep copies reproduce ``nodes``, consecutive steps from a reset.

        A deep copy of many envs loses state, or shares it with the original.
        """
        try:
            for node in nodes:
                parent = node.get_parent()
                if parent.parent is None:
                    self.reset(seed=parent.action)
                    env = self.env
                original = env
                env = copy.deepcopy(original)
                original.step(copy.copy(node.action))  # must not affect the copy
                if not np.array_equal(self._step_env(env, parent, node.action).row, node.row):
                    return
        except Exception:  # copying an arbitrary env can raise any exception
            return
        self.supports_copy = True

    def has_random_steps(self, nodes: list[TrajectoryNode]) -> bool:
        """Return whether reseeding the env changes ``nodes``, consecutive steps from a reset."""
        if next(find_generators(self.env), None) is None:
            return False
        for index, node in enumerate(nodes):
            parent = node.get_parent()
            if parent.parent is None:
                self.reset(seed=parent.action)
                reseed_generators(self.env, index)
            replayed = self._step_env(self.env, parent, node.action)
            if not is_same_observation(replayed.row, node.row):
                return True
        return False

    def reset(self, seed: int) -> TrajectoryNode:
        """Reset the env with ``seed``, and return the root node."""
        observation, _ = self.env.reset(seed=seed)
        return TrajectoryNode(self._intern_row(observation), seed)

    def step(
        self, node: TrajectoryNode, action: Any, noise_seed: int | None = None
    ) -> TrajectoryNode:
        """Restore a state, take one step, and return the resulting node.

        Args:
            node: the state to step from.
            action: an element of the env's action space.
            noise_seed: reseeds the env's generators before the step, to sample another outcome.
        """
        with warnings.catch_warnings(action="ignore"):  # a segment may continue after done
            if noise_seed is None and node in self._snapshots:
                env = self._snapshots.pop(node)
            else:
                if noise_seed is not None and self.supports_copy and node not in self._snapshots:
                    self._store_snapshot(node, self._restore_state(node))  # for later samples
                env = self._restore_state(node)
            child = self._step_env(env, node, action, noise_seed)
        if self.supports_copy:
            self._store_snapshot(child, env)
        return child

    def _intern_row(self, observation: Any) -> np.ndarray:
        """Flatten ``observation``. Equal observations share one array, since images are large."""
        row = flatten_observation(observation, self._paths, dtype=self._dtype)
        return self.rows.setdefault(hashlib.sha1(row.data).digest(), row)

    def _step_env(
        self, env: gymnasium.Env, node: TrajectoryNode, action: Any, noise_seed: int | None = None
    ) -> TrajectoryNode:
        """Step ``env``, which must be in the state of ``node``."""
        self.step_count += 1
        if noise_seed is not None:
            reseed_generators(env, noise_seed)
        observation, _, terminated, truncated, _ = env.step(copy.copy(action))
        done = bool(terminated or truncated)
        return TrajectoryNode(self._intern_row(observation), action, node, done, noise_seed)

    def _store_snapshot(self, node: TrajectoryNode, env: gymnasium.Env) -> None:
        self._snapshots[node] = env
        if len(self._snapshots) > MAX_SNAPSHOTS:
            self._snapshots.popitem(last=False)

    def _restore_state(self, target: TrajectoryNode) -> gymnasium.Env:
        """Return an env in the state of ``target``: a copy if supported, or else ``self.env``."""
        node = target
        path = []
        while node.parent is not None and node not in self._snapshots:
            path.append(node)
            node = node.parent
        if node in self._snapshots:
            self._snapshots.move_to_end(node)
            env = self._snapshots[node]
        else:
            node = self.reset(seed=node.action)
            env = self.env
        if self.supports_copy:
            env = copy.deepcopy(env)
        for replayed_count, recorded in enumerate(reversed(path), 1):
            node = self._step_env(env, node, recorded.action, recorded.noise_seed)
            if self.supports_copy and replayed_count % SNAPSHOT_INTERVAL == 0:
                self._store_snapshot(recorded, copy.deepcopy(env))
        if not is_same_observation(node.row, target.row):
            raise ValueError(
                f"replaying {len(path)} actions did not reproduce the episode: a simulated teacher "
                "needs an env whose randomness depends only on the seed passed to reset"
            )
        return env
