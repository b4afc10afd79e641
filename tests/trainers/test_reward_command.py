import json

import numpy as np
import pytest
import torch
from labellers import Labeller
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from toys import run, spawn

from prefworld.data import PreferenceStore, Trajectories
from prefworld.modules import load_reward_model
from prefworld.trainers import load_records
from prefworld.trainers.runs.labels import export_run

EPISODES, STEPS = 60, 20


@pytest.fixture
def log(tmp_path):
    """A point and its goal, in the layout of D4RL. The reward is minus their distance."""
    rng = np.random.default_rng(0)
    states = rng.uniform(-1, 1, (EPISODES, 1, 4)) + 0.03 * rng.normal(size=(EPISODES, STEPS, 4))
    arrays = {
        "observations": states.reshape(-1, 4),
        "actions": rng.normal(size=(len(states) * STEPS, 2)),
    }
    arrays["rewards"] = -np.linalg.norm(states[..., :2] - states[..., 2:], axis=-1).reshape(-1, 1)
    arrays["timeouts"] = np.arange(EPISODES * STEPS) % STEPS == STEPS - 1
    np.savez(tmp_path / "log.npz", **arrays)
    return arrays


def make_label_table(log, count=200):
    rng = np.random.default_rng(1)
    starts = STEPS * rng.integers(EPISODES, size=(count, 2)) + rng.integers(16, size=(count, 2))
    returns = log["rewards"][starts[..., None] + np.arange(5), 0].sum(-1)
    rows = zip(starts, returns[:, 1] > returns[:, 0], strict=True)
    return "first,second,label\n" + "".join(
        f"{a},{b},{int(second_wins)}\n" for (a, b), second_wins in rows
    )


def run_reward_command(tmp_path, table, overrides="", name="run"):
    (tmp_path / "pairs.csv").write_bytes(table.encode())
    files = f"data={tmp_path}/log.npz stored_labels={tmp_path}/pairs.csv"
    return run("reward", tmp_path / name, f"{files} {overrides}")


def test_reward_is_fitted_compared_with_baselines_and_used_to_relabel(tmp_path, log):
    metrics = run_reward_command(tmp_path, make_label_table(log))
    assert (metrics["labels"], metrics["held_out_labels"]) == (200, 40)
    assert metrics["coin"] == {"accuracy": 0.5, "log_loss": pytest.approx(np.log(2))}
    assert metrics["final"]["accuracy"] > 0.9 and metrics["final"]["log_loss"] < 0.25

    def load_features(name):
        pairs = PreferenceStore.load(tmp_path / "run" / name).pairs
        steps = torch.cat([pairs["segments", key] for key in ("observation", "action")], -1)
        return steps.mean(2).diff(dim=1)[:, 0], pairs["label"]

    baseline = LogisticRegression(fit_intercept=False).fit(*load_features("labels.pt"))
    features, label = load_features("held_out_labels.pt")
    expected = log_loss(label, baseline.predict_proba(features))
    assert metrics["logistic_regression"]["log_loss"] == pytest.approx(expected, abs=0.03)

    assert (
        run_reward_command(tmp_path, make_label_table(log), "relabel=true")["final"]
        == metrics["final"]
    )
    assert not load_records([tmp_path])
    relabelled = np.load(tmp_path / "run" / "relabelled.npz")
    assert (
        relabelled.keys() == log.keys()
        and (relabelled["observations"] == log["observations"]).all()
    )
    assert np.corrcoef(relabelled["rewards"][:, 0], log["rewards"][:, 0])[0, 1] > 0.95


def test_result_is_independent_of_table_formatting_and_true_rewards(tmp_path, log):
    table = make_label_table(log, 30)
    expected = run_reward_command(tmp_path, table + "0,20,0.5\n")["final"]
    np.savez(tmp_path / "log.npz", **log | {"rewards": -log["rewards"]})
    spreadsheet = "\ufeffMy labels\n\n" + table.upper() + "0,20,-1\n,,\n3,4,\n"
    spreadsheet = spreadsheet.replace(",", ";").replace("\n", "\r\n")
    assert run_reward_command(tmp_path, spreadsheet, name="spreadsheet")["final"] == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            "0,16,1",
            "line 3: the clip of 5 steps from row 16 leaves its episode, which ends at row 19",
        ),
        ("1200,0,1", "line 3: first '1200' is not a number from 0 to 1199"),
        ("0,20,2", "line 3: label '2'"),
    ],
)
def test_invalid_row_error_names_the_line(tmp_path, log, row, message):
    with pytest.raises(SystemExit, match=message):
        run_reward_command(tmp_path, f"first,second,label\n15,35,0\n{row}\n")


