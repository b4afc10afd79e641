import base64
import csv
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
from labellers import wait_for
from PIL import Image
from toys import run

from prefworld.teachers import Clips, FollowUp, VLMTeacher
from prefworld.teachers.vlm_prompts import parse_cells, parse_choice
from prefworld.trainers import RepairRecipe, TaskRecipe
from prefworld.trainers.runs.fingerprint import select_result_settings
from prefworld.trainers.runs.labels import export_run

API_KEY = "sk-test-0123456789"
GREY_CLIPS = Clips(lambda step: Image.new("L", (120, 80), int(step["observation"])))


class ChatHandler(BaseHTTPRequestHandler):
    """Replies with ``server.make_reply(messages)``: a text, or a status code and a raw body."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body | {"authorization": self.headers["Authorization"]})
        reply = self.server.make_reply(body["messages"])
        if not isinstance(reply, tuple):
            reply = 200, {"choices": [{"message": {"role": "assistant", "content": reply}}]}
        self.send_response(reply[0])
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(reply[1]).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), ChatHandler) as chat_server:
        chat_server.requests, chat_server.make_reply = [], select_brighter_side
        chat_server.base_url = f"http://127.0.0.1:{chat_server.server_port}/v1"
        threading.Thread(target=chat_server.serve_forever, args=(0.01,), daemon=True).start()
        yield chat_server
        chat_server.shutdown()


@pytest.fixture
def open_vlm(server, tmp_path):
    teachers = []

    def create_teacher(view=GREY_CLIPS, **options):
        options = {"base_url": server.base_url, "model": "org/judge"} | options
        teachers.append(VLMTeacher(tmp_path, view, **options))
        return teachers[-1]

    yield create_teacher
    for teacher in teachers:
        teacher.close()


def get_image(messages):
    (url,) = (part["image_url"]["url"] for part in messages[0]["content"] if "image_url" in part)
    return Image.open(io.BytesIO(base64.b64decode(url.removeprefix("data:image/png;base64,"))))


def select_brighter_side(messages):
    """Compare the first and the last pixel that is not background in the image's last row."""
    left, *_, right = (level for level in np.asarray(get_image(messages))[-1, :, 0] if level < 255)
    return f"It is brighter.\nAnswer: {1 if left > right else 2}"


def test_labels_map_back_from_shuffled_sides_and_export_as_model_labelled(
    server, open_vlm, make_grey_queries, tmp_path
):
    teacher = open_vlm(description="Brighter is better.")
    labelled = teacher(make_grey_queries(*([level, 200] for level in range(1, 31))))
    assert labelled["best"].tolist() == [[False, True]] * 30 and len(server.requests) == 30
    request = server.requests[0]
    text = " ".join(part.get("text", "") for part in request["messages"][0]["content"])
    assert "Brighter is better." in text and "Which does the task better?" in text
    assert (request["model"], request["authorization"]) == ("org/judge", f"Bearer {API_KEY}")

    export_run(tmp_path, tmp_path / "export" / "labels.csv")
    rows = list(csv.DictReader((tmp_path / "export" / "labels.csv").read_text().splitlines()))
    assert {(row["source"], row["labeller"]) for row in rows} == {("model-labelled", "org/judge")}
    assert {row["shown_left"] for row in rows} == {"0", "1"}


def test_requests_are_concurrent(server, open_vlm, make_grey_queries):
    barrier = threading.Barrier(3, timeout=30)
    server.make_reply = lambda _: (barrier.wait(), "Equal")[1]
    labelled = open_vlm(concurrency=3)(make_grey_queries([1, 2], [3, 4], [5, 6]))
    assert labelled["best"].all() and len(server.requests) == 3


def test_reopened_teacher_requests_no_label_twice(server, open_vlm, make_grey_queries):
    may_reply = threading.Event()
    server.make_reply = lambda messages: may_reply.wait(30) and select_brighter_side(messages)
    first, queries = open_vlm(concurrency=1), make_grey_queries([1, 2], [4, 3], [5, 6])
    first.ask(queries)
    wait_for(lambda: server.requests)
    threading.Timer(0.2, may_reply.set).start()
    first.close()  # waits for the reply in flight
    assert open_vlm()(queries)["best"][:, 1].tolist() == [True, False, True]
    assert len(server.requests) == 3


def test_unreadable_replies_are_skips_and_ten_in_a_row_raise(server, open_vlm, make_grey_queries):
    replies = iter([*["Hmm."] * 8, None, "Can't tell", *["Hmm."] * 10])
    server.make_reply = lambda _: next(replies)
    teacher = open_vlm(concurrency=1)
    queries = make_grey_queries(*([level, 200] for level in range(1, 26)))
    assert not teacher(queries[:19])["best"].any()
    with pytest.raises(ValueError, match=r"10 consecutive replies .* the last was 'Hmm\.'"):
        teacher(queries[19:])
    assert len(server.requests) == 20


