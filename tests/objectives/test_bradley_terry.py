import math

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch.distributions import Categorical
from torch.nn import functional as F
from toys import Members, as_pairs, grid_steps, vector_steps

from prefworld.modules import RewardEnsemble, TileCopyModel, VectorDynamics
from prefworld.objectives import (
    DLHFLoss,
    LikelihoodLoss,
    PreferenceLoss,
    bradley_terry_loss,
    preference_accuracy,
)

LOSSES = {
    "grid": (lambda: DLHFLoss(TileCopyModel(4, 4), agreement=0.1), grid_steps),
    "vector": (lambda: DLHFLoss(VectorDynamics(3, 2)), vector_steps),
    "reward": (lambda: PreferenceLoss(RewardEnsemble(3, 2)), vector_steps),
}
parametrize_losses = pytest.mark.parametrize(
    ("make_loss", "make_steps"), LOSSES.values(), ids=LOSSES
)


def compute_loss_and_gradient(loss, pairs):
    total = sum(value for key, value in loss(pairs).items() if key.startswith("loss"))
    gradients = torch.autograd.grad(total, list(loss.parameters()))
    return total, torch.cat([gradient.flatten() for gradient in gradients])


def test_soft_labels_give_binary_cross_entropy():
    scores, label = 5 * torch.randn(100, 2), torch.rand(100)
    expected = F.binary_cross_entropy_with_logits(
        scores[:, 1] - scores[:, 0], label, reduction="none"
    )
    torch.testing.assert_close(bradley_terry_loss(scores, label), expected)


def test_gradient_does_not_vanish_at_a_score_difference_of_10000():
    scores = torch.tensor([[0.0, 1e4]], requires_grad=True)
    loss = bradley_terry_loss(scores, torch.zeros(1))
    loss.backward()
    assert loss.item() == 1e4 and scores.grad.tolist() == [[-1, 1]]


def test_label_noise_bounds_the_loss():
    loss = bradley_terry_loss(torch.tensor([[0.0, 1e4]]), torch.zeros(1), mistakes=0.1)
    assert loss.item() == pytest.approx(-math.log(0.1))


def test_accuracy_excludes_ties():
    scores = torch.tensor([[0.0, 1], [0, 1], [0, 1], [0, 1], [1, 0]])
    assert preference_accuracy(scores, torch.tensor([1, 0, 0.5, 0.5, 0.2])) == pytest.approx(2 / 3)


def test_dlhf_is_the_mean_over_pairs_and_members_of_eq_2():
    model, pairs = TileCopyModel(4, 4), as_pairs(grid_steps(6, 2, 3))
    logits = model(pairs["segments"].copy())["members", "logits"]
    outcome = pairs["segments", "next", "observation"].unsqueeze(3)
    likelihood = Categorical(logits=logits).log_prob(outcome).sum((2, 4, 5))
    logit, label = likelihood[:, 1] - likelihood[:, 0], pairs["label"][:, None].expand(6, 3)
    output = DLHFLoss(model)(pairs)
    assert set(output.keys()) == {"loss_dlhf", "accuracy"}
    torch.testing.assert_close(
        output["loss_dlhf"], F.binary_cross_entropy_with_logits(logit, label)
    )


def test_each_reward_member_fits_the_labels_independently():
    model = Members(lambda x, _: torch.stack([x, -x], -2))
    segments = TensorDict(
        observation=torch.tensor([0.0, 2]).view(1, 2, 1, 1),
        action=torch.zeros(1, 2, 1),
        batch_size=[1, 2, 1],
    )
    loss = PreferenceLoss(model)(as_pairs(segments, [1.0]))["loss_preference"]
    assert loss.item() == pytest.approx((math.log1p(math.exp(-2)) + math.log1p(math.exp(2))) / 2)


