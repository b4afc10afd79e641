import math

import pytest
import torch
from tensordict import TensorDict
from toys import as_pairs, grid_steps, vector_steps

from prefworld.data import PreferenceStore, answers_to_pairs, subsample_segments


def make_labelled_queries(best, ids=None):
    best = torch.tensor(best).bool()
    queries = TensorDict(segments=vector_steps(*best.shape, 2), best=best, batch_size=[len(best)])
    return queries if ids is None else queries.set("id", torch.tensor(ids))


def test_best_candidate_is_paired_with_each_other_candidate():
    queries = make_labelled_queries([[0, 0, 1, 0], [1, 0, 0, 0]])
    pairs = answers_to_pairs(queries)
    assert pairs["label"].tolist() == [1, 1, 0, 0, 0, 0]
    expected = [(0, [0, 2]), (0, [1, 2]), (0, [2, 3]), (1, [0, 1]), (1, [0, 2]), (1, [0, 3])]
    for pair, (query_index, candidate_indices) in zip(pairs, expected, strict=True):
        assert (pair["segments"] == queries["segments"][query_index][candidate_indices]).all()


def test_pairs_inherit_the_query_member_and_default_to_zero(tmp_path):
    store = PreferenceStore()
    store.add(make_labelled_queries([[1, 0]]))
    store.add(make_labelled_queries([[0, 1, 0], [1, 0, 0]]).set("member", torch.tensor([3, 1])))
    store.save(tmp_path / "labels.pt")
    assert PreferenceStore.load(tmp_path / "labels.pt").pairs["member"].tolist() == [0, 3, 3, 1, 1]


def test_verdict_with_three_candidates_is_rejected():
    with pytest.raises(ValueError, match=r"verdict.*2 candidates.*have 3"):
        answers_to_pairs(make_labelled_queries([[1, 0, 0]]).set("verdict", torch.tensor([[1, -1]])))


def test_skipped_queries_are_counted_but_never_sampled():
    store = PreferenceStore()
    store.add(make_labelled_queries([[1, 0], [0, 0], [1, 1]]))
    assert (store.asked, len(store)) == (3, 2)
    assert set(store.sample(100)["label"].tolist()) == {0, 0.5}


def test_relabelled_query_replaces_its_label_and_counts_once():
    store = PreferenceStore()
    queries = make_labelled_queries([[1, 0], [1, 0]], ids=[7, 3])
    store.add(queries)
    store.add(queries[[0, 1, 1]].set("best", torch.tensor([[0, 0], [1, 1], [0, 1]]).bool()))
    assert store.asked == 2 and store.pairs["label"].tolist() == [1]


def test_same_id_with_different_segments_is_a_new_query():
    store = PreferenceStore()
    store.add(make_labelled_queries([[1, 0]], ids=[0]))
    store.add(make_labelled_queries([[0, 1]], ids=[0]))
    assert store.pairs["label"].tolist() == [0, 1]


def test_store_copies_segments_and_drops_privileged_entries():
    episode = vector_steps(1, 2, 1000).set(("privileged", "reward"), torch.ones(1, 2, 1000, 1))
    store = PreferenceStore()
    store.extend(as_pairs(episode[:, :, :3]))
    segments = store.comparisons["segments"]
    assert "privileged" not in segments
    assert segments["observation"].untyped_storage().nbytes() < episode["observation"].nbytes / 100


def test_reallocation_and_save_load_preserve_every_pair(tmp_path):
    store = PreferenceStore()
    batches = [as_pairs(grid_steps(size, 2, 1)) for size in (1, 5, 2, 40)]
    for batch in batches:
        batch["segments"].rename_key_("observation", ("camera", "grid"))
        store.extend(batch)
    store.save(tmp_path / "labels.pt")
    loaded = PreferenceStore.load(tmp_path / "labels.pt")
    assert (loaded.pairs == torch.cat(batches)).all()
    assert (loaded.get_latest(40) == batches[-1]).all()


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (as_pairs(grid_steps(1, 2, 1), [2.0]), r"\[0, 1\], got 2"),
        (as_pairs(grid_steps(1, 2, 1, side=5)), r"\[2, 1, 4, 4\], got torch.int64 \[2, 1, 5, 5\]"),
        (as_pairs(grid_steps(1, 3, 1)), r"\[B, 2, T\]"),
    ],
)
def test_invalid_pairs_are_rejected_and_leave_the_store_unchanged(pairs, message):
    store = PreferenceStore()
    valid_pairs = as_pairs(grid_steps(3, 2, 1))
    store.extend(valid_pairs)
    with pytest.raises(ValueError, match=message):
        store.extend(pairs)
    assert (store.pairs == valid_pairs).all()


@pytest.mark.parametrize("stride", [1, 3, 7])
def test_subsampled_returns_are_unbiased(stride):
    segments = TensorDict(
        reward=(2.0 ** torch.arange(7)).expand(3000, 2, 7), batch_size=[3000, 2, 7]
    )
    segments["mask"] = (torch.arange(7) < torch.tensor([[7], [3]])).expand(3000, 2, 7)
    segments = subsample_segments(as_pairs(segments), stride)["segments"]
    returns = stride * (segments["reward"] * segments["mask"]).sum(2)
    assert segments.shape[2] == math.ceil(7 / stride) and len(returns[:, 0].unique()) == stride
    assert returns.mean(0).tolist() == pytest.approx([127, 7], rel=0.08)


@pytest.mark.parametrize("is_masked_first", [False, True])
def test_pairs_without_a_mask_join_masked_ones_with_every_step(is_masked_first):
    segments = TensorDict(observation=torch.zeros(1, 2, 2, 1), batch_size=[1, 2, 2])
    masked = segments.copy().set("mask", torch.tensor([True, False]).expand(1, 2, 2))
    store, order = PreferenceStore(), -1 if is_masked_first else 1
    for batch in [segments, masked][::order]:
        store.extend(TensorDict(segments=batch, label=torch.zeros(1), batch_size=[1]))
    assert store.pairs["segments", "mask"][:, 0].tolist() == [[True, True], [True, False]][::order]
