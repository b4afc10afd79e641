from unittest.mock import Mock

import pytest
import torch
from omegaconf import OmegaConf
from tensordict import TensorDict
from torch.nn import functional as F
from torchrl.objectives.sac import compute_rsample_log_prob
from toys import as_pairs, have_equal_weights, run, vector_steps

from prefworld.collectors import PairSelector
from prefworld.data import PreferenceStore, Replay
from prefworld.envs import GymnasiumBatch
from prefworld.modules import SACAgent, best_guess, load_policy
from prefworld.objectives import MetaRewardLoss, PreferenceLoss
from prefworld.teachers import ReturnTeacher
from prefworld.trainers import Feedback, MrnUpdates, PebbleUpdates, RuneUpdates, make_sac_loss
from prefworld.trainers.tasks.baselines import state_entropy

EARLY_QUERIES = (
    "trainer.ask_from=160 trainer.ask_every=80 sac.agent.hidden=[32,32] sac.updates.batch_size=64"
)
OPTIONS = {"lr": 1e-2, "target_rate": 0.1, "batch_size": 8, "pairs": 4, "reward_steps": 0}
OPTIONS |= {"reset_steps": 0}


@pytest.fixture
def components():
    agent = SACAgent(GymnasiumBatch("toys:Reach-v0"), hidden=[8])
    config = OmegaConf.create({"sac": {"alpha": 0.1}, "discount": 0.9})
    return agent, make_sac_loss(config, agent), PreferenceLoss(agent.reward)


def make_steps(*batch):
    steps = vector_steps(*batch, features=4)
    return steps.set("action", steps["action"].tanh() + 15)


def make_replay_and_store():
    replay, store = Replay(100), PreferenceStore()
    replay.add(make_steps(50), torch.ones(50, dtype=torch.bool))
    store.extend(as_pairs(make_steps(6, 2, 3)))
    return replay, store


def test_state_entropy_is_the_distance_to_the_fifth_neighbour():
    references = torch.arange(10.0).view(-1, 1)
    reward = state_entropy(torch.tensor([[0.0], [5.0]]), references)  # 4 and 2, whose std is 1
    assert reward.flatten().tolist() == [4, 2]


def test_first_labels_reset_the_critics_and_enable_the_learned_reward(components):
    updates, (replay, store) = PebbleUpdates(*components, **OPTIONS), make_replay_and_store()
    critics = updates.sac.qvalue_network_params
    initial = critics.data.clone()
    updates(3, replay, PreferenceStore(), spent=0)
    assert (critics.data != initial).any()
    updates.steps(0, replay, store, 0)
    assert (critics.data == initial).all()
    moments = updates.learners["sac"].optimizer.state
    assert not any(moments[weight]["exp_avg"].any() for weight in critics.parameters())
    for _ in range(2):  # each batch is relabelled by the current reward model
        batch = updates.sample_transitions(replay)
        expected = best_guess(updates.agent.reward(batch.copy())["members"])
        torch.testing.assert_close(batch["next", "reward"], expected)
        updates.agent.reward.offset += 1


def test_rune_adds_the_decayed_ensemble_std(components):
    updates, (replay, store) = (
        RuneUpdates(*components, bonus=3, decay=0.01, **OPTIONS),
        make_replay_and_store(),
    )
    updates.steps(0, replay, store, 0)
    batch = updates.sample_transitions(replay)
    loc = updates.agent.reward(batch.copy())["members", "loc"]
    expected = loc.mean(1) + 3 * 0.99**50 * loc.std(1, correction=0)
    torch.testing.assert_close(batch["next", "reward"], expected)


def test_meta_gradient_matches_finite_differences_of_a_td_step(components):
    agent, sac, _ = components
    batch, pairs = make_steps(16), as_pairs(make_steps(6, 2, 3))
    batch["next", "done"] = batch["next", "terminated"]
    loss, bias = MetaRewardLoss(sac, agent.reward, lr=0.1), agent.reward.network.layers[-1].bias

    def relabel_batch():
        torch.manual_seed(1)
        reward = best_guess(agent.reward(batch.copy())["members"]).detach()
        return batch.clone().set(("next", "reward"), reward)

    def compute_loss_after_td_step(perturbation):
        weights, before = sac.qvalue_network_params, sac.qvalue_network_params.data.clone()
        bias.data += perturbation
        optimizer = torch.optim.SGD(weights.parameters(), 0.1)
        optimizer.zero_grad()
        sac(relabel_batch())["loss_qvalue"].backward()
        optimizer.step()
        first, second = loss.values(weights, pairs["segments"][:, :, 0]).unbind(1)
        label = pairs["label"][:, None].expand_as(first)
        result = 0.1 * F.binary_cross_entropy_with_logits(second - first, label).item()
        bias.data -= perturbation
        weights.data.update_(before)
        return result

    meta = loss(TensorDict(steps=relabel_batch(), pairs=pairs))["loss_meta"]
    gradient = torch.autograd.grad(meta, bias)[0].sum().item()
    assert meta.item() == pytest.approx(compute_loss_after_td_step(0), rel=1e-5)
    slope = (compute_loss_after_td_step(0.05) - compute_loss_after_td_step(-0.05)) / 0.1
    assert abs(slope) > 1e-5
    assert gradient == pytest.approx(slope, rel=0.03)