@pytest.mark.parametrize(
    ("status", "request_count"), [(401, 1), (503, 3), (200, 1)], ids=["key", "retried", "not chat"]
)
def test_failed_request_raises_without_the_key_and_costs_no_label(
    server, open_vlm, make_grey_queries, status, request_count
):
    server.make_reply = lambda _: (status, {"error": {"message": f"bad key {API_KEY}"}})
    teacher = open_vlm()
    with pytest.raises(ConnectionError, match=r"vlm\.base_url.*bad key <key>"):
        teacher(make_grey_queries([1, 2]))
    assert len(server.requests) == request_count and teacher.summary()["given"] == 0


def test_follow_ups_are_asked_after_neither(server, open_vlm, grid_view, make_grid_queries):
    def make_reply(messages):
        if len(messages) == 1:
            return "Neither"
        if "closer" in messages[-1]["content"]:
            return select_brighter_side(messages)
        return "Answer: r1c2 r2c3, that's all"

    server.make_reply = make_reply
    queries = make_grid_queries(2).set("follow_up", torch.tensor([FollowUp.WHERE, FollowUp.CLOSER]))
    teacher = open_vlm(grid_view)
    where, closer = teacher(queries)
    assert where["cell_verdict"].tolist() == [[1, -1, 1], [1, 1, -1]]
    assert closer["best"].tolist() == [False, True] and teacher.asked == 4 + 2


@pytest.mark.parametrize(
    ("reply", "query_type", "expected"),
    [
        (" Answer: 2 is better.", "preference", "right"),
        ("Clip 1 is better", "preference", "left"),
        ("Answer: 1\nNo, wait. Final answer:\n**Both**\nThanks", "verdict", "both"),
        ("can’t tell", "verdict", "skip"),
        ("1 is worse", "preference", None),
        ("Only 1 or Only 2", "verdict", None),
        ("Neither", "preference", None),
        ("", "closer", None),
    ],
)
def test_parse_choice(reply, query_type, expected):
    assert parse_choice(reply, query_type) == expected


@pytest.mark.parametrize("reply", ["r3c1", "r0c1", "r1c1 r1c2 r1c3 r2c1", "the box"])
def test_parse_cells_rejects_invalid_lists(reply):
    assert parse_cells(reply, [2, 3]) == ()


def test_invalid_settings_are_rejected(server, open_vlm):
    for options, message in (
        ({"base_url": ""}, "no default"),
        ({"model": None}, "no default"),
        ({"base_url": server.base_url.removeprefix("http://")}, "must start with"),
        ({"base_url": server.base_url.replace("//", "//me:secret@")}, "no password"),
        ({"concurrency": 0}, "at least 1"),
    ):
        with pytest.raises(ValueError, match=message):
            open_vlm(**options)
    assert not server.requests


def test_only_the_model_identifies_a_run():
    settings = RepairRecipe().settings | {"vlm.model": "org/judge", "vlm.base_url": "anything"}
    assert [key for key in select_result_settings(settings) if "vlm" in key] == ["vlm.model"]
    assert not any("vlm" in key for key in select_result_settings(TaskRecipe().settings))


@pytest.mark.parametrize(
    ("command", "overrides"),
    [
        ("renew", "env=maze5"),
        ("ubp2", "task=Pendulum-v1"),
        ("reward", "data=log.npz clip_length=5 human.draw=toys.draw_reach"),
    ],
)
def test_command_trains_on_model_labels_and_stores_no_key(
    server, tmp_path, monkeypatch, capsys, command, overrides
):
    monkeypatch.chdir(tmp_path)
    observations = np.random.default_rng(0).uniform(-1, 1, (201, 4))
    np.savez("log.npz", observations=observations, actions=observations[1:, :2])
    server.make_reply = lambda _: "1"
    overrides += f" teacher=vlm labels=12 vlm.base_url={server.base_url} vlm.model=org/judge:7b"
    expected_count = 8 if command == "renew" else 12  # 4 labels cannot pass an acceptance test
    assert run(command, tmp_path / "run", overrides)["labels"] == expected_count
    assert len(server.requests) == expected_count
    files = [path for path in (tmp_path / "run").rglob("*") if path.is_file()]
    assert not any(API_KEY.encode() in path.read_bytes() for path in files)
    assert API_KEY not in capsys.readouterr().err
