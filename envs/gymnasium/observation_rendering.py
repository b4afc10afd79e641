"""Rendering of a model's observations of a Gymnasium env, including invalid predictions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor
from torchrl.data import Bounded

from prefworld.envs.default_rendering import (
    draw_codes,
    draw_features,
    draw_gauges,
    stack_vertically,
)
from prefworld.envs.gymnasium.observation_codec import ObservationCodec

UPSCALED_WIDTH = 384  # pixels; a narrower image is enlarged by an integer factor


def render_observation(codec: ObservationCodec, observation: Tensor) -> Image.Image:
    """Render an unbatched ``observation`` of ``codec``: its grid or image, above its vector."""
    if codec.codes is None:
        return draw_features(observation, codec.make_spec())
    components = codec.split_observation(observation)
    image_indices = codec.codes.image_indices
    if image_indices is None:
        image = draw_codes(components[-1], codec.codes.names)
    else:
        row = codec.flatten_observation(codec.decode_observation(observation))
        image = _append_scalar_cells(codec, observation, _upscale_image(row[image_indices]))
    if codec.box is None:
        return image
    return stack_vertically(image, draw_features(components[0], codec.box))


def render_with_function(
    codec: ObservationCodec, draw: Callable[[Any], Image.Image | np.ndarray], observation: Tensor
) -> Image.Image:
    """Decode an unbatched ``observation`` with ``codec``, and render it with ``draw``."""
    image = draw(codec.decode_observation(observation))
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    return _append_scalar_cells(codec, observation, image)


def render_with_speeds(
    render: Callable[[Tensor], Image.Image],
    speeds: Sequence[tuple[int, str]],
    box: Bounded,
    observation: Tensor,
) -> Image.Image:
    """Render an unbatched ``observation``, above a gauge for each of ``speeds``.

    Args:
        render: renders the picture.
        speeds: the index and the name of each feature that gets a gauge.
        box: the bounds of the features.
        observation: ``[features]``.
    """
    image = render(observation)
    fractions = (observation / box.high.maximum(-box.low)).nan_to_num().clamp(-1, 1).tolist()
    gauges = draw_gauges({name: fractions[index] for index, name in speeds}, image.width)
    return stack_vertically(image, gauges)


def _append_scalar_cells(
    codec: ObservationCodec, observation: Tensor, image: Image.Image
) -> Image.Image:
    """Extend ``image``, which shows the spatial rows of the grid, with the rows below them."""
    grid = codec.split_observation(observation)[-1]
    if codec.codes is None or not 0 < codec.codes.spatial_height < len(grid):
        return image
    height = image.height * len(grid) // codec.codes.spatial_height
    extended = draw_codes(grid, codec.codes.names).resize((image.width, height))
    extended.paste(image)
    return extended


def _upscale_image(pixels: np.ndarray) -> Image.Image:
    image = Image.fromarray(pixels.astype(np.uint8))
    return ImageOps.scale(image, max(UPSCALED_WIDTH // image.width, 1), Image.Resampling.NEAREST)
