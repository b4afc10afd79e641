"""Stored labels and models keep their meaning when an env numbers its tiles differently."""

import shutil

import gymnasium
import numpy as np
import pytest
import torch
from tensordict import TensorDict
from toys import run

from prefworld.data import PreferenceStore, export_labels, load_transitions
from prefworld.envs import GymnasiumWorld, RecordedWorld
from prefworld.modules import (
    ConvNeXtModel,
    TileCopyModel,
    TilePointerModel,
    load_world_model,
)
from prefworld.teachers.teacher import NoTeacher
from prefworld.trainers import load_labels
from prefworld.trainers.runs.labels import export_run
from prefworld.trainers.runs.numbering import translate_labels, translate_model

QUICK_OVERRIDES = (
    "pretrain.fit.steps=2 repair.updates_per_label=0.2 repair.guard=0 collector.shortlist=64"
)


class Corridor(gymnasium.Env):
    """A walker, 5, among walls, 9. After 60 steps of an episode, coins, 2, replace the floor, 0."""

    observation_space = gymnasium.spaces.Box(0, 9, (1, 12), int)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.time = 5, 0
        return self.get_observation(), {}

    def step(self, action):
        self.position, self.time = np.clip(self.position + 2 * action - 1, 1, 10), self.time + 1
        return self.get_observation(), 0, False, False, {}

    def get_observation(self):
        row = np.array([9, *[2 * (self.time > 60)] * 10, 9])
        row[self.position] = 5
        return row[None]


@pytest.fixture(scope="module")
def short_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("short")
    overrides = f"env=call:{__name__}.Corridor env.survey=40 labels=16 pretrain.transitions=9"
    run("renew", directory, f"{overrides} {QUICK_OVERRIDES}", quick=False)
    return directory


def decode_grids(world, pairs):
    return np.array([world.decode(x) for x in pairs["segments", "observation"].flatten(0, 2)])


def remove_code_table(path):
    torch.save({key: x for key, x in torch.load(path).items() if key != "code_table"}, path)


@pytest.mark.parametrize("source_type", ["directory", "export", "directory with no table"])
def test_translated_labels_decode_to_the_same_grids(short_run, tmp_path, source_type):
    source = shutil.copytree(short_run, tmp_path / "run")
    if source_type == "export":
        export_run(short_run, source := tmp_path / "export" / "labels.csv")
    elif source_type != "directory":
        remove_code_table(source / "labels.pt")
    short, long = (GymnasiumWorld(Corridor, survey=n) for n in (40, 400))
    expected, store = decode_grids(short, load_labels(short_run).pairs), load_labels(source)
    assert not np.array_equal(decode_grids(long, store.pairs), expected)
    translate_labels(store, source, long)
    assert np.array_equal(decode_grids(long, store.pairs), expected)


def test_command_translates_labels_and_model_and_stores_the_new_table(short_run, tmp_path):
    overrides = f"env=call:{__name__}.Corridor env.survey=400 teacher=none"
    files = f"stored_labels={short_run} model={short_run / 'world_model.pt'}"
    run("renew", tmp_path, f"{overrides} {files} {QUICK_OVERRIDES}", quick=False)
    short, long = (GymnasiumWorld(Corridor, survey=n) for n in (40, 400))
    before, after = load_labels(short_run), load_labels(tmp_path)
    assert np.array_equal(decode_grids(long, after.pairs), decode_grids(short, before.pairs))
    assert after.code_table == load_world_model(tmp_path).code_table == long.code_table

    translate_labels(after, tmp_path, short)  # a shorter survey gains the tile that it lacks
    assert short.encode(np.full((1, 12), 2)).unique().tolist() == [4]


def test_export_without_code_table_is_rejected_under_another_survey(short_run, tmp_path):
    store = load_labels(short_run)
    store.code_table = None
    export_labels(store, table := tmp_path / "labels.csv")
    translate_labels(load_labels(table), table, GymnasiumWorld(Corridor, survey=40))
    with pytest.raises(ValueError, match=r"give the env\.survey of its run"):
        translate_labels(load_labels(table), table, GymnasiumWorld(Corridor, survey=400))


