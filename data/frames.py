"""Converts logged camera frames to one image."""

import numpy as np
from PIL import Image

MIN_HEIGHT, MAX_HEIGHT = 256, 360  # pixels
CHANNEL_COUNTS = (1, 3, 4)


def tile_frames(frames: list[np.ndarray]) -> Image.Image:
    """Scale ``frames`` to one height and join them from left to right.

    Args:
        frames: each ``[H, W, C]`` or ``[C, H, W]``, of integers in [0, 255] or floats in [0, 1].
    """
    images = [_convert_frame(frame) for frame in frames]
    height = min(max(MIN_HEIGHT, *(image.height for image in images)), MAX_HEIGHT)
    resized = [
        image.resize((round(image.width * height / image.height), height)) for image in images
    ]
    return Image.fromarray(np.hstack([np.asarray(image) for image in resized]))


def _convert_frame(frame: np.ndarray) -> Image.Image:
    if frame.ndim != 3 or not {frame.shape[0], frame.shape[2]} & set(CHANNEL_COUNTS):
        raise ValueError(
            f"a camera frame must be [H, W, C] or [C, H, W] with C in {CHANNEL_COUNTS}, "
            f"got shape {list(frame.shape)}"
        )
    if frame.shape[2] not in CHANNEL_COUNTS:
        frame = frame.transpose(1, 2, 0)
    if frame.dtype.kind == "f" and frame.max() <= 1:
        frame = np.round(255 * frame)
    pixels = frame.clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")
