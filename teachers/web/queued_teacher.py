"""The base class of teachers whose labellers judge rendered pairs."""

import threading
from pathlib import Path
from typing import Any

from tensordict import TensorDict, TensorDictBase

from prefworld.modules.checks import require_pair
from prefworld.teachers.teacher import Teacher, count_comparisons_per_query
from prefworld.teachers.verdicts import make_verdict_entries
from prefworld.teachers.web.label_database import DATABASE_FILE, LabelDatabase
from prefworld.teachers.web.query_queue import QueryQueue
from prefworld.teachers.web.views import Outcomes, View


class QueuedTeacher(Teacher):
    """Stores and renders queries. A subclass records the responses in ``query_queue``.

    Args:
        output_directory: the directory of ``answers.sqlite``, which stores queries and labels.
        view: renders each pair.
        budget: the maximum number of labels, or ``None`` for no limit.
        overlap: the fraction of training queries that a second labeller also gets.
    """

    def __init__(
        self, output_directory: str | Path, view: View, *, budget: int | None, overlap: float = 0.0
    ) -> None:
        if not 0 <= overlap <= 1:
            raise ValueError(f"overlap must lie in [0, 1], got {overlap}")
        database = LabelDatabase(Path(output_directory) / DATABASE_FILE)
        self.repeats = overlap > 0
        self.query_queue = QueryQueue(database, view, budget=budget, overlap=overlap)
        worker = self.query_queue.render_worker
        self._render_thread = threading.Thread(target=worker.run, daemon=True)

    @property
    def asked(self) -> int:  # type: ignore[override]
        return self.query_queue.count_requested_labels()

    @property
    def held(self) -> int:  # type: ignore[override]
        return self.query_queue.count_reserved_labels()

    @property
    def finished(self) -> bool:  # type: ignore[override]
        return self.query_queue.finished

    @property
    def pending(self) -> int:
        return self.query_queue.count_pending_queries()

    def ask(self, queries: TensorDictBase) -> None:
        require_pair(count_comparisons_per_query(queries) + 1)
        self.query_queue.add_queries(queries)

    def collect(self, timeout: float = 0.0) -> list[TensorDictBase]:
        batches: dict[tuple[object, ...], list[TensorDictBase]] = {}
        for query in self.query_queue.pop_updates(timeout):
            if isinstance(self.query_queue.view, Outcomes):
                # Skips and stored preferences get empty verdicts, so all labels have the same keys.
                query = make_verdict_entries(query["segments"]).update(query)
            layout = (query["segments"].shape, *query.sorted_keys)
            batches.setdefault(layout, []).append(query)
        return [TensorDict.stack(queries) for queries in batches.values()]

    def summary(self) -> dict[str, Any]:
        """Return the label count, and the agreement rate of second labellers."""
        with self.query_queue.condition:
            return self.query_queue.database.compute_statistics()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Ignore ``state``: the database is at least as recent as any checkpoint."""

    def close(self) -> None:
        self.query_queue.close()
        self._render_thread.join()
        with self.query_queue.condition:
            self.query_queue.database.close()
