"""A self-contained page with a run's final message, which outlives the server."""

import io
from base64 import b64encode
from datetime import UTC, datetime
from html import escape
from pathlib import Path

from prefworld.modules.files import atomic_write
from prefworld.teachers.web.rendered_pairs import EPISODE_IMAGE_NAME, RenderedPair
from prefworld.teachers.web.views import FINAL_FRAME_REPEATS

RESULT_FILE = "result.html"
EPISODE_FRAME_MS = 80
TEMPLATE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>prefworld result</title>
<body style="max-width: 36rem; margin: 2rem auto; padding: 0 1rem; font: 1.1rem/1.4 system-ui">
<h1>Done. Thank you!</h1>
<p id="run-result">{text}</p>
{figure}
<p>Labels given: {label_count}. The run ended on {end_time:%Y-%m-%d at %H:%M} UTC.</p>
</body>
</html>
"""


def write_result_page(
    path: Path, text: str, label_count: int, episode: RenderedPair | None
) -> None:
    """Write the page atomically.

    Args:
        path: the HTML file.
        text: the run's final message, as plain text.
        label_count: the number of labels given.
        episode: the agent's final episode, which is embedded as a GIF, or None.
    """
    figure = ""
    if episode is not None:
        first, *rest = episode.decode_frames(EPISODE_IMAGE_NAME)
        rest += rest[-1:] * FINAL_FRAME_REPEATS
        gif = io.BytesIO()
        first.save(gif, "GIF", save_all=True, append_images=rest, duration=EPISODE_FRAME_MS, loop=0)
        source = f"data:image/gif;base64,{b64encode(gif.getvalue()).decode()}"
        figure = f'<img alt="The agent’s final attempt" style="max-width: 100%" src="{source}">'
    page = TEMPLATE.format(
        text=escape(text), figure=figure, label_count=label_count, end_time=datetime.now(UTC)
    )
    with atomic_write(path) as temporary:
        temporary.write_text(page, encoding="utf-8")
