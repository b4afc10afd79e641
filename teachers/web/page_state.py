"""The state behind the labelling page: its leases, the run's status and the undo window."""

import math
import time
from typing import Any

from prefworld.teachers.web.leases import LeaseTable
from prefworld.teachers.web.query_queue import QueryQueue
from prefworld.teachers.web.responses import PageResponse

UNDO_SECONDS = 5.0  # the countdown after which the labels of a stage become final
POLL_SECONDS = 3.0  # the longest expected interval between an open page's requests
EPISODE_TIMEOUT_SECONDS = 30.0  # for rendering the final episode


class PageState:
    """Serves the queries of ``queue`` to open pages. Every public method is thread-safe.

    Args:
        queue: holds the queries, the labels and the lock.

    Attributes:
        progress_text: the trainer's estimate of its progress.
        last_final_id: the labels of the queries up to this id can no longer be undone.
    """

    def __init__(self, queue: QueryQueue) -> None:
        self.queue, self.database, self.condition = queue, queue.database, queue.condition
        self.leases = LeaseTable()
        self.status_text = self.progress_text = ""
        self.may_finish = self.ended = False
        self.last_status_time = -math.inf
        self.stage_end_time: float | None = None  # an estimate
        self.last_final_id = 0
        self.has_recent_labels = False  # whether a page sent one that is not final yet
        self.undo_deadline: float | None = None

    def set_status(
        self, text: str, *, may_finish: bool, ended: bool, seconds: float | None
    ) -> None:
        """Publish the run's status. The arguments are those of :meth:`Teacher.announce`."""
        with self.condition:
            self.status_text, self.may_finish, self.ended = text, may_finish, ended
            self.last_status_time = time.monotonic()
            self.stage_end_time = None if seconds is None else self.last_status_time + seconds
            for session in self.leases.sessions.values():
                session.poll_count = 0

    def wait_for_episode(self) -> None:
        """Block until the latest episode is rendered, for up to ``EPISODE_TIMEOUT_SECONDS``."""
        worker = self.queue.render_worker
        with self.condition:
            self.condition.wait_for(lambda: worker.pending_episode is None, EPISODE_TIMEOUT_SECONDS)

    def wait_for_final_polls(self) -> None:
        """Block until open pages have the final status and episode, for up to ``POLL_SECONDS``."""
        # A page sends its second request only after it has downloaded the episode.
        required_polls = 2 if self.queue.render_worker.rendered_episode else 1

        def is_delivered() -> bool:
            return all(
                session.poll_count >= required_polls
                for session in self.leases.sessions.values()
                if session.last_request_time > self.last_status_time - POLL_SECONDS
            )

        with self.condition:
            self.condition.wait_for(is_delivered, POLL_SECONDS)

    def finalize_labels(self) -> bool:
        """Make all labels final, ``UNDO_SECONDS`` after the first call at which none is pending.

        Returns:
            Whether they are final.
        """
        with self.condition:
            active_labellers = self.leases.find_active_labellers()
            awaits_second_labeller = any(
                active_labellers - {first_labeller}
                for _, first_labeller, _ in self.queue.find_overlap_queries()
            )
            if self.queue.count_pending_queries() or awaits_second_labeller:
                self.undo_deadline = None
                return False
            if self.has_recent_labels:
                self.undo_deadline = self.undo_deadline or time.monotonic() + UNDO_SECONDS
                if time.monotonic() < self.undo_deadline:
                    return False
            self.has_recent_labels, self.undo_deadline = False, None
            self.last_final_id = max(self.database.find_answered_ids(), default=0)
            return True

    def lease_pairs(self, session_id: str, labeller: str, shown_id: int | None) -> dict[str, Any]:
        """Renew a session's lease, and return its pairs and the run's status as JSON.

        Args:
            session_id: identifies the page.
            labeller: the name on that page.
            shown_id: the query on its screen, if it reports one.
        """
        with self.condition:
            session = self.leases.touch_session(session_id, labeller)
            is_withdrawn = shown_id is not None and self.database.get_left_side(shown_id) is None
            repeated_by_id = {
                query_id: repeated
                for query_id, first_labeller, repeated in self.queue.find_overlap_queries()
                if first_labeller != labeller
            }
            unlabelled_ids = self.database.find_unlabelled_ids()
            cache = self.queue.render_worker.cache
            # A leased pair is not cached if it was evicted before its label was undone.
            open_ids = [
                query_id
                for query_id in (*repeated_by_id, *unlabelled_ids)
                if query_id in cache or query_id in session.leased_ids
            ]
            self.leases.renew_lease(session, open_ids, None if is_withdrawn else shown_id)
            leased_ids = [query_id for query_id in session.leased_ids if query_id in open_ids]
            pairs = []
            if all(query_id in cache for query_id in leased_ids):
                for query_id in leased_ids:
                    if not repeated_by_id.get(query_id, True):
                        self.database.mark_repeated(query_id)
                    follow_up = self.queue.get_follow_up(query_id).name.lower()
                    pairs.append(cache[query_id].metadata | {"follow_up": follow_up})
            self.condition.notify_all()
            lease = {"pairs": pairs, "withdrawn_id": shown_id if is_withdrawn else None}
            return lease | self._get_progress(labeller, len(unlabelled_ids))

    def record_response(
        self, query_id: int, labeller: str, response: PageResponse, seconds: float
    ) -> bool:
        """Store ``response``, which took ``seconds``. Return False if ``query_id`` is unknown."""
        with self.condition:
            is_known = self.queue.record_response(query_id, labeller, response, seconds)
            if is_known and query_id > self.last_final_id:
                self.has_recent_labels, self.undo_deadline = True, None
            return is_known

    def undo_response(self, query_id: int, session_id: str, labeller: str) -> bool:
        """Undo a response and lease its pair first to ``session_id``. Return False if final."""
        with self.condition:
            if query_id <= self.last_final_id or self.queue.render_worker.closed:
                return False
            if self.queue.undo_response(query_id, labeller):
                session = self.leases.touch_session(session_id, labeller)
                session.leased_ids = list(dict.fromkeys([query_id, *session.leased_ids]))
                session.last_active_time = session.last_request_time
                self.undo_deadline = None
            return True

    def finish_training(self) -> bool:
        """End the training early, if the trainer allows it. Return whether it is finished."""
        with self.condition:
            if self.may_finish and not self.queue.finished:
                self.queue.finish_training()
            return self.queue.finished

    def _get_progress(self, labeller: str, unlabelled_count: int) -> dict[str, Any]:
        """Return the statistics and status that the page displays to ``labeller``."""
        queue, worker = self.queue, self.queue.render_worker
        remaining_labels = None
        if queue.budget is not None:
            remaining_labels = unlabelled_count + self.database.count_reserved_labels(overlap=0)
            if not queue.finished:
                remaining_labels = max(remaining_labels + queue.count_available_labels(), 0)
        last_id = self.database.get_last_labelled_id(labeller) or 0
        return {
            **self.database.compute_statistics(),
            "status_text": self.status_text,
            "progress_text": self.progress_text,
            "may_finish": self.may_finish and not queue.finished,
            "finished": queue.finished,
            "ended": self.ended,
            "remaining_labels": remaining_labels,
            "undoable_id": last_id if last_id > self.last_final_id else None,
            "last_final_id": self.last_final_id,
            "undo_seconds": _compute_seconds_until(self.undo_deadline),
            "wait": _compute_seconds_until(self.stage_end_time),
            "render_failure_count": len(worker.failures),
            "render_seconds": worker.last_render_seconds if worker.find_unrendered_ids() else None,
            "attempt": worker.rendered_episode.metadata if worker.rendered_episode else None,
        }


def _compute_seconds_until(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0)
