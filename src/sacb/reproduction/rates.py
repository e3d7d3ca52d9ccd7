"""Worst-case regret against the horizon, beside the minimax exponent ζ.

On the one bump family that is hardest at each T, even uniform play has regret T^ζ. So the worst case is taken
over bumps of every width, where uniform play has a slope of 1.
"""

import pandas as pd
from scipy import stats

from sacb.plots.curves import Curve, Panel, plot_panels
from sacb.reproduction import growth
from sacb.reproduction.growth import SACB, SLOPE_TOLERANCE, TOLD, UNIFORM, Case
from sacb.reproduction.results import StudyFigure, StudyResult, Sweep, curve_of, curves_by
from sacb.reproduction.verdicts import Check, Condition, judge, question
from sacb.theory import minimax_exponent

KNN = "kNN-UCB"
_CASES = [Case(1, 1, 1), Case(0.5, 1, 1), Case(0.5, 1, 2), Case(1, 0.5, 2)]
_KNN_RUNS = 4


def study(sweep: Sweep, quick: bool) -> StudyResult:
    horizons, runs = growth.horizons_and_runs(quick)
    tables, worst, checks = {}, {}, []
    for case in _CASES:
        policies = growth.policies_for(case.smoothness, [TOLD, SACB, *case.wrong_guesses(), UNIFORM])
        tables[case] = table = growth.play(sweep, case.bumps, policies, horizons, runs)
        # A step of kNN-UCB costs about ten times the others'.
        knn = growth.play(sweep, case.bumps, {KNN: "knn-ucb"}, horizons[:-1], min(runs, _KNN_RUNS))
        worst[case] = pd.concat([growth.worst_rows(table), growth.worst_rows(knn)])
        checks += [*check_claims(case, table), _against_knn(case, table.join(knn, how="inner"))]
    every = {case: growth.summary(table) for case, table in tables.items()}
    rate_panels = [_rate_panel(case, worst[case], every[case]) for case in _CASES]
    width_panels = [_width_panel(case, every[case]) for case in _CASES]
    return StudyResult(
        "Worst-case regret against the horizon",
        "Calibrated ABSE, calibrated SACB and kNN-UCB play the bump families behind the lower bound, with "
        f"Bernoulli rewards and T from {horizons[0]:,} to {horizons[-1]:,}. At each horizon a policy's worst "
        "case is its largest mean regret over bumps of every width, from the whole cube down to the width "
        f"that the proof uses, with {runs} runs for each. Slopes are least-squares fits on logarithmic axes. "
        "Narrow bumps are not self-similar at these horizons, so the claims on SACB are this library's aim, "
        "and not the paper's theorem.",
        checks,
        [
            StudyFigure(
                "rates",
                "On the proof's width alone, even uniform play has the slope ζ, so that family tests "
                "nothing. Over every width it has the slope 1.",
                plot_panels(rate_panels, "Horizon T", "Worst-case regret", log_x=True, log_y=True),
                _stacked(worst),
            ),
            StudyFigure(
                "rates-widths",
                "The regret at each width, of which the figure above takes the largest.",
                plot_panels(width_panels, "Width of the bumps", f"Regret of {TOLD}", log_x=True, log_y=True),
                _stacked(every),
            ),
        ],
    )


def check_claims(case: Case, runs: pd.DataFrame) -> list[Check]:
    zeta, controls = minimax_exponent(*case), [*case.wrong_guesses(), UNIFORM]

    def near_zeta(policy: str) -> list[Condition]:
        slope = growth.slope(runs, policy)
        return [Condition("Slope", slope, zeta - SLOPE_TOLERANCE, zeta + SLOPE_TOLERANCE)]

    def near_told(policy: str) -> list[Condition]:
        difference = growth.slope_difference(runs, policy, TOLD)
        return [Condition("Difference of slopes", difference, -SLOPE_TOLERANCE, SLOPE_TOLERANCE)]

    return [
        judge(
            f"{case}: the regret of {TOLD} grows as T^ζ with ζ = {zeta:.3f}, to within {SLOPE_TOLERANCE}.",
            near_zeta,
            TOLD,
            controls,
            _remark_on_widths(runs),
        ),
        judge(
            f"{case}: SACB's slope is within {SLOPE_TOLERANCE} of that of {TOLD}.",
            near_told,
            SACB,
            controls,
            f"SACB's own is {growth.slope(runs, SACB)}. At the longest horizon its regret is "
            f"{growth.final_ratio(runs, SACB, TOLD)} times ABSE's.",
        ),
    ]


def _remark_on_widths(runs: pd.DataFrame) -> str:
    """A slope may agree with ζ although the proof's narrow bumps are not yet what costs most."""
    rows = growth.summary(runs)
    told = rows[rows["policy"] == TOLD]
    worst, narrowest = told.loc[told.groupby("horizon")["regret"].idxmax()], _on_the_proofs_width(rows)
    spans = [" to ".join(f"{w:.2g}" for w in own["width"].iloc[[0, -1]]) for own in (worst, narrowest)]
    remark = f"The worst width goes from {spans[0]}, and the proof's from {spans[1]}."
    # Always playing the wrong arm costs twice what uniform play does, and less on narrower bumps.
    if (2 * narrowest["regret"].to_numpy() > worst["regret"].to_numpy()).any():
        remark += " Bumps narrower than those tried might have cost more."
    return remark


def _against_knn(case: Case, runs: pd.DataFrame) -> Check:
    horizons = runs.columns.get_level_values("horizon")
    longest = runs[KNN].columns.get_level_values("horizon").max()
    shared = runs.loc[:, horizons <= longest]
    return question(
        f"{case}: how does SACB compare with {KNN}, which is not told β either?",
        f"In {len(runs)} runs up to T = {longest:,}, SACB's slope is {growth.slope(shared, SACB)} and that "
        f"of {KNN} is {growth.slope(shared, KNN)}. At that horizon SACB has "
        f"{growth.final_ratio(shared, SACB, KNN)} times the regret of {KNN}.",
    )


def _on_the_proofs_width(rows: pd.DataFrame) -> pd.DataFrame:
    uniform = rows[rows["policy"] == UNIFORM]
    return uniform.loc[uniform.groupby("horizon")["width"].idxmin()]


def _stacked(by_case: dict[Case, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(
        rows.assign(**case._asdict(), zeta=minimax_exponent(*case)) for case, rows in by_case.items()
    )


def _rate_panel(case: Case, worst: pd.DataFrame, every: pd.DataFrame) -> Panel:
    zeta, told = minimax_exponent(*case), worst[worst["policy"] == TOLD]
    horizons = told["horizon"].to_numpy(float)
    guide = horizons**zeta * stats.gmean(told["regret"] / horizons**zeta)
    lines = [
        *curves_by("policy", worst, "horizon"),
        curve_of(f"{UNIFORM}, the proof's width", _on_the_proofs_width(every), "horizon"),
        Curve("Slope ζ", horizons, guide, guide=True),
    ]
    return Panel(f"{case}: ζ = {zeta:.2f}", lines)


def _width_panel(case: Case, rows: pd.DataFrame) -> Panel:
    by_horizon = rows[rows["policy"] == TOLD].sort_values("width").groupby("horizon")
    return Panel(str(case), [curve_of(f"T = {horizon:,}", own, "width") for horizon, own in by_horizon])
