"""Rendering of observations with a Gymnasium env's own renderer."""

import atexit
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import gymnasium
import numpy as np
from PIL import Image
from torch import Tensor

from prefworld.envs.default_rendering import draw_message
from prefworld.envs.gymnasium.observation_codec import ObservationCodec
from prefworld.envs.gymnasium.outcome_sets import to_key
from prefworld.envs.gymnasium.reenactment import enable_rendering, render_frame
from prefworld.envs.gymnasium.state_restorer import StateRestorer, TrajectoryNode

POSABLE_PACKAGES = ("gymnasium.envs.classic_control.", "gymnasium.envs.mujoco.")
CALIBRATION_STEPS = 200
MAX_RELATIVE_ERROR = 0.1  # of a state variable's standard deviation
COMPARED_OBSERVATION_COUNT = 16
UNSURVEYED_MESSAGE = "No picture of this one.\nIt may still be possible."

type Renderer = Callable[[Tensor], Image.Image]
type Decoder = Callable[[np.ndarray], Any]


def make_scene_renderer(
    make_env: Callable[[], gymnasium.Env], codec: ObservationCodec, nodes: Sequence[TrajectoryNode]
) -> Renderer | None:
    """Return a function that renders an observation, or None if that determines no picture.

    Any thread may call the function: it renders on a thread of its own, as OpenGL requires.

    Args:
        make_env: builds the env that renders.
        codec: converts the env's observations to those of the model.
        nodes: the steps of the survey.
    """
    executor = ThreadPoolExecutor(1)
    try:
        render = executor.submit(_build_renderer, make_env, codec, nodes).result()
    except Exception as error:  # each renderer and OpenGL backend raises a different type
        hint = " Try MUJOCO_GL=egl or osmesa." if "mujoco" in sys.modules else ""
        print(f"The env cannot render. {type(error).__name__}: {error}.{hint}", file=sys.stderr)
        return None
    if render is None:
        return None
    return lambda observation: executor.submit(render, observation).result()


def _build_renderer(
    make_env: Callable[[], gymnasium.Env], codec: ObservationCodec, nodes: Sequence[TrajectoryNode]
) -> Renderer | None:
    restorer = StateRestorer(make_env)
    if "rgb_array" not in restorer.env.metadata.get("render_modes", ()):
        return None
    enable_rendering(restorer.env)
    if codec.box is None:
        visits = VisitRenderer(restorer, codec, nodes)
        return visits.render_observation if visits.is_determined_by_observation() else None
    if codec.codes is None and type(restorer.env.unwrapped).__module__.startswith(POSABLE_PACKAGES):
        poses = PoseRenderer(restorer)
        return poses.render_observation if poses.is_determined_by_observation() else None
    return None


class VisitRenderer:
    """Renders a discrete observation by replaying the survey's first visit to it.

    Args:
        restorer: holds an env that only this object uses.
        codec: converts the env's observations to those of the model.
        nodes: the steps of the survey.
    """

    def __init__(
        self, restorer: StateRestorer, codec: ObservationCodec, nodes: Sequence[TrajectoryNode]
    ) -> None:
        self.restorer = restorer
        visits_by_row: dict[int, list[TrajectoryNode]] = defaultdict(list)
        for node in dict.fromkeys(end for step in nodes for end in (step.get_parent(), step)):
            visits_by_row[id(node.row)].append(node)
        self.visits = {
            to_key(codec.encode_row(visits[0].row)): visits for visits in visits_by_row.values()
        }
        self.image_size = self._render_visit(nodes[0]).size

    def is_determined_by_observation(self) -> bool:
        """Return whether the first and the last visit to an observation look the same."""
        revisited = [visits for visits in self.visits.values() if len(visits) > 1]
        return all(
            self._render_visit(visits[0]) == self._render_visit(visits[-1])
            for visits in revisited[:COMPARED_OBSERVATION_COUNT]
        )

    def render_observation(self, observation: Tensor) -> Image.Image:
        """Render a model's unbatched ``observation``, or a message if it was not surveyed."""
        if visits := self.visits.get(to_key(observation)):
            return self._render_visit(visits[0])
        return draw_message(UNSURVEYED_MESSAGE, self.image_size)

    def _render_visit(self, node: TrajectoryNode) -> Image.Image:
        if node.parent is None:
            self.restorer.reset(seed=node.action)
        else:
            self.restorer.step(node.parent, node.action)
        simulator: Any = self.restorer.env.unwrapped
        if hasattr(simulator, "lastaction"):  # Gymnasium's grid worlds turn the player to face it
            simulator.lastaction = None
        return render_frame(self.restorer.env)


