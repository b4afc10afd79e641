import math

import pytest
import torch
from tensordict import TensorDict
from torchrl.data import Bounded

from prefworld.collectors import GrowingPool, UncertaintyWeightedCollector
from prefworld.modules import Normalizer, ObstacleDynamics, load_world_model
from prefworld.modules.distributions import EnsembleDistribution
from prefworld.modules.feasibility import FeasibilityLabels, independent_feasibility_loss
from prefworld.objectives import DLHFLoss
from prefworld.teachers import PersonTeacher
from prefworld.trainers import Feedback, RenewTrainer, pretrain


def make_distribution(log_odds, step_count):
    """One member, which predicts a step of a tenth of the box with ``log_odds``, or else a stop."""
    ones = torch.ones(step_count, 1, 1)
    members = {"free": ones, "stopped": 0 * ones, "loc": ones, "travel": ones / 10}
    members["clear"] = torch.full((step_count, 1), log_odds)
    return EnsembleDistribution.from_members(TensorDict(members, [step_count, 1]))


def test_likelihood_is_a_mixture_of_free_motion_and_a_stop():
    expected = (0.75 + 0.25 * math.exp(-0.5)) / math.sqrt(2 * math.pi)
    log_prob = make_distribution(math.log(3), 1).log_prob(torch.ones(1, 1))
    assert log_prob.exp() == pytest.approx(expected)


def test_stop_in_the_last_step_has_low_visibility():
    feasible_probs = make_distribution(0.0, 5).score_steps(torch.ones(5, 1)).exp().flatten()
    assert feasible_probs[0] == pytest.approx(0.5, abs=1e-3)
    assert feasible_probs[-1] > 0.85


def test_feasibility_labels_of_a_pair_are_independent():
    feasible_probs = torch.tensor([[0.9, 0.8]] * 2).view(2, 2, 1, 1, 1)
    mask = torch.ones(2, 2, 1, dtype=torch.bool)
    labels = FeasibilityLabels(torch.tensor([[1, -1], [0, 1]]), None, mask)
    likelihood = (-independent_feasibility_loss(feasible_probs.log(), labels)).exp().flatten()
    assert likelihood.tolist() == pytest.approx([0.9 * 0.2, 0.8], abs=1e-5)


def test_repair_locates_a_wall_that_is_absent_from_the_data(tmp_path):
    def step_env(position, action, predicted=None):  # the wall spans 0.2 to 0.6
        next_position = position + action / 8
        contact = torch.where(position < 0.4, 0.2, 0.6)
        return next_position.where((next_position - 0.4).abs() > 0.2, contact)

    position, action = -0.2 - 0.6 * torch.rand(200, 1), 2 * torch.rand(200, 1) - 1
    data = TensorDict(observation=position, action=action, batch_size=[200])
    data["next", "observation"] = step_env(position, action)
    normalizer = Normalizer.from_bounds(-torch.ones(1), torch.ones(1))
    model = ObstacleDynamics(
        1, 1, place=[0], velocity=[], normalizer=normalizer, members=5, hidden=[8]
    )
    pretrain(model, data, steps=200, batch_size=32, lr=1e-2, simplicity=1e-2, anneal=True)
    options = {"candidates": "probing", "horizon": 6, "queries_per_batch": 8, "shortlist": 256}
    pool = GrowingPool(data, walk=32)
    collector = UncertaintyWeightedCollector(model, pool, Bounded(-1, 1, [1]), **options)
    feedback = Feedback(PersonTeacher(step_env, lambda state: state.unsqueeze(-1) / 2), 64)
    loss = DLHFLoss(model, verdicts=1, mistakes=0.05, simplicity=1e-2, ties=0)
    trainer = RenewTrainer(
        collector, feedback, loss, lr=1e-3, batch_size=32, updates_per_label=2, offline=1
    )
    list(trainer)

    model.save(tmp_path / "model.pt")
    model = load_world_model(tmp_path / "model.pt")
    step = TensorDict(observation=-0.8 * torch.ones(1), action=torch.ones(1))
    for _ in range(20):
        step["observation"] = model.predict(step)["next", "observation"]
    assert 0.05 < step["observation"] < 0.4
