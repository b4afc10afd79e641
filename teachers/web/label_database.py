"""SQLite storage for the labelling page's queries and every response to them."""

import hashlib
import io
import json
import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase

from prefworld.modules.files import LOAD_ERRORS
from prefworld.teachers.verdicts import FollowUp
from prefworld.teachers.web.responses import PageResponse

FORMAT_VERSION = 3
DATABASE_FILE = "answers.sqlite"
INVERSE_GOLDEN_RATIO = 0.6180339887498949  # its multiples modulo 1 are a low-discrepancy sequence
_VERSION_1 = """
CREATE TABLE IF NOT EXISTS address (token TEXT NOT NULL, port INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS queries (
    id INTEGER PRIMARY KEY,
    digest BLOB UNIQUE,                 -- NULL once the query is discarded
    left_side INTEGER NOT NULL,         -- the segment, 0 or 1, that is shown on the left
    expected INTEGER,                   -- unused since version 3
    lot REAL NOT NULL,                  -- if below overlap, a second labeller gets the query too
    repeated INTEGER NOT NULL DEFAULT 0,
    tensors BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS answers (
    id INTEGER PRIMARY KEY,
    query INTEGER NOT NULL REFERENCES queries,
    labeller TEXT NOT NULL,
    choice TEXT NOT NULL,               -- a preference or a verdict; see PageResponse
    given_at REAL NOT NULL,             -- Unix time
    seconds REAL NOT NULL,
    undone INTEGER NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX IF NOT EXISTS once ON answers (query, labeller) WHERE NOT undone;
CREATE INDEX IF NOT EXISTS shown ON queries (digest, repeated, lot, left_side, expected);
-- A query's label is its first answer that is not undone.
CREATE VIEW IF NOT EXISTS labels AS
    SELECT min(id) AS id, query, labeller, choice FROM answers WHERE NOT undone GROUP BY query;
"""
_VERSION_2 = """
ALTER TABLE queries ADD expected_before INTEGER;  -- unused since version 3
ALTER TABLE queries ADD follow_up INTEGER NOT NULL DEFAULT 0;  -- its maximum cost, in labels
ALTER TABLE answers ADD rest TEXT;  -- JSON of the follow-up to "neither"
ALTER TABLE answers ADD follow_ups INTEGER NOT NULL DEFAULT 0;  -- the follow-up's cost, in labels
"""
_VERSION_3 = """
ALTER TABLE address ADD finished INTEGER NOT NULL DEFAULT 0;  -- the labeller ended the training
ALTER TABLE answers ADD is_model INTEGER NOT NULL DEFAULT 0;  -- labeller is the name of a model
"""


def _hash_pair(segments: TensorDictBase) -> bytes:
    """Return the SHA-256 digest of the pair's tensors, except the privileged ones."""
    items = segments.exclude("privileged").items(True, True)
    tensors: list[Any] = [tensor for _, tensor in sorted(items, key=lambda item: str(item[0]))]
    return hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in tensors)).digest()


