"""Converts feasibility labels (verdicts) to and from the columns of a label table."""

import re
from collections.abc import Mapping

import torch
from tensordict import TensorDict, TensorDictBase

from prefworld.data.pairs import get_grid_shape
from prefworld.data.tables import normalize_column

VERDICT_COLUMNS = ("possible", "wrong_cells", "other_cells", "follow_ups")
# Both mappings are keyed by the text of the "possible" column.
VERDICTS = {"first": (1, -1), "second": (-1, 1), "both": (1, 1), "neither": (-1, -1), "": (0, 0)}
IMPLIED_LABELS = {"first": 0, "second": 1, "both": 0.5}


def format_verdicts(comparisons: TensorDictBase) -> list[dict[str, str | int]]:
    """Return ``VERDICT_COLUMNS`` for each of ``[B]`` pairs, or empty rows if none has a verdict."""
    if "verdict" not in comparisons:
        return [{}] * len(comparisons)
    verdict_names = {verdict: name for name, verdict in VERDICTS.items()}
    rows: list[dict[str, str | int]] = []
    for pair in comparisons.exclude("segments").unbind(0):
        verdict = tuple(pair["verdict"].tolist())
        if verdict not in verdict_names:
            raise ValueError(f"a verdict must cover both segments or neither, got {verdict}")
        cell_verdict = pair.get("cell_verdict", torch.zeros(0, 0))
        wrong_positions = ((cell_verdict < 0).nonzero() + 1).tolist()
        rows.append(
            {
                "possible": verdict_names[verdict],
                "wrong_cells": " ".join(f"r{row}c{column}" for row, column in wrong_positions),
                "other_cells": "right" if (cell_verdict > 0).any() else "",
                "follow_ups": int(pair.get("follow_ups", 0)),
            }
        )
    return rows


def get_verdict_fields(row: Mapping[str, str]) -> list[str]:
    """Return the text of a table's ``row`` under each of ``VERDICT_COLUMNS``, in lower case."""
    return [row.get(normalize_column(name), "").lower() for name in VERDICT_COLUMNS]


def parse_verdict(
    row: Mapping[str, str], label: float, segments: TensorDictBase, line_number: int
) -> TensorDictBase:
    """Parse a table row into ``"verdict"``, ``"follow_ups"`` and, for grids, ``"cell_verdict"``.

    Args:
        row: the row's text, by normalized column name.
        label: the row's preference label, which the verdict must not contradict.
        segments: the table's segments, ``[pairs, 2, T]``, which determine the grid shape.
        line_number: the row's line number, for error messages.
    """
    possible, wrong_cells, other_cells, follow_ups = get_verdict_fields(row)
    if possible not in VERDICTS:
        raise ValueError(
            f"line {line_number}: possible {possible!r} is not first, second, both or neither"
        )
    if possible in IMPLIED_LABELS and IMPLIED_LABELS[possible] != label:
        raise ValueError(
            f"line {line_number}: label {label:g} contradicts possible {possible!r}: "
            "change or clear the possible column"
        )
    count_match = re.fullmatch(r"(\d{0,4})([.,]00?)?", follow_ups)
    if not count_match:
        raise ValueError(f"line {line_number}: follow_ups {follow_ups!r} is not a count")
    if other_cells not in ("", "right"):
        raise ValueError(
            f"line {line_number}: other_cells {other_cells!r} is neither right nor empty"
        )
    verdict = torch.tensor(VERDICTS[possible], dtype=torch.int8)
    entries = TensorDict(verdict=verdict, follow_ups=torch.tensor(int(count_match[1] or 0)))
    grid_shape = get_grid_shape(segments)
    if (wrong_cells or other_cells) and (grid_shape is None or not wrong_cells or verdict[0] >= 0):
        raise ValueError(f"line {line_number}: wrong_cells need a first grid that is not possible")
    if grid_shape is None:
        return entries
    cell_verdict = torch.full(grid_shape, bool(other_cells), dtype=torch.int8)
    for cell_name in re.findall(r"[^\s,;]+", wrong_cells):
        cell_verdict[_parse_cell_index(cell_name, grid_shape, line_number)] = -1
    return entries.set("cell_verdict", cell_verdict)


def _parse_cell_index(cell_name: str, grid_shape: torch.Size, line_number: int) -> tuple[int, int]:
    """Convert a one-based name such as ``"r3c4"`` to a zero-based ``(row, column)`` index."""
    row_count, column_count = grid_shape
    if match := re.fullmatch(r"r(\d{1,4})c(\d{1,4})", cell_name):
        row, column = int(match[1]), int(match[2])
        if 1 <= row <= row_count and 1 <= column <= column_count:
            return row - 1, column - 1
    raise ValueError(
        f"line {line_number}: wrong_cells {cell_name!r} is not a cell "
        f"from r1c1 to r{row_count}c{column_count}"
    )
