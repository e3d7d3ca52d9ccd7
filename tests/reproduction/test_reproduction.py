import base64
import functools
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sacb
from sacb.reproduction import (
    adaptation,
    authors,
    estimators,
    growth,
    impossibility,
    matern,
    rates,
    similarity,
)
from sacb.reproduction.growth import SACB, TOLD, TOO_LITTLE, TOO_MUCH, UNIFORM, Case
from sacb.reproduction.intervals import Interval, jackknife, ratio
from sacb.reproduction.reproduce import STUDIES, reproduce
from sacb.reproduction.verdicts import Condition, calculation, judge, question, tally

HORIZONS = 4 ** np.arange(6, 11)
CASE = adaptation.Case(0.3, 23)


def verdicts(checks):
    return [check.verdict for check in checks]


def noisy(means, scatter=0.01, runs=8, seed=0):
    """A table of runs that scatter about these means, by this share."""
    means = pd.Series(means)
    noise = np.random.default_rng(seed).lognormal(-(scatter**2) / 2, scatter, (runs, len(means)))
    return pd.DataFrame(means.to_numpy() * noise, columns=means.index)


def growing(laws, widths=((1.0, 1),), **options):
    """The same for regrets of factor·T^slope, from each policy's (factor, slope) and each (width, share)."""
    means = {
        (policy, horizon, width): share * factor * horizon**slope
        for policy, (factor, slope) in laws.items()
        for horizon in HORIZONS
        for width, share in widths
    }
    return noisy(means, **options).rename_axis(columns=["policy", "horizon", "width"])


def test_the_interval_of_a_mean_is_students():
    values = [1.0, 4.0, 2.0, 7.0]
    found = jackknife(pd.DataFrame({"a": values}), lambda means: means["a"])
    assert found == pytest.approx((3.5, *stats.ttest_1samp(values, 0).confidence_interval()))


def test_comparisons_are_paired():
    runs = pd.DataFrame({"a": [2.0, 20.0, 200.0], "b": [1.0, 10.0, 100.0]})
    assert ratio(runs, lambda means: means["a"] / means["b"]) == pytest.approx((2, 2, 2))


def test_a_slopes_interval_covers_the_truth_when_two_widths_are_nearly_the_worst():
    widths = [(1.0, 0.3), (0.5, 1), (0.25, 0.9)]
    slopes = [growth.slope(growing({"a": (1, 0.5)}, widths, scatter=0.3, seed=s), "a") for s in range(100)]
    assert 0.9 <= np.mean([slope.low <= 0.5 <= slope.high for slope in slopes]) < 1
    # Student's half-width at one width: 2.36 × 0.3/√8 over the root of the log horizons' sum of squares.
    assert np.mean([slope.high - slope.value for slope in slopes]) == pytest.approx(0.057, rel=0.2)


@pytest.mark.parametrize(
    ("interval", "verdict"),
    [
        ((0.35, 0.30, 0.40), "holds"),
        ((0.35, 0.03, 0.67), "inconclusive"),
        ((0.45, 0.40, 0.50), "inconclusive"),
        ((0.35, np.nan, np.nan), "inconclusive"),
        ((0.51, 0.45, 0.56), "fails"),
        ((0.10, 0.05, 0.15), "fails"),
    ],
)
def test_the_verdict_comes_from_the_interval(interval, verdict):
    assert Condition("Slope", Interval(*interval), 0.233, 0.433).verdict == verdict


