"""Background rendering and caching of the page's images."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from tensordict import TensorDictBase

from prefworld.data.pairs import get_grid_shape
from prefworld.teachers.web.label_database import LabelDatabase
from prefworld.teachers.web.rendered_pairs import (
    EPISODE_IMAGE_NAME,
    RenderedPair,
    encode_episode,
    encode_pair,
)
from prefworld.teachers.web.views import View

UNDO_CACHE_SIZE = 32  # labelled pairs that stay cached, in case their label is undone


class RenderWorker:
    """Renders pairs before they are leased and, when idle, the agent's latest episode.

    Args:
        database: stores the queries.
        view: renders a pair's segments.
        condition: guards ``database`` and this object's state, and wakes the render thread.
        get_required_ids: returns the ids of the queries to keep rendered, in priority order.

    Attributes:
        cache: the rendered pairs, by query id.
        failures: the error message of each pair that failed to render.
        consecutive_failures: the number of failures since the last rendered pair.
        last_render_seconds: the time that the last rendered pair took.
    """

    def __init__(
        self,
        database: LabelDatabase,
        view: View,
        condition: threading.Condition,
        get_required_ids: Callable[[], list[int]],
    ) -> None:
        self.database = database
        self.view = view
        self.condition = condition
        self.get_required_ids = get_required_ids
        self.cache: dict[int, RenderedPair] = {}
        self.rendered_episode: RenderedPair | None = None
        self.pending_episode: TensorDictBase | None = None
        self.failures: list[str] = []
        self.consecutive_failures = 0
        self.last_render_seconds = 0.0
        self.closed = False

    def submit_episode(self, episode: TensorDictBase) -> None:
        """Schedule ``episode``, ``[T]``, for rendering. It replaces any pending episode."""
        with self.condition:
            self.pending_episode = episode
            self.condition.notify_all()

    def get_image(self, query_id: int, name: str) -> bytes | None:
        """Return the PNG called ``name`` of ``query_id``, or None if it is not cached."""
        with self.condition:
            if name == EPISODE_IMAGE_NAME:
                rendered = self.rendered_episode
            else:
                rendered = self.cache.get(query_id)
            return None if rendered is None else rendered.images.get(name)

    def find_unrendered_ids(self) -> list[int]:
        return [query_id for query_id in self.get_required_ids() if query_id not in self.cache]

    def evict_stale_pairs(self) -> None:
        required_ids = set(self.get_required_ids())
        stale_ids = [query_id for query_id in self.cache if query_id not in required_ids]
        for query_id in stale_ids[:-UNDO_CACHE_SIZE]:
            del self.cache[query_id]

    def run(self) -> None:
        """Render until ``closed``. One thread renders everything, as an OpenGL context requires."""
        while True:
            with self.condition:
                self.condition.wait_for(lambda: self.closed or self._has_work())
                if self.closed:
                    return
                unrendered_ids = self.find_unrendered_ids()
                episode = self.pending_episode
            if unrendered_ids:
                self._render_pair(unrendered_ids[0])
            elif episode is not None:
                self._render_episode(episode)

    def _has_work(self) -> bool:
        return bool(self.find_unrendered_ids()) or self.pending_episode is not None

    def _render_pair(self, query_id: int) -> None:
        start_time = time.monotonic()
        try:
            with self.condition:
                segments = self.database.load_segments(query_id)
                left_side = self.database.get_left_side(query_id) or 0
            pair = encode_pair(query_id, self.view(segments), left_side, get_grid_shape(segments))
        except Exception as error:  # a user's renderer or an OpenGL backend may raise any type
            self._record_failure(query_id, f"{type(error).__name__}: {error}")
        else:
            with self.condition:
                self.cache[query_id] = pair
                self.consecutive_failures = 0
                self.last_render_seconds = time.monotonic() - start_time
                self.condition.notify_all()

    def _render_episode(self, episode: TensorDictBase) -> None:
        rendered = self.rendered_episode
        with suppress(Exception):  # the same error recurs for a pair, where it is reported
            frames = self.view.render_episode(episode)  # type: ignore[attr-defined]
            rendered = encode_episode(frames)
        with self.condition:
            self.rendered_episode = rendered
            if self.pending_episode is episode:
                self.pending_episode = None
            self.condition.notify_all()

    def _record_failure(self, query_id: int, message: str) -> None:
        with self.condition:
            with suppress(OSError):  # on a full disk the pair fails repeatedly, which stops the run
                self.database.discard_query(query_id)
            self.failures.append(message)
            self.consecutive_failures += 1
        print(f"Pair {query_id} failed to render and is discarded. {message}", file=sys.stderr)
