import csv
import socket

import httpx
import pytest
import torch
from labellers import Labeller, wait_for
from PIL import Image

from prefworld.data import PreferenceStore
from prefworld.teachers import FollowUp
from prefworld.trainers import Feedback
from prefworld.trainers.runs.labels import export_run


def collect_labels(teacher, store=None):
    store = PreferenceStore() if store is None else store
    for batch in teacher.collect():
        store.add(batch)
    return store


def label_brighter_side(labeller):
    query_id = labeller.next_pair()
    left, right = (labeller.picture(query_id, side).getpixel((0, 0)) for side in ("left", "right"))
    choice = "left" if left > right else "right"
    labeller.answer(query_id, choice)
    return choice


def test_sides_are_shuffled_and_labels_are_mapped_back(open_teacher, make_grey_queries):
    teacher = open_teacher(budget=50)
    teacher.ask(make_grey_queries(*([level, 200] for level in range(1, 31))))
    ada = Labeller(teacher.address)
    assert {label_brighter_side(ada) for _ in range(30)} == {"left", "right"}
    assert collect_labels(teacher).pairs["label"].tolist() == [1] * 30 and teacher.pending == 0
    status = ada.post("lease")
    assert (status["given"], status["remaining_labels"]) == (30, 20)


def test_late_duplicate_and_out_of_order_responses_count_once(open_teacher, make_grey_queries):
    teacher = open_teacher()
    teacher.ask(make_grey_queries([1, 2], [3, 4]))
    ada, bob = Labeller(teacher.address), Labeller(teacher.address, "bob")
    wait_for(lambda: len(ada.post("lease")["pairs"]) == 2)
    assert bob.next_pair() == 2 and [pair["id"] for pair in ada.post("lease")["pairs"]] == [1]
    for labeller, query_id, choice in [
        (bob, 2, "skip"),
        (bob, 1, "equal"),
        (bob, 1, "left"),
        (ada, 1, "right"),
    ]:
        labeller.answer(query_id, choice)
    store = collect_labels(teacher)
    assert (teacher.asked, store.asked, store.pairs["label"].tolist()) == (2, 2, [0.5])


def test_undo_removes_the_label_from_the_store(open_teacher, make_grey_queries):
    teacher = open_teacher()
    teacher.ask(make_grey_queries([1, 2], [3, 4], [5, 6]))
    ada = Labeller(teacher.address)
    label_brighter_side(ada)
    store = collect_labels(teacher)
    assert len(store) == 1 and ada.post("undo", id=1)["pairs"][0]["id"] == 1
    assert len(collect_labels(teacher, store)) == 0 and teacher.pending == 3


def test_overlap_measures_agreement_within_the_budget(open_teacher, make_grey_queries):
    teacher = open_teacher(overlap=1, budget=5)
    teacher.ask(make_grey_queries([1, 2], [3, 4], [5, 6]))
    ada, bob = Labeller(teacher.address), Labeller(teacher.address, "bob")
    for _ in range(3):
        ada.answer(ada.next_pair(), "left")
    for choice in ("left", "right"):
        status = bob.answer(bob.next_pair(), choice)
    assert (status["people_agreed"], status["pairs"], status["given"], teacher.asked) == (
        0.5,
        [],
        3,
        5,
    )


def test_reopened_teacher_keeps_its_url_and_reuses_stored_labels(open_teacher, make_grey_queries):
    first = open_teacher()
    first.ask(make_grey_queries([1, 2]))
    label_brighter_side(Labeller(first.address))
    first.close()
    second = open_teacher()
    assert second.address == first.address
    assert (
        second(make_grey_queries([1, 2]))["best"].tolist() == [[False, True]] and second.asked == 1
    )


