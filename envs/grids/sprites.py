"""Tile sprites made of simple shapes. No two differ by colour alone."""

from collections.abc import Callable, Sequence
from functools import cache

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

Layer = Callable[[ImageDraw.ImageDraw], None]  # draws on a canvas of 128 × 128 pixels


def draw_floor(canvas: ImageDraw.ImageDraw) -> None:
    canvas.rectangle((0, 0, 128, 128), fill="#efe7d6", outline="#e0d6c0", width=2)


def draw_wall(canvas: ImageDraw.ImageDraw) -> None:
    canvas.rectangle((0, 0, 128, 128), fill="#39404f")
    for left, top in ((0, 0), (64, 0), (-32, 64), (32, 64), (96, 64)):
        canvas.rounded_rectangle((left + 3, top + 3, left + 61, top + 61), 6, fill="#566073")


def draw_target(canvas: ImageDraw.ImageDraw) -> None:
    canvas.ellipse((10, 10, 118, 118), outline="#d6453d", width=10)
    canvas.ellipse((50, 50, 78, 78), fill="#d6453d")


def draw_box(canvas: ImageDraw.ImageDraw) -> None:
    canvas.rounded_rectangle((10, 10, 118, 118), 10, fill="#dda04b", outline="#84531a", width=9)
    canvas.line((18, 18, 110, 110), fill="#84531a", width=9)
    canvas.line((18, 110, 110, 18), fill="#84531a", width=9)


def draw_check_mark(canvas: ImageDraw.ImageDraw) -> None:
    canvas.ellipse((22, 22, 106, 106), fill="#1f8a4c")
    canvas.line((42, 66, 58, 82, 88, 46), fill="white", width=13, joint="curve")


def draw_player(canvas: ImageDraw.ImageDraw) -> None:
    canvas.ellipse((24, 24, 104, 104), fill="#2471d6", outline="#12407e", width=5)
    for x in (50, 78):
        canvas.ellipse((x - 8, 46, x + 8, 64), fill="white")
    canvas.arc((45, 56, 83, 88), 25, 155, fill="white", width=6)


def make_number_layer(number: int, colour: str) -> Layer:
    """Return a layer that draws ``number`` on a square filled with ``colour``."""

    def draw_number(canvas: ImageDraw.ImageDraw) -> None:
        canvas.rounded_rectangle((5, 5, 123, 123), 14, fill=colour, outline="#39404f", width=3)
        font = ImageFont.load_default(min(64, 170 // len(str(number))))
        canvas.text((64, 64), str(number), fill="#1d2129", font=font, anchor="mm")

    return draw_number


@cache
def _render_sprite(layers: tuple[Layer, ...], cell_size: int) -> Image.Image:
    image = Image.new("RGB", (128, 128))
    for layer in layers:
        layer(ImageDraw.Draw(image))
    return image.resize((cell_size, cell_size), Image.Resampling.LANCZOS)


def draw_grid(grid: Tensor, sprites: Sequence[Sequence[Layer]]) -> Image.Image:
    """Render ``grid``, ``[rows, cols]``, about 400 pixels wide. Code ``k`` uses ``sprites[k]``."""
    rows, cols = grid.shape
    cell_size = max(400 // cols, 8)
    image = Image.new("RGB", (cols * cell_size, rows * cell_size))
    for row, codes in enumerate(grid.tolist()):
        for col, code in enumerate(codes):
            image.paste(
                _render_sprite(tuple(sprites[code]), cell_size), (col * cell_size, row * cell_size)
            )
    return image