@pytest.mark.parametrize("model_class", [TileCopyModel, TilePointerModel, ConvNeXtModel])
def test_translated_model_gives_each_tile_its_old_logit(tmp_path, model_class):
    short, long = (GymnasiumWorld(Corridor, survey=n) for n in (40, 400))
    model, grid = model_class.for_env(short), Corridor().reset()[0]
    translate_model(model, tmp_path, long).save(tmp_path / "model.pt")
    before, after = (
        grid_model(TensorDict(observation=world.encode(grid), action=1))["members", "logits"]
        for grid_model, world in ((model, short), (load_world_model(tmp_path / "model.pt"), long))
    )
    torch.testing.assert_close(
        after[..., [0, 1, 3, 4]], before
    )  # the longer survey codes coins as tile 2


def write_log(path, seed, values=(0, 1, 2), actions=(0, 1)):
    rng = np.random.default_rng(seed)
    grids = rng.choice(values, (60, 5, 5))
    np.savez(path, obs=grids, actions=rng.choice(actions, 60), next_obs=np.roll(grids, 1, -1))
    return load_transitions(path)


def test_labels_from_another_data_set_are_rejected(tmp_path):
    transitions = write_log(tmp_path / "a.npz", 0)
    write_log(tmp_path / "b.npz", 1)
    store, segments = PreferenceStore(), transitions[:8].reshape(4, 2, 1)
    store.extend(TensorDict(segments=segments, label=torch.zeros(4), batch_size=[4]))
    for index, world in enumerate((RecordedWorld(transitions).world, "RecordedWorld")):
        store.world = world
        store.save(tmp_path / "labels.pt")
        overrides = (
            f"env=none teacher=none stored_labels={tmp_path / 'labels.pt'} {QUICK_OVERRIDES} walk=0"
        )
        with pytest.raises(SystemExit, match="are about RecordedWorld"):
            run("renew", tmp_path / "b", f"{overrides} pretrain.data={tmp_path / 'b.npz'}", False)
        metrics = run(
            "renew", tmp_path / str(index), f"{overrides} pretrain.data={tmp_path / 'a.npz'}", False
        )
        assert metrics["labels"] == 4


def test_model_size_follows_the_number_of_distinct_codes(tmp_path):
    raw = write_log(tmp_path / "log.npz", 0, (0, 7, 65535), (3, 40000))
    world = RecordedWorld(raw)
    model, encoded = TileCopyModel.for_env(world), load_transitions(tmp_path / "log.npz", world)
    assert (model.num_tiles, model.num_actions) == (3, 2) and world.action_names == ("3", "40000")
    assert world.decode(encoded["observation"]).equal(raw["observation"])
    assert encoded["action"].equal((raw["action"] > 3).long())
    render = world.with_renderer(lambda grid: grid)
    assert render(encoded["observation"][0]).equal(raw["observation"][0])
    with pytest.raises(ValueError, match="different tile codes, and the limit is 512"):
        RecordedWorld(write_log(tmp_path / "log.npz", 0, range(5000)))


def test_recorded_outcomes_of_one_step_are_all_possible(tmp_path):
    rng = np.random.default_rng(0)
    grids = np.repeat(rng.integers(3, size=(16, 2, 3)), 10, 0)
    outcomes = np.where(np.arange(160)[:, None, None] % 2, grids, (grids + 1) % 3)
    np.savez(tmp_path / "log.npz", obs=grids, actions=np.zeros(160), next_obs=outcomes)
    assert RecordedWorld(load_transitions(tmp_path / "log.npz")).stochastic
    overrides = f"env=none pretrain.data={tmp_path / 'log.npz'} teacher=mistake labels=0 walk=0"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("prefworld.trainers.repair.factories.make_teacher", lambda *_: NoTeacher())
        metrics = run("renew", tmp_path / "run", f"{overrides} {QUICK_OVERRIDES}", quick=False)
    assert metrics["copy_baseline"]["exact_match"] == 1  # half of the recorded outcomes are copies
