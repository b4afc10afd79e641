"""The true dynamics of any Gymnasium env, as a :class:`MarkovEnv`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from PIL import Image
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import Composite

from prefworld.envs.gymnasium.actions import get_action_names, get_action_values, make_action_spec
from prefworld.envs.gymnasium.catalog import get_env_description
from prefworld.envs.gymnasium.observation_codec import ObservationCodec
from prefworld.envs.gymnasium.observation_rendering import (
    render_observation,
    render_with_function,
    render_with_speeds,
)
from prefworld.envs.gymnasium.outcome_sets import OutcomeSets, to_key
from prefworld.envs.gymnasium.scenes import make_scene_renderer
from prefworld.envs.gymnasium.state_restorer import StateRestorer
from prefworld.envs.gymnasium.tile_codes import MAX_DISPLAYED_VALUES
from prefworld.envs.gymnasium.torchrl_adapter import EnvFactory, make_gymnasium_env
from prefworld.envs.markov import MarkovEnv, find_nearest, make_transitions
from prefworld.envs.tasks import get_env_factory
from prefworld.modules.code_table import CodeTable

MIN_VALIDATION_STEPS = (
    1024  # the minimum number of validation transitions, and the maximum in a stochastic env
)
HELD_OUT_INTERVAL = 5  # one in this many observations is held out
COPY_TEST_STEPS = 400


class GymnasiumWorld(MarkovEnv):
    """Surveys an env with random actions, and can then step from any visited observation.

    Integers are encoded as a grid of tile codes, and floats as a vector. An observation with both
    is the vector followed by the flattened grid. Start states and held-out states are sampled
    uniformly over the distinct observations, so that rarely visited ones are not underrepresented.
    An env with a single ``Discrete`` observation is tabular, and holds out no state.

    Args:
        task: a Gymnasium id, ``"module:Id-v0"``, ``"call:module.function"``, or a function that
            builds a Gymnasium or TorchRL env.
        survey: the number of random steps. They do not depend on ``seed``.
        seed: seeds the held-out split and all sampling.

    Attributes:
        codes: the tokeniser of the integers in an observation, or None if there are none.
        is_bounded: whether the observation space bounds all of its floats.
        row_shape: the shape of a flattened observation before encoding, ``[row_size]``.
        states: the distinct surveyed observations that are not held out, ``[N, ...]``.
        world: the env's name, which is stored with its labels.

    >>> GymnasiumWorld("FrozenLake-v1", survey=500).stochastic
    True
    """

    def __init__(self, task: EnvFactory, *, survey: int = 20_000, seed: int = 0) -> None:
        restorer = StateRestorer(partial(_make_env, task))
        env = restorer.env
        action_spec = make_action_spec(env.action_space)
        nodes = restorer.run_survey(survey)
        codec = ObservationCodec(env.observation_space, np.stack(list(restorer.rows.values())))
        super().__init__(codec.make_spec(), seed=seed)
        self.task = task
        self.survey = survey
        self.world = str(getattr(task, "__name__", task)).rpartition(":")[2]
        self.action_spec = action_spec
        self.action_values = get_action_values(env.action_space)
        description = get_env_description(task)
        self.action_names = description.action_names or get_action_names(env)
        self.about = f"{self.world}. {description.rules}".strip()
        if self.action_names:
            self.about += f" The actions are: {', '.join(self.action_names)}."
        self.draws_numbers = codec.codes is None or codec.codes.image_indices is None
        self.codes = codec.codes
        self.is_bounded = codec.is_bounded
        self.row_shape = codec.row_shape
        self._codec = codec
        self._restorer = restorer
        self._survey_nodes = nodes
        self._survey_step_count = restorer.step_count  # including replays

        self._outcome_sets = OutcomeSets(restorer, nodes, codec.encode_row)
        self.stochastic = self._outcome_sets.stochastic
        # Multi-step segments of vectors, and repeated sampling, are slow without snapshots.
        if codec.box is not None or self.stochastic:
            restorer.detect_copy_support(nodes[: min(COPY_TEST_STEPS, survey // 2)])

        first_transitions = self._outcome_sets.first_transitions.values()
        states, actions, outcomes = map(torch.stack, zip(*first_transitions, strict=True))
        if len(states) < 2:
            raise ValueError(
                f"env.survey={survey} random steps visited only 1 distinct observation; "
                "at least 2 are needed"
            )
        is_held_out = torch.randperm(len(states), generator=self.generator) % HELD_OUT_INTERVAL == 0
        self.states = states if self.is_tabular else states[~is_held_out]
        self._held_out_steps = make_transitions(states, actions, outcomes)[is_held_out]

    @property
    def code_table(self) -> CodeTable | None:  # type: ignore[override]
        return None if self.codes is None else self.codes.table

    def add_tiles(self, table: CodeTable) -> None:
        if self.codes is not None:
            self.codes.add_tiles(table.tiles)
            self._update_observation_spec()

    def _update_observation_spec(self) -> None:
        self.observation_spec = Composite(observation=self._codec.make_spec())

    def encode(self, observation: Any) -> Tensor:
        """Convert ``observation``, as the env returns it, to a model's input.

        Raises a ``ValueError`` if one of its cells has no tile code.
        """
        row = self._codec.flatten_observation(observation)
        encoded = self._codec.encode_row(row)
        if self.codes is not None and not self.is_representable(encoded.unsqueeze(0)):
            tiles = self.codes.find_tiles(row[None])
            _, *values = next(tile for tile in tiles if tile not in self.codes.tiles)
            raise ValueError(
                f"a cell with the values {values[:MAX_DISPLAYED_VALUES]} has no tile code, because "
                f"the survey never observed it: increase env.survey from {self.survey}"
            )
        return encoded

    def decode(self, observation: Tensor) -> Any:
        """Convert a model's unbatched ``observation`` to the form that the env returns."""
        return self._codec.decode_observation(observation)

    def flatten_observations(self, observations: Any) -> np.ndarray:
        """Convert raw ``observations``, whose leaves have a leading axis, to ``[N, row_size]``."""
        return self._codec.flatten_log(observations)

    def encode_observations(self, logged: np.ndarray, *, may_be_encoded: bool) -> np.ndarray:
        """Convert logged observations to a model's inputs, and assign codes to any new tiles.

        Args:
            logged: ``[N, ...]``, either raw or already encoded.
            may_be_encoded: whether to treat ``logged`` as encoded if it is valid in both forms.
        """
        encoded = self._codec.encode_log(logged, may_be_encoded=may_be_encoded)
        if encoded is not logged:
            self._update_observation_spec()
        return encoded

    def is_representable(self, observation: Tensor) -> Tensor:
        return self._codec.is_representable(observation)

    def parts(self, observation: Tensor) -> list[Tensor]:
        return self._codec.split_observation(observation)

    def draw(self, observation: Tensor) -> Image.Image:
        return render_observation(self._codec, observation)

    def with_renderer(self, draw: Callable[[Any], Image.Image]) -> Callable[[Tensor], Image.Image]:
        """Adapt ``draw``, which takes the env's own observations, and append any scalar cells."""
        return partial(render_with_function, self._codec, draw)

    def make_scene_renderer(self) -> Callable[[Tensor], Image.Image] | None:
        """Use the env's own renderer, if an observation determines its picture."""
        render = make_scene_renderer(partial(_make_env, self.task), self._codec, self._survey_nodes)
        speeds = get_env_description(self.task).speeds
        if render is None or self._codec.box is None or not speeds:
            return render
        return partial(render_with_speeds, render, speeds, self._codec.box)

    def landmarks(self, observation: Tensor) -> Tensor:
        """Scale each feature by its range. A changed tile counts as at least a full range."""
        feature_count = self.parts(observation)[0].shape[-1]
        feature_points = super().landmarks(observation)[..., :feature_count, :]
        return torch.cat([feature_points, observation[..., feature_count:, None]], -2)

    def was_surveyed(self, observation: Tensor) -> Tensor:
        """Return whether the survey stepped from each row of ``observation``, ``[N, ...]``."""
        surveyed = self._outcome_sets.first_transitions
        return torch.tensor([to_key(state) in surveyed for state in observation])

    def transition(self, observation: Tensor, action: Tensor) -> Tensor:
        sample_outcome = partial(self._outcome_sets.sample_outcome, generator=self.generator)
        return self._map_over_batch(sample_outcome, observation, action)

    def nearest_outcome(self, observation: Tensor, action: Tensor, imagined: Tensor) -> Tensor:
        return self._map_over_batch(self._find_nearest_outcome, observation, action, imagined)

    def _find_nearest_outcome(self, state: Tensor, action: Tensor, prediction: Tensor) -> Tensor:
        outcomes = self._outcome_sets.find_outcomes(state, action)
        if len(outcomes) > 1 and outcomes.is_floating_point():  # compare normalised features
            return outcomes[find_nearest(self.landmarks(outcomes), self.landmarks(prediction))]
        return outcomes[find_nearest(outcomes, prediction)]

    def _map_over_batch(
        self, function: Callable[..., Tensor], observation: Tensor, action: Tensor, *others: Tensor
    ) -> Tensor:
        """Apply ``function`` to each step. ``others`` have the shape of ``observation``."""
        event_shape = self.observation_spec["observation"].shape
        steps = zip(
            observation.reshape(-1, *event_shape),
            action.reshape(-1, *self.action_spec.shape),
            *(other.reshape(-1, *event_shape) for other in others),
            strict=True,
        )
        return torch.stack([function(*step) for step in steps]).view_as(observation)

    def initial_states(self, count: int) -> Tensor:
        seeds = torch.randint(2**31, (count,), generator=self.generator).tolist()
        roots = map(self._restorer.reset, seeds)
        return torch.stack([self._outcome_sets.register_node(root) for root in roots])

    def sample_typical_states(self, count: int) -> tuple[Tensor, int]:
        indices = torch.randperm(len(self.states), generator=self.generator)[:count]
        return self.states[indices], self._survey_step_count

    def sample_held_out_steps(self, count: int) -> TensorDictBase:
        if self.is_tabular:
            return self.enumerate_steps()
        order = torch.randperm(len(self._held_out_steps), generator=self.generator)
        steps = self._held_out_steps[order]
        if len(steps) < MIN_VALIDATION_STEPS:  # reuse each state with several random actions
            steps = self.sample_random_step(
                steps["observation"][torch.arange(MIN_VALIDATION_STEPS) % len(steps)]
            )
        if self.stochastic:  # scoring one transition takes many samples
            count = min(count, MIN_VALIDATION_STEPS)
        return steps[:count]

    def enumerate_steps(self) -> TensorDictBase:
        """Step each state with each discrete action, or with several random continuous actions."""
        if not self.action_values:
            repeats = math.ceil(MIN_VALIDATION_STEPS / len(self.states))
            return self.sample_random_step(self.states.repeat_interleave(repeats, 0))
        action_count = len(self.action_values)
        states = self.states.repeat_interleave(action_count, 0)
        actions = torch.arange(action_count).repeat(len(self.states))
        return make_transitions(states, actions, self.transition(states, actions))


def _make_env(task: EnvFactory) -> gymnasium.Env:
    make = get_env_factory(task) if isinstance(task, str) else task
    try:
        return make_gymnasium_env(make)
    except gymnasium.error.Error as error:
        raise ValueError(f"unknown env {task!r}. {error}") from error