@pytest.mark.parametrize(
    ("subject", "controls", "verdict"),
    [
        ("low", ["high"], "holds"),
        ("low", ["high", "low"], "inconclusive"),
        ("low", ["wide"], "inconclusive"),
        ("low", [], "inconclusive"),
        ("high", ["low"], "fails"),
        ("low wide", ["high"], "inconclusive"),
        ("wide high", ["high"], "fails"),
    ],
)
def test_a_claim_holds_only_if_its_conditions_do_and_its_controls_fail(subject, controls, verdict):
    intervals = {"low": Interval(0, -0.5, 0.5), "high": Interval(2, 1.5, 2.5), "wide": Interval(0, -2, 2)}

    def conditions(names):
        return [Condition(name, intervals[name], most=1) for name in names.split()]

    check = judge("It is low.", conditions, subject, controls)
    assert (check.verdict, check.holds) == (verdict, verdict == "holds")
    counted = tally([check, calculation("1 + 1 = 2", "2", True), question("Why?", "Because.")])
    assert sum(map(int, re.findall(r"\d+", counted))) == 1


@pytest.mark.parametrize("name", [name for name in STUDIES if name != "impossibility"])
def test_a_study_turns_its_sweeps_into_figures_and_verdicts(name, tmp_path, monkeypatch):
    # One of each kind is enough: with β = 1 and below, and in one dimension and two.
    monkeypatch.setattr(rates, "_CASES", [Case(1, 1, 1), Case(0.5, 1, 2)])
    monkeypatch.setattr(adaptation, "_CASES", [CASE])

    def tiny_sweep(problems, policies, horizons=None, runs=1, seeds=(0,)):
        """Plays few steps, and labels them with the horizon that was asked for."""
        steps = 2000 if name == "authors" else 300
        played = sacb.sweep(problems, policies, steps, runs, seeds, out=tmp_path)
        cells = {(key, horizons or sacb.problem(key).horizon): cell for (key, _), cell in played.items()}
        return sacb.SweepResults(cells, 0, 0, 0)

    result = STUDIES[name](tiny_sweep, True)
    claims = [check for check in result.checks if check.kind == "claim"]
    assert all(check.controls for check in claims) and not all(check.holds for check in claims)
    assert all(check.holds for check in result.checks if check.kind == "calculation")
    assert not any(re.search(r"\bnan\b", check.measured) for check in result.checks)
    assert all(figure.png.startswith(b"\x89PNG") and len(figure.data) for figure in result.figures)


def test_the_command_writes_one_page_resumes_and_replaces_nothing(command, monkeypatch):
    monkeypatch.setattr(impossibility, "_MAP_STEPS", 10)
    monkeypatch.setattr(impossibility, "_HORIZON", 400_000)
    monkeypatch.setattr(impossibility, "_UNTUNED", {"Published SACB": "sacb-published"})
    line = ["reproduce", "impossibility", "--quick", "--out", "out"]
    first = json.loads(command(*line, "--json").out)
    checks, page = first["studies"]["impossibility"], Path(first["page"])
    assert [check["holds"] for check in checks] == [True] * 3 + [None] + [True] * 2
    assert [check["verdict"] for check in checks[:4]] == ["holds"] * 3 + [None]
    assert [control["verdict"] for check in checks for control in check["controls"]] == ["fails"] * 3
    assert "0.580775 and 0.504348" in checks[-2]["measured"]
    html = page.read_text(encoding="utf-8")
    assert "3 held, 0 failed, 0 inconclusive" in html and all(check["measured"] in html for check in checks)
    assert html.count("Fails, as it should") == 3
    pictures = [base64.b64decode(source.partition(",")[2]) for source in re.findall('src="(.*?)"', html)]
    assert pictures == [path.read_bytes() for path in sorted(Path("out").glob("*.png"))]
    assert "http" not in re.sub('src="data:.*?"|http-equiv', "", html)

    curves = pd.read_csv("out/impossibility-quick.csv").query("step == step.max()")
    final = curves.pivot(index="policy", columns="instance", values="regret")
    tuned = final.loc[[impossibility.SMOOTH_ABSE, impossibility.ROUGH_ABSE]]
    assert tuned.idxmin().to_dict() == {
        "Smooth instance": impossibility.SMOOTH_ABSE,
        "Rough twin": impossibility.ROUGH_ABSE,
    }
    # A bump of height 0.1 leads on a width of 0.01, with a mean of 2/3 of its height.
    worth = curves["step"].max() / 1500
    assert final["Rough twin"][impossibility.ALWAYS_ARM_0] == pytest.approx(worth, rel=0.1)

    times = {path: path.stat().st_mtime_ns for path in Path("out").rglob("*")}
    # The study runs and draws once more, and the calls after that get the same result and pictures.
    once_more = functools.cache(lambda: impossibility.study(functools.partial(sacb.sweep, out="out"), True))
    monkeypatch.setitem(STUDIES, "impossibility", lambda *_: once_more())
    printed = command(*line).out
    assert "Holds" in printed and "Control:" in printed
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
    assert Case(1, 1, 1).widths(1000) == [1 / n for n in (1, 2, 3, 6, 10)]


