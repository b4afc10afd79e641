import pytest
import torch
from toys import grid_steps

from prefworld.modules import ConvNeXtModel, TilePointerModel, load_world_model


def test_pointer_heads_attend_from_source_to_target_and_back():
    model = TilePointerModel(3, 1, members=1, window=3, num_heads=2, pointers=1)
    model.point.data.zero_()[:, :, 4] = 20  # at itself
    model.point.data[1, :, 5] = 40  # tile 1 points right
    *_, outgoing, incoming = model.attend(torch.tensor([[[0, 1, 2]]]), torch.ones(1, 1))[0]
    assert outgoing[:, 0].round().nonzero().tolist() == [[2, 1]]  # tile 2, from cell 1
    assert incoming[:, 0].round().nonzero().tolist() == [[1, 2]]


def test_disallowed_tile_is_never_predicted_after_loading(tmp_path):
    allowed = torch.tensor([True, True, False, True]).expand(4, 4, 4)
    TilePointerModel(4, 4, allowed=allowed, traits=torch.eye(4) > 0).save(tmp_path / "model.pt")
    model = load_world_model(tmp_path / "model.pt")
    prediction = model.predict(grid_steps(16))["next", "observation"]
    assert set(prediction.unique().tolist()) == {0, 1, 3}


def test_as_coded_convnext_uses_flax_initialization():
    model = ConvNeXtModel(9, 4, shape=(3, 3), as_coded=True)
    expansion, action_map = model.encoder[0].mlp[0], model.dynamics.action_map
    assert expansion.weight.var().item() == pytest.approx(1 / 64, rel=0.03)
    assert not expansion.bias.any()
    assert action_map.weight.shape == (3, 4, 64)
    assert action_map.weight.var().item() == pytest.approx(1 / 64, rel=0.2)
