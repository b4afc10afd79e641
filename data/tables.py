"""Parses CSV and JSON Lines label tables, including spreadsheet and NumPy dialects."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path

MAX_TABLE_BYTES = 256 * 2**20
MAX_TITLE_LINES = 100
SEPARATORS = ",;\t| "
TABLE_SUFFIXES = (".csv", ".jsonl", ".tsv", ".txt")
NumberedRows = Iterator[tuple[int, dict[str, str]]]


@contextmanager
def open_table(table: Path, *columns: str, optional_header: bool = False) -> Iterator[NumberedRows]:
    """Yield an iterator of ``(line_number, row)``, with rows keyed by :func:`normalize_column`.

    A ``ValueError`` raised within the block is prefixed with the table's path.

    Args:
        table: the path of a CSV or JSON Lines file.
        columns: the required column names.
        optional_header: whether a numeric CSV file with no header is read as ``columns``, in order.
    """
    if table.stat().st_size > MAX_TABLE_BYTES:
        raise ValueError(f"{table} is larger than the limit of {MAX_TABLE_BYTES >> 20} MiB")
    lines = table.read_text(encoding="utf-8-sig", errors="replace").rstrip().split("\n")
    try:
        if table.suffix.lower() == ".jsonl":
            yield _parse_json_rows(lines, columns)
        else:
            yield _parse_csv_rows(lines, columns, optional_header)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{table}, {error}") from None


def has_columns(table: Path, *columns: str) -> bool:
    """Whether the file ``table`` has all of ``columns`` and a parsable first row."""
    with suppress(ValueError), open_table(table, *columns) as rows:
        return next(rows, None) is not None
    return False


def normalize_column(name: str) -> str:
    """Lowercase ``name``, and remove spaces, hyphens, underscores and NumPy's comment prefix.

    >>> normalize_column("# Wrong Cells")
    'wrongcells'
    """
    return re.sub(r"[\s_-]+", "", name.lower()).lstrip("#")


def parse_number(text: str) -> float | None:
    """Parse ``text`` as a number with a decimal point or comma. Return None if it is not one."""
    normalized = text.replace(",", ".").replace("−", "-")
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", normalized):
        return float(normalized)
    return None


def parse_index(row: dict[str, str], column: str, size: int, line_number: int) -> int:
    """Parse ``row[column]`` as an integer in ``[0, size)``. Errors cite ``line_number``."""
    text = row.get(column, "")
    has_thousands_separator = re.fullmatch(r"\d{1,3}[.,]\d{3}", text)  # "1,000" must not parse as 1
    number = None if has_thousands_separator else parse_number(text)
    if number is None or not number.is_integer() or not 0 <= number < size:
        raise ValueError(
            f"line {line_number}: {column} {text!r} is not a number from 0 to {size - 1}"
        )
    return int(number)


def parse_label(text: str, line_number: int) -> float | None:
    """Parse ``text`` as a label in ``[0, 1]``, or None if empty. Errors cite ``line_number``."""
    if not text:
        return None
    label = parse_number(text)
    if label is None or not 0 <= label <= 1:
        raise ValueError(f"line {line_number}: label {text!r} is not a number from 0 to 1")
    return label


def _split_line(line: str, separator: str) -> list[str]:
    line = line.strip(" ").removeprefix("#").lstrip(" ")
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _find_header(
    lines: Sequence[str], columns: Sequence[str], optional_header: bool
) -> tuple[int, str, list[str]]:
    """Return the header's line number (0 if it is absent), separator and column names."""
    numbered_lines = list(enumerate(lines[:MAX_TITLE_LINES], 1))
    # Try the space separator last, since a title line may contain the column names as words.
    for separators in (SEPARATORS[:-1], SEPARATORS[-1]):
        for (line_number, line), separator in product(numbered_lines, separators):
            names = list(map(normalize_column, _split_line(line, separator)))
            if all(names.count(column) == 1 for column in columns):
                return line_number, separator, names
    if optional_header:
        first_line = next((line for line in lines if line.strip()), "")
        for separator in SEPARATORS:
            numbers = list(map(parse_number, _split_line(first_line, separator)))
            if len(numbers) == len(columns) and None not in numbers:
                return 0, separator, list(columns)
    raise ValueError(
        f"line 1: found no header in UTF-8 with each of the columns {list(columns)} exactly once"
    )


def _parse_csv_rows(
    lines: Sequence[str], columns: Sequence[str], optional_header: bool
) -> NumberedRows:
    header_line_number, separator, names = _find_header(lines, columns, optional_header)
    body = (line.strip(" ") for line in lines[header_line_number:])
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            line_number = header_line_number + reader.line_num
            if not any(cells):
                continue
            if len(cells) > len(names):  # such as an unquoted decimal comma
                raise ValueError(
                    f"line {line_number}: {len(cells)} cells under {len(names)} columns"
                )
            yield line_number, dict(zip(names, cells, strict=False))
    except csv.Error as error:
        raise ValueError(f"line {header_line_number + reader.line_num}: {error}") from None


def _parse_json_rows(lines: Sequence[str], columns: Sequence[str]) -> NumberedRows:
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = {normalize_column(name): value for name, value in json.loads(line).items()}
        except ValueError, AttributeError:
            row = None
        if row is None or any(name not in row for name in columns):
            raise ValueError(f"line {line_number}: not a JSON object with the keys {list(columns)}")
        cells = {name: "" if value is None else str(value).strip() for name, value in row.items()}
        yield line_number, cells