@pytest.mark.parametrize(
    ("slopes", "scatter", "expected"),
    [
        ((0.36, 0.38, 0.7), 0.01, ["holds", "holds"]),
        ((0.36, 0.51, 0.7), 0.01, ["holds", "fails"]),
        ((0.50, 0.50, 0.7), 0.01, ["fails", "holds"]),
        ((0.36, 0.38, 0.4), 0.01, ["inconclusive"] * 2),
        ((0.36, 0.38, 0.7), 1.5, ["inconclusive"] * 2),
    ],
)
def test_the_rates_verdicts_follow_the_slopes(slopes, scatter, expected):
    laws = {policy: (1, slope) for policy, slope in zip((TOLD, SACB, TOO_LITTLE), slopes, strict=True)}
    runs = growing(laws | {UNIFORM: (0.1, 1)}, scatter=scatter)
    assert verdicts(rates.check_claims(Case(1, 1, 1), runs)) == expected


@pytest.mark.parametrize(("slope", "verdict"), [(0.67, "holds"), (0.52, "inconclusive")])
def test_a_rate_cannot_hold_if_too_much_smoothness_has_it_too(slope, verdict):
    laws = {TOLD: (1, 0.5), SACB: (1, 0.5), TOO_LITTLE: (1, 0.8), TOO_MUCH: (1, slope), UNIFORM: (0.1, 1)}
    assert verdicts(rates.check_claims(Case(0.5, 1, 1), growing(laws))) == [verdict] * 2


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({}, "holds"),
        ({SACB: (2, 0.5)}, "fails"),
        ({SACB: (0.01, 0.7)}, "fails"),
        ({adaptation.BEST_FIXED: (0.5, 0.5)}, "fails"),
        *(({placebo: (1.2, 0.5)}, "inconclusive") for placebo in CASE.placebos()),
    ],
)
def test_sacb_must_match_the_slope_and_the_regrets_and_no_placebo_may(change, verdict):
    rivals = dict.fromkeys((adaptation.TOLD, adaptation.BEST_FIXED, adaptation.ABSE_TOLD), "")
    laws = {SACB: (1.2, 0.5)} | dict.fromkeys(rivals, (1, 0.5)) | dict.fromkeys(CASE.placebos(), (1, 0.8))
    assert adaptation.check_claim(CASE, growing(laws | change), rivals).verdict == verdict


def test_sacb_passes_the_test_of_the_main_theorem_and_a_placebo_in_its_place_fails(tmp_path):
    sweep, horizons = functools.partial(sacb.sweep, out=tmp_path), [2**13, 2**17]
    rivals = adaptation.best_in_hindsight(sweep, CASE, horizons[-1], 1)

    def verdict(spec):
        runs = growth.play(
            sweep, lambda _: {1.0: CASE.spec}, {SACB: spec} | rivals | CASE.placebos(), horizons, 6
        )
        return adaptation.check_claim(CASE, runs, rivals).verdict

    assert (verdict("sacb"), verdict("abse:smoothness=1,lipschitz=1")) == ("holds", "fails")


