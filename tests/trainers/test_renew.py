import pytest
import torch
from tensordict import TensorDict
from toys import run

from prefworld.data import PreferenceStore
from prefworld.envs import SlidingEnv
from prefworld.modules import load_world_model
from prefworld.teachers import RealismTeacher
from prefworld.trainers import RenewTrainer


def test_sokoban_repair_generalizes_to_an_empty_level(tmp_path):
    metrics = run(
        "renew",
        tmp_path,
        "labels=800 pool=10000 validation=2048 evaluations=2 device=cpu",
        quick=False,
    )
    error_rate = {
        name: 1 - metrics[name]["exact_match"] for name in ("copy_baseline", "pretrained", "final")
    }
    assert (
        error_rate["final"] < 0.6 * error_rate["pretrained"]
        and error_rate["pretrained"] < error_rate["copy_baseline"]
    )
    for name in ("config.yaml", "learning_curve.png", "predictions.png", "curves/scalars/l1.csv"):
        assert (tmp_path / name).stat().st_size

    level = torch.nn.functional.pad(torch.zeros(8, 8).long(), [1] * 4, value=1)
    level[4, 3], level[4, 4], level[7, 7] = 3, 4, 2
    step = load_world_model(tmp_path).predict(TensorDict(observation=level, action=torch.tensor(1)))
    assert step["next", "observation"][4].tolist() == [1, 0, 0, 0, 3, 4, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("overrides", "expected_count"),
    [
        ("labels=100", 100),
        (
            "labels=100 collector.num_candidates=4 collector.horizon=2 "
            "collector.shared_actions=false",
            100,
        ),
        ("labels=100 collector.num_candidates=4 repair.guard=0 teacher=noisy", 99),
        ("labels=400 preset=paper collector.shortlist=256 collector.apart=true", 400),
        ("labels=100 env=mountaincar pretrain.transitions=0", 100),
        ("labels=70 env=2048", 70),
        (
            "labels=64 preset=paper likelihood=latents teacher=revealing collector.horizon=2 "
            "collector.queries_per_batch=64",
            64,
        ),
        ("labels=0", 0),
    ],
)
def test_every_comparison_is_counted_and_stored(tmp_path, monkeypatch, overrides, expected_count):
    counts, judge = [], RealismTeacher.judge

    def count_comparisons(self, segments):
        counts.append(segments.shape[0] * (segments.shape[1] - 1))
        return judge(self, segments)

    monkeypatch.setattr(RealismTeacher, "judge", count_comparisons)
    assert run("renew", tmp_path, overrides)["labels"] == sum(counts) == expected_count
    assert (
        sum(PreferenceStore.load(file).asked for file in tmp_path.glob("*labels.pt"))
        == expected_count
    )


def test_acceptance_test_rejects_a_harmful_repair(tmp_path, monkeypatch):
    judge = RealismTeacher.judge

    def flip_training_labels(self, segments):
        return judge(self, segments).flip(1) if self.asked < 256 else judge(self, segments)

    monkeypatch.setattr(RealismTeacher, "judge", flip_training_labels)
    metrics = run("renew", tmp_path, "labels=320 repair.guard=0.2 pretrain.fit.steps=200")
    assert metrics["kept_original"] and metrics["final"] == metrics["pretrained"]


def test_repair_is_independent_of_true_outcomes(tmp_path, monkeypatch):
    """With the labels fixed, a change of the true dynamics leaves the repaired weights equal."""
    monkeypatch.setattr(
        RealismTeacher, "judge", lambda _, segments: torch.rand(segments.shape[:2]) < 0.5
    )
    run("renew", tmp_path / "original")
    init, transition = RenewTrainer.__init__, SlidingEnv.transition

    def init_with_altered_dynamics(*args, **kwargs):  # after the datasets are sampled
        monkeypatch.setattr(SlidingEnv, "transition", lambda *step: transition(*step).flip(-1))
        init(*args, **kwargs)

    monkeypatch.setattr(RenewTrainer, "__init__", init_with_altered_dynamics)
    assert run("renew", tmp_path / "altered")["copy_baseline"]["exact_match"] == 0
    original, altered = (
        load_world_model(tmp_path / name).state_dict() for name in ("original", "altered")
    )
    assert all(original[key].equal(altered[key]) for key in original)
