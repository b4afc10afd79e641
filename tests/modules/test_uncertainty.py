import math

import pytest
import torch
from tensordict import TensorDict
from torch.distributions import Normal

from prefworld.modules import (
    EnsembleStd,
    EnsembleVariance,
    MutualInformation,
    PredictiveEntropy,
    RareChanges,
)


def make_inputs(**members):
    batch = next(iter(members.values())).shape[:2]
    return TensorDict(members=TensorDict(members, batch), batch_size=batch[:1])


@pytest.mark.parametrize(
    ("estimator", "expected_if_opposed", "expected_if_uniform"),
    [
        (MutualInformation(), math.log(2), 0),
        (PredictiveEntropy(), math.log(2), math.log(2)),
        (EnsembleVariance(), 0.5, 0),
    ],
)
def test_categorical_uncertainty_matches_closed_form(
    estimator, expected_if_opposed, expected_if_uniform
):
    logits = torch.stack([50 * torch.eye(2), torch.zeros(2, 2)])[:, :, None]
    actual = estimator(make_inputs(logits=logits)).tolist()
    assert actual == pytest.approx([expected_if_opposed, expected_if_uniform], abs=1e-6)


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [
        (EnsembleVariance(), 9),
        (EnsembleStd(), 3),
        (EnsembleStd(relative=True), 3 / 4),
        (MutualInformation(), math.log(5 / 4)),
        (PredictiveEntropy(), Normal(0, 5).entropy().exp().item()),
    ],
)
def test_gaussian_uncertainty_matches_closed_form(estimator, expected):
    inputs = make_inputs(loc=torch.tensor([[[-3.0], [3.0]]]), scale=torch.full((1, 2, 1), 4.0))
    assert estimator(inputs).item() == pytest.approx(expected)


def test_rare_changes_scores_a_rare_transition_higher_when_members_agree():
    before = torch.zeros(4, 1, 3, dtype=torch.long)
    after = torch.tensor([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 2, 0]]).unsqueeze(1)
    inputs = make_inputs(logits=50 * torch.eye(3)[after].unsqueeze(1)).set("observation", before)
    assert RareChanges()(inputs).tolist() == pytest.approx([1 + 2 / 3] * 3 + [1 + 2])
