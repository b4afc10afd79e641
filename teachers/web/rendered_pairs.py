"""Rendered frames, encoded for the page."""

import io
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from PIL import Image

from prefworld.teachers.web.views import RenderedFrames

EPISODE_IMAGE_NAME = "attempt"


class RenderedPair(NamedTuple):
    """A pair or an episode, ready to serve.

    Attributes:
        metadata: the JSON fields that the page receives.
        images: PNG sprite sheets by name: left, right and start, or ``EPISODE_IMAGE_NAME``.
    """

    metadata: dict[str, Any]
    images: dict[str, bytes]

    def decode_frames(self, name: str) -> list[Image.Image]:
        """Split the sprite sheet called ``name`` into its frames."""
        sheet = Image.open(io.BytesIO(self.images[name]))
        height = sheet.height // self.metadata["frames"][name]
        tops = range(0, sheet.height, height)
        return [sheet.crop((0, top, sheet.width, top + height)) for top in tops]


def encode_frames(frames: Sequence[Image.Image]) -> bytes:
    """Encode ``frames`` as one PNG sprite sheet, stacked from top to bottom."""
    width, height = frames[0].size
    sprite_sheet = Image.new("RGB", (width, height * len(frames)))
    for index, frame in enumerate(frames):
        sprite_sheet.paste(frame, (0, index * height))
    buffer = io.BytesIO()
    sprite_sheet.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def encode_pair(
    query_id: int, rendered: RenderedFrames, left_side: int, grid_shape: Sequence[int] | None
) -> RenderedPair:
    """Encode a view's output for the page.

    Args:
        query_id: the query's id in the database.
        rendered: the frames of both segments.
        left_side: the index of the segment to show on the left.
        grid_shape: the rows and columns of an outcome that is one grid, or ``None``.
    """
    clips = {"left": rendered.sides[left_side], "right": rendered.sides[1 - left_side]}
    for frames in clips.values():
        if not any(frame.convert("RGB").getbbox() for frame in frames):
            raise ValueError("a clip is all black; for MuJoCo, check MUJOCO_GL")
    if rendered.start is not None:
        clips["start"] = [rendered.start]
    metadata = {
        "id": query_id,
        "frames": {name: len(frames) for name, frames in clips.items()},
        "frame_seconds": rendered.frame_seconds,
        "caption": rendered.caption,
        "legend": rendered.legend,
        "grid": list(grid_shape) if grid_shape and rendered.grid_top < 1 else None,
        "grid_top": rendered.grid_top,
        "clickable": "right" if left_side else "left",
    }
    return RenderedPair(metadata, {name: encode_frames(frames) for name, frames in clips.items()})


def encode_episode(frames: Sequence[Image.Image]) -> RenderedPair:
    """Encode an episode's ``frames``. Its id is the checksum of its image."""
    png = encode_frames(frames)
    metadata = {"id": zlib.crc32(png), "frames": {EPISODE_IMAGE_NAME: len(frames)}}
    return RenderedPair(metadata, {EPISODE_IMAGE_NAME: png})
