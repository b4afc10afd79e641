"""The assignment of queries to open pages."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

PAIRS_PER_LEASE = 2  # the pair on screen and a prefetched one
LEASE_SECONDS = 30.0  # the time without a request after which a session's lease expires
EXCLUSIVE_SECONDS = 5.0  # the time for which no other session gets a pair that is on screen


@dataclass
class ClientSession:
    """The state of one open page. Times are from ``time.monotonic``.

    Attributes:
        labeller: the labeller's name.
        last_active_time: when its pair on screen last changed, or when it last had none.
        last_request_time: when it last sent any request.
        poll_count: its requests since the last status change.
        leased_ids: the id of the query on screen, then those that it has prefetched.
    """

    labeller: str
    last_active_time: float
    last_request_time: float = 0.0
    poll_count: int = 0
    leased_ids: list[int] = field(default_factory=list)


class LeaseTable:
    """Gives sessions different queries while there are enough. It is not thread-safe."""

    def __init__(self) -> None:
        self.sessions: dict[str, ClientSession] = {}

    def touch_session(self, session_id: str, labeller: str) -> ClientSession:
        """Record a request from ``session_id``, and return its session, created if necessary."""
        now = time.monotonic()
        session = self.sessions.setdefault(session_id, ClientSession(labeller, now))
        session.labeller = labeller
        session.last_request_time = now
        session.poll_count += 1
        return session

    def find_active_labellers(self) -> set[str]:
        """Return the names of those who have labelled, or had no pair, in ``LEASE_SECONDS``."""
        cutoff = time.monotonic() - LEASE_SECONDS
        sessions = self.sessions.values()
        return {session.labeller for session in sessions if session.last_active_time > cutoff}

    def renew_lease(
        self, session: ClientSession, open_ids: Sequence[int], shown_id: int | None
    ) -> None:
        """Drop the queries of ``session`` that need no label, and refill its lease.

        Args:
            session: the session that sent a request.
            open_ids: the queries that it may label, in priority order.
            shown_id: the query on its screen, if it reports one. That stays first in the lease,
                even if another session has labelled it.
        """
        now = time.monotonic()
        others = [other for other in self.sessions.values() if other is not session]
        for other in others:
            if other.last_request_time <= now - LEASE_SECONDS:
                other.leased_ids = []
        previous_ids = session.leased_ids
        ids = [query_id for query_id in previous_ids if query_id in open_ids]
        if shown_id is not None:
            ids = list(dict.fromkeys([shown_id, *ids]))
        taken_ids = set(ids).union(*(other.leased_ids for other in others))
        free_ids = [query_id for query_id in open_ids if query_id not in taken_ids]
        ids += free_ids[: max(PAIRS_PER_LEASE - len(ids), 0)]
        ids = ids or _find_shareable_ids(others, open_ids)[:1]
        for other in others:
            other.leased_ids[1:] = [
                query_id for query_id in other.leased_ids[1:] if query_id not in ids
            ]
        if not ids or ids[:1] != previous_ids[:1]:
            session.last_active_time = now
        session.leased_ids = ids


def _find_shareable_ids(holders: list[ClientSession], open_ids: Sequence[int]) -> list[int]:
    """Return those of ``open_ids``, all leased to ``holders``, that a waiting session may get.

    Prefetched queries come first, and then those on screen for over ``EXCLUSIVE_SECONDS``.
    """
    cutoff = time.monotonic() - EXCLUSIVE_SECONDS
    shown_ids: set[int] = set()
    exclusive_ids: set[int] = set()
    for holder in holders:
        shown_ids.update(holder.leased_ids[:1])
        if holder.last_active_time > cutoff:
            exclusive_ids.update(holder.leased_ids[:1])
    shareable_ids = [query_id for query_id in open_ids if query_id not in exclusive_ids]
    return sorted(shareable_ids, key=lambda query_id: query_id in shown_ids)