@pytest.mark.parametrize(
    ("law", "verdict"), [((0.9, 0.5), "holds"), ((0.5, 0.5), "fails"), ((100, 0.3), "fails")]
)
def test_the_curve_must_lower_neither_the_slope_nor_the_regret(law, verdict):
    runs = growing({similarity.PLAIN: (1, 0.5), similarity.WITH_CURVE: law, similarity.SMOOTHER: (1, 0.33)})
    assert similarity.check_claim(TOLD, runs).verdict == verdict


def test_the_curve_leaves_the_gaps_as_they_are():
    x = np.array([[0.25], [0.5], [0.5625], [0.6875]])
    curved, plain = (similarity.BumpsBesideATie(similarity.CASE, 0.25, c).means(x) for c in (0.5, 0))
    assert curved - plain == pytest.approx(np.array([[0.25] * 2, [0] * 2, [0] * 2, [0] * 2]))
    assert abs(plain[:, 1] - plain[:, 0]) == pytest.approx([0, 0, 0.25, 0.25])


@pytest.mark.parametrize(
    ("regrets", "sacb", "expected"),
    [
        ([22_040, 22_080, 16_330, 14_580], 18_600, ["holds"] * 3),
        ([22_040, 22_080, 16_330, 14_580], 22_000, ["fails", "holds", "fails"]),
        ([22_000] * 4, 22_000, ["fails"] * 3),
    ],
)
def test_a_policy_that_plays_like_uniform_fails_the_authors_claims(regrets, sacb, expected):
    specs = [f"abse-published:smoothness={beta}" for beta in (0.4, 0.7, 0.9, 1.0)]
    others = {"sacb-published": sacb, "uniform": 22_070, authors.RESEEDED: regrets[2]}
    runs = noisy(dict(zip(specs, regrets, strict=True)) | others)
    assert verdicts(authors.check_claims("study-1", runs)) == expected


@pytest.mark.parametrize(("told", "expected"), [(55, "holds"), (120, "fails")])
def test_the_matern_verdicts_follow_the_figures(told, expected):
    regrets = {1: 100, 1.5: told, 2.5: 50}
    means = {f"smoothbandit-simple-published:smoothness={beta}": mean for beta, mean in regrets.items()}
    runs = noisy(means | dict.fromkeys(("ucbogram-published", "sacb", "multiscale"), 200))
    assert verdicts(matern.check_claims("matern1.5", runs)) == [expected, expected, None]


@pytest.mark.parametrize(("error", "verdict"), [(0.05, "holds"), (-0.2, "fails"), (np.nan, "fails")])
def test_an_estimator_must_do_well_in_every_setting(error, verdict):
    rows = [
        (setting, true, run, true + own_error + run / 100)
        for setting, own_error in (("a", 0), ("b", error))
        for true in (0.5, 0.9)
        for run in range(3)
    ]
    data = pd.DataFrame(rows, columns=["setting", "true", "run", "estimate"])
    assert estimators.check_claim("SACB", data).verdict == verdict


@pytest.mark.parametrize(("search", "verdict"), [(10, "holds"), (40, "fails")])
def test_there_is_no_trade_off_if_the_search_costs_more_than_the_bump(search, verdict):
    instances = impossibility.SMOOTH_INSTANCE, impossibility.TWIN, impossibility.NARROW_TWIN
    regrets = {
        ("total", impossibility.SMOOTH_ABSE): (6, 37, 6),
        ("total", impossibility.ROUGH_ABSE): (search, search + 5, search),
        ("total", impossibility.ALWAYS_ARM_0): (0, 31, 0),
        ("late", impossibility.SMOOTH_ABSE): (0, 14, 0),
        ("late", impossibility.ROUGH_ABSE): (1, 2, 1),
        ("late", impossibility.ALWAYS_ARM_0): (0, 14, 0),
    }
    means = {
        (part, instance, policy): regret
        for (part, policy), own in regrets.items()
        for instance, regret in zip(instances, own, strict=True)
    }
    assert verdicts(impossibility.check_claims(noisy(means))) == ["holds", "holds", verdict]
