"""Exports and imports labels as an editable table with an ``.npz`` file of segments."""

import csv
import json
import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase

from prefworld.data.arrays import downcast_floats, read_arrays
from prefworld.data.store import PreferenceStore
from prefworld.data.tables import TABLE_SUFFIXES, open_table, parse_index, parse_label
from prefworld.data.verdict_columns import format_verdicts, get_verdict_fields, parse_verdict
from prefworld.modules.code_table import CodeTable
from prefworld.modules.files import atomic_write

FORMAT_VERSION = 3
SEGMENTS_FILE = "segments.npz"
HELD_OUT_DIRECTORY = "held_out"
ExtraColumns = Mapping[int, Mapping[str, object]]


def export_labels(
    store: PreferenceStore,
    table: str | Path,
    notes: ExtraColumns | None = None,
    held_out_notes: ExtraColumns | None = None,
) -> None:
    """Write a label table, and ``segments.npz`` in the same directory.

    ``store.held_out`` is written likewise to ``held_out/``. Existing files are never overwritten,
    and a failed write leaves no file.

    Args:
        store: the labels to export.
        table: the path of the ``.csv`` or ``.jsonl`` file to write.
        notes: extra columns, as ``{pair index: {column name: value}}``.
        held_out_notes: the same for ``store.held_out``.
    """
    table = Path(table)
    if table.suffix.lower() not in (".csv", ".jsonl"):
        raise ValueError(f"table must end in .csv or .jsonl, got {table.name}")
    exports = [(store, table, notes)] if store.asked else []
    if store.held_out is not None and store.held_out.asked:
        exports.append(
            (store.held_out, table.parent / HELD_OUT_DIRECTORY / table.name, held_out_notes)
        )
    if not exports:
        raise ValueError("there are no labels to export")
    for _, destination, _ in exports:
        for path in (destination, destination.with_name(SEGMENTS_FILE)):
            if path.exists():
                raise FileExistsError(
                    f"{path} exists and may contain edits: export to another directory"
                )
    as_json = table.suffix.lower() == ".jsonl"
    with ExitStack() as stack:  # renames in reverse order, so the main table appears last
        for labels, destination, extra_columns in exports:
            destination.parent.mkdir(parents=True, exist_ok=True)
            temporary = stack.enter_context(atomic_write(destination))
            _write_table(labels, temporary, extra_columns or {}, as_json=as_json)
            temporary = stack.enter_context(atomic_write(destination.with_name(SEGMENTS_FILE)))
            _write_segments(labels, temporary)


def _write_segments(store: PreferenceStore, path: Path) -> None:
    segments = store.comparisons["segments"].cpu().flatten_keys("/")
    arrays = {key: values.numpy() for key, values in segments.items()}
    arrays["code_table"] = store.code_table.to_json() if store.code_table else ""
    with path.open("wb") as file:
        np.savez_compressed(file, format_version=FORMAT_VERSION, world=store.world, **arrays)


