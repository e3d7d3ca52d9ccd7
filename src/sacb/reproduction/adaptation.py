"""The main theorem: on self-similar problems SACB's regret grows like that of a policy told β.

The problems are rough where the best arm changes. Elsewhere smoothness hardly matters, and a policy that
never estimates β would pass too. Such policies are the controls, each with L fixed so that it cannot adapt.
"""

from typing import NamedTuple

import pandas as pd

from sacb import theory
from sacb.plots.curves import Panel, plot_panels
from sacb.problems import problem
from sacb.reproduction import growth
from sacb.reproduction.growth import REGRET_TOLERANCE, SACB, SLOPE_TOLERANCE
from sacb.reproduction.results import StudyFigure, StudyResult, Sweep, curves_by
from sacb.reproduction.verdicts import Check, Condition, calculation, judge

TOLD, BEST_FIXED, ABSE_TOLD = "Told β, with the best L", "The best β and L", "ABSE told β, with the best L"
_NOISE = 0.01
_RUNS, _PILOT_RUNS = 16, 3
_BASES = {"TreeUCB": "tree-ucb", "ABSE": "abse"}
# The bounds L s^β that are tried in hindsight, at the bumps' width, over that width to the true β.
_BOUNDS = (0.125, 0.25, 0.5, 1, 2)


class Case(NamedTuple):
    """Bumps of random signs that fill the interval. Neighbours meet in a cusp, where the arms tie."""

    smoothness: float
    bumps: int

    def __str__(self) -> str:
        return f"β = {self.smoothness:g}, {self.bumps} bumps"

    @property
    def spec(self) -> str:
        return f"bumps:smoothness={self.smoothness},margin=0,width={1 / self.bumps},noise={_NOISE}"

    def placebos(self) -> dict[str, str]:
        guesses = {"1": 1.0, "β/4": self.smoothness / 4}
        return {
            f"Placebo: {name} told {told}, L = 1": _fixed(base, guess, 1)
            for told, guess in guesses.items()
            for name, base in _BASES.items()
        }

    def candidates(self, guess: float, *bases: str) -> list[str]:
        scale = self.bumps ** (guess - self.smoothness)
        return [_fixed(base, guess, bound * scale) for base in bases for bound in _BOUNDS]


_CASES = [Case(0.3, 23), Case(0.3, 45), Case(0.5, 23), Case(0.5, 45)]


def _fixed(base: str, smoothness: float, lipschitz: float) -> str:
    return f"{base}:smoothness={smoothness:g},lipschitz={lipschitz:.3g}"


def study(sweep: Sweep, quick: bool) -> StudyResult:
    horizons, quick_runs = growth.horizons_and_runs(quick)
    runs, pilot_runs = (quick_runs, 1) if quick else (_RUNS, _PILOT_RUNS)
    checks, panels, data = [], [], []
    for case in _CASES:
        rivals = best_in_hindsight(sweep, case, horizons[-1], pilot_runs)
        policies = {SACB: "sacb"} | rivals | case.placebos()
        table = growth.play(sweep, _alone(case.spec), policies, horizons, runs)
        checks.append(check_claim(case, table, rivals))
        rows = growth.worst_rows(table)
        data.append(rows.assign(problem=str(case), spec=rows["policy"].map(policies)))
        curves = [
            curve._replace(control=curve.label in case.placebos())
            for curve in curves_by("policy", rows[rows["policy"] != ABSE_TOLD], "horizon")
        ]
        panels.append(Panel(f"{case}: {checks[-1].verdict}", curves))
    return StudyResult(
        "Does SACB do as well as being told β?",
        "This is the paper's main theorem, on self-similar problems that are rough wherever the best arm "
        f"changes: bumps of random signs that fill the interval, with σ = {_NOISE}. T goes from "
        f"{horizons[0]:,} to {horizons[-1]:,}, with {runs} runs of each. SACB's rivals are TreeUCB, which is "
        "its base policy, and ABSE, with the fixed settings that lost least at the longest horizon in the "
        f"first {pilot_runs} of those runs. The placebos never estimate anything about smoothness. All are "
        "this library's calibrated policies, which have no proof. Published SACB, whose defaults are those "
        "of the authors' study, behaves like uniform play at these horizons.",
        [_check_assumption(horizons[-1]), *checks],
        [
            StudyFigure(
                "adaptation",
                "Mean regret with 95% intervals. Each horizon is a separate simulation. The claim holds "
                "where SACB stays with the told policy, and every grey placebo draws away.",
                plot_panels(panels, "Horizon T", "Regret", log_x=True, log_y=True),
                pd.concat(data),
            )
        ],
    )


def _alone(spec: str) -> growth.Family:
    return lambda horizon: {1.0: spec}


def best_in_hindsight(sweep: Sweep, case: Case, horizon: int, runs: int) -> dict[str, str]:
    """The specs that lose least at this horizon: of those told β, of all, and of ABSE told β."""
    guesses, bases = (case.smoothness, (1 + case.smoothness) / 2, 1.0), _BASES.values()
    pools = {
        TOLD: case.candidates(case.smoothness, *bases),
        BEST_FIXED: [spec for guess in guesses for spec in case.candidates(guess, *bases)],
        ABSE_TOLD: case.candidates(case.smoothness, _BASES["ABSE"]),
    }
    means = sweep([case.spec], pools[BEST_FIXED], horizon, runs).frame().groupby("policy")["regret"].mean()
    return {name: str(means[pool].idxmin()) for name, pool in pools.items()}


def check_claim(case: Case, runs: pd.DataFrame, rivals: dict[str, str]) -> Check:
    def keeps_up(policy: str) -> list[Condition]:
        return [
            Condition("Extra slope", growth.slope_difference(runs, policy, TOLD), most=SLOPE_TOLERANCE),
            Condition("Over the told", growth.final_ratio(runs, policy, TOLD), most=REGRET_TOLERANCE),
            Condition("Over the best", growth.final_ratio(runs, policy, BEST_FIXED), most=REGRET_TOLERANCE),
        ]

    return judge(
        f"{case}: SACB's slope is at most {SLOPE_TOLERANCE} more than that of a policy told β. At the "
        f"longest horizon its regret is at most {REGRET_TOLERANCE} times that policy's, and that of the best "
        "fixed β and L.",
        keeps_up,
        SACB,
        list(case.placebos()),
        f"The slopes are {growth.slope(runs, SACB)} for SACB and {growth.slope(runs, TOLD)} for the told "
        f"policy, {rivals[TOLD]}. The best is {rivals[BEST_FIXED]}. {ABSE_TOLD}, has the slope "
        f"{growth.slope(runs, ABSE_TOLD)}, and SACB {growth.final_ratio(runs, SACB, ABSE_TOLD)} times its "
        "regret.",
    )


def _check_assumption(horizon: int) -> Check:
    found = {
        case: theory.check(problem(case.spec), case.smoothness, horizon=horizon).self_similarity
        for case in _CASES
    }
    listed = "; ".join(f"{each.l0} of {each.reach} for {case}" for case, each in found.items())
    return calculation(
        "The problems are self-similar from some level l₀ on.",
        f"By theory.check, l₀ among the levels that T = {horizon:,} reaches is {listed}.",
        all(each.eventually for each in found.values()),
    )