@parametrize_losses
def test_loss_and_gradient_are_invariant_to_segment_order(make_loss, make_steps):
    loss, pairs = make_loss(), as_pairs(make_steps(8, 2, 3))
    swapped = as_pairs(pairs["segments"][:, [1, 0]], (1 - pairs["label"]).tolist())
    torch.testing.assert_close(
        compute_loss_and_gradient(loss, swapped), compute_loss_and_gradient(loss, pairs)
    )


@parametrize_losses
def test_padding_changes_neither_loss_nor_gradient(make_loss, make_steps):
    loss, pairs = make_loss(), as_pairs(make_steps(8, 2, 5))
    unpadded = as_pairs(pairs["segments"][:, :, :3].clone(), pairs["label"].tolist())
    pairs["segments", "mask"] = (torch.arange(5) < 3).expand(8, 2, 5)
    for key in ("observation", ("next", "observation")):
        values = pairs["segments"][key]
        values[:, :, 3:] = torch.nan if values.is_floating_point() else -1
    torch.testing.assert_close(
        compute_loss_and_gradient(loss, pairs), compute_loss_and_gradient(loss, unpadded)
    )


@parametrize_losses
def test_keys_can_be_renamed_and_nested(make_loss, make_steps):
    loss, pairs = make_loss(), as_pairs(make_steps(4, 2, 1))
    expected = compute_loss_and_gradient(loss, pairs)
    nested = ("robot", "state")
    pairs["segments"].rename_key_("observation", nested)
    pairs["segments", "next"].rename_key_("observation", nested)
    pairs.rename_key_("label", ("feedback", "label"))
    loss.set_keys(observation=nested, label=("feedback", "label"))
    next(loss.children()).set_keys(observation=nested)
    torch.testing.assert_close(compute_loss_and_gradient(loss, pairs), expected)


@parametrize_losses
def test_a_loss_compiles_without_a_graph_break(make_loss, make_steps):
    loss, pairs = make_loss(), as_pairs(make_steps(4, 2, 1))
    compiled = torch.compile(loss, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(pairs)[loss.loss_key], loss(pairs)[loss.loss_key])


def test_shared_inputs_changes_neither_loss_nor_gradient():
    model, pairs = TileCopyModel(4, 4), as_pairs(grid_steps(8, 2, 1))
    for key in ("observation", "action"):
        pairs["segments"][key][:, 1] = pairs["segments"][key][:, 0]
    losses = [DLHFLoss(model, agreement=0.1, shared_inputs=shared) for shared in (True, False)]
    torch.testing.assert_close(*(compute_loss_and_gradient(loss, pairs) for loss in losses))


def test_zero_tie_weight_excludes_ties():
    model, pairs = RewardEnsemble(3, 2), as_pairs(vector_steps(4, 2, 2), [0, 0.5, 1, 0.5])
    actual = PreferenceLoss(model, ties=0)(pairs)["loss_preference"]
    torch.testing.assert_close(actual, PreferenceLoss(model)(pairs[::2])["loss_preference"])


def test_loss_hides_privileged_keys_and_does_not_mutate_the_pairs():
    input_keys = []

    def model(segments):
        input_keys.extend(segments.keys())
        return segments.set("reward", segments["action"][..., :1])

    pairs = as_pairs(vector_steps(4, 2, 2).set(("privileged", "reward"), torch.ones(4, 2, 2, 1)))
    before = set(pairs.keys(True))
    PreferenceLoss(model)(pairs)
    assert "observation" in input_keys and "privileged" not in input_keys
    assert set(pairs.keys(True)) == before


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (as_pairs(grid_steps(2, 2, 1), [0, 1.5]), r"labels must lie in \[0, 1\], got 1.5"),
        (as_pairs(grid_steps(2, 2, 1), [0, math.nan]), "got nan"),
        (as_pairs(grid_steps(2, 2, 1), [[0.0], [1.0]]), r"labels of shape \[2, 1\]"),
        (as_pairs(grid_steps(2, 3, 1)), r"\[B, 2, T\], got \[2, 3, 1\]"),
        (as_pairs(grid_steps(2, 2, 1).set("mask", torch.ones(2, 2, 1))), "mask must be boolean"),
    ],
)
def test_invalid_pairs_raise_a_specific_error(pairs, message):
    with pytest.raises(ValueError, match=message):
        DLHFLoss(TileCopyModel(4, 4))(pairs)


