from copy import deepcopy

import pytest
import torch
from tensordict import TensorDict
from torch import nn
from torch.distributions import Normal, TanhTransform, TransformedDistribution
from torch.nn import functional as F
from toys import Payload, grid_steps, vector_steps

from prefworld.modules import (
    ConvNeXtModel,
    Normalizer,
    Policy,
    QEnsemble,
    RewardEnsemble,
    TileCopyModel,
    VectorDynamics,
    load_world_model,
)
from prefworld.modules.dynamics.convnext import ConvNeXtBlock
from prefworld.modules.layers import Mish, make_stacked_mlp

MODELS = {
    "tile_copy": (lambda: TileCopyModel(4, 4), grid_steps),
    "convnext": (
        lambda: ConvNeXtModel(4, 4, shape=(4, 4), channels=8, depths=(1, 1, 1)),
        grid_steps,
    ),
    "dynamics": (lambda: VectorDynamics(3, 2, layer_norm=True), vector_steps),
    "reward": (lambda: RewardEnsemble(3, 2, normalizer=Normalizer(3)), vector_steps),
    "value": (lambda: QEnsemble(3, 2), vector_steps),
}
for_each_model = pytest.mark.parametrize(("make_model", "make_steps"), MODELS.values(), ids=MODELS)


def predict(model, steps):
    members = model(steps.copy())["members"]
    return members["logits" if "logits" in members else "loc"]


@for_each_model
def test_members_are_initialized_differently(make_model, make_steps):
    first, second, third = predict(make_model(), make_steps(5)).unbind(1)
    assert not first.allclose(second) and not second.allclose(third)


@for_each_model
def test_batched_output_equals_per_step_output(make_model, make_steps):
    model, batch = make_model(), make_steps(2, 3)
    looped = [predict(model, step) for step in batch.reshape(-1)]
    torch.testing.assert_close(predict(model, batch).flatten(0, 1), torch.stack(looped))


@for_each_model
def test_gradients_do_not_mix_between_members(make_model, make_steps):
    model, batch = make_model(), make_steps(5)
    before = predict(model, batch)
    before[:, 0].square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    after = predict(model, batch)
    assert not after[:, 0].allclose(before[:, 0])
    assert after[:, 1:].equal(before[:, 1:])


@for_each_model
def test_save_and_load_preserve_outputs_and_keys(make_model, make_steps, tmp_path):
    model, batch = make_model().set_keys(observation=("robot", "state")), make_steps(5)
    batch.rename_key_("observation", ("robot", "state"))
    deepcopy(model).save(tmp_path / "world_model.pt")
    assert predict(load_world_model(tmp_path), batch).equal(predict(model, batch))


def test_stacked_mlp_matches_torch_layers():
    stacked = make_stacked_mlp(3, [4, 8, 2], activation="mish", layer_norm=True)
    x = torch.randn(5, 4)
    first, norm, _, last = stacked
    nn.init.normal_(norm.weight)
    for member in range(3):
        hidden = F.linear(x, first.weight[member].T, first.bias[member, 0])
        hidden = F.mish(F.layer_norm(hidden, [8], norm.weight[member, 0], norm.bias[member, 0]))
        torch.testing.assert_close(
            stacked(x)[member], F.linear(hidden, last.weight[member].T, last.bias[member, 0])
        )


def test_convnext_block_convolves_each_member_separately():
    block, x = ConvNeXtBlock(2, 4, (3, 5)), torch.randn(2, 6 * 15, 4)
    images = x.view(2, 6, 3, 5, 4).movedim(-1, 2)
    kernels = zip(
        images, block.depthwise.weight.split(4), block.depthwise.bias.split(4), strict=True
    )
    convolved = torch.stack([F.conv2d(*inputs, padding=1, groups=4) for inputs in kernels])
    torch.testing.assert_close(
        block(x), x + block.mlp(block.norm(convolved.movedim(2, -1).reshape(x.shape)))
    )


@pytest.mark.parametrize(
    ("observation", "action", "message"),
    [
        (torch.zeros(2, 4, 4), torch.zeros(2).long(), "integer grid"),
        (torch.zeros(2, 16).long(), torch.zeros(2).long(), "integer grid"),
        (
            torch.full((2, 4, 4), 9),
            torch.zeros(2).long(),
            r"tile codes must lie in \[0, 3\], got 9",
        ),
        (torch.zeros(2, 4, 4).long(), torch.eye(4)[:2].long(), "action index"),
        (torch.zeros(2, 4, 4).long(), torch.tensor([0, 4]), "actions must lie"),
    ],
)
def test_invalid_grid_input_raises_a_specific_error(observation, action, message):
    with pytest.raises(ValueError, match=message):
        TileCopyModel(4, 4)(TensorDict(observation=observation, action=action, batch_size=[2]))


def test_normalizer_accumulates_statistics_over_updates():
    data, normalizer = 1000 + torch.randn(90, 3), Normalizer(3)
    for chunk in data.split(7):
        normalizer.update(chunk)
    torch.testing.assert_close(normalizer.mean, data.mean(0))
    torch.testing.assert_close(normalizer.std, data.std(0, correction=0))


def test_normalizer_floor_bounds_the_gain_on_a_constant_feature():
    normalizer = Normalizer(1, floor=0.05)
    normalizer.update(torch.ones(100, 1))
    assert normalizer(torch.tensor([1.5])).item() == pytest.approx(10)


def test_recenter_removes_member_offsets_and_preserves_the_mean():
    model, batch = RewardEnsemble(3, 2), vector_steps(200)
    before = predict(model, batch)
    model.recenter(model(batch)["members"], rate=1)
    after = predict(model, batch)
    assert after.mean(0).std() < 1e-6 < before.mean(0).std()
    torch.testing.assert_close(after.mean(1), before.mean(1))


def test_policy_log_density_matches_tanh_normal():
    policy, state = Policy(3, torch.tensor([10.0, -1]), torch.tensor([20.0, 3])), torch.randn(50, 3)
    action, log_density = policy.sample(state)
    mean, log_std = policy.gaussian(state)
    reference = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform())
    unit_action = (action - torch.tensor([15, 1])) / torch.tensor([5, 2])
    torch.testing.assert_close(
        log_density, reference.log_prob(unit_action).sum(-1), atol=0.02, rtol=0
    )


def test_loading_runs_no_code(tmp_path):
    torch.save({"version": 1, "model": Payload(tmp_path / "ran")}, tmp_path / "world_model.pt")
    with pytest.raises(ValueError, match="not a prefworld model file"):
        load_world_model(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_newer_format_version_is_rejected(tmp_path):
    torch.save({"version": 99, "model": {}}, tmp_path / "world_model.pt")
    with pytest.raises(ValueError, match="upgrade prefworld"):
        load_world_model(tmp_path)


def test_compiled_mish_matches_torch_values_and_gradients():
    x = torch.linspace(-100, 100, 2001, requires_grad=True)
    actual = torch.compile(Mish(), fullgraph=True, backend="eager")(x)
    expected = nn.Mish()(x)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x)[0] for y in (actual, expected)))


def test_saveable_subclass_accepts_unresolved_annotations():
    class CustomReward(RewardEnsemble):
        def __init__(self, size: NotImported = 3):  # noqa: F821
            super().__init__(size, 2)

    assert CustomReward(5).arguments == {"size": 5}
