"""Formats metrics as an aligned Markdown table."""

from collections.abc import Mapping


def format_table(rows: Mapping[str, Mapping[str, float | str]], index_header: str = "") -> str:
    """Format a Markdown table whose columns are also aligned as plain text.

    Args:
        rows: ``{row name: {column name: value}}``. Missing values are left blank.
        index_header: the header of the first column, which holds the row names.

    >>> print(format_table({"copy": {"l1": 0.04, "exact_match": 0.35}}))
    |      | l1   | exact match |
    |------|------|-------------|
    | copy | 0.04 | 0.35        |
    """
    column_names = list(dict.fromkeys(name for row in rows.values() for name in row))
    headers = [name if " " in name else name.replace("_", " ") for name in column_names]
    table = [[index_header, *headers]]
    for row_name, row in rows.items():
        table.append([row_name, *(_format_value(row.get(name, "")) for name in column_names)])
    table = [[cell.replace("|", "\\|") for cell in cells] for cells in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = []
    for cells in table:
        padded_cells = [cell.ljust(width) for cell, width in zip(cells, widths, strict=True)]
        lines.append("| " + " | ".join(padded_cells) + " |")
    lines.insert(1, "|" + "|".join("-" * (width + 2) for width in widths) + "|")
    return "\n".join(lines)


def _format_value(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.4g}"
