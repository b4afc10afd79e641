from types import SimpleNamespace

import pytest
import torch
from scipy.stats import beta
from tensordict import TensorDict
from toys import have_equal_weights, run

from prefworld.data import PreferenceStore
from prefworld.teachers import Teacher
from prefworld.teachers.person import LabelNoise
from prefworld.trainers.repair import factories
from prefworld.trainers.repair.acceptance import AcceptanceTest, compute_regression_probability
from prefworld.trainers.repair.progress import count_recent_wins

PUZZLE = "env=sliding3 pretrain.blocked_moves=false pool=2000 validation=512 evaluations=2"


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (4, 0), (12, 4), (3, 9), (900, 850)])
def test_regression_probability_matches_the_beta_cdf(wins, losses):
    assert compute_regression_probability(wins, losses) == pytest.approx(
        beta.cdf(0.5, wins + 1, losses + 1)
    )


class SequentialTeacher(Teacher):
    """Returns one label of ``teacher`` per ``collect``, and finishes after ``max_labels``."""

    def __init__(self, teacher, max_labels=10**9):
        self.teacher, self.queue, self.max_labels = teacher, [], max_labels

    asked = property(lambda self: self.teacher.asked + len(self.queue))
    held = property(lambda self: sum(int(query.get("follow_up", 0)) for query in self.queue))
    pending = property(lambda self: len(self.queue))
    finished = property(lambda self: self.teacher.asked >= self.max_labels)

    def ask(self, queries):
        self.queue += queries.split(1)

    def collect(self, timeout=0.0):
        return [self.teacher(self.queue.pop(0))] if self.queue else []


def use_sequential_teacher(patch, **options):
    make_teacher = factories.make_teacher
    patch.setattr(
        factories, "make_teacher", lambda *args: SequentialTeacher(make_teacher(*args), **options)
    )


def test_sequential_labels_repair_a_puzzle_live_and_when_stored(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        use_sequential_teacher(patch)
        first = run("renew", tmp_path / "asked", f"{PUZZLE} teacher=person", quick=False)
    stores = [PreferenceStore.load(file) for file in (tmp_path / "asked").glob("*labels.pt")]
    assert first["labels"] == sum(store.spent for store in stores) < 200  # it stopped early
    assert first["pretrained"]["exact_match"] < 0.75 and first["final"]["exact_match"] > 0.9
    assert first["progress_curve"][-1][1] == 1

    overrides = f"{PUZZLE} teacher=none stored_labels={tmp_path / 'asked'}"
    assert run("renew", tmp_path / "stored", overrides, quick=False)["final"]["exact_match"] > 0.8


def test_labeller_who_finishes_early_gets_only_the_ab_queries(tmp_path, monkeypatch):
    use_sequential_teacher(monkeypatch, max_labels=20)
    metrics = run("renew", tmp_path, "teacher=person labels=200")
    assert 5 <= PreferenceStore.load(tmp_path / "held_out_labels.pt").asked <= 24
    assert 25 <= metrics["labels"] < 100


def test_labeller_who_finishes_with_no_label_gets_no_query(tmp_path, monkeypatch):
    use_sequential_teacher(monkeypatch, max_labels=0)
    assert run("renew", tmp_path, "teacher=person labels=200")["labels"] == 0


@pytest.mark.parametrize(
    ("results", "expected_batches"),
    [("wwwww", [5]), ("wwlww" + "www", [5, 3]), ("wtwwt" + "ww", [5, 2]), ("lllll", [5])],
)
def test_queries_stop_once_the_test_is_decided(results, expected_batches):
    """``results`` are the repair's wins, losses and ties, in order."""
    test, batches = AcceptanceTest(SimpleNamespace(world_model=None), None, None), []
    test.count_wins = lambda *_: tuple(results[: sum(batches)].count(x) for x in "wl")
    while count := test.count_next_queries(16 - sum(batches)):
        batches.append(count)
    assert batches == expected_batches


def test_progress_counts_only_decided_ab_labels():
    pairs = TensorDict(label=torch.tensor([0, 0, 0.5, 1, torch.nan, 1]), batch_size=[6])
    assert count_recent_wins(pairs) == (0, 0)
    assert count_recent_wins(pairs.set("is_ab_query", torch.arange(6) < 5)) == (2, 1)


def test_duplicate_ab_query_is_replaced(tmp_path, monkeypatch):
    def ask(self, queries):
        duplicate_count = len(queries) // 4 if queries["held_out"].any() else 0
        self.queue += queries[duplicate_count:].split(1)

    use_sequential_teacher(monkeypatch)
    monkeypatch.setattr(SequentialTeacher, "ask", ask)
    run("renew", tmp_path, "teacher=person labels=32")
    assert PreferenceStore.load(tmp_path / "held_out_labels.pt").asked >= 5


@pytest.mark.parametrize("labels", [1, 10, 60])
def test_repair_from_random_labels_is_rejected(tmp_path, monkeypatch, labels):
    monkeypatch.setattr(
        LabelNoise,
        "corrupt_label",
        lambda _, __, choices: choices[int(torch.randint(len(choices), ()))],
    )
    overrides = f"teacher=person labels={labels} pretrain.fit.steps=100 repair.updates_per_label=2"
    metrics = run("renew", tmp_path, overrides)
    assert metrics["labels"] <= labels and metrics["kept_original"]
    assert metrics["final"] == metrics["pretrained"]
    if labels == 60:  # enough to change the predictions
        assert metrics["repaired"]["exact_match"] < metrics["pretrained"]["exact_match"]
    assert have_equal_weights(tmp_path / "world_model.pt", tmp_path / "pretrained_model.pt")
    assert not have_equal_weights(tmp_path / "world_model.pt", tmp_path / "rejected_model.pt")


def test_repair_from_random_stored_labels_is_rejected(tmp_path):
    run("renew", tmp_path / "asked", "pretrain.fit.steps=100")
    pairs, random_store = (
        PreferenceStore.load(tmp_path / "asked" / "labels.pt").pairs,
        PreferenceStore(),
    )
    random_store.extend(pairs.set("label", torch.randint(2, pairs.shape).float()))
    random_store.save(tmp_path / "random.pt")
    overrides = f"teacher=none stored_labels={tmp_path / 'random.pt'} pretrain.fit.steps=100"
    assert run("renew", tmp_path / "stored", f"{overrides} repair.updates_per_label=1")[
        "kept_original"
    ]


def test_human_teacher_is_rejected_for_acrobot(tmp_path):
    with pytest.raises(SystemExit, match=r"cannot judge AcrobotEnv: .* by eye"):
        run("renew", tmp_path, "env=acrobot teacher=human")