class PoseRenderer:
    """Renders any vector of a classic control or MuJoCo env, by setting the simulator's state.

    Random steps reveal which features hold each state variable, so that no layout is assumed.

    Args:
        restorer: holds an env that only this object uses.
    """

    def __init__(self, restorer: StateRestorer) -> None:
        self.env = env = restorer.env
        self.simulator: Any = env.unwrapped
        self.is_mujoco = hasattr(self.simulator, "mujoco_renderer")
        env.action_space.seed(0)
        observations, states = [], []
        for step_index in range(CALIBRATION_STEPS):
            if step_index % 5 == 0:
                env.reset(seed=step_index)
            observations.append(env.step(env.action_space.sample())[0])
            states.append(self._get_state())
        rows = np.stack(observations).reshape(CALIBRATION_STEPS, -1)
        self.decoders = [_fit_decoder(rows, values) for values in np.stack(states).T]
        env.reset(seed=0)
        self.initial_state = self._get_state()
        render_frame(env)  # raises if there is no display backend
        if self.is_mujoco:  # freeing its OpenGL context during interpreter shutdown prints errors
            atexit.register(setattr, self.simulator, "mujoco_renderer", None)

    def is_determined_by_observation(self) -> bool:
        """Return whether all state variables are observed, except a robot's horizontal position."""
        return None not in self.decoders[2 if self.is_mujoco else 0 :]

    def render_observation(self, observation: Tensor) -> Image.Image:
        """Render ``observation``, ``[features]``, which may be an invalid state."""
        row = observation.double().nan_to_num().clamp(-1e3, 1e3).numpy().ravel()
        state = self.initial_state.copy()
        for index, decode in enumerate(self.decoders):
            if decode is not None:
                state[index] = decode(row)
        if self.is_mujoco:
            self.simulator.set_state(state, np.zeros(self.simulator.model.nv))
        else:
            self.simulator.state = state
        return render_frame(self.env)

    def _get_state(self) -> np.ndarray:
        state = self.simulator.data.qpos if self.is_mujoco else self.simulator.state
        return np.array(state, dtype=np.float64)


def _fit_decoder(rows: np.ndarray, values: np.ndarray) -> Decoder | None:
    """Return a function from a row to a state variable, or None if the rows do not hold it.

    The variable may be a feature plus a constant, or an angle whose sine and cosine are features.

    Args:
        rows: observations, ``[N, features]``.
        values: the variable in each of them, ``[N]``.
    """
    if np.ptp(values) < 1e-6:
        return lambda _: values[0]
    offsets = values[:, None] - rows
    offset_errors = offsets.std(0)
    sine_errors = (np.sin(values)[:, None] - rows).std(0)
    cosine_errors = abs(np.cos(values)[:, None] - rows).max(0)
    # A small angle is close to its sine, so the better fit decides.
    if sine_errors.min() < offset_errors.min() and cosine_errors.min() < 1e-4:
        sine_column, cosine_column = sine_errors.argmin(), cosine_errors.argmin()
        return lambda row: np.arctan2(row[sine_column], row[cosine_column])
    if offset_errors.min() <= MAX_RELATIVE_ERROR * values.std():
        column = offset_errors.argmin()
        offset = np.median(offsets[:, column])
        return lambda row: row[column] + offset
    return None
