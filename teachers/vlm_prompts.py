"""Converts a rendered pair to a chat message, and a model's reply to a choice."""

import math
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image, ImageDraw

from prefworld.teachers.verdicts import MAX_CLICKS
from prefworld.teachers.web.questions import (
    CHOICES,
    FOLLOW_UP_QUESTIONS,
    SIDE_TITLES,
    get_query_type,
    join_description,
)
from prefworld.teachers.web.rendered_pairs import RenderedPair, encode_frames
from prefworld.teachers.web.views import Outcomes, View, draw_caption

SIDES = ("left", "right")
MAX_CLIP_FRAMES = 6
PANEL_GAP = 16  # pixels
TITLE_HEIGHT = 40  # pixels
TILE_ROW_HEIGHT = 52  # pixels
TILE_KEY_WIDTH = 320  # pixels
CLIP_NOTE = "Each clip is shown as frames in reading order, with their frame numbers."
ANSWER_PREFIX = "Answer:"

type Message = dict[str, Any]


class PromptBuilder:
    """Builds messages with what the labelling page shows. All pictures of a pair form one image.

    Args:
        view: gives the question, and any description of the environment and its tiles.
        description: a description of the task.
    """

    def __init__(self, view: View, description: str) -> None:
        self.question, self.query_type = view.question, get_query_type(view)
        self.description = join_description(view, description)
        tiles = view.render_tiles() if isinstance(view, Outcomes) else {}
        self.tile_key = _render_tile_key(tiles) if tiles else None

    def make_question(self, pair: RenderedPair) -> Message:
        """Return the user message with the image of ``pair`` and the first question about it."""
        metadata = pair.metadata
        is_clip = max(metadata["frames"].values()) > 1
        context = [self.description, metadata["legend"], CLIP_NOTE if is_clip else ""]
        question = [metadata["caption"], self.question, _format_choices(self.query_type)]
        png = encode_frames([self.compose_image(pair)])
        image_url = {"url": f"data:image/png;base64,{b64encode(png).decode()}"}
        content: list[
            dict[str, Any]
        ] = [  # the constant text is first, so that a server can cache it
            {"type": "text", "text": "\n".join(filter(None, context))},
            {"type": "image_url", "image_url": image_url},
            {"type": "text", "text": "\n".join(filter(None, question))},
        ]
        return {"role": "user", "content": [part for part in content if part.get("text") != ""]}

    def make_follow_up(self, pair: RenderedPair, follow_up: str) -> Message:
        """Return the user message for ``follow_up``, a key of ``FOLLOW_UP_QUESTIONS``."""
        lines = [FOLLOW_UP_QUESTIONS[follow_up], _format_choices(follow_up)]
        if follow_up == "where":
            row_count, column_count = pair.metadata["grid"]
            lines.insert(0, f"Look at outcome {SIDES.index(pair.metadata['clickable']) + 1}.")
            lines.append(
                f"On that line, also list the cells, from r1c1 at the top left to "
                f"r{row_count}c{column_count} at the bottom right."
            )
        return {"role": "user", "content": "\n".join(lines)}

    def compose_image(self, pair: RenderedPair) -> Image.Image:
        """Arrange any start state and tile key in one row, above the two sides of ``pair``."""
        top_panels = []
        if "start" in pair.images:
            top_panels.append(_add_title(pair.decode_frames("start")[0], "Before"))
        if self.tile_key is not None:
            top_panels.append(_add_title(self.tile_key, "Tiles"))
        panels = _render_clips([pair.decode_frames(side) for side in SIDES])
        side_panels = [
            _add_title(panel, f"{SIDE_TITLES[self.query_type]} {number}")
            for number, panel in enumerate(panels, 1)
        ]
        rows = [_arrange_images(row, 2, PANEL_GAP) for row in (top_panels, side_panels) if row]
        return _arrange_images(rows, 1, PANEL_GAP)


def parse_choice(reply: str, query_type: str) -> str | None:
    """Return the one key of ``CHOICES[query_type]`` that ``reply`` names, or else None.

    >>> parse_choice("Only 1 moves the box.\\n**Answer:** only 2.", "verdict")
    'only_right'
    >>> parse_choice("Clip 1.", "preference"), parse_choice("Not equal", "preference")
    ('left', None)
    """
    choice_by_text = {_normalize_text(text): choice for choice, text in CHOICES[query_type].items()}
    if query_type != "where":  # a side's number alone selects it, as on the page
        choice_by_text |= dict(zip("12", CHOICES[query_type], strict=False))
    answer = re.sub(r"(?i)r\d+c\d+|clip|outcome", "", _find_answer(reply))
    return choice_by_text.get(_normalize_text(answer))


