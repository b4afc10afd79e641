import pytest
import torch
from tensordict import TensorDict

from prefworld.data import PreferenceStore, export_labels, import_labels
from prefworld.teachers import FollowUp, PersonTeacher


def make_labelled_queries(count=40):
    next_grids = (torch.rand(count, 2, 1, 2, 3) < 0.25).long()
    steps = {
        "observation": next_grids * 0,
        "action": next_grids[..., 0, 0],
        "next": {"observation": next_grids},
    }
    queries = TensorDict(segments=TensorDict(steps, [count, 2, 1]), batch_size=[count])
    queries["follow_up"] = torch.tensor(list(FollowUp))[torch.randint(3, (count,))]
    teacher = PersonTeacher(lambda grid, *_: grid)
    return teacher(queries), teacher.asked


@pytest.mark.parametrize("plain_first", [True, False])
@pytest.mark.parametrize("name", ["labels.csv", "labels.jsonl", "labels.pt"])
def test_mixed_verdicts_and_plain_labels_round_trip(tmp_path, name, plain_first):
    torch.manual_seed(0)
    with_verdicts, label_cost = make_labelled_queries()
    store = PreferenceStore()
    plain = make_labelled_queries(3)[0].select("segments", "best")
    for batch in (plain, with_verdicts) if plain_first else (with_verdicts, plain):
        store.add(batch)
    assert store.spent == label_cost + 3 and (store.pairs["verdict"] == 0).all(1).sum() == 3
    assert store.pairs["cell_verdict"].abs().sum() == with_verdicts["cell_verdict"].abs().sum() > 0
    if name.endswith(".pt"):
        store.save(tmp_path / name)
        loaded = PreferenceStore.load(tmp_path / name)
    else:
        export_labels(store, tmp_path / name)
        loaded = import_labels(tmp_path / name)
    assert (
        loaded.pairs.sorted_keys == store.pairs.sorted_keys and (loaded.pairs == store.pairs).all()
    )


@pytest.fixture
def import_verdict_row(tmp_path):
    store = PreferenceStore()
    store.add(make_labelled_queries()[0])
    export_labels(store, tmp_path / "labels.csv")

    def import_row(row):
        header = "Pair;Label;Possible;Wrong_Cells;Other_Cells;Follow_Ups"
        (tmp_path / "labels.csv").write_text(f"{header}\r\n{row}\r\n")
        return import_labels(tmp_path / "labels.csv")

    return import_row


def test_verdict_row_in_spreadsheet_dialect_is_parsed(import_verdict_row):
    store = import_verdict_row("7;0,5; NEITHER ;R1C2, r2c3;Right;3,0")
    assert store.pairs["cell_verdict"].tolist() == [[[1, -1, 1], [1, 1, -1]]] and store.spent == 4


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0;1;first;;;", "label 1 contradicts possible 'first'"),
        ("0;0;left;;;", "possible 'left'"),
        ("0;0.5;neither;r3c1;;", "not a cell from r1c1 to r2c3"),
        ("0;0;first;r1c1;;", "not possible"),
        ("0;0.5;neither;;;-1", "not a count"),
    ],
)
def test_invalid_verdict_row_error_names_the_line(import_verdict_row, row, message):
    with pytest.raises(ValueError, match=f"line 2: .*{message}"):
        import_verdict_row(row)
