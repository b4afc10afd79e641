import json
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
import torch
from labellers import Labeller, wait_for
from toys import spawn

from prefworld.data import PreferenceStore
from prefworld.envs import MazeEnv


@pytest.fixture
def start_run(tmp_path):
    processes = []

    def launch(method, overrides):
        processes.append(spawn(method, tmp_path, f"teacher=human {overrides}"))
        return processes[-1], processes[-1].stdout.readline().split()[-1]

    yield launch
    for process in processes:
        process.kill()


def label_until(labeller, choose_label, should_stop, acknowledged):
    while not should_stop():
        try:
            for pair in labeller.post("lease")["pairs"]:
                reply = choose_label(labeller, pair)
                labeller.answer(pair["id"], **reply)
                acknowledged.append((pair["id"], labeller.name, reply["choice"]))
        except httpx.TransportError:
            pass  # the run is being restarted, or has ended
        time.sleep(0.02)


def test_four_clients_repair_a_maze_model_from_images_across_a_restart(start_run, tmp_path):
    env = MazeEnv(5)
    cell_size = env.draw(torch.zeros(5, 5).long()).width // 5

    def split_cells(image):  # omits cell borders, where the page renders highlights
        pixels = np.asarray(image, dtype=np.float32).reshape(5, cell_size, 5, cell_size, 3)
        return pixels[:, 8:-8:4, :, 8:-8:4].transpose(0, 2, 1, 3, 4).reshape(5, 5, 1, -1)

    tiles = split_cells(env.draw(torch.arange(5).expand(5, 5)))[0, :, 0]

    def choose_label(labeller, pair):
        images = [labeller.picture(pair["id"], name) for name in ("start", "left", "right")]
        before, *candidates = (
            torch.tensor(abs(split_cells(image) - tiles).sum(-1).argmin(-1)) for image in images
        )
        true_outcome = env.transition(
            before, torch.tensor(env.action_names.index(pair["caption"].split()[-1]))
        )
        left, right = (grid.equal(true_outcome) for grid in candidates)
        if left or right:
            return {"choice": "only_left" if left else "only_right"}
        wrong_cells = (
            (candidates[pair["clickable"] == "right"] != true_outcome)
            .flatten()
            .nonzero()
            .flatten()
            .tolist()
        )
        clicks = {"cells": wrong_cells[:3], "complete": len(wrong_cells) <= 3}
        return {"choice": "neither"} | (clicks if pair["follow_up"] == "where" else {})

    overrides = "env=maze5 labels=200 pretrain.blocked_moves=false pretrain.fit.steps=200 "
    overrides += "repair.updates_per_label=2 pool=4000"
    first, address = start_run("renew", overrides)
    acknowledged, finished = [], threading.Event()
    with ThreadPoolExecutor(4) as pool:
        clients = [
            pool.submit(
                label_until, Labeller(address, name), choose_label, finished.is_set, acknowledged
            )
            for name in "abcd"
        ]
        try:
            wait_for(lambda: len(acknowledged) > 40, seconds=120)
            first.kill()
            first.wait()
            second, restarted_address = start_run("renew", overrides)
            assert restarted_address == address and second.wait(180) == 0
        finally:
            finished.set()
    for client in clients:
        client.result()

    with sqlite3.connect(tmp_path / "answers.sqlite") as db:
        recorded = db.execute("SELECT query, labeller, choice FROM answers").fetchall()
    assert set(acknowledged) <= set(recorded) and len({name for _, name, _ in recorded}) == 4
    stores = [PreferenceStore.load(tmp_path / name) for name in ("labels.pt", "held_out_labels.pt")]
    assert sum(map(len, stores)) == len({query_id for query_id, *_ in recorded})
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert stores[0].spent == 176 and 5 <= stores[1].spent == metrics["labels"] - 176 <= 24
    assert metrics["final"]["exact_match"] > metrics["pretrained"]["exact_match"] + 0.15


@pytest.mark.parametrize("task", ["human.draw=toys.draw_reach", "task=Pendulum-v1 steps=2000"])
def test_task_run_waits_for_labels_and_shows_its_final_episode(start_run, tmp_path, task):
    process, address = start_run("ubp2", f"{task} labels=16")
    labeller, responses = Labeller(address), []

    def label_pending_pairs():  # one poll per call: the run exits after the second "ended"
        responses.append(labeller.post("lease"))
        for pair in responses[-1]["pairs"]:
            labeller.answer(pair["id"], "left")
        return responses[-1]["ended"]

    wait_for(label_pending_pairs, seconds=180)
    video = responses[-1]["attempt"]
    assert labeller.picture(video["id"], "attempt").height % video["frames"]["attempt"] == 0
    assert video["frames"]["attempt"] in (20, 50) and "Task: " in responses[0]["description"]
    assert any(response["wait"] for response in responses) and process.wait(60) == 0
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["labels"] == metrics["teacher"]["given"] == 16 and metrics["acting"] == "policy"