def test_critics_use_the_current_normalizer_statistics(components):
    agent, sac, _ = components
    loss, batch = MetaRewardLoss(sac, agent.reward, lr=0), make_steps(5)
    before = loss.values(sac.target_qvalue_network_params, batch)
    agent.normalizer.mean += 3
    batch["observation"] += 3
    torch.testing.assert_close(loss.values(sac.target_qvalue_network_params, batch), before)


def test_pebble_learns_a_task_and_saves_the_trained_policy(tmp_path):
    overrides = (
        f"method=pebble {EARLY_QUERIES} steps=4000 labels=600 discount=0.5 selector.length=12 "
        "trainer.updates_per_decision=0.4 trainer.anneal=0.3 report.final_episodes=40 "
        "sac.updates.lr=5e-3 sac.updates.reward_steps=2 sac.alpha=0.02"
    )
    assert run("ubp2", tmp_path, overrides)["final"]["success"] > 0.8
    action = load_policy(tmp_path)(TensorDict(observation=torch.tensor([0.0, 0, 1, -1])))["action"]
    assert action[0] > 16 and action[1] < 14


def test_queries_are_issued_in_feedback_sessions(tmp_path, monkeypatch):
    sizes, ask = [], Feedback.ask

    def record_size(self, queries, *args):
        sizes.append(len(queries))
        ask(self, queries, *args)

    monkeypatch.setattr(Feedback, "ask", record_size)
    schedule = "steps=640 labels=30 trainer.ask_every=160 trainer.held_out=0"
    run("ubp2", tmp_path, f"method=pebble {EARLY_QUERIES} {schedule}")
    assert sizes == [10, 10, 10]  # at 160, 320 and 480 steps


def test_baselines_differ_and_resume_from_checkpoints(tmp_path):
    for name, overrides in (("pebble", ""), ("rune", ""), ("mrn", "mrn.every=4")):
        for _ in range(2):
            run("ubp2", tmp_path / name, f"method={name} {EARLY_QUERIES} {overrides}")
    pebble, rune, mrn = (tmp_path / name / "policy.pt" for name in ("pebble", "rune", "mrn"))
    assert not have_equal_weights(pebble, rune) and not have_equal_weights(pebble, mrn)


def test_true_reward_method_learns_without_queries(tmp_path, monkeypatch):
    monkeypatch.delattr(ReturnTeacher, "judge")
    overrides = (
        "method=true_reward steps=2400 discount=0.8 trainer.updates_per_decision=0.4 "
        "updates.lr=3e-3 updates.batch_size=64 updates.reward_every=2 true_reward.scale=1 "
        "report.final_episodes=40"
    )
    metrics = run("ubp2", tmp_path, overrides)
    assert metrics["labels"] == 0 and metrics["final"]["success"] >= 0.9


def test_actor_matches_policy_samples_and_log_probs_at_an_action_bound(components):
    agent, batch = components[0], make_steps(8)
    agent.policy.layers[-1].bias.data[..., 0] += 30
    torch.manual_seed(1)
    action, log_density = agent.policy.sample(batch["observation"])
    torch.manual_seed(1)
    actor_action, log_prob = compute_rsample_log_prob(agent.actor().get_dist(batch))
    torch.testing.assert_close(actor_action, action)
    torch.testing.assert_close(
        log_prob, log_density - 2 * torch.tensor(5.0).log(), atol=1e-3, rtol=0
    )


def test_targets_update_every_second_step_and_100_steps_follow_the_reset(components):
    updates, (replay, store) = (
        PebbleUpdates(*components, **OPTIONS | {"reset_steps": 100}),
        make_replay_and_store(),
    )
    updates.target_updater.step = target_update = Mock()
    updates.steps(4, replay, store, 0)
    critic = next(updates.sac.qvalue_network_params.parameters())
    assert (
        updates.learners["sac"].optimizer.state[critic]["step"]
        == 104
        == 2 * target_update.call_count
    )


def test_meta_steps_end_with_the_budget(components):
    meta_loss, (replay, store) = (
        MetaRewardLoss(components[1], components[0].reward, lr=0.1),
        make_replay_and_store(),
    )
    updates = MrnUpdates(*components, meta_loss=meta_loss, meta_every=1, **OPTIONS)
    updates.learners["meta"] = meta = Mock()
    for spent in (0.9, 1):
        updates.steps(1, replay, store, spent)
    assert meta.call_count == 1


def test_the_first_session_is_uniform_and_myopia_is_per_simulator_step(tmp_path, monkeypatch):
    scores, myopia = [], set()
    rank, judge = PairSelector.score_pairs, ReturnTeacher.judge

    def record_score(self, count, score):
        scores.append(score.__name__)
        return rank(self, count, score)

    def record_myopia(self, segments):
        myopia.add(self.myopia)
        return judge(self, segments)

    monkeypatch.setattr(PairSelector, "score_pairs", record_score)
    monkeypatch.setattr(ReturnTeacher, "judge", record_myopia)
    run(
        "ubp2",
        tmp_path,
        f"method=pebble {EARLY_QUERIES} trainer.held_out=0 teacher=myopic env.action_repeat=2",
    )
    assert (scores[0], scores[-1], myopia) == ("uniform", "disagreement", {0.9**2})