def test_render_failure_is_reported_and_its_pair_is_discarded(
    open_teacher, make_grey_queries, capsys
):
    teacher = open_teacher(lambda step: Image.new("L", (8, 8), 100 // int(step["observation"])))
    teacher.ask(make_grey_queries([0, 1], [2, 3]))
    ada = Labeller(teacher.address)
    assert (
        ada.next_pair() == 2
        and ada.post("lease")["render_failure_count"] == 1
        and teacher.asked == 1
    )
    assert "ZeroDivisionError" in capsys.readouterr().err
    teacher.ask(make_grey_queries(*([0, level] for level in range(10))))
    wait_for(lambda: teacher.pending == 1)
    with pytest.raises(
        ValueError, match="10 consecutive pairs failed to render: ZeroDivisionError"
    ):
        teacher.collect()


def test_every_request_requires_the_token(open_teacher, make_grey_queries):
    teacher = open_teacher()
    teacher.ask(make_grey_queries([1, 2]))
    ada = Labeller(teacher.address)
    body = {"labeller": "eve", "id": ada.next_pair(), "choice": "left", "seconds": 1}
    assert teacher.address.startswith("http://127.0.0.1:")
    with httpx.Client(base_url=ada.client.base_url, trust_env=False) as unauthorized_client:
        for query in ("", "?token=", "?token=é", f"?token={ada.token[:-1]}"):
            responses = [
                unauthorized_client.get(path + query)
                for path in ("", "page.js", "page.css", "pictures/1/left")
            ]
            responses += [
                unauthorized_client.post(path + query, json=body)
                for path in ("lease", "answer", "undo")
            ]
            assert {response.status_code for response in responses} == {403}
    assert teacher.collect() == []


@pytest.mark.parametrize(
    ("body", "status_prefix"),
    [
        (b"{", 422),
        (b"[" * 2000, 4),
        (b'{"labeller": "a", "id": 1, "choice": "up", "seconds": 1}', 422),
        (b'{"labeller": "a", "id": 1, "choice": "left", "seconds": NaN}', 422),
        (b'{"labeller": "\\ud800", "id": 1, "choice": "left", "seconds": 1}', 422),
        (b'{"labeller": "a", "id": 99999999999999999999, "choice": "left", "seconds": 1}', 422),
        (b'{"labeller": "a", "id": 7, "choice": "left", "seconds": 1}', 404),
        (b" " * 3000, 413),
    ],
    ids=range(8),
)
def test_malformed_requests_are_rejected(open_teacher, make_grey_queries, body, status_prefix):
    teacher = open_teacher()
    teacher.ask(make_grey_queries([1, 2]))
    response = Labeller(teacher.address).client.post(
        "answer", content=body, headers={"Content-Type": "application/json"}
    )
    assert str(response.status_code).startswith(str(status_prefix)) and teacher.collect() == []


def test_oversized_request_is_rejected_before_its_body_is_sent(open_teacher):
    ada = Labeller(open_teacher().address)
    with socket.create_connection(
        ("127.0.0.1", ada.client.base_url.port), timeout=10
    ) as connection:
        header_lines = [
            f"POST /answer?token={ada.token} HTTP/1.1",
            "Host: x",
            f"Content-Length: {10**10}",
        ]
        connection.sendall("\r\n".join([*header_lines, "", ""]).encode())
        assert connection.recv(20).startswith(b"HTTP/1.1 413")


def test_export_includes_labeller_time_and_side(open_teacher, make_grey_queries, tmp_path):
    teacher = open_teacher()
    teacher.ask(make_grey_queries([1, 2]))
    choice = label_brighter_side(Labeller(teacher.address, "=Robert'); DROP TABLE answers"))
    export_run(tmp_path, tmp_path / "out" / "labels.csv")
    (row,) = csv.DictReader((tmp_path / "out" / "labels.csv").read_text().splitlines())
    assert row.pop("given_at").endswith("+00:00")
    side = "1" if choice == "left" else "0"
    assert row == {
        "pair": "0",
        "label": "1.0",
        "labeller": "'=Robert'); DROP TABLE answers",
        "seconds": "1.5",
        "shown_left": side,
    }


def test_all_black_clip_is_discarded(open_teacher, make_grey_queries, capsys):
    teacher = open_teacher()
    teacher.ask(make_grey_queries([0, 9], [2, 3]))
    assert Labeller(teacher.address).next_pair() == 2 and "all black" in capsys.readouterr().err


def test_two_sessions_of_one_labeller_lease_different_pairs(open_teacher, make_grey_queries):
    teacher = open_teacher()
    teacher.ask(make_grey_queries([1, 2], [3, 4], [5, 6], [7, 8]))
    clients = [Labeller(teacher.address, "ada", session_id) for session_id in "ab"]
    wait_for(lambda: len(teacher.query_queue.render_worker.cache) == 4)
    for _ in range(2):
        for client, query_id in [(client, client.next_pair()) for client in clients]:
            client.answer(query_id, "left")
    assert len(collect_labels(teacher)) == 4


def test_half_overlap_leaves_the_acceptance_test_budget_unspent(open_teacher, make_grey_queries):
    feedback = Feedback(teacher := open_teacher(overlap=0.5, budget=40), budget=40)
    ada, bob = Labeller(teacher.address), Labeller(teacher.address, "bob")
    levels = iter(range(1, 255))
    while feedback.count_affordable_queries(1, keep=10):
        feedback.ask(make_grey_queries(*([next(levels), 255] for _ in range(30))), keep=10)
    cache = teacher.query_queue.render_worker.cache
    while len(feedback.store) < len(cache) or teacher.pending:
        ada.answer(ada.next_pair(), "left")
        feedback.receive()
    query_count = len(cache)
    bob.post("lease")
    while pairs := bob.post("lease")["pairs"]:
        assert not teacher.settle()  # an active second labeller delays finalization
        bob.answer(pairs[0]["id"], "left")
    assert abs(teacher.asked - 1.5 * query_count) <= 1 and 10 <= feedback.remaining <= 11


def test_follow_ups_stay_within_the_budget(open_teacher, make_grid_queries, grid_view):
    feedback = Feedback(teacher := open_teacher(view=grid_view, budget=7), budget=7)
    ada, queries = Labeller(teacher.address), make_grid_queries(9).exclude("follow_up")
    feedback.ask(queries[:3], follow_up=FollowUp.WHERE)
    assert (teacher.pending, feedback.remaining) == (1, 2)
    ada.answer(ada.next_pair(), "neither", cells=[0, 1, 2], complete=False)
    feedback.ask(queries[3:], follow_up=FollowUp.WHERE)
    with pytest.raises(httpx.HTTPStatusError, match="422"):
        ada.answer(ada.next_pair(), "neither", cells=[0], complete=True)
    for choice in ("skip", "both"):
        ada.answer(ada.next_pair(), choice)
    feedback.receive()
    assert feedback.asked == feedback.store.spent == 7
    assert feedback.store.pairs["verdict"].tolist() == [[-1, -1], [1, 1]]


@pytest.mark.parametrize("choice", ["left", "right", "equal"])
def test_feasibility_page_rejects_preference_choices(
    open_teacher, make_grid_queries, grid_view, choice
):
    teacher = open_teacher(view=grid_view)
    teacher.ask(make_grid_queries(1))
    ada = Labeller(teacher.address)
    with pytest.raises(httpx.HTTPStatusError, match="422") as error_info:
        ada.answer(ada.next_pair(), choice)
    assert f"got '{choice}'" in error_info.value.response.text
    assert teacher.collect() == [] and teacher.pending == 1


@pytest.mark.parametrize("choice", ["only_left", "only_right", "both", "neither"])
def test_task_page_rejects_feasibility_choices(open_teacher, make_grey_queries, choice):
    teacher = open_teacher()
    teacher.ask(make_grey_queries([1, 2]))
    ada = Labeller(teacher.address)
    with pytest.raises(httpx.HTTPStatusError, match="422"):
        ada.answer(ada.next_pair(), choice)
    assert teacher.collect() == [] and teacher.pending == 1


def test_complete_without_cells_is_rejected_or_free(open_teacher, make_grid_queries, grid_view):
    teacher = open_teacher(view=grid_view)
    teacher.ask(make_grid_queries(1, FollowUp.WHERE))
    ada = Labeller(teacher.address)
    with pytest.raises(httpx.HTTPStatusError, match="422"):
        ada.answer(ada.next_pair(), "neither", complete=True)
    assert ada.answer(1, "neither", complete=False)["given"] == teacher.asked == 1


def test_damaged_query_is_discarded_and_rendering_continues(
    open_teacher, make_grey_queries, capsys
):
    teacher = open_teacher()
    with teacher.query_queue.condition:
        teacher.ask(make_grey_queries([1, 2], [3, 4]))
        teacher.query_queue.database.connection.execute(
            "UPDATE queries SET tensors = substr(tensors, 1, 99) WHERE id = 1"
        )
    assert Labeller(teacher.address).next_pair() == 2 and teacher.asked == 1
    assert "cannot read query 1" in capsys.readouterr().err


def test_finish_needs_may_finish_and_lasts_until_the_run_ends(open_teacher, make_grey_queries):
    first = open_teacher()
    first.ask(make_grey_queries([1, 2]))
    ada = Labeller(first.address)
    with pytest.raises(httpx.HTTPStatusError, match="409"):
        ada.post("finish")
    assert first.pending == 1 and not first.finished
    first.announce("Learning.", may_finish=True)
    ada.post("finish")
    first.close()

    second = open_teacher()
    second.announce("Learning.", may_finish=True)
    second.ask(make_grey_queries([3, 4], [5, 6]).set("held_out", torch.tensor([False, True])))
    status = Labeller(second.address).post("finish")  # it must not discard the held-out query
    assert second.finished and second.pending == 1 and not status["may_finish"]
    second.announce("Done.", ended=True)
    Labeller(second.address).post("lease")
    second.close()
    assert not open_teacher().finished


def test_full_disk_is_reported_and_the_response_can_be_retried(open_teacher, make_grey_queries):
    teacher = open_teacher()
    teacher.ask(make_grey_queries([1, 2]))
    ada, connection = Labeller(teacher.address), teacher.query_queue.database.connection
    query_id = ada.next_pair()
    connection.execute("PRAGMA query_only = ON")  # writes fail as they do on a full disk
    with pytest.raises(httpx.HTTPStatusError) as error_info:
        ada.answer(query_id, "left")
    assert (
        error_info.value.response.status_code == 507
        and "disk full" in error_info.value.response.text
    )
    with pytest.raises(OSError, match=r"answers\.sqlite; is the disk full"):
        teacher.ask(make_grey_queries([3, 4]))
    connection.execute("PRAGMA query_only = OFF")
    ada.answer(query_id, "left")
    assert len(collect_labels(teacher)) == 1
