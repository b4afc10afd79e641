"""Files of format version 2 must open whole in every later release. Never regenerate them."""

import json
import shutil
import sys

import pytest
import torch
from tensordict import TensorDict
from toys import COMMANDS, ROOT

from prefworld.modules import load_world_model
from prefworld.trainers import load_labels

V2 = ROOT / "tests" / "formats" / "v2"


@pytest.mark.parametrize("path", sorted((V2 / "models").iterdir()), ids=lambda path: path.stem)
def test_each_saveable_class_reproduces_its_outputs(path):
    case, model = torch.load(V2 / "outputs.pt")[path.stem], load_world_model(path)
    if isinstance(case["inputs"], list):
        actual = model(*case["inputs"])
    else:
        actual = model(TensorDict(case["inputs"], [5])).select(*model.out_keys).to_dict()
    torch.testing.assert_close(actual, case["output"])


@pytest.mark.parametrize("source", ["page", "table/labels.csv"])
def test_feasibility_labels_and_clicks_open(source, tmp_path):
    shutil.copytree(V2 / "page", tmp_path / "page")
    shutil.copytree(V2 / "table", tmp_path / "table")
    store = load_labels(tmp_path / source)
    assert store.pairs["label"].tolist() == [0, 0.5, 0.5]
    assert store.pairs["verdict"].tolist() == [[1, -1], [-1, -1], [1, 1]]
    assert (store.pairs["cell_verdict"][1] < 0).nonzero().tolist() == [[0, 3], [1, 4]]
    assert store.pairs["follow_ups"].tolist() == [0, 3, 0] and len(store.held_out) == 1


@pytest.mark.parametrize(
    ("name", "prefix", "progress"),
    [
        ("grid", "sokoban", 26),
        ("vector", "mountaincar", 24),
        ("gymnasium", "FrozenLake", 28),
        ("task", "Pendulum", 300),
    ],
)
def test_interrupted_run_resumes_with_its_labels(
    tmp_path, monkeypatch, capsys, name, prefix, progress
):
    shutil.copytree(V2 / "stopped", tmp_path / "runs")
    monkeypatch.chdir(tmp_path)
    arguments = json.loads((V2 / "stopped" / "commands.json").read_text())[name].split()
    monkeypatch.setattr(sys, "argv", ["prefworld", *arguments])
    COMMANDS["ubp2" if name == "task" else "renew"]()

    assert f"Resumed from {progress} " in capsys.readouterr().err
    (directory,) = tmp_path.glob(f"runs/{prefix}*")
    before, after = load_labels(V2 / "stopped" / directory.name), load_labels(directory)
    assert len(after) > len(before) > 0 and (after.pairs[: len(before)] == before.pairs).all()
    assert (directory / "metrics.json").exists()
