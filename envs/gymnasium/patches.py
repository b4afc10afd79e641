"""Detection of image observations, and their division into repeating square patches."""

import math

import numpy as np
from gymnasium import spaces

MAX_SAMPLED_IMAGES = 256
MIN_PATCH_SIZE = 4  # pixels


def is_channel_first(space: spaces.Space) -> bool:
    """Return whether ``space`` is uint8 ``[channels, height, width]``, with 1, 3 or 4 channels."""
    if space.dtype != np.uint8 or len(space.shape or ()) != 3:
        return False
    channels, height, width = space.shape or ()
    if channels not in (1, 3, 4):
        return False
    return min(height, width) >= 16 or (height == width and width > 4)


def is_image_space(space: spaces.Space) -> bool:
    """Return whether ``space`` is uint8 with 3 channels, first or last, and at least 32 × 32."""
    shape = space.shape or ()
    if is_channel_first(space):
        shape = (*shape[1:], shape[0])
    return space.dtype == np.uint8 and shape[2:] == (3,) and min(shape[:2]) >= 32


def split_into_patches(images: np.ndarray, patch_size: int) -> np.ndarray:
    """Reshape ``[*batch, height, width, 3]`` to ``[*batch, rows, cols, patch_size² · 3]``."""
    *batch, height, width, _ = images.shape
    rows, cols = height // patch_size, width // patch_size
    blocks = images.reshape(*batch, rows, patch_size, cols, patch_size * 3)
    return blocks.swapaxes(-2, -3).reshape(*batch, rows, cols, -1)


def find_patch_size(images: np.ndarray) -> int:
    """Return the patch size that minimises the description length of a codebook and its indices.

    Args:
        images: ``[N, height, width, 3]``, with values in [0, 255].

    >>> tiles = np.random.default_rng(0).integers(256, size=(3, 8, 8, 3))
    >>> grids = tiles[np.random.default_rng(0).integers(3, size=(50, 4, 4))]
    >>> find_patch_size(grids.swapaxes(2, 3).reshape(50, 32, 32, 3))
    8
    """
    stride = math.ceil(len(images) / MAX_SAMPLED_IMAGES)
    images = images[::stride].astype(np.uint8)

    def count_bits(patch_size: int) -> float:
        patches = split_into_patches(images, patch_size).reshape(-1, 3 * patch_size**2)
        codebook_size = len({patch.tobytes() for patch in patches})
        return 8 * codebook_size * patches.shape[1] + len(patches) * math.log2(codebook_size + 1)

    height, width = images.shape[1:3]
    max_size = math.gcd(height, width)
    sizes = [size for size in range(MIN_PATCH_SIZE, max_size + 1) if max_size % size == 0]
    if not sizes:
        raise ValueError(
            f"an image's height and width need a common divisor of at least {MIN_PATCH_SIZE}, "
            f"to be split into square patches; got {height} and {width}"
        )
    return min(sizes, key=count_bits)
