"""The queries and labels that the training loop, the render thread and the labellers share."""

import sys
import threading

from tensordict import TensorDictBase

from prefworld.data.pairs import get_grid_shape
from prefworld.teachers.verdicts import FollowUp
from prefworld.teachers.web.label_database import LabelDatabase
from prefworld.teachers.web.render_worker import UNDO_CACHE_SIZE, RenderWorker
from prefworld.teachers.web.responses import PageResponse
from prefworld.teachers.web.views import View

PRERENDER_COUNT = 48
MAX_CONSECUTIVE_FAILURES = 10


class QueryQueue:
    """Keeps queries within a budget, renders them, and tracks the labels not collected yet.

    Every public method is thread-safe.

    Args:
        database: stores the queries and the responses.
        view: renders a pair's segments.
        budget: the maximum number of labels, or ``None`` for no limit.
        overlap: the fraction of training queries that a second labeller also gets.

    Attributes:
        condition: a reentrant lock on all of the state, notified at each change.
        finished: whether only held-out queries are accepted.
    """

    def __init__(
        self, database: LabelDatabase, view: View, *, budget: int | None, overlap: float
    ) -> None:
        self.database, self.view, self.budget, self.overlap = database, view, budget, overlap
        self.condition = threading.Condition()
        self.updated_ids = set(database.find_answered_ids())  # labels changed since collection
        self.render_worker = RenderWorker(database, view, self.condition, self._get_required_ids)
        self.finished = database.is_finished()

    def count_requested_labels(self) -> int:
        with self.condition:
            return self.database.count_requested_labels()

    def count_reserved_labels(self) -> int:
        with self.condition:
            return self.database.count_reserved_labels(self.overlap)

    def count_available_labels(self) -> int:
        if self.budget is None:
            return sys.maxsize
        with self.condition:
            return self.budget - self.count_requested_labels() - self.count_reserved_labels()

    def count_pending_queries(self) -> int:
        with self.condition:
            return len(self.updated_ids.union(self.database.find_unlabelled_ids()))

    def add_queries(self, queries: TensorDictBase) -> None:
        """Enqueue the ``queries``, ``[B]``, that fit in the budget. Duplicates keep their label."""
        with self.condition:
            if self.finished and "held_out" in queries:
                queries = queries[queries["held_out"]]
            budget = self.count_available_labels()
            duplicate_ids = set(self.database.add_queries(queries, budget, self.overlap))
            self.updated_ids |= duplicate_ids.difference(self.database.find_unlabelled_ids())
            self.condition.notify_all()

    def pop_updates(self, timeout: float) -> list[TensorDictBase]:
        """Return the queries whose label has changed, waiting up to ``timeout`` seconds for one."""
        with self.condition:
            worker = self.render_worker
            if worker.consecutive_failures >= MAX_CONSECUTIVE_FAILURES:
                raise ValueError(
                    f"{worker.consecutive_failures} consecutive pairs failed to render: "
                    f"{worker.failures[-1]}"
                )
            self.condition.wait_for(lambda: self.updated_ids, timeout)
            updated_ids, self.updated_ids = sorted(self.updated_ids), set()
            return [self.database.answer(query_id) for query_id in updated_ids]

    def record_response(
        self,
        query_id: int,
        labeller: str,
        response: PageResponse,
        seconds: float,
        *,
        is_model: bool = False,
    ) -> bool:
        """Validate and store a response. Return False if ``query_id`` is unknown or discarded.

        The arguments are those of :meth:`LabelDatabase.record_response`.
        """
        with self.condition:
            if self.database.get_left_side(query_id) is None:
                return False
            grid_shape = get_grid_shape(self.database.load_query(query_id)["segments"])
            cell_count = grid_shape.numel() if grid_shape else 0
            if any(cell >= cell_count for cell in response.cells):
                raise ValueError(f"cells must be below {cell_count}, got {list(response.cells)}")
            max_cost = int(self.database.get_follow_up(query_id))
            if response.follow_up_cost > max_cost:
                raise ValueError(
                    f"the follow-up of id {query_id} may cost at most {max_cost} labels, "
                    f"got {response.follow_up_cost}"
                )
            if self.database.record_response(query_id, labeller, response, seconds, is_model):
                self._mark_updated(query_id)
            return True

    def undo_response(self, query_id: int, labeller: str) -> bool:
        """Undo the response of ``labeller`` to ``query_id``. Return False if there is none."""
        with self.condition:
            is_undone = self.database.undo_response(query_id, labeller)
            if is_undone:
                self._mark_updated(query_id)
            return is_undone

    def finish_training(self) -> None:
        """Discard the unlabelled queries, and accept only held-out ones, even after a restart."""
        with self.condition:
            self.database.finish_training()
            self.finished = True

    def get_follow_up(self, query_id: int) -> FollowUp:
        """Return the follow-up that a "neither" label of the rendered ``query_id`` gets now."""
        with self.condition:
            # After an undo, the labels reserved for its follow-up may have gone to other queries.
            is_affordable = self.count_available_labels() >= 0
            if not is_affordable or query_id not in self.database.find_unlabelled_ids():
                return FollowUp.NONE
            follow_up = self.database.get_follow_up(query_id)
            has_cells = self.render_worker.cache[query_id].metadata["grid"] is not None
            return FollowUp.NONE if follow_up == FollowUp.WHERE and not has_cells else follow_up

    def find_overlap_queries(self) -> list[tuple[int, str, bool]]:
        """Return ``(query_id, first_labeller, repeated)`` of those awaiting a second labeller."""
        with self.condition:
            if not self.overlap or self.finished:
                return []
            return self.database.find_overlap_queries(self.overlap)[-UNDO_CACHE_SIZE:]

    def close(self) -> None:
        """Stop the render thread."""
        with self.condition:
            self.render_worker.closed = True
            self.condition.notify_all()

    def _get_required_ids(self) -> list[int]:
        overlap_ids = [query_id for query_id, _, _ in self.find_overlap_queries()]
        return self.database.find_unlabelled_ids()[:PRERENDER_COUNT] + overlap_ids

    def _mark_updated(self, query_id: int) -> None:
        self.updated_ids.add(query_id)
        self.render_worker.evict_stale_pairs()
        self.condition.notify_all()
