import re

import pytest
import torch
from floor import measure_cost
from tables import NAMED_TABLE, PAGES, rewritten
from toys import ROOT

from prefworld.evaluation import Comparison
from prefworld.trainers import load_records


def test_measure_cost_counts_flops_and_bytes():
    left, right, rows = torch.ones(8, 16), torch.ones(16, 4), torch.tensor([0, 1])
    cost = measure_cost(lambda: (left @ right).sum())
    assert (cost.flop_count, cost.bytes_read) == (2 * 8 * 16 * 4, 4 * (8 * 16 + 16 * 4))
    assert cost.peak_bytes == cost.bytes_read + 4 * (8 * 4 + 1)
    assert measure_cost(lambda: left[rows]).bytes_read == 4 * 2 * 16 + 8 * 2
    weight = right.requires_grad_()
    assert measure_cost(lambda: (left @ weight).sum().backward()).flop_count == 2 * cost.flop_count


@pytest.mark.parametrize(
    "path", sorted((ROOT / "benchmarks" / "results").glob("*.jsonl")), ids=lambda path: path.stem
)
def test_each_result_file_makes_a_row_for_each_task_and_arm(path):
    records = load_records([path])
    rows = Comparison(records).tables().split("\n\n")[0].splitlines()[2:]
    assert len(rows) == len({(run["task"], run["arm"]) for run in records})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_results_table_matches_its_result_files(page):
    text = page.read_text("utf-8")
    assert text == rewritten(text), "run python benchmarks/tables.py"
    assert not re.search(r"(?m)^\|", NAMED_TABLE.sub("", text)), "a table has no name"
