import math

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule

from prefworld.modules import NetworkDynamics, TileCopyModel
from prefworld.modules.distributions import GaussianDistribution
from prefworld.modules.feasibility import FeasibilityLabels
from prefworld.objectives import DLHFLoss, LikelihoodLoss, RehearsalLoss

PROBS = torch.tensor([[[0.8, 0.2], [0.6, 0.4]]])  # of a 1×2 grid with two tiles


def predict_constant_members(observation):
    batch = observation.shape[:-2]
    return TensorDict(logits=PROBS.log().expand(*batch, 1, 1, 2, 2), batch_size=[*batch, 1])


def make_pair(outcomes, verdict, cell_verdict=(0, 0)):
    next_observation = torch.tensor(outcomes).view(1, 2, 1, 1, 2)
    segments = TensorDict(
        observation=next_observation * 0,
        next={"observation": next_observation},
        batch_size=[1, 2, 1],
    )
    labels = {"verdict": torch.tensor([verdict]), "cell_verdict": torch.tensor([[cell_verdict]])}
    return TensorDict(segments=segments, label=torch.tensor([0.5]), **labels, batch_size=[1])


def compute_expected_loss(*probabilities):
    """The summed Cauchy loss of labels with these likelihoods."""
    return sum(2 * math.log1p(-math.log(p) / 2) for p in probabilities)


@pytest.mark.parametrize(
    ("outcomes", "verdict", "cell_verdict", "expected"),
    [
        ([[0, 0], [1, 0]], [1, -1], (0, 0), compute_expected_loss(0.48)),
        ([[0, 0], [1, 0]], [-1, 1], (0, 0), compute_expected_loss(0.12)),
        ([[0, 0], [1, 0]], [1, 1], (0, 0), compute_expected_loss(0.6)),
        ([[0, 0], [1, 0]], [-1, -1], (0, 0), compute_expected_loss(0.4)),
        ([[0, 0], [0, 0]], [-1, -1], (0, 0), compute_expected_loss(0.52)),
        ([[0, 0], [1, 0]], [-1, -1], (0, -1), compute_expected_loss(0.4, 0.4)),
        ([[0, 0], [1, 0]], [-1, -1], (1, -1), compute_expected_loss(0.4, 0.4, 0.8)),
        ([[0, 0], [1, 0]], [0, 0], (0, 0), 0),
    ],
)
def test_loss_matches_the_likelihood_of_each_feasibility_label(
    outcomes, verdict, cell_verdict, expected
):
    model = TensorDictModule(predict_constant_members, ["observation"], ["members"])
    loss = DLHFLoss(model, verdicts=1)(make_pair(outcomes, verdict, cell_verdict))["loss_verdict"]
    assert loss.item() == pytest.approx(expected, abs=1e-4)


def test_label_noise_bounds_the_loss_of_an_improbable_label():
    loss = DLHFLoss(
        TensorDictModule(lambda x: -1e4 * x.sum((-2, -1)), [("next", "observation")], ["log_prob"]),
        verdicts=1,
        mistakes=0.05,
    )
    actual = loss(make_pair([[0, 0], [1, 0]], [-1, 1]))["loss_verdict"]
    assert actual.item() == pytest.approx(compute_expected_loss(0.001 / 1.001))


def test_feasibility_labels_are_ignored_by_default():
    loss = DLHFLoss(TensorDictModule(predict_constant_members, ["observation"], ["members"]))
    pairs = make_pair([[0, 0], [1, 0]], [-1, -1])
    assert loss(pairs)["loss_dlhf"] == loss(pairs.select("segments", "label"))["loss_dlhf"]
    assert "loss_verdict" not in loss(pairs)


def test_implicit_model_has_a_feasibility_loss():
    model = TensorDictModule(
        lambda x: -1.0 - x.sum((-2, -1)), [("next", "observation")], ["log_prob"]
    )
    loss = DLHFLoss(model, verdicts=1)(make_pair([[0, 0], [1, 0]], [-1, 1]))["loss_verdict"]
    assert loss.item() == pytest.approx(compute_expected_loss(math.exp(-2)))


def test_loss_of_a_feasible_clip_is_its_largest_unpadded_step_error():
    members = TensorDict(loc=torch.zeros(2, 2, 3, 1, 1), batch_size=[2, 2, 3, 1])
    outcomes = torch.tensor([[0.1, 0.75, 99], [0, 0, 0]]).expand(2, 2, 3).unsqueeze(-1)
    mask = torch.tensor([True, True, False]).expand(2, 2, 3)
    labels = FeasibilityLabels(torch.tensor([[1, -1], [-1, -1]]), None, mask)
    distribution = GaussianDistribution(members)
    loss = distribution.feasibility_loss(outcomes, distribution.score_steps(outcomes), labels)
    assert loss.flatten().tolist() == pytest.approx([0.25, 0])


def test_rehearsal_is_the_cauchy_loss_of_the_kl_divergence_from_stored_predictions():
    model = TileCopyModel(3, 4, members=1)
    loss = RehearsalLoss(model)
    steps = TensorDict(observation=torch.randint(3, (1, 2, 2)), action=[2], batch_size=[1])
    targets = loss.compute_targets(steps)
    original = torch.distributions.Categorical(logits=model(steps.copy())["members", "logits"])
    model.write_bias.data[:, 0] += 3
    updated = torch.distributions.Categorical(logits=model(steps.copy())["members", "logits"])
    divergence = torch.distributions.kl_divergence(original, updated).sum().item()
    assert loss(targets)["loss_rehearsal"].item() == pytest.approx(
        compute_expected_loss(math.exp(-divergence))
    )


def test_trimmed_likelihood_ignores_the_least_likely_steps():
    model = NetworkDynamics(Identity())
    steps = TensorDict(observation=torch.zeros(4, 1), action=torch.zeros(4, 1), batch_size=[4])
    steps["next", "observation"] = torch.tensor([[0.0], [100], [0], [3]])
    loss = LikelihoodLoss(model, trim=0.25)(steps)["loss_likelihood"]
    assert loss.item() == pytest.approx(math.log(2 * math.pi) / 2 + 4.5 / 3)


class Identity(torch.nn.Module):
    def forward(self, observation, action):
        return observation
