"""Gymnasium's MountainCar and Acrobot, which can step from any state."""

import math
from abc import abstractmethod

import gymnasium
import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn import functional as F
from torchrl.data import Bounded

from prefworld.envs.markov import MarkovEnv

_BACKGROUND_COLOUR = "#efe7d6"
_LINE_COLOUR = "#39404f"
_BODY_COLOUR = "#2471d6"
_ARROW_COLOUR = "#d6453d"
_CANVAS_SIZE = 800  # pixels, before downsampling by 2 for antialiasing


class _ClassicControlEnv(MarkovEnv):
    """Resets uniformly within the observation bounds, as in the RENEW paper's experiments."""

    walk_length = 0
    gymnasium_id: str

    def __init__(self, *, seed: int = 0) -> None:
        simulator = gymnasium.make(self.gymnasium_id).unwrapped
        box = simulator.observation_space
        assert isinstance(box, gymnasium.spaces.Box)
        super().__init__(Bounded(torch.tensor(box.low), torch.tensor(box.high)), seed=seed)
        self.simulator = simulator

    @abstractmethod
    def _to_simulator_state(self, observation: np.ndarray) -> np.ndarray:
        """Convert one observation to the simulator's internal state."""

    def initial_states(self, count: int) -> Tensor:
        box = self.observation_spec["observation"]
        return box.low.lerp(box.high, torch.rand(count, *box.shape, generator=self.generator))

    def transition(self, observation: Tensor, action: Tensor) -> Tensor:
        rows = observation.reshape(-1, observation.shape[-1]).cpu().double().numpy()
        outcomes = np.empty_like(rows)
        for index, action_index in enumerate(action.flatten().tolist()):
            self.simulator.state = self._to_simulator_state(rows[index])  # type: ignore[attr-defined]
            outcomes[index] = self.simulator.step(action_index)[0]
        return torch.from_numpy(outcomes).reshape(observation.shape).to(observation)


class MountainCarEnv(_ClassicControlEnv):
    """Gymnasium's MountainCar. An observation is the car's position and velocity, ``[2]``.

    Args:
        seed: seeds the sampling of states and actions.
    """

    gymnasium_id = "MountainCar-v0"
    action_names = ("push left", "coast", "push right")
    about = (
        "A car with a weak engine rolls in a valley, and the red arrow shows its speed. Only "
        "slopes change that speed, and slowly, but the wall on the left stops the car dead, arrow "
        "and all. The post on the right holds the car, and leaves its arrow as it is."
    )

    def _to_simulator_state(self, observation: np.ndarray) -> np.ndarray:
        return observation

    def landmarks(self, observation: Tensor) -> Tensor:
        """Return the car's position, clamped to the image, and the tip of its velocity arrow."""
        car = _project_onto_hill(observation[..., 0].clamp(-1.3, 0.7))
        tip = F.pad(_CANVAS_SIZE / 2 + 2200 * observation[..., 1:], (0, 1), value=100)
        return torch.stack([car, tip], -2) / _CANVAS_SIZE

    def draw(self, observation: Tensor) -> Image.Image:
        (x, y), (tip, _) = (_CANVAS_SIZE * self.landmarks(observation.cpu())).tolist()
        image = Image.new("RGB", (_CANVAS_SIZE, _CANVAS_SIZE), _BACKGROUND_COLOUR)
        canvas = ImageDraw.Draw(image)
        hill = list(map(tuple, _project_onto_hill(torch.linspace(-1.4, 0.8, 80)).tolist()))
        canvas.rectangle((0, 200, 18, 800), fill=_LINE_COLOUR)
        canvas.rectangle((782, 270, 790, 800), fill=_LINE_COLOUR)
        canvas.polygon([(0, 800), *hill, (800, 800)], fill="#566073")
        y -= 32
        canvas.rounded_rectangle((x - 42, y - 26, x + 42, y + 14), 14, fill=_BODY_COLOUR)
        for wheel_x in (x - 24, x + 24):
            canvas.ellipse((wheel_x - 13, y + 4, wheel_x + 13, y + 30), fill=_LINE_COLOUR)
        centre_x = _CANVAS_SIZE / 2  # the arrow starts here, so that it is never clipped
        canvas.line((centre_x, 70, centre_x, 130), fill=_LINE_COLOUR, width=3)
        _draw_arrow(canvas, (centre_x, 100), (tip, 100))
        return image.reduce(2)


