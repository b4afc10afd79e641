import numpy as np
import pytest

from prefworld.evaluation import Comparison, compute_iqm, compute_iqm_interval


def make_records(arm, tasks, metric="exact_match"):
    return [
        {"task": task, "arm": arm, "seed": seed, "labels": 1, "curve": [[0, 0], [1, value]]}
        | {stage: {metric: value} for stage in ("copy_baseline", "pretrained", "final")}
        for task, values in tasks.items()
        for seed, value in enumerate(values)
    ]


def parse_last_table(comparison):
    lines = comparison.tables().split("\n\n")[-1].splitlines()[2:]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


def test_overall_table_matches_manually_computed_values():
    ours = make_records("ours", {"a": [0.9, 0.8, 0.7, 0.6], "b": [0.5, 0.4, 0.3, 1.0], "c": [1]})
    theirs = make_records("theirs", {"a": [0.89, 0.78, 0.67, 0.56], "b": [0.45, 0.34, 0.23, 0.2]})
    first, second = parse_last_table(Comparison(ours + theirs))
    assert (first[1], first[3], first[4], first[5]) == ("65.0%", "65.0%", "1.00", "")
    assert (second[1], second[3], second[4]) == ("50.5%", "51.5%", "2.00")
    # All 8 differences have the same sign, and task c is not shared.
    assert second[5] == f"{2 / 2**8:.2g} (n = 8)"


def test_lower_error_ranks_first():
    runs = make_records("high", {"a": [3, 4]}, "mse") + make_records("low", {"a": [1, 2]}, "mse")
    assert [row[4] for row in parse_last_table(Comparison(runs))] == ["2.00", "1.00"]


def test_bootstrap_resamples_seeds_within_each_task():
    assert compute_iqm_interval([[0.0] * 4, [1.0] * 4]) == (0.5, 0.5)


def test_iqm_interval_has_approximately_nominal_coverage():
    samples = np.random.default_rng(0).normal(size=(100, 4, 10))
    intervals = np.array([compute_iqm_interval(tasks, 200) for tasks in samples])
    assert 0.85 <= ((intervals[:, 0] < 0) & (intervals[:, 1] > 0)).mean() < 1
    assert (intervals[:, 0] < compute_iqm(samples.reshape(100, -1), 1)).all()


def test_duplicate_record_counts_once_and_conflicting_record_is_rejected():
    runs = make_records("ours", {"a": [0.1, 0.2]})
    assert Comparison(runs + runs).tables() == Comparison(runs).tables()
    with pytest.raises(ValueError, match="conflicting records for task a, arm ours, seed 0"):
        Comparison(runs + make_records("ours", {"a": [0.3]}))


@pytest.mark.parametrize(
    ("curve", "final", "expected"),
    [
        ([1, 0, 0.9], 0.9, "3k"),
        ([0, 0, 0.5], 0.8, "3k"),
        ([0, 1, 0.3], 0.3, "never"),
        ([0, 0, 1], 0.65, "never"),
    ],
)
def test_single_outlier_evaluation_does_not_count_as_solved(curve, final, expected):
    run = {"task": "a", "arm": "b", "seed": 0, "labels": 1, "steps": 3000, "mean_success": 0}
    run["final"] = {"success": final}
    run["curve"] = [[1000 * index, success] for index, success in enumerate(curve, 1)]
    assert Comparison([run]).summary([run])["80% by"] == expected


def test_names_are_not_parsed_as_markdown_or_mathtext(tmp_path):
    runs = make_records("$\\bad{$", {"a|b $\\no$": [0.1]}) + make_records(
        "c", {"a|b $\\no$": [0.2]}
    )
    Comparison(runs).save(tmp_path / "out")
    assert "a\\|b" in (tmp_path / "out.md").read_text()