def parse_cells(reply: str, grid_shape: Sequence[int]) -> tuple[int, ...]:
    """Return the flat indices of the cells that ``reply`` lists, or none if one is invalid.

    >>> parse_cells("Answer: r2c1, r1c3, That's all", [2, 3])
    (2, 3)
    """
    row_count, column_count = grid_shape
    indices = set()
    for row, column in re.findall(r"(?i)r(\d{1,9})c(\d{1,9})", _find_answer(reply)):
        if not (1 <= int(row) <= row_count and 1 <= int(column) <= column_count):
            return ()
        indices.add((int(row) - 1) * column_count + int(column) - 1)
    return tuple(sorted(indices)) if len(indices) <= MAX_CLICKS else ()


def _format_choices(query_type: str) -> str:
    choices = ", ".join(f'"{text}"' for text in CHOICES[query_type].values())
    return f'End your reply with a line of "{ANSWER_PREFIX}" and one of these: {choices}.'


def _find_answer(reply: str) -> str:
    """Return the first line after the last ``ANSWER_PREFIX``, or without one the last line."""
    *reasoning, answer = re.split(r"(?i)answer\**:\**", reply)
    lines = answer.strip().splitlines() or [""]
    return lines[0] if reasoning else lines[-1]


def _normalize_text(text: str) -> str:
    return " ".join(re.findall(r"[a-z0-9]+", text.lower()))


def _render_clips(clips: list[list[Image.Image]]) -> list[Image.Image]:
    """Render each clip as up to ``MAX_CLIP_FRAMES`` frames, at the same times in all of them."""
    for frames in clips:
        while len(frames) > 1 and frames[-1] == frames[-2]:  # a held last frame
            frames.pop()
    length = max(map(len, clips))
    if length == 1:
        return [frames[0] for frames in clips]
    count = min(length, MAX_CLIP_FRAMES)
    indices = [round(step * (length - 1) / (count - 1)) for step in range(count)]
    panels = []
    for frames in clips:
        selected = [frames[min(index, len(frames) - 1)].copy() for index in indices]
        for index, frame in zip(indices, selected, strict=True):
            draw_caption(frame, str(index + 1), top=frame.height - 26)
        panels.append(_arrange_images(selected, 2, gap=2))
    return panels


def _render_tile_key(tiles: Mapping[str, Image.Image]) -> Image.Image:
    key = Image.new("RGB", (TILE_KEY_WIDTH, TILE_ROW_HEIGHT * len(tiles)), "white")
    for index, (name, tile) in enumerate(tiles.items()):
        top = TILE_ROW_HEIGHT * index
        key.paste(tile, (0, top))
        position = tile.width + 8, top + tile.height / 2
        ImageDraw.Draw(key).text(position, name, "black", anchor="lm", font_size=24)
    return key


def _add_title(image: Image.Image, title: str) -> Image.Image:
    """Return ``image`` below ``title``, widened to fit it if necessary."""
    font_size = 28
    title_width = math.ceil(ImageDraw.Draw(image).textlength(title, font_size=font_size))
    panel = Image.new("RGB", (max(image.width, title_width), image.height + TITLE_HEIGHT), "white")
    panel.paste(image, (0, TITLE_HEIGHT))
    ImageDraw.Draw(panel).text((0, 2), title, "black", font_size=font_size)
    return panel


def _arrange_images(images: Sequence[Image.Image], column_count: int, gap: int) -> Image.Image:
    """Paste ``images`` on white in reading order, ``gap`` pixels apart."""
    column_width = max(image.width for image in images) + gap
    rows = [images[start : start + column_count] for start in range(0, len(images), column_count)]
    row_heights = [max(image.height for image in row) + gap for row in rows]
    size = column_width * len(rows[0]) - gap, sum(row_heights) - gap
    sheet = Image.new("RGB", size, "white")
    for row_index, row in enumerate(rows):
        for column, image in enumerate(row):
            sheet.paste(image, (column * column_width, sum(row_heights[:row_index])))
    return sheet