class AcrobotEnv(_ClassicControlEnv):
    """Gymnasium's Acrobot.

    An observation, ``[6]``, is the cosine and sine of each joint, then both angular velocities.

    Args:
        seed: seeds the sampling of states and actions.
    """

    gymnasium_id = "Acrobot-v1"
    action_names = ("torque −1", "no torque", "torque +1")
    human_incompatibility = (
        "one step can swing a link through most of a turn, and nobody can tell a right swing from "
        "a wrong one by eye"
    )

    def _to_simulator_state(self, observation: np.ndarray) -> np.ndarray:
        return np.concatenate([np.arctan2(observation[1:4:2], observation[:4:2]), observation[4:]])

    def landmarks(self, observation: Tensor) -> Tensor:
        """Return the ends of both links, then the tips of their velocity arrows."""
        angles = observation[..., 1:4:2].atan2(observation[..., :4:2]).cumsum(-1)
        link_direction = torch.stack([angles.sin(), angles.cos()], -1)
        tangent = torch.stack([angles.cos(), -angles.sin()], -1)
        ends = _CANVAS_SIZE / 2 + 160 * link_direction.cumsum(-2)
        return torch.cat([ends, ends + 6 * observation[..., 4:, None] * tangent], -2) / _CANVAS_SIZE

    def draw(self, observation: Tensor) -> Image.Image:
        first_angle, second_angle, *speeds = self._to_simulator_state(
            observation.cpu().numpy()
        ).tolist()
        points = list(map(tuple, (_CANVAS_SIZE * self.landmarks(observation.cpu())).tolist()))
        image = Image.new("RGB", (_CANVAS_SIZE, _CANVAS_SIZE), _BACKGROUND_COLOUR)
        canvas = ImageDraw.Draw(image)
        x = y = _CANVAS_SIZE / 2
        for end, tip in zip(points[:2], points[2:], strict=True):
            canvas.line((x, y, *end), fill=_BODY_COLOUR, width=26)
            canvas.ellipse((x - 18, y - 18, x + 18, y + 18), fill=_LINE_COLOUR)
            x, y = end
            _draw_arrow(canvas, end, tip)
        angles = f"angles {math.degrees(first_angle):+.0f}°, {math.degrees(second_angle):+.0f}°"
        caption = f"{angles}\nspeeds {speeds[0]:+.1f}, {speeds[1]:+.1f}"
        canvas.text((24, 20), caption, _LINE_COLOUR, font_size=40)
        return image.reduce(2)


def _project_onto_hill(position: Tensor) -> Tensor:
    """Convert car positions, ``[*batch]``, to canvas pixels, ``[*batch, 2]``."""
    return torch.stack([60 + (position + 1.2) / 1.8 * 680, 520 - 190 * (3 * position).sin()], -1)


def _draw_arrow(
    canvas: ImageDraw.ImageDraw, start: tuple[float, float], end: tuple[float, float]
) -> None:
    """Draw a velocity arrow, since a single frame does not show motion."""
    heading = math.atan2(end[1] - start[1], end[0] - start[0])
    head_points = [
        (end[0] - 22 * math.cos(heading + angle), end[1] - 22 * math.sin(heading + angle))
        for angle in (-0.5, 0.5)
    ]
    canvas.line((start, end), fill=_ARROW_COLOUR, width=7)
    canvas.line((head_points[0], end, head_points[1]), fill=_ARROW_COLOUR, width=7, joint="curve")
