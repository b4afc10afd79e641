"""Model files of users' own classes, and the durability of every file."""

import os

import numpy as np
import pytest
import torch
from torch import nn
from toys import ROOT, vector_steps

from prefworld import modules
from prefworld.data import PreferenceStore
from prefworld.modules import (
    Encoded,
    RewardEnsemble,
    WorldModel,
    load_reward_model,
    load_world_model,
)
from prefworld.teachers.web.label_database import LabelDatabase
from prefworld.trainers.runs.checkpoints import Checkpoints


def predict(model, steps):
    return model(steps.copy())["members", "loc"]


def test_plain_module_argument_is_supplied_on_load_and_gets_the_saved_weights(tmp_path):
    model, steps = Encoded(nn.Linear(3, 4), RewardEnsemble(4, 2)), vector_steps(5)
    model.save(path := tmp_path / "reward.pt")
    with pytest.raises(ValueError, match="encoder, a Linear, must be supplied"):
        load_reward_model(path)
    instance = nn.Linear(3, 4)
    initial_weight = instance.weight.clone()
    assert predict(load_reward_model(path, encoder=instance), steps).equal(predict(model, steps))
    assert instance.weight.equal(initial_weight)
    with pytest.raises(ValueError, match="does not fit"):
        load_reward_model(path, encoder=nn.Linear(3, 9))


class ShiftedModel(WorldModel):
    def __init__(self, member_count, *layers, table=None, activation=torch.tanh):
        super().__init__()
        self.member_count, self.layers = member_count, nn.ModuleList(layers)
        self.table, self.activation = table, activation

    def stacked(self, observation, action):
        loc = self.activation(self.layers[0](observation)) + torch.as_tensor(self.table["shift"])
        return {"loc": loc.expand(self.member_count, -1, -1)}


def test_numpy_values_dicts_and_variadic_arguments_round_trip(tmp_path):
    layer, steps = modules.Normalizer.from_bounds(-torch.ones(3), torch.rand(3)), vector_steps(5)
    model = ShiftedModel(np.int64(2), layer, table={"shift": np.arange(3, dtype=np.float32)})
    model.save(tmp_path / "model.pt")
    assert predict(load_world_model(tmp_path / "model.pt"), steps).equal(predict(model, steps))


def test_user_class_and_builtin_class_with_the_same_name_both_load(tmp_path):
    class VectorDynamics(WorldModel):
        def stacked(self, observation, action):
            return {"loc": observation.unsqueeze(0)}

    VectorDynamics().save(tmp_path / "user.pt")
    modules.VectorDynamics(3, 2).save(tmp_path / "builtin.pt")
    assert type(load_world_model(tmp_path / "user.pt")) is VectorDynamics
    for path in (tmp_path / "builtin.pt", ROOT / "tests/formats/v2/models/VectorDynamics.pt"):
        assert type(load_world_model(path)) is modules.VectorDynamics


@pytest.mark.parametrize(
    "save",
    [
        lambda directory: RewardEnsemble(3, 2).save(directory / "file.pt"),
        lambda directory: PreferenceStore().save(directory / "file.pt"),
        lambda directory: Checkpoints(directory).save({"model": nn.Linear(1, 1)}),
    ],
    ids=["model", "labels", "checkpoint"],
)
def test_file_and_directory_are_flushed_while_the_previous_version_exists(
    tmp_path, monkeypatch, save
):
    save(tmp_path)
    (previous_inode,) = (path.stat().st_ino for path in tmp_path.iterdir())
    flushed = []

    def record_flush(descriptor):
        inodes = [path.stat().st_ino for path in tmp_path.iterdir()]
        flushed.append((os.fstat(descriptor).st_ino, previous_inode in inodes))

    monkeypatch.setattr(os, "fsync", record_flush)
    save(tmp_path)
    (current,) = tmp_path.iterdir()
    assert flushed[0] == (current.stat().st_ino, True)
    assert flushed[1][0] == tmp_path.stat().st_ino


def test_label_database_flushes_the_removal_of_its_journal(tmp_path):
    database = LabelDatabase(tmp_path / "labels.sqlite")
    assert database.one("PRAGMA synchronous") == 3  # EXTRA
    database.close()
