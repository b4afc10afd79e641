"""Views that render an agent's behaviour as video clips."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from PIL import Image
from tensordict import TensorDictBase

from prefworld.envs import Reenactment
from prefworld.teachers.web.views import FINAL_FRAME_REPEATS, RenderedFrames, draw_caption

CLIP_LEGEND = (
    "Prefer the clip that spends more of its time with the task done, or nearer to done: "
    "“is already done” beats “does it”, which beats “does nothing”."
)
MAX_EPISODE_FRAMES = 50


@dataclass(frozen=True)
class Clips:
    """Renders a pair as two looping clips. A clip that ends in a terminal state gets a caption.

    Args:
        draw: renders one step, including its ``"privileged"`` entries, as an image.
    """

    question: ClassVar[str] = "Which does the task better?"
    draw: Callable[[TensorDictBase], Image.Image]

    def __call__(self, segments: TensorDictBase) -> RenderedFrames:
        sides = [self._render_clip(_drop_padding(steps), stride=1) for steps in segments.unbind(0)]
        return RenderedFrames(sides, legend=CLIP_LEGEND)

    def render_episode(self, episode: TensorDictBase) -> list[Image.Image]:
        """Render ``episode``, ``[T]``, subsampled to at most 50 steps."""
        return self._render_clip(episode, stride=math.ceil(len(episode) / MAX_EPISODE_FRAMES))

    def render_steps(self, steps: TensorDictBase, indices: range) -> list[Image.Image]:
        """Render the elements of ``steps``, ``[T]``, at ``indices``."""
        return [self.draw(steps[index]) for index in indices]

    def _render_clip(self, steps: TensorDictBase, stride: int) -> list[Image.Image]:
        first_index = (len(steps) - 1) % stride  # so that the last step is included
        frames = self.render_steps(steps, range(first_index, len(steps), stride))
        terminated = steps.get(("next", "terminated"), None)
        if terminated is not None and terminated[-1]:
            final_frame = frames[-1].convert("RGB")
            draw_caption(final_frame, "The episode ends")
            frames += [final_frame] * FINAL_FRAME_REPEATS
        return frames


@dataclass(frozen=True)
class ReenactedClips(Clips):
    """Renders clips with the env's own renderer, by replaying each episode from its seed.

    Steps need ``GymnasiumBatch(report_seeds=True)``, and pairs ``PairSelector(histories=True)``.

    Args:
        draw: replays and renders the episodes.
    """

    draw: Reenactment  # type: ignore[assignment]

    def __call__(self, segments: TensorDictBase) -> RenderedFrames:
        if "history" not in segments:
            raise ValueError('segments have no "history": use PairSelector(histories=True)')
        return super().__call__(segments)

    def render_steps(self, steps: TensorDictBase, indices: range) -> list[Image.Image]:
        actions = steps["action"]
        if "history" in steps:
            actions = steps["history", "action"][0, steps["history", "mask"][0]]
        offset = len(actions) - len(steps)
        seed = int(steps["privileged", "seed"][0])
        final_observation = steps["next", "observation"][-1]
        return self.draw(seed, actions, final_observation, [offset + index for index in indices])


def _drop_padding(steps: TensorDictBase) -> TensorDictBase:
    return steps[steps["mask"]] if "mask" in steps else steps
