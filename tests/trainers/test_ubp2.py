from unittest.mock import patch

import pytest
import torch
from omegaconf import OmegaConf
from tensordict import TensorDict
from toys import as_pairs, have_equal_weights, run, vector_steps

from prefworld.data import PreferenceStore, Replay
from prefworld.envs import GymnasiumBatch
from prefworld.modules import (
    Agent,
    Bonuses,
    DistanceReward,
    RewardEnsemble,
    load_policy,
    load_reward_model,
)
from prefworld.objectives import AgentLoss, BonusLoss, PreferenceLoss
from prefworld.planners import UBP2Planner
from prefworld.teachers import ReturnTeacher
from prefworld.trainers import AgentUpdates, RewardFitter, TaskRecipe

LEARNING_OVERRIDES = (
    "steps=3200 labels=900 trainer.random_steps=400 trainer.updates_per_decision=0.4 "
    "updates.batch_size=64 updates.lr=3e-3 updates.reward_every=2 discount=0.8 "
    "agent_loss.entropy=0.005 report.final_episodes=40"
)


def test_a_task_is_learned_from_preferences_alone(tmp_path):
    metrics = run("ubp2", tmp_path, LEARNING_OVERRIDES)
    assert metrics["final"]["success"] >= 0.9 and metrics["final"]["held_out_accuracy"] > 0.8
    assert (metrics["labels"], metrics["steps"], metrics["acting"]) == (900, 3200, "policy")
    action = load_policy(tmp_path)(TensorDict(observation=torch.tensor([0.0, 0, 1, -1])))["action"]
    assert action[0] > 16 and action[1] < 14
    for name in (
        "success",
        "return",
        "held_out_accuracy",
        "lambda_reward",
        "lambda_dynamics",
        "lambda_value",
    ):
        assert (tmp_path / "curves" / "scalars" / f"{name}.csv").stat().st_size


def test_a_task_is_learned_from_100_labels_of_a_simulated_labeller(tmp_path):
    metrics = run("ubp2", tmp_path, f"{LEARNING_OVERRIDES} teacher=person labels=100")
    assert metrics["final"]["success"] >= 0.9 and metrics["labels"] == 100
    assert isinstance(load_reward_model(tmp_path), DistanceReward)


@pytest.mark.parametrize("overrides", ["", "agent.latent=16"])
def test_a_reward_may_read_the_next_observation(tmp_path, monkeypatch, overrides):
    in_keys = [("next", "observation"), "action"]
    monkeypatch.setattr(RewardEnsemble, "in_keys", property(lambda _: in_keys))
    if overrides:  # an encoder treats the first key as the observation
        stacked = RewardEnsemble.stacked
        in_keys.insert(0, "observation")
        monkeypatch.setattr(RewardEnsemble, "stacked", lambda self, _, *x: stacked(self, *x))
    assert run("ubp2", tmp_path, overrides)["labels"] == 40


def test_a_task_is_not_learned_from_shuffled_labels(tmp_path, monkeypatch):
    judge = ReturnTeacher.judge
    monkeypatch.setattr(
        ReturnTeacher, "judge", lambda self, s: judge(self, s)[torch.randperm(len(s))]
    )
    assert run("ubp2", tmp_path, LEARNING_OVERRIDES)["final"]["success"] < 0.6


def test_only_the_teacher_reads_the_true_reward(tmp_path, monkeypatch):
    run("ubp2", tmp_path / "true")
    step, judge = GymnasiumBatch._step, ReturnTeacher.judge

    def scramble_reward(self, td):
        outcome = step(self, td)
        return outcome.set("reward", (1000 * outcome["reward"]).sin()).set(
            "success", ~outcome["success"]
        )

    def judge_by_true_reward(self, segments):
        position, goal = segments["next", "observation"].chunk(2, -1)
        reward = -(position - goal).norm(dim=-1, keepdim=True)
        return judge(self, segments.copy().set(("privileged", "reward"), reward))

    monkeypatch.setattr(GymnasiumBatch, "_step", scramble_reward)
    run("ubp2", tmp_path / "mislabelled")
    monkeypatch.setattr(ReturnTeacher, "judge", judge_by_true_reward)
    run("ubp2", tmp_path / "scrambled")
    for name in ("policy.pt", "reward_model.pt", "world_model.pt"):
        assert have_equal_weights(tmp_path / "true" / name, tmp_path / "scrambled" / name)
        assert not have_equal_weights(tmp_path / "true" / name, tmp_path / "mislabelled" / name)