def test_shuffled_transitions_are_rejected(tmp_path, log):
    np.savez(tmp_path / "log.npz", next_observations=-log["observations"], **log)
    with pytest.raises(SystemExit, match="the longest episode has 1 steps"):
        run_reward_command(tmp_path, make_label_table(log))


@pytest.mark.parametrize("layout", ["outcomes", "last observations", "padded rows"])
def test_row_indices_are_preserved_in_each_layout(tmp_path, layout):
    arrays = {
        "outcomes": {"obs": [1, 2, 3, 7, 8], "next_obs": [2, 3, 4, 8, 9], "acts": [0, 1, 0, 1, 1]},
        "last observations": {
            "obs": [1, 2, 3, 4, 7, 8, 9],
            "acts": [0, 1, 0, 1, 1],
            "dones": [0, 0, 1, 0, 1],
        },
        "padded rows": {
            "obs": [[[1], [2], [3]], [[7], [8], [0]]],
            "acts": [[0, 1, 0], [1, 1, 0]],
            "dones": [[0, 0, 1], [0, 1, 0]],
        },
    }
    np.savez(tmp_path / "log.npz", **arrays[layout])
    data = Trajectories(tmp_path / "log.npz")
    assert data.steps["observation"][:5, 0].tolist() == [1, 2, 3, 7, 8]
    assert data.done[:5].tolist() == [0, 0, 1, 0, 1] and data.done[5:].all()
    (tmp_path / "pairs.csv").write_text("first,second,label\n1,3,1")
    clips = data.labelled_pairs(tmp_path / "pairs.csv", 2)["segments", "observation"]
    assert clips.flatten().tolist() == [2, 3, 7, 8]
    run_reward_command(tmp_path, "first,second,label\n1,3,1", "clip_length=2 relabel=true")
    rewards = np.load(tmp_path / "run" / "relabelled.npz")["rewards"]
    assert rewards.shape == np.shape(arrays[layout]["acts"])


def test_reward_is_learned_through_the_labelling_page(tmp_path, log):
    def measure_distance(name):
        frames = np.asarray(labeller.picture(query_id, name))[:16]
        point, goal = (np.argwhere(frames[..., channel]) for channel in (0, 1))
        return np.linalg.norm(point - goal) if len(goal) else 0

    overrides = f"data={tmp_path}/log.npz teacher=human human.draw=toys.draw_reach labels=80"
    with spawn("reward", tmp_path / "run", overrides) as process:
        try:
            labeller = Labeller(process.stdout.readline().split()[-1])
            for _ in range(80):
                query_id = labeller.next_pair()
                labeller.answer(query_id, min(("left", "right"), key=measure_distance))
            assert process.wait(60) == 0
        finally:
            process.kill()
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert (metrics["labels"], metrics["held_out_labels"]) == (80, 16)
    assert metrics["final"]["accuracy"] > 0.75


def test_repeated_random_labels_score_at_chance_and_the_baseline_is_calibrated(tmp_path, log):
    rng = np.random.default_rng(2)
    np.savez(
        tmp_path / "log.npz", **log | {"observations": rng.normal(size=(EPISODES * STEPS, 60))}
    )
    rows = [f"{row[:-1]}{rng.integers(2)}\n" for row in make_label_table(log).splitlines()[1:]]
    metrics = run_reward_command(tmp_path, "first,second,label\n" + "".join(3 * rows))
    assert metrics["held_out_decided_labels"] == 120 and metrics["final"]["accuracy"] < 0.7
    assert metrics["logistic_regression"]["log_loss"] < 0.75
    assert metrics["final"]["log_loss"] < 0.75


def test_export_float64_offsets_sparse_actions_and_object_arrays(tmp_path, log):
    log["rewards"] = log["observations"][:, :1].copy()
    log["observations"][:, 0] += 1e10
    log["actions"] = np.arange(EPISODES * STEPS) % 2 * 60_000
    np.savez(tmp_path / "log.npz", infos=np.array([{"id": 1}]), **log)
    first = run_reward_command(tmp_path, make_label_table(log), "relabel=true")
    assert first["final"]["accuracy"] > 0.9
    assert load_reward_model(tmp_path / "run").action_dim == 2
    assert np.load(tmp_path / "run" / "relabelled.npz", allow_pickle=True)["infos"][0] == {"id": 1}

    export_run(tmp_path / "run", tmp_path / "export" / "labels.csv")
    files = f"data={tmp_path}/log.npz stored_labels={tmp_path}/export/labels.csv"
    assert run("reward", tmp_path / "reimported", files)["final"] == first["final"]