def test_reward_of_the_wrong_shape_raises():
    model = TensorDictModule(lambda x: x.sum(-1), ["observation"], ["reward"])
    with pytest.raises(ValueError, match=r"'reward' must have shape \[4, 2, 2, 1\]"):
        PreferenceLoss(model)(as_pairs(vector_steps(4, 2, 2)))


def test_the_likelihood_loss_is_cross_entropy():
    model, steps = TileCopyModel(4, 4), grid_steps(5)
    logits = model(steps.copy())["members", "logits"].movedim(-1, 1)
    expected = 16 * F.cross_entropy(
        logits, steps["next", "observation"][:, None].expand(5, 3, 4, 4)
    )
    torch.testing.assert_close(LikelihoodLoss(model)(steps)["loss_likelihood"], expected)


def test_shrinkage_is_the_mean_squared_reward_of_unpadded_steps():
    rewards = torch.tensor([1.0, 9, 3, 9]).view(1, 2, 2, 1)
    mask = torch.tensor([[[True, False]] * 2])
    pairs = as_pairs(TensorDict(observation=rewards, mask=mask, batch_size=[1, 2, 2]))
    model = TensorDictModule(lambda x: x + 1, ["observation"], ["reward"])
    loss = PreferenceLoss(model, shrinkage=0.1)(pairs)["loss_shrinkage"]
    assert loss.item() == pytest.approx(1.0)


def test_scale_multiplies_returns_and_simplicity_penalises_each_used_input():
    model = RewardEnsemble(3, 2, members=2, hidden=[2])
    pairs = as_pairs(vector_steps(1, 2, 4), [1.0])
    weight = model.network.layers[0].weight.data.zero_()
    weight[:, 0], weight[0, 4] = torch.tensor([3.0, 4.0]), torch.tensor([0.0, 2.0])
    returns = model(pairs["segments"].copy())["members", "loc"].sum(2).flatten(2)[0]
    terms = PreferenceLoss(model, scale=5, simplicity=0.1)(pairs)
    assert terms["loss_simplicity"].item() == pytest.approx(0.1 * (5 + 2 + 5) / 2, abs=1e-3)
    expected = -(5 * (returns[1] - returns[0])).sigmoid().log().mean()
    torch.testing.assert_close(terms["loss_preference"], expected)


def test_apart_trains_only_the_member_of_each_pair():
    predictions = torch.tensor([[0.0], [1.0]], requires_grad=True)
    model = Members(lambda state, _: predictions.expand(*state.shape[:-1], 2, 1))
    segments = TensorDict(observation=torch.zeros(1, 2, 1, 1), batch_size=[1, 2, 1])
    segments["action"] = torch.zeros(1, 2, 1)
    segments["next", "observation"] = torch.tensor([0.0, 2.0]).view(1, 2, 1, 1)

    def compute_loss(member, apart=True):
        pairs = TensorDict(segments=segments, label=[0.0], member=[member], batch_size=[1])
        return DLHFLoss(model, apart=apart)(pairs)["loss_dlhf"]

    first, second = 0.126928, 0.693147  # −log logistic(2), and −log logistic(0)
    assert [compute_loss(1).item(), compute_loss(2).item()] == pytest.approx(
        [first, second], rel=1e-5
    )
    for shared in (compute_loss(0), compute_loss(2, apart=False)):
        assert shared.item() == pytest.approx((first + second) / 2, rel=1e-5)
    assert torch.autograd.grad(compute_loss(2), predictions)[0].flatten().tolist() == [0, 1]
    with pytest.raises(ValueError, match=r"members must lie in \[0, 2\], got 3"):
        compute_loss(3)