def _write_table(
    store: PreferenceStore, path: Path, extra_columns: ExtraColumns, *, as_json: bool
) -> None:
    comparisons = store.comparisons.cpu()
    verdicts = format_verdicts(comparisons)
    rows = [
        {
            "pair": pair_index,
            "label": None if np.isnan(label) else float(str(label)),  # shortest float32 decimal
            **verdicts[pair_index],
            **extra_columns.get(pair_index, {}),
        }
        for pair_index, label in enumerate(comparisons["label"].numpy())
    ]
    with path.open("w", encoding="utf-8", newline="") as file:
        if as_json:
            file.writelines(json.dumps(row) + "\n" for row in rows)
            return
        columns = list(dict.fromkeys(name for row in rows for name in row))
        # Quote text, so that a spreadsheet that splits at semicolons finds no formula inside it.
        writer = csv.DictWriter(file, columns, quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        writer.writerows(
            {name: _escape_formula(value) for name, value in row.items()} for row in rows
        )


def _escape_formula(value: object) -> object:
    """Insert an apostrophe before any text that a spreadsheet could evaluate as a formula."""
    if not isinstance(value, str):
        return value
    return re.sub(r"(^|[;\t\r\n])( *[=+\-@])", r"\1'\2", value)


def import_labels(
    table: str | Path, *, device: torch.device | str | None = None
) -> PreferenceStore:
    """Read the output of :func:`export_labels`, skipping deleted rows and empty labels.

    Args:
        table: the path of the table, in the same directory as its ``segments.npz``.
        device: the device of the returned store.
    """
    table = Path(table).expanduser()
    store = _read_table(table, device)
    if not len(store):
        raise ValueError(f"{table} holds no labels")
    if held_out_table := find_held_out_table(table):
        store.held_out = _read_table(held_out_table, device)
    return store


def find_held_out_table(table: Path) -> Path | None:
    """Return the table in ``held_out/`` that is named like ``table``, or else the only one."""
    directory = table.parent / HELD_OUT_DIRECTORY
    if (directory / table.name).exists():
        return directory / table.name
    tables = [path for path in directory.glob("[!.~]*") if path.suffix.lower() in TABLE_SUFFIXES]
    if len(tables) > 1:
        names = sorted(path.name for path in tables)
        raise ValueError(f"{directory} has several tables, {names}: rename one to {table.name}")
    return next(iter(tables), None)


def _read_table(table: Path, device: torch.device | str | None) -> PreferenceStore:
    store = PreferenceStore(device=device)
    labels: dict[int, float | None] = {}
    verdicts: dict[int, TensorDictBase] = {}
    with open_table(table, "pair", "label") as rows:
        store.world, store.code_table, segments = _read_segments(table.with_name(SEGMENTS_FILE))
        for line_number, row in rows:
            index = parse_index(row, "pair", len(segments), line_number)
            if index in labels:
                raise ValueError(f"line {line_number}: duplicate row for pair {index}")
            label = parse_label(row.get("label", ""), line_number)
            labels[index] = label
            if label is not None and any(get_verdict_fields(row)):
                verdicts[index] = parse_verdict(row, label, segments, line_number)

    indices = sorted(index for index, label in labels.items() if label is not None)
    if not indices:
        return store
    pairs = TensorDict(segments=segments[torch.tensor(indices)], batch_size=[len(indices)])
    if verdicts:
        empty_verdict = next(iter(verdicts.values())).clone().zero_()
        pairs.update(TensorDict.stack([verdicts.get(index, empty_verdict) for index in indices]))
    store.extend(pairs.set("label", torch.tensor([labels[index] for index in indices])))
    return store


def _read_segments(path: Path) -> tuple[str, CodeTable | None, TensorDictBase]:
    """Return the environment name, the code table and the segments, ``[pairs, 2, T]``."""
    arrays = read_arrays(path)
    version = arrays.pop("format_version", 1)
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}: upgrade prefworld to open it")
    env_name = str(arrays.pop("world", ""))
    code_table_json = str(arrays.pop("code_table", ""))
    batch_shapes = {values.shape[:3] for values in arrays.values()}
    shape = batch_shapes.pop() if len(batch_shapes) == 1 else ()
    if len(shape) != 3 or shape[1] != 2:
        shapes = {name: list(values.shape) for name, values in arrays.items()}
        raise ValueError(f"the arrays of {path} must all be [pairs, 2, T, ...], got {shapes}")
    for name, values in arrays.items():
        if values.dtype.kind == "i":
            arrays[name] = values.astype(np.int64)
        elif values.dtype.kind == "f" and values.dtype != np.float32:
            steps = downcast_floats(values.reshape(np.prod(shape), -1), f"{name} in {path}")
            arrays[name] = steps.reshape(values.shape)
    segments = TensorDict(arrays, shape).unflatten_keys("/")
    return env_name, CodeTable.from_json(code_table_json), segments
