"""The view protocol, and the view that renders a world model's predicted outcomes."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol, Self

import torch
from PIL import Image, ImageDraw
from tensordict import TensorDictBase
from torch import Tensor

from prefworld.envs import MarkovEnv
from prefworld.envs.default_rendering import stack_vertically
from prefworld.modules.rollouts import HISTORY, decode_segments, get_history

CHANGED_CELL_COLOUR = "#f0a000"
DIFFERING_CELL_COLOUR = "#c2188c"
SEPARATE_STARTS_LEGEND = "Each has its own start, so judge each by itself."
GRID_LEGEND = (
    "A thin orange frame marks a cell that changed, and a thick pink one where 1 and 2 differ."
)
NUMBERS_ONLY_WARNING = (
    "This env has no picture of an observation, so the labeller will see only its numbers. "
    "To show a picture, set human.draw=package.module.function."
)
MIN_MOTION_FRAMES = 5  # a shorter vector segment gets interpolated frames
FINAL_FRAME_REPEATS = 8  # holds the end of a looping clip on screen


class RenderedFrames(NamedTuple):
    """A view's rendering of a pair.

    Attributes:
        sides: the frames of each of the two segments.
        start: the image of their start state, if they share one.
        caption: the text above ``start``.
        legend: the text below the pair.
        frame_seconds: the duration of each frame.
        grid_top: the fraction of a grid's image that is above its cells. 1 if it shows no cells.
    """

    sides: Sequence[Sequence[Image.Image]]
    start: Image.Image | None = None
    caption: str = ""
    legend: str = ""
    frame_seconds: float = 0.08
    grid_top: float = 0.0


def draw_caption(frame: Image.Image, text: str, top: int = 4) -> None:
    """Draw ``text`` at the left edge of ``frame``, ``top`` pixels down, in place."""
    canvas = ImageDraw.Draw(frame)
    canvas.text((6, top), text, "white", font_size=18, stroke_width=2, stroke_fill="black")


class View(Protocol):
    """Renders a pair's segments, ``[2, T]``. ``question`` is the page's heading."""

    question: ClassVar[str]

    def __call__(self, segments: TensorDictBase) -> RenderedFrames: ...


@dataclass(frozen=True)
class Outcomes:
    """Renders a start state and two predicted outcomes, for feasibility labels.

    Grids have their changed cells outlined, and vectors are animated.

    Args:
        draw: renders one observation as an image. A grid must fill the whole image.
        action_names: the display name of each discrete action.
        about: a description of the environment and its actions, for the labeller.
        tile_names: the display name of each tile code. If given, ``draw`` must accept a 1×1 grid.
        between: interpolates vector observations: ``between(start, end, fraction)``.
        draw_scene: renders one observation as a picture that need not align with a grid. It
            replaces ``draw``, except that a grid of several cells is shown below it.
    """

    question: ClassVar[str] = "Which could really happen?"
    draw: Callable[[Tensor], Image.Image]
    action_names: Sequence[str] = ()
    about: str = ""
    tile_names: Sequence[str] = ()
    between: Callable[[Tensor, Tensor, Tensor], Tensor] = torch.lerp
    draw_scene: Callable[[Tensor], Image.Image] | None = None

    @classmethod
    def for_env(cls, env: MarkovEnv, draw: Callable[[Tensor], Image.Image] | None = None) -> Self:
        """Build the view from the names and renderer of ``env``. ``draw`` replaces the renderer.

        It prints a warning if it can show only numbers.
        """
        if draw:
            return cls(env.with_renderer(draw), env.action_names, env.about, between=env.between)
        draw_scene = env.make_scene_renderer() if env.draws_numbers else None
        if env.draws_numbers and draw_scene is None:
            print(NUMBERS_ONLY_WARNING, file=sys.stderr)
        return cls(env.draw, env.action_names, env.about, env.tile_names, env.between, draw_scene)

    def render_tiles(self) -> dict[str, Image.Image]:
        """Render a thumbnail of each tile, by name."""
        return {
            name: self.draw(torch.tensor([[code]])).resize((48, 48))
            for code, name in enumerate(self.tile_names)
        }

    def __call__(self, segments: TensorDictBase) -> RenderedFrames:
        segments = decode_segments(segments)
        if "mask" in segments:
            segments = segments[:, : int(segments["mask"].sum(1).max())]
        states, next_states = segments["observation"], segments["next", "observation"]
        action_texts = [self._format_actions(actions) for actions in segments["action"]]
        start = self._render_state(states[0, 0]) if states[0, 0].equal(states[1, 0]) else None
        sides, legend, frame_seconds = self._render_sides(states, next_states)
        grid_top = self._measure_grid_top(next_states[0, 0])
        if start is None:
            caption, legend = "", SEPARATE_STARTS_LEGEND
        elif action_texts[0] == action_texts[1]:
            caption = f"Action: {action_texts[0]}"
        else:
            caption = "Each took its own actions"
            for frames, action_text in zip(sides, action_texts, strict=True):
                for frame in frames:
                    draw_caption(frame, action_text)
        sides = [
            self._render_history(steps[0]) + frames
            for steps, frames in zip(segments.unbind(0), sides, strict=True)
        ]
        return RenderedFrames(sides, start, caption, legend, frame_seconds, grid_top)

    def name(self, action: Tensor) -> str:
        """Format one ``action`` for display."""
        if action.is_floating_point():
            components = ", ".join(f"{value:.3g}" for value in action.flatten().tolist())
            return f"({components})"
        if self.action_names:
            return self.action_names[int(action)]
        return str(action.tolist())

    def _format_actions(self, actions: Tensor) -> str:
        names = [self.name(action) for action in actions]
        if len(names) > 1 and len(set(names)) == 1:
            return f"{names[0]}, held"
        return ", ".join(names)

    def _shows_cells(self, state: Tensor) -> bool:
        is_grid = state.ndim == 2 and not state.is_floating_point()
        return is_grid and (self.draw_scene is None or state.numel() > 1)

    def _render_state(self, state: Tensor) -> Image.Image:
        if self._shows_cells(state):
            return self._add_scene(state, self.draw(state))
        return (self.draw_scene or self.draw)(state)

    def _add_scene(self, grid: Tensor, image: Image.Image) -> Image.Image:
        """Return ``image``, which shows ``grid``, below any scene that is scaled to its width."""
        if self.draw_scene is None:
            return image
        scene = self.draw_scene(grid)
        scene_height = round(scene.height * image.width / scene.width)
        return stack_vertically(scene.resize((image.width, scene_height)), image)

    def _measure_grid_top(self, state: Tensor) -> float:
        if not self._shows_cells(state):
            return 1.0
        if self.draw_scene is None:
            return 0.0
        return 1 - self.draw(state).height / self._render_state(state).height

    def _render_sides(
        self, states: Tensor, next_states: Tensor
    ) -> tuple[list[list[Image.Image]], str, float]:
        """Return the frames of each segment, the legend, and the seconds per frame."""
        segments = zip(states, next_states, strict=True)
        if next_states.is_floating_point():
            return [self._render_motion(*segment) for segment in segments], "", 0.1
        if not self._shows_cells(next_states[0, 0]):  # decoded images, for example
            return [[self._render_state(state) for state in side] for side in next_states], "", 0.7
        differing = next_states[0] != next_states[1]
        sides = [
            [self._render_grid(*step) for step in zip(*segment, differing, strict=True)]
            for segment in segments
        ]
        return sides, GRID_LEGEND, 0.7

    def _render_history(self, step: TensorDictBase) -> list[Image.Image]:
        """Render the true steps before ``step``, captioned with their actions, then its state."""
        if HISTORY not in step:
            return []
        frames = []
        for past_step in get_history(step).unbind(0):
            if past_step.get("mask", True):
                frame = self._render_state(past_step["observation"]).convert("RGB")
                draw_caption(frame, f"Earlier: {self.name(past_step['action'])}")
                frames.append(frame)
        if frames:
            frames.append(self._render_state(step["observation"]))
        return frames

    def _render_motion(self, states: Tensor, next_states: Tensor) -> list[Image.Image]:
        frames_per_step = math.ceil(MIN_MOTION_FRAMES / len(next_states))
        fractions = torch.linspace(0, 1, frames_per_step + 1)[1:]
        frames = [self._render_state(states[0])]
        for state, next_state in zip(states, next_states, strict=True):
            for fraction in fractions:
                frames.append(self._render_state(self.between(state, next_state, fraction)))
        return frames + [frames[-1]] * FINAL_FRAME_REPEATS

    def _render_grid(self, grid: Tensor, next_grid: Tensor, differing: Tensor) -> Image.Image:
        """Render ``next_grid``, and outline its changed cells and the ``differing`` ones."""
        image = self.draw(next_grid).convert("RGB")
        canvas = ImageDraw.Draw(image)
        row_count, column_count = next_grid.shape
        cell_width, cell_height = image.width / column_count, image.height / row_count
        outlines = (
            (next_grid != grid, CHANGED_CELL_COLOUR, 2),
            (differing, DIFFERING_CELL_COLOUR, 5),
        )
        for cell_mask, colour, thickness in outlines:
            for row, column in cell_mask.nonzero().tolist():
                left, top = column * cell_width, row * cell_height
                box = (left - 1, top - 1, left + cell_width, top + cell_height)
                canvas.rectangle(box, outline=colour, width=thickness)
        return self._add_scene(next_grid, image)
