import gymnasium
import pytest
import torch
from tensordict import TensorDict
from toys import Members, Reach, as_pairs, run, vector_steps

from prefworld.collectors import PairSelector
from prefworld.data import Replay
from prefworld.modules import load_policy
from prefworld.objectives import PreferenceLoss
from prefworld.objectives.value import compute_clipped_double_q
from prefworld.trainers import Feedback, TaskTrainer

gymnasium.register("LongReach-v0", Reach, max_episode_steps=1000)


@pytest.fixture
def replay():
    """Episodes of 30 steps that observe the step index. Every second one terminates."""
    replay = Replay(200)
    for t in range(500):
        step = TensorDict(
            observation=torch.tensor([[t % 30 + 1.0]]), action=torch.zeros(1, 1), batch_size=[1]
        )
        step["next", "terminated"] = torch.tensor([[t % 60 == 29]])
        replay.add(step, torch.tensor([t % 30 == 29]))
    return replay


def test_a_quarter_of_the_pairs_have_a_segment_shortened_by_termination(replay):
    reward = Members(lambda x, _: x.unsqueeze(-2))
    segments = PairSelector(reward, replay, length=10, score="uniform")(800)["segments"]
    lengths = segments["mask"].sum(-1)
    assert 0.18 < (lengths < 10).any(1).float().mean() < 0.3
    assert lengths.unique().tolist() == list(range(1, 11))
    for segment in segments[lengths < 10].unbind(0):
        valid = segment[segment["mask"]]
        assert valid["observation"].flatten().tolist() == list(range(31 - len(valid), 31))
        assert valid["next", "terminated"][-1]


def test_target_is_the_minimum_of_two_distinct_critics():
    minimum = compute_clipped_double_q(torch.tensor([1.0, 2, 3]).view(3, 1).expand(3000, 3, 1))
    assert minimum.max() == 2 and (minimum == 1).float().mean() == pytest.approx(2 / 3, abs=0.03)


@pytest.mark.parametrize("method", ["ubp2", "pebble"])
def test_queries_do_not_wait_for_a_long_episode(tmp_path, monkeypatch, method):
    sessions, ask = [], Feedback.ask

    def record_queries(self, queries, *args, **kwargs):
        sessions.append(queries)
        ask(self, queries, *args, **kwargs)

    def write_label_count(self, current_run):
        current_run.finish({"labels": self.trainer.feedback.asked}, "")

    monkeypatch.setattr(Feedback, "ask", record_queries)
    monkeypatch.setattr("prefworld.trainers.TaskReport.write", write_label_count)
    monkeypatch.setattr("prefworld.trainers.TaskReport.evaluate", lambda _: {})
    overrides = f"task=LongReach-v0 method={method} trainer.num_policy_checkpoints=1 evaluations=0"
    assert run("ubp2", tmp_path, overrides)["labels"] == 40 and len(sessions) >= 4


def test_earlier_policy_checkpoint_is_saved_when_the_last_is_worse(tmp_path, monkeypatch):
    result = TaskTrainer.result

    def corrupt_last_policy(trainer):
        trainer.policy.layers[-1].bias.data += 100  # saturates the actions
        return result(trainer)

    monkeypatch.setattr(TaskTrainer, "result", corrupt_last_policy)
    metrics = run("ubp2", tmp_path, "steps=800 labels=100")
    assert metrics["policy_step"] < 800 and metrics["trial_steps"] == 5 * 4 * 20
    assert load_policy(tmp_path)(TensorDict(observation=torch.zeros(4)))["action"].max() < 19


@pytest.mark.parametrize(
    ("labels", "fraction"), [([0.0, 0, 0, 1], 1), ([0.0, 0, 1, 1], 1 / 3), ([1.0, 1, 0, 0], 0)]
)
def test_step_cost_scales_with_the_preference_for_shorter_segments(labels, fraction):
    segments = vector_steps(4, 2, 3).set("mask", torch.ones(4, 2, 3, dtype=torch.bool))
    segments["mask"][:3, 0, 1:] = False  # the last pair is of equal lengths
    loss = PreferenceLoss(Members(lambda x, _: torch.ones_like(x[..., None, :1])), step_cost=2)
    assert loss(as_pairs(segments, labels))["loss_step_cost"] == pytest.approx(
        2 * (fraction * 1.3) ** 2
    )


def test_mean_success_includes_evaluations_before_success_is_reported(tmp_path, monkeypatch):
    scores = iter([{"return": 0.0}, *[{"return": 1.0, "success": 1.0}] * 2])
    monkeypatch.setattr("prefworld.trainers.TaskReport.compute_metrics", lambda *_: next(scores))
    assert run("ubp2", tmp_path, "steps=16 evaluations=2")["mean_success"] == 0.5
