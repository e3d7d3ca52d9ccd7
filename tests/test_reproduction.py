import base64
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sacb
from sacb.reproduction import authors, estimators, impossibility, matern, rates
from sacb.reproduction.reproduce import STUDIES, reproduce

HORIZONS = 4 ** np.arange(6, 11)


def verdicts(checks):
    return [check.holds for check in checks]


def by_assumption(rows):
    return pd.DataFrame(rows, columns=["policy", "assumed_smoothness", "regret"]).assign(horizon=10)


@pytest.mark.parametrize("name", ["authors", "rates", "estimators", "matern"])
def test_a_study_turns_its_sweeps_into_figures_and_verdicts(name, tmp_path):
    def tiny_sweep(problems, policies, horizons=None, runs=1):
        """Plays few steps, and labels them with the horizon that was asked for."""
        played = sacb.sweep(problems, policies, 2000 if name == "authors" else 300, 1, out=tmp_path)
        cells = {(key, horizons or sacb.problem(key).horizon): cell for (key, _), cell in played.items()}
        return sacb.SweepResults(cells, 0, 0, 0)

    result = STUDIES[name](tiny_sweep, True)
    assert False in verdicts(result.checks)
    assert not any("nan" in check.measured.split() for check in result.checks)
    assert all(figure.png.startswith(b"\x89PNG") and len(figure.data) for figure in result.figures)


def test_the_command_writes_one_page_resumes_and_replaces_nothing(command):
    line = ["reproduce", "impossibility", "--quick", "--out", "out"]
    first = json.loads(command(*line, "--json").out)
    checks, page = first["studies"]["impossibility"], Path(first["page"])
    assert [check["holds"] for check in checks] == [True] * 4 + [None] * 3
    assert "0.580775 and 0.504348" in checks[0]["measured"]
    html = page.read_text(encoding="utf-8")
    assert "4 of 4 claims hold" in html and all(check["measured"] in html for check in checks)
    pictures = [base64.b64decode(source.partition(",")[2]) for source in re.findall('src="(.*?)"', html)]
    assert pictures == [path.read_bytes() for path in sorted(Path("out").glob("*.png"))]
    assert "http" not in re.sub('src="data:.*?"|http-equiv', "", html)

    curves = pd.read_csv("out/impossibility-quick.csv").query("step == 100_000 and instance == 'Rough twin'")
    # A bump of height 0.1 leads on a width of 0.005, with a mean of 2/3 of its height.
    assert curves.set_index("policy")["regret"][impossibility.ALWAYS_ARM_0] == pytest.approx(
        100 / 3, rel=0.15
    )

    times = {path: path.stat().st_mtime_ns for path in Path("out").rglob("*")}
    assert "Holds" in command(*line).out
    assert times == {path: path.stat().st_mtime_ns for path in Path("out").rglob("*")}
    page.write_text("my notes")
    assert "--overwrite" in command(*line).err
    with pytest.raises(sacb.InputError, match="add overwrite=True"):
        reproduce("impossibility", out="out", quick=True)
    assert page.read_text() == "my notes"
    assert command(*line, "--overwrite").status == 0
    assert page.read_text(encoding="utf-8") == html


def test_an_unknown_study_is_refused(command):
    run = command("reproduce", "slopes", "--out", "out")
    assert run.status == 2 and "rates" in run.err
    assert not Path("out").exists()


def test_widths_run_from_the_whole_cube_to_the_proofs():
    assert rates.Case(1, 1, 1).widths(1000) == [1 / n for n in (1, 2, 3, 4, 6, 10)]


def test_the_slopes_interval_is_students():
    # Residuals of (1, −2, 1)/10 at unit spacing: a standard error of √0.03, with one degree of freedom.
    rows = pd.DataFrame({"horizon": np.exp([1, 2, 3]), "regret": np.exp([0.6, 0.8, 1.6])})
    half = 12.7062 * 0.03**0.5
    assert rates.Slope.fitted(rows) == pytest.approx((0.5, 0.5 - half, 0.5 + half), rel=1e-4)


@pytest.mark.parametrize(
    ("regret", "width", "holds", "reason"),
    [
        (HORIZONS**0.42, 0.5, True, "0.09 above ζ."),
        (HORIZONS**0.45, 0.5, False, "factor of ln T"),
        (HORIZONS**0.2, 1.0, False, "At 5 of 5 horizons the worst case is still one wide bump"),
        (1e-3 * HORIZONS**0.33, 0.5, True, "narrower than those tried"),
    ],
)
def test_a_slope_that_misses_is_said_to_and_why(regret, width, holds, reason):
    abse, uniform, narrowest = (
        pd.DataFrame({"horizon": HORIZONS, "regret": values, "width": width})
        for values in (regret, HORIZONS / 8, 1.0)
    )
    checks = rates.check_claims(rates.Case(1, 1, 1), abse, uniform, narrowest)
    assert verdicts(checks) == [holds, True]
    assert reason in checks[0].measured
    assert f"worst width goes from {width:g} to {width:g}" in checks[0].measured


@pytest.mark.parametrize(
    ("regrets", "sacb", "expected"),
    [([1680, 2960, 8430, 8490], 1750, [True] * 3), ([3000] * 4, 5000, [False] * 3)],
)
def test_the_authors_verdicts_follow_the_figures(regrets, sacb, expected):
    told = list(zip((0.4, 0.5, 0.7, 1.0), regrets, strict=True))
    rows = [(policy, *pair) for policy in ("abse-published", "abse", "abse-with-L") for pair in told]
    rows += [(policy, None, sacb) for policy in ("sacb-published", "sacb", "multiscale", "uniform")]
    assert verdicts(authors.check_claims("study-2", by_assumption(rows))) == [*expected, None]


@pytest.mark.parametrize(("told", "expected"), [(60, True), (120, False)])
def test_the_matern_verdicts_follow_the_figures(told, expected):
    rows = [("smoothbandit-simple-published", *pair) for pair in [(1, 100), (1.5, told), (2.5, 50)]]
    rows += [(policy, None, 200) for policy in ("ucbogram-published", "sacb", "multiscale")]
    assert verdicts(matern.check_claims("matern1.5", by_assumption(rows))) == [expected, expected, None]


@pytest.mark.parametrize(("estimate", "holds"), [(0.55, True), (0.7, False), (np.nan, False)])
def test_an_estimator_must_do_well_in_every_setting(estimate, holds):
    data = pd.DataFrame({"setting": ["a", "b"], "true": 0.5, "estimate": [0.5, estimate]})
    assert estimators.check_claims("SACB", data).holds is holds


def test_finding_the_bump_is_judged_by_late_regret():
    slopes = {impossibility.ALWAYS_ARM_0: 1.0, impossibility.SMOOTH_ABSE: 0.1, impossibility.ROUGH_ABSE: 1.0}
    rows = [
        (instance, policy, step, 50 + step * slope * (instance == "Rough twin"))
        for instance in ("Smooth instance", "Rough twin")
        for policy, slope in slopes.items()
        for step in (5, 10)
    ]
    smooth, rough = impossibility.check_claims(
        pd.DataFrame(rows, columns=["instance", "policy", "step", "regret"])
    )
    assert not smooth.holds and "has found the bump" in smooth.measured
    assert not rough.holds and "no better than ignoring" in rough.measured
