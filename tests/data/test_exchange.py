import csv
import errno
import json
import shutil

import numpy as np
import pytest
import torch
from toys import ROOT, as_pairs, vector_steps

from prefworld.data import PreferenceStore, export_labels, import_labels
from prefworld.data.tables import MAX_TABLE_BYTES

CLEAN_TABLE = "pair,label\n0,0\n1,0.5\n2,1\n"


@pytest.fixture
def store():
    store = PreferenceStore()
    segments = vector_steps(3, 2, 4).rename_key_("observation", ("arm", "joints"))
    store.extend(as_pairs(segments, [0, 0.5, 1]))
    return store


@pytest.fixture
def import_edited_table(store, tmp_path):
    export_labels(store, tmp_path / "labels.csv")

    def import_table(text):
        (tmp_path / "labels.csv").write_text(text, encoding="utf-8", newline="")
        return import_labels(tmp_path / "labels.csv")

    return import_table


@pytest.mark.parametrize("name", ["labels.csv", "labels.jsonl"])
def test_labels_round_trip_and_export_never_overwrites(store, tmp_path, name):
    export_labels(store, tmp_path / name, {1: {"labeller": 'Zoë, "Z"\nthe second'}})
    assert (import_labels(tmp_path / name).pairs == store.pairs).all()
    with pytest.raises(FileExistsError, match="may contain edits"):
        export_labels(store, tmp_path / name)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_TABLE.replace("\n", "\r\n"),
        CLEAN_TABLE.replace("\n", "\r"),
        "\ufeff" + CLEAN_TABLE,
        CLEAN_TABLE.replace(",", ";").replace(".", ","),
        CLEAN_TABLE.replace(",", "\t"),
        CLEAN_TABLE.replace("0.5", '"0,5"'),
        CLEAN_TABLE.upper(),
        CLEAN_TABLE.replace(",", " , ").replace("\n", "  \n"),
        CLEAN_TABLE.replace("\n", "\n,\n\n"),
        "My labels, checked\n\n" + CLEAN_TABLE,
        "note,Label,Pair\nfine,1,2\n,0.50,1.0\n,0,0",
    ],
)
def test_csv_dialects_import_identically(store, import_edited_table, text):
    assert (import_edited_table(text).pairs == store.pairs).all()


def test_import_applies_edited_and_cleared_labels(store, import_edited_table):
    pairs = import_edited_table("pair,label\n2,0\n1,\n").pairs
    assert pairs["label"].tolist() == [0]
    assert (pairs["segments"] == store.pairs["segments"][2:]).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN_TABLE.replace("0.5", "0,5"), "line 3: 3 cells under 2 columns"),
        ("pair,label,note\n1,0,5,\n", "line 2: 4 cells under 3 columns"),
        (CLEAN_TABLE.replace("0.5", "left"), "line 3: label 'left' is not a number from 0 to 1"),
        (CLEAN_TABLE.replace("0.5", "5"), "line 3: label '5'"),
        (CLEAN_TABLE.replace("0.5", "nan"), "line 3: label 'nan'"),
        (CLEAN_TABLE + "7,1\n", "line 5: pair '7' is not a number from 0 to 2"),
        (CLEAN_TABLE + "1,1\n", "line 5: duplicate row for pair 1"),
        ('pair,label,note\n0,1,"open\n1,0,\n', "line 3: unexpected end of data"),
        ("0,0\n", "line 1: found no header"),
    ],
)
def test_invalid_table_error_names_file_and_line(import_edited_table, text, message):
    with pytest.raises(ValueError, match=f"labels.csv, {message}"):
        import_edited_table(text)


def test_oversized_table_is_rejected_before_reading(tmp_path):
    with (tmp_path / "labels.csv").open("wb") as file:
        file.truncate(MAX_TABLE_BYTES + 1)
    with pytest.raises(ValueError, match="limit of 256 MiB"):
        import_labels(tmp_path / "labels.csv")


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "a;=1"])
def test_exported_text_is_never_a_formula(store, tmp_path, name):
    for table in ("a/labels.csv", "b/labels.jsonl"):
        export_labels(store, tmp_path / table, {0: {"labeller": name}})
    for separator in ",;\t":
        rows = csv.reader((tmp_path / "a/labels.csv").read_text().splitlines(), delimiter=separator)
        assert not any(cell.strip().startswith(tuple("=+-@")) for row in rows for cell in row)
    assert json.loads((tmp_path / "b/labels.jsonl").read_text().splitlines()[0])["labeller"] == name


def test_external_segments_are_cast_to_int64_and_float32(tmp_path):
    states = np.ones((3, 2, 1, 2))
    arrays = {"observation": states, "next/observation": states, "action": np.ones((3, 2, 1), "i4")}
    np.savez(tmp_path / "segments.npz", **arrays)
    (tmp_path / "labels.csv").write_text("pair,label\n0,1\n2,0\n")
    segments = import_labels(tmp_path / "labels.csv").pairs["segments"]
    assert segments.shape == (2, 2, 1) and segments["action"].dtype == torch.int64
    assert segments["next", "observation"].dtype == torch.float32


def test_renamed_table_keeps_its_held_out_labels(store, tmp_path):
    store.held_out = PreferenceStore()
    store.held_out.extend(store.pairs[:2])
    export_labels(store, tmp_path / "labels.csv")
    renamed = (tmp_path / "labels.csv").rename(tmp_path / "labels (edited).csv")
    assert (import_labels(renamed).held_out.pairs == store.pairs[:2]).all()
    (tmp_path / "held_out" / "other.csv").write_text(CLEAN_TABLE)
    with pytest.raises(ValueError, match=r"rename one to labels \(edited\)\.csv"):
        import_labels(renamed)


@pytest.mark.parametrize("header", ["Wrong Cells", "wrong-cells", "WrongCells"])
def test_header_spelling_variants_preserve_cell_verdicts(tmp_path, header):
    directory = shutil.copytree(ROOT / "tests" / "formats" / "v2" / "table", tmp_path / "table")
    table = directory / "labels.csv"
    expected = import_labels(table).pairs
    table.write_text(
        table.read_text().replace("wrong_cells", header).replace("other_cells", "Other Cells")
    )
    assert (import_labels(table).pairs == expected).all() and expected["cell_verdict"].any()


def test_failed_export_leaves_no_file_and_can_be_retried(store, tmp_path, monkeypatch):
    store.held_out = PreferenceStore()
    store.held_out.extend(store.pairs[:2])
    save_arrays = np.savez_compressed
    calls = []

    def fail_on_second_call(file, **arrays):
        calls.append(save_arrays(file, **arrays))
        if len(calls) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez_compressed", fail_on_second_call)
    with pytest.raises(OSError, match=r"No space left on device: .*segments\.npz"):
        export_labels(store, tmp_path / "labels.csv")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    export_labels(store, tmp_path / "labels.csv")
    assert len(import_labels(tmp_path / "labels.csv").held_out) == 2
