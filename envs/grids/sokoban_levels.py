"""Sokoban's tile codes, and levels read from Boxoban text files."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

FLOOR, WALL, TARGET, PLAYER, BOX, PLAYER_ON_TARGET, BOX_ON_TARGET = range(7)
SIZE = 10
SYMBOLS = " #.@$+*"  # in the order of the codes
MAX_BYTES = 128 * 2**20
SUFFIXES = (".txt", ".xsb", ".sok")
QUOTES = "'\"“‘"

_CODES = {symbol: code for code, symbol in enumerate(SYMBOLS)} | {"-": FLOOR, "_": FLOOR}


def read_levels(path: str | Path) -> Tensor:
    """Read Sokoban levels as tile codes, ``[N, 10, 10]``.

    Blank lines are skipped, and so are titles: lines that begin with ``;``, a quote, a letter or
    a digit.

    Args:
        path: a text file, or a directory of ``.txt``, ``.xsb`` and ``.sok`` files.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"no level file or folder at {path}")
    files = [path]
    if path.is_dir():
        files = sorted(file for file in path.iterdir() if file.suffix.lower() in SUFFIXES)
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        raise ValueError(f"{path} exceeds the limit of {MAX_BYTES >> 20} MiB for level files")
    codes = bytearray().join(level for file in files for level in _parse_levels(file))
    if not codes:
        raise ValueError(f"found no levels in {path}")
    return torch.frombuffer(codes, dtype=torch.uint8).reshape(-1, SIZE, SIZE).long()


def _parse_levels(file: Path) -> Iterator[bytes]:
    cells: list[int] = []
    level_location = ""
    lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    for line_number, line in enumerate([*lines, ";"], 1):  # the sentinel detects a truncated level
        row = line.rstrip()
        location = f"{file}, line {line_number}"
        if not row:
            continue
        first_symbol = row.lstrip()[0]
        is_title = not cells and (first_symbol.isalnum() or first_symbol in QUOTES)
        if first_symbol == ";" or is_title:
            if cells:
                row_count = len(cells) // SIZE
                raise ValueError(f"{level_location}: the level has {row_count} rows, not {SIZE}")
            continue
        if unknown := [symbol for symbol in row if symbol not in _CODES]:
            raise ValueError(f"{location}: {unknown[0]!r} is not one of the tiles {SYMBOLS!r}")
        if len(row) != SIZE:
            raise ValueError(f"{location}: the row has {len(row)} cells, not {SIZE}")
        if not cells:
            level_location = location
        cells += [_CODES[symbol] for symbol in row]
        if len(cells) == SIZE * SIZE:
            level = bytes(cells)
            _validate_level(level, level_location)
            yield level
            cells = []


def _validate_level(level: bytes, location: str) -> None:
    player_count = level.count(PLAYER) + level.count(PLAYER_ON_TARGET)
    if player_count != 1:
        raise ValueError(f"{location}: the level has {player_count} players, not 1")
    box_count = level.count(BOX)
    target_count = level.count(TARGET) + level.count(PLAYER_ON_TARGET)
    if box_count != target_count:
        raise ValueError(
            f"{location}: the level has {box_count} off-target boxes "
            f"for {target_count} free targets"
        )
