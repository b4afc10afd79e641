"""Generic rendering of grids and vectors, for envs that have no renderer."""

from collections.abc import Mapping, Sequence

import matplotlib
from PIL import Image, ImageDraw
from torch import Tensor
from torchrl.data import Bounded

IMAGE_SIZE = 320  # pixels
SLIDER_HEIGHT = 28  # pixels
GAUGE_HEIGHT = 40  # pixels
COLOURS = matplotlib.colormaps["tab20"]


def draw_codes(grid: Tensor, names: Sequence[str] = ()) -> Image.Image:
    """Render ``grid``, ``[rows, cols]``, as coloured cells with their codes or ``names``."""
    cell_size = min(max(IMAGE_SIZE // max(grid.shape), 16), 64)
    image = Image.new("RGB", (cell_size * grid.shape[1], cell_size * grid.shape[0]))
    canvas = ImageDraw.Draw(image)
    for row, codes in enumerate(grid.long().tolist()):
        for col, code in enumerate(codes):
            left, top = col * cell_size, row * cell_size
            colour = COLOURS(code % COLOURS.N, bytes=True)[:3] if code else "#f4f4f4"
            canvas.rectangle((left, top, left + cell_size, top + cell_size), colour, "white")
            centre = left + cell_size / 2, top + cell_size / 2
            if names:
                text, font_size = names[code], cell_size // 5
            else:
                text, font_size = str(code), cell_size // 2
            canvas.text(centre, text, "black", anchor="mm", align="center", font_size=font_size)
    return image


def draw_features(observation: Tensor, box: Bounded) -> Image.Image:
    """Render ``observation``, ``[features]``, as one slider per feature, spanning ``box``."""
    fractions = (observation - box.low) / (box.high - box.low)
    image = Image.new("RGB", (IMAGE_SIZE, SLIDER_HEIGHT * len(fractions)), "white")
    canvas = ImageDraw.Draw(image)
    for feature, fraction in enumerate(fractions.nan_to_num().clamp(0, 1).tolist()):
        y = SLIDER_HEIGHT * feature + SLIDER_HEIGHT // 2
        canvas.line((0, y, IMAGE_SIZE, y), "#bbbbbb", 2)
        canvas.text((2, y - 13), str(feature), "#555555")
        canvas.circle((fraction * IMAGE_SIZE, y), 7, "#c0262d")
    return image


def draw_gauges(fractions: Mapping[str, float], width: int) -> Image.Image:
    """Render each of ``fractions``, from −1 to 1, as a named bar from the middle of ``width``."""
    image = Image.new("RGB", (width, GAUGE_HEIGHT * len(fractions)), "white")
    canvas = ImageDraw.Draw(image)
    middle = width / 2
    for index, (name, fraction) in enumerate(fractions.items()):
        top = GAUGE_HEIGHT * index
        canvas.text((middle, top + 11), name, "#333333", anchor="mm", font_size=16)
        canvas.line((0, top + 30, width, top + 30), "#dddddd", 12)
        canvas.line((middle, top + 30, middle * (1 + fraction), top + 30), "#c0262d", 12)
        canvas.line((middle, top + 22, middle, top + 38), "#333333", 2)
    return image


def draw_message(text: str, size: tuple[int, int]) -> Image.Image:
    """Render ``text`` in the middle of a grey image of ``size``, its width and height."""
    image = Image.new("RGB", size, "#dddddd")
    centre = image.width / 2, image.height / 2
    font_size = max(image.width // 16, 1)
    canvas = ImageDraw.Draw(image)
    canvas.text(centre, text, "black", anchor="mm", align="center", font_size=font_size)
    return image


def stack_vertically(top: Image.Image, bottom: Image.Image) -> Image.Image:
    """Return ``top`` above ``bottom``, left-aligned on white."""
    image = Image.new("RGB", (max(top.width, bottom.width), top.height + bottom.height), "white")
    image.paste(top)
    image.paste(bottom, (0, top.height))
    return image