@pytest.mark.parametrize("limit", ["ask_until=0.5", "ask_within=400"])
def test_planning_stops_when_the_label_budget_is_spent(tmp_path, limit):
    with patch.object(UBP2Planner, "plan", autospec=True, side_effect=UBP2Planner.plan) as plan:
        run("ubp2", tmp_path, f"steps=800 trainer.{limit}")
    assert plan.call_count == (400 - 80) / 4 - 1  # from the first update to the last label


def test_held_out_labels_never_train(tmp_path):
    run("ubp2", tmp_path, "trainer.held_out=0.25")
    trained, held_out = (
        PreferenceStore.load(tmp_path / f"{name}.pt").pairs
        for name in ("labels", "held_out_labels")
    )
    assert (len(trained), len(held_out)) == (30, 10)
    assert len(torch.cat([trained, held_out])["segments", "observation"].unique(dim=0)) == 40


@pytest.mark.parametrize(
    "overrides",
    [
        "preset=paper agent.latent=16 steps=120",
        "method=mbp",
        "bonuses.reward=0 selector.score=entropy teacher=skip",
        "task=toys:ReachAndStop-v0 teacher=equal",
        "steps=8",
        "task=toys:ReachAndStop-v0 teacher=person",
        "task=toys:ReachByImage-v0 agent.latent=16 steps=160 teacher=person",
        "task=toys:ReachByImage-v0 agent.latent=16 steps=160",
        "task=call:toys.torchrl_pendulum steps=160",
        "task=door-close steps=1000 video=false",
    ],
)
def test_variants_write_metrics_and_a_policy(tmp_path, overrides):
    metrics, settings = run("ubp2", tmp_path, overrides), OmegaConf.load(tmp_path / "config.yaml")
    assert metrics["steps"] == settings.steps and metrics["final"]["return"] != 0
    assert metrics["labels"] == (40 if settings.steps > 8 else 0)
    store = PreferenceStore.load(tmp_path / "labels.pt")
    step = (
        store.pairs["segments"][0, 0, 0] if len(store) else TensorDict(observation=torch.zeros(4))
    )
    assert load_policy(tmp_path)(step)["action"].isfinite().all()


def test_curiosity_setting_overrides_the_small_preset(tmp_path):
    for weight in (0, 1):
        run("ubp2", tmp_path / str(weight), f"size=small agent_loss.curiosity={weight}")
    assert not have_equal_weights(*(tmp_path / name / "policy.pt" for name in "01"))


class WeightDecayFitter(RewardFitter):
    """A user's fitter that halves the reward model's weights, and records its arguments."""

    def __init__(self, reward_model):
        self.reward_model, self.calls = reward_model, []

    def update(self, store, *, step=0, final=False):
        self.calls.append((store, step, final))
        for parameter in self.reward_model.parameters():
            parameter.data *= 0.5


def test_only_a_custom_reward_fitter_trains_the_reward():
    agent, bonuses = Agent(GymnasiumBatch("toys:Reach-v0"), hidden=[8]), Bonuses()
    fitter = WeightDecayFitter(agent.reward)
    recipe = TaskRecipe.for_task("toys:Reach-v0", updates={"batch_size": 8, "reward_every": 2})
    updates = AgentUpdates(
        agent,
        AgentLoss(agent, bonuses=bonuses, **recipe.agent_loss),
        PreferenceLoss(agent.reward),
        BonusLoss(bonuses, agent, **recipe.bonus_loss),
        reward_fitter=fitter,
        **recipe.updates,
    )
    replay, store = Replay(100), PreferenceStore()
    replay.add(vector_steps(50, features=4), torch.ones(50, dtype=torch.bool))
    initial = [parameter.detach().clone() for parameter in agent.reward.parameters()]

    updates(4, replay, store, spent=0)
    assert fitter.calls == []  # there are no labels yet
    store.extend(as_pairs(vector_steps(6, 2, 3, features=4)))
    updates(4, replay, store, spent=0.5)
    updates(2, replay, store, spent=1)

    assert fitter.calls == [(store, 0, False), (store, 2, False), (store, 4, True)]
    for parameter, initial_value in zip(agent.reward.parameters(), initial, strict=True):
        assert parameter.equal(initial_value * 0.5**3)
