"""The benchmark's ratios must compare the same seeds."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

ratios = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "ratios.py")))
Mean, PEERS = ratios.Mean, ["a", "b"]
# Seed 2 is a hard draw, on which only `a` has run.
MEANS = {"a": Mean(100, {1, 2}), "b": Mean(50, {1}), "Uniform": Mean(10, {1})}


def test_the_best_peer_is_judged_on_its_own_seeds():
    row = ratios.row_of(MEANS, {1: 20, 2: 140, 3: 9999}, PEERS)
    assert row.ratios == pytest.approx({"Multiscale": 0.8, "a": 1, "b": 2, "Uniform": 0.4})
    assert row.means["Multiscale"] == (80, {1, 2})


@pytest.mark.parametrize("ours", [{}, {1: 20}])
def test_there_is_no_ratio_while_a_peer_cannot_be_compared(ours):
    assert ratios.row_of(MEANS, ours, PEERS).ratios == {}


def test_runs_replace_a_recorded_mean_only_if_they_cover_its_seeds():
    record = {("p", "a"): Mean(100, {1, 2}), ("p", "b"): Mean(50, {1})}
    runs = {("p", policy): {1: 10, 3: 20} for policy in ("a", "b", "c", "Multiscale")}
    new = (15, {1, 3})
    assert ratios.updated(record, runs) == {("p", "a"): (100, {1, 2}), ("p", "b"): new, ("p", "c"): new}


def test_seeds_are_written_as_spans():
    assert ratios.parse_seeds("100-102 107") == {100, 101, 102, 107}
    assert ratios.spell_seeds({100, 101, 102, 107}) == "100-102 107"
    with pytest.raises(ValueError, match="no seed"):
        ratios.parse_seeds("104-100")
