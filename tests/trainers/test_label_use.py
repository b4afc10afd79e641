"""Every label is used for training, and the schedule is independent of the progress bar."""

from functools import partial
from unittest.mock import patch

import pytest
import torch
from torchrl.data import Bounded
from toys import Members, run, vector_steps
from tqdm import tqdm

from prefworld.collectors import UncertaintyWeightedCollector
from prefworld.envs import MountainCarEnv, start_states
from prefworld.modules import VectorDynamics
from prefworld.modules.uncertainty import hash_transition_type
from prefworld.objectives import DLHFLoss
from prefworld.planners import UBP2Planner
from prefworld.teachers import RealismTeacher
from prefworld.teachers.teacher import NoTeacher
from prefworld.trainers import Feedback, RenewTrainer, RepairRecipe

ENV = MountainCarEnv()


def train_with_paper_preset(feedback, **settings):
    """Returns the trainer, and the outcomes of the pairs that it trained on."""
    recipe = RepairRecipe.for_env(ENV, preset="paper", device="cpu", **settings)
    model, trained = VectorDynamics.for_env(ENV, hidden=[4]), set()
    collector = UncertaintyWeightedCollector(
        model, start_states(ENV, 99), ENV.action_spec, **recipe.collector
    )
    loss = DLHFLoss(model, **recipe.loss)
    loss.register_forward_pre_hook(lambda _, inputs: trained.update(get_outcomes(inputs[0])))
    trainer = RenewTrainer(collector, feedback, loss, **recipe.repair)
    list(trainer)
    return trainer, trained


def get_outcomes(pairs):
    return {x.numpy().tobytes() for x in pairs["segments", "next", "observation"]}


@pytest.mark.parametrize(
    ("labels", "settings"),
    [(384, {"collector.num_candidates": 4}), (150, {}), (20, {}), (128, {"repair.batch_size": 16})],
)
def test_each_label_trains_under_the_paper_preset_and_again_when_stored(labels, settings):
    feedback = Feedback(RealismTeacher(ENV.nearest_outcome), labels)
    trained = train_with_paper_preset(feedback, **settings)[1]
    assert trained == get_outcomes(feedback.store.pairs) and len(trained) == labels
    assert (
        train_with_paper_preset(Feedback(NoTeacher(), 0, store=feedback.store), **settings)[1]
        == trained
    )


def test_stored_queries_keep_their_member_index():
    feedback = Feedback(RealismTeacher(ENV.nearest_outcome), 128)
    train_with_paper_preset(feedback, collector={"apart": True})
    assert feedback.store.pairs["member"].tolist() == [1 + n % 3 for n in range(64)] * 2


def test_collector_runs_hooks_and_reports_stats_like_a_torchrl_collector():
    events = []
    collector = UncertaintyWeightedCollector(
        VectorDynamics.for_env(ENV),
        start_states(ENV, 99),
        ENV.action_spec,
        total_queries=100,
        pre_collect_hook=lambda: events.append("before"),
    )
    collector.post_collect_hook = lambda queries: events.append(len(queries))
    list(collector)
    assert events == ["before", 64, "before", 36]
    expected = {"frames": 100, "stepped_frames": 100, "batches": 2, "completed": True}
    assert collector.stats().items() >= expected.items()
    assert collector.set_seed(5) == ENV.set_seed(5) != 5 == collector.set_seed(5, static_seed=True)
    trainer, _ = train_with_paper_preset(Feedback(RealismTeacher(ENV.nearest_outcome), 128))
    assert trainer.collector.stats()["batches"] == 2


def test_bracketing_candidates_of_one_point_predictor_are_finite_and_distinct():
    model = Members(lambda state, action: (state + 0.1 * action[..., :1]).unsqueeze(-2))
    collector = UncertaintyWeightedCollector(
        model, vector_steps(9), Bounded(-1, 1, [2]), candidates="bracketing"
    )
    first, second = collector.propose()["segments", "next", "observation"][:, :, 0].unbind(1)
    assert ((first - second).abs().amax(1) - 0.1).abs().max() < 0.05  # twice the mean change


def test_transition_types_have_distinct_hashes_that_ignore_position():
    before, after = torch.cartesian_prod(torch.arange(512), torch.arange(512)).T.unsqueeze(-1)
    assert len(hash_transition_type(before, after).unique()) == 512 * 511 + 1
    grids = torch.randint(4, (2, 5000, 4))
    changes = [
        tuple(sorted((a, b) for a, b in zip(*pair, strict=True) if a != b))
        for pair in zip(*grids.tolist(), strict=True)
    ]
    hashes = hash_transition_type(*grids).tolist()
    assert len(set(zip(changes, hashes, strict=True))) == len(set(changes)) == len(set(hashes))


def test_planner_acts_on_stored_labels_and_a_hidden_progress_bar_changes_nothing(
    tmp_path, monkeypatch
):
    overrides = "steps=200 labels=8 evaluations=2 trainer.num_policy_checkpoints=1"
    visible = run("ubp2", tmp_path / "visible", overrides)
    monkeypatch.setattr("prefworld.trainers.runs.run.tqdm", partial(tqdm, disable=True))
    assert run("ubp2", tmp_path / "hidden", overrides)["curve"] == visible["curve"]

    stored = f"teacher=none stored_labels={tmp_path / 'visible'} evaluations=0"
    with patch.object(UBP2Planner, "plan", autospec=True, side_effect=UBP2Planner.plan) as plan:
        run("ubp2", tmp_path / "stored", f"{overrides} {stored}")
    assert plan.call_count == pytest.approx((0.75 * 200 - 80) / 4, abs=2)  # 4 envs per call