class LabelDatabase:
    """Stores queries and responses. Each write is durable on return. It is not thread-safe.

    Args:
        path: the SQLite file. Unless ``read_only``, it is created or migrated as needed.
        read_only: open an existing file of any supported format version without migrating it.
    """

    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        self.path = path
        if not read_only:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)  # it contains the page's access token
        # Even a reader opens with mode=rw, so that SQLite can roll back an interrupted write.
        uri = f"{path.absolute().as_uri()}?mode=rw"
        try:
            self.connection = sqlite3.connect(uri, uri=True, check_same_thread=False)
            version = self.one("PRAGMA user_version")
            if version > FORMAT_VERSION:
                raise ValueError(
                    f"{path} has format version {version}: upgrade prefworld to open it"
                )
            integrity = self.one("PRAGMA quick_check")
            if integrity != "ok" or (read_only and not version):
                raise sqlite3.DatabaseError(integrity if version else "it is empty")
        except sqlite3.DatabaseError as error:
            raise ValueError(f"{path} is damaged or unreadable: {error}") from error
        if not read_only:
            # The default does not sync the journal's removal, so a power loss could undo a commit.
            self.connection.executescript("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON;")
            migrations = "".join((_VERSION_1, _VERSION_2, _VERSION_3)[version:])
            with self._open_transaction():
                self.connection.executescript(
                    f"BEGIN; {migrations} PRAGMA user_version = {FORMAT_VERSION};"
                )
            if not self.one("SELECT count(*) FROM address"):
                self._execute_write(
                    "INSERT INTO address (token, port) VALUES (?, 0)", secrets.token_urlsafe(16)
                )

    def close(self) -> None:
        self.connection.close()

    def one(self, sql: str, *parameters: object) -> Any:
        """Return the first value that ``sql`` selects, or None if it selects no row."""
        row = self.connection.execute(sql, parameters).fetchone()
        return None if row is None else row[0]

    def _fetch_ids(self, sql: str) -> list[int]:
        return [row[0] for row in self.connection.execute(sql)]

    def _fetch_rows(self, sql: str, *parameters: object) -> list[dict[str, Any]]:
        """Return rows by column name, since a read-only file may lack the newer columns."""
        cursor = self.connection.execute(sql, parameters)
        column_names = [column[0] for column in cursor.description]
        return [dict(zip(column_names, row, strict=True)) for row in cursor]

    @contextmanager
    def _open_transaction(self) -> Iterator[None]:
        """Commit the block's changes, or roll them back and raise an ``OSError``."""
        try:
            with self.connection:
                yield
        except sqlite3.OperationalError as error:
            raise OSError(f"cannot write {self.path}; is the disk full? {error}") from error

    def _execute_write(self, sql: str, *parameters: object) -> bool:
        """Commit one statement, and return whether it changed a row."""
        with self._open_transaction():
            return self.connection.execute(sql, parameters).rowcount > 0

    def get_token_and_port(self) -> tuple[str, int]:
        """Return the page's access token and its last port, which is 0 in a new database."""
        return self.connection.execute("SELECT token, port FROM address").fetchone()

    def set_port(self, port: int) -> None:
        self._execute_write("UPDATE address SET port = ?", port)

    def is_finished(self) -> bool:
        """Return whether :meth:`finish_training` is in effect."""
        return bool(self.one("SELECT finished FROM address"))

    def finish_training(self) -> None:
        """Set the ``finished`` flag and discard the unlabelled queries, in one transaction."""
        with self._open_transaction():
            self.connection.execute("UPDATE address SET finished = 1")
            self.connection.execute(
                "UPDATE queries SET digest = NULL "
                "WHERE id NOT IN (SELECT query FROM answers WHERE NOT undone)"
            )

    def resume_training(self) -> None:
        """Clear the ``finished`` flag."""
        self._execute_write("UPDATE address SET finished = 0")

    def add_queries(self, queries: TensorDictBase, budget: int, overlap: float) -> list[int]:
        """Store the new queries that fit in the budget, and return the ids of the duplicates.

        Args:
            queries: batch size ``[B]``.
            budget: the number of labels available, including follow-ups and second labellers.
            overlap: the fraction of training queries that a second labeller also gets.
        """
        duplicate_ids = []
        with self._open_transaction():
            for query in queries.cpu().unbind(0):
                digest = _hash_pair(query["segments"])
                duplicate_id = self.one("SELECT id FROM queries WHERE digest = ?", digest)
                cost = 1 + int(query.get("follow_up", 0))
                if duplicate_id is not None:
                    duplicate_ids.append(duplicate_id)
                elif budget >= cost:
                    if query.get("held_out", False) or budget == cost:
                        overlap_quantile = 1.0  # never selected for a second labeller
                    else:
                        query_count = self.one("SELECT count(*) FROM queries")
                        overlap_quantile = INVERSE_GOLDEN_RATIO * query_count % 1
                    self._insert_query(query, digest, overlap_quantile)
                    budget -= cost
                    if overlap_quantile < overlap:
                        budget -= 1
        return duplicate_ids

    def _insert_query(self, query: TensorDictBase, digest: bytes, overlap_quantile: float) -> None:
        buffer = io.BytesIO()
        torch.save(query.exclude("follow_up").clone().to_dict(), buffer)
        left_side = secrets.randbelow(2)
        follow_up = int(query.get("follow_up", 0))
        self.connection.execute(
            "INSERT INTO queries (digest, left_side, lot, follow_up, tensors) "
            "VALUES (?, ?, ?, ?, ?)",
            (digest, left_side, overlap_quantile, follow_up, buffer.getvalue()),
        )

    def load_query(self, query_id: int) -> TensorDictBase:
        """Return the stored query, whose ``"segments"`` have batch size ``[2, T]``."""
        blob = self.one("SELECT tensors FROM queries WHERE id = ?", query_id)
        try:
            query = TensorDict(torch.load(io.BytesIO(blob), weights_only=True))
        except LOAD_ERRORS as error:
            raise ValueError(f"{self.path} is damaged: cannot read query {query_id}") from error
        query["segments"].auto_batch_size_(2)
        return query.exclude("expected")  # a prediction that versions 1 and 2 stored

    def load_segments(self, query_id: int) -> TensorDictBase:
        """Return the query's segments, with any ``"history"`` broadcast over their steps."""
        query = self.load_query(query_id)
        segments = query["segments"]
        for key, value in query.get("history", {}).items():
            segments["history", key] = value.unsqueeze(1).expand(*segments.shape, *value.shape[1:])
        return segments

    def get_left_side(self, query_id: int) -> int | None:
        """Return the index of the left segment, or None if the query is unknown or discarded."""
        return self.one("SELECT left_side FROM queries WHERE id = ? AND digest NOT NULL", query_id)

    def get_follow_up(self, query_id: int) -> FollowUp:
        return FollowUp(self.one("SELECT follow_up FROM queries WHERE id = ?", query_id))

    def answer(self, query_id: int) -> TensorDictBase:
        """Return the query with its ``"id"`` and label. Without one, ``"best"`` is all false."""
        rows = self._fetch_rows(
            "SELECT * FROM answers WHERE query = ? AND NOT undone ORDER BY id", query_id
        )
        row = rows[0] if rows else {}
        response = PageResponse(row.get("choice", "skip"), *json.loads(row.get("rest") or "[]"))
        query = self.load_query(query_id).exclude("history").set("id", torch.tensor(query_id))
        left_side = self.get_left_side(query_id) or 0
        return query.update(response.make_label_entries(query["segments"], left_side))

    def record_response(
        self, query_id: int, labeller: str, response: PageResponse, seconds: float, is_model: bool
    ) -> bool:
        """Store a response. Return False, and ignore it, if ``labeller`` already has one.

        Args:
            query_id: the query that it answers.
            labeller: the name of the person or the model.
            response: the choice and its follow-up.
            seconds: the time that it took.
            is_model: whether ``labeller`` is a model.
        """
        return self._execute_write(
            "INSERT OR IGNORE INTO answers (query, labeller, choice, rest, follow_ups, given_at, "
            "seconds, is_model) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            query_id,
            labeller,
            response.choice,
            json.dumps([response.closer, response.cells, response.complete]),
            response.follow_up_cost,
            time.time(),
            seconds,
            is_model,
        )

    def undo_response(self, query_id: int, labeller: str) -> bool:
        """Mark the response of ``labeller`` as undone. Return False if there is none."""
        return self._execute_write(
            "UPDATE answers SET undone = 1 WHERE query = ? AND labeller = ? AND NOT undone",
            query_id,
            labeller,
        )

    def discard_query(self, query_id: int) -> None:
        self._execute_write("UPDATE queries SET digest = NULL WHERE id = ?", query_id)

    def mark_repeated(self, query_id: int) -> None:
        self._execute_write("UPDATE queries SET repeated = 1 WHERE id = ?", query_id)

    def count_requested_labels(self) -> int:
        """Count the labels requested: queries, their follow-ups, and second labellers' copies."""
        query_cost = self.one("SELECT total(1 + repeated) FROM queries WHERE digest NOT NULL")
        follow_up_cost = self.one("SELECT total(follow_ups) FROM labels JOIN answers USING (id)")
        return int(query_cost + follow_up_cost)

    def count_reserved_labels(self, overlap: float) -> int:
        """Count the labels reserved for follow-ups, and for second labellers at ``overlap``."""
        return int(
            self.one(
                "SELECT total((lot < ? AND NOT repeated) + follow_up * "
                "(id NOT IN (SELECT query FROM answers WHERE NOT undone))) "
                "FROM queries WHERE digest NOT NULL",
                overlap,
            )
        )

    def find_unlabelled_ids(self) -> list[int]:
        return self._fetch_ids(
            "SELECT id FROM queries WHERE digest NOT NULL "
            "AND id NOT IN (SELECT query FROM answers WHERE NOT undone) ORDER BY id"
        )

    def find_answered_ids(self) -> list[int]:
        """Return the ids of the queries that have a response, even an undone one."""
        return self._fetch_ids("SELECT DISTINCT query FROM answers")

    def find_overlap_queries(self, overlap: float) -> list[tuple[int, str, bool]]:
        """Return ``(query_id, first_labeller, repeated)`` of those awaiting a second labeller."""
        return self.connection.execute(
            "SELECT query, labeller, repeated FROM answers JOIN queries ON query = queries.id "
            "WHERE NOT undone AND digest NOT NULL AND lot < ? GROUP BY query HAVING count(*) = 1",
            (overlap,),
        ).fetchall()

    def get_last_labelled_id(self, labeller: str) -> int | None:
        return self.one(
            "SELECT query FROM answers WHERE labeller = ? AND NOT undone ORDER BY id DESC", labeller
        )

    def get_provenance(self) -> dict[int, dict[str, Any]]:
        """Return the provenance columns of an exported table, by the id of each labelled query."""
        provenance = {}
        for row in self._fetch_rows(
            "SELECT answers.*, left_side "
            "FROM labels JOIN answers USING (id) JOIN queries ON labels.query = queries.id"
        ):
            given_at = datetime.fromtimestamp(row["given_at"], UTC)
            provenance[row["query"]] = {
                "labeller": row["labeller"],
                "given_at": given_at.isoformat(timespec="seconds"),
                "seconds": row["seconds"],
                "shown_left": row["left_side"],
            }
            if row.get("is_model"):
                provenance[row["query"]]["source"] = "model-labelled"
        return provenance

    def compute_statistics(self) -> dict[str, float | None]:
        """Return the label count and the inter-labeller agreement."""
        label_count = self.one("SELECT total(1 + follow_ups) FROM labels JOIN answers USING (id)")
        labeller_agreement = self.one(
            "SELECT avg(a.choice = b.choice) FROM answers a JOIN answers b "
            "ON a.query = b.query AND a.id < b.id "
            "WHERE NOT a.undone AND NOT b.undone AND 'skip' NOT IN (a.choice, b.choice)"
        )
        return {"given": int(label_count), "people_agreed": labeller_agreement}
