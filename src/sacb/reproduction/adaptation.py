"""The main theorem: on self-similar problems SACB's regret grows like that of a policy told β."""

import pandas as pd

from sacb import theory
from sacb.plots.studies import Panel, plot_panels
from sacb.problems import Problem, problem
from sacb.reproduction import growth, similarity
from sacb.reproduction.growth import (
    REGRET_TOLERANCE,
    SACB,
    SLOPE_TOLERANCE,
    TOLD,
    TOO_LITTLE,
    TOO_MUCH,
    Family,
)
from sacb.reproduction.results import StudyFigure, StudyResult, Sweep
from sacb.reproduction.verdicts import Check, Condition, calculation, judge

_SMOOTHNESS = similarity.CASE.smoothness
BUMPS = "bumps with a curve"
_SINGLE_PROBLEMS = ("power", "cusp", "takagi")


def study(sweep: Sweep, quick: bool) -> StudyResult:
    horizons, runs = growth.horizons_and_runs(quick)
    problems = {name: problem(f"{name}:smoothness={_SMOOTHNESS}") for name in _SINGLE_PROBLEMS}
    families = {name: _alone(each) for name, each in problems.items()}
    families[BUMPS] = similarity.family(similarity.CASE)
    policies = growth.policies_for(_SMOOTHNESS, [TOLD, SACB, TOO_LITTLE, TOO_MUCH])
    tables = {name: growth.play(sweep, family, policies, horizons, runs) for name, family in families.items()}
    worst = {name: growth.worst_rows(table) for name, table in tables.items()}
    panels = [Panel(name, growth.curves(rows)) for name, rows in worst.items()]
    return StudyResult(
        "Does SACB do as well as being told β?",
        f"This is the paper's main theorem, on self-similar problems with β = {_SMOOTHNESS} and d = 1. Three "
        "are single problems. The fourth is the worst case over the lower bound's bumps, made self-similar "
        f"by a curve where the arms tie. T goes from {horizons[0]:,} to {horizons[-1]:,}, with {runs} runs "
        "of each. The policies are this library's calibrated ones, which have no proof. With the published "
        "constants they hardly learn at these horizons.",
        [
            _check_assumption(problems, horizons[-1]),
            *(check_claim(name, table) for name, table in tables.items()),
        ],
        [
            StudyFigure(
                "adaptation",
                "Mean regret with 95% intervals. Each horizon is a separate simulation.",
                plot_panels(panels, "Horizon T", "Regret", log_x=True, log_y=True),
                pd.concat(rows.assign(problem=name) for name, rows in worst.items()),
            )
        ],
    )


def _alone(single: Problem) -> Family:
    return lambda horizon: {1.0: single}


def check_claim(name: str, runs: pd.DataFrame) -> Check:
    def keeps_up(policy: str) -> list[Condition]:
        return [
            Condition("Extra slope", growth.slope_difference(runs, policy, TOLD), most=SLOPE_TOLERANCE),
            Condition("Ratio of regrets", growth.final_ratio(runs, policy, TOLD), most=REGRET_TOLERANCE),
        ]

    return judge(
        f"{name}: beside {TOLD}, SACB's slope is at most {SLOPE_TOLERANCE} more, and its regret at the "
        f"longest horizon at most {REGRET_TOLERANCE} times as much.",
        keeps_up,
        SACB,
        # Only in the worst case must too much smoothness cost more. A single problem may be smooth where it
        # matters, near the boundary between the arms.
        similarity.CASE.wrong_guesses() if name == BUMPS else [TOO_LITTLE],
        f"The slopes are {growth.slope(runs, SACB)} for SACB and {growth.slope(runs, TOLD)} for {TOLD}. "
        f"{TOO_MUCH} has the slope {growth.slope(runs, TOO_MUCH)}, and the ratio "
        f"{growth.final_ratio(runs, TOO_MUCH, TOLD)}.",
    )


def _check_assumption(problems: dict[str, Problem], horizon: int) -> Check:
    found = {name: theory.check(each, _SMOOTHNESS, horizon=horizon) for name, each in problems.items()}
    listed = ", ".join(f"“{each.self_similarity.verdict}” for {name}" for name, each in found.items())
    return calculation(
        f"The three single problems are self-similar with β = {_SMOOTHNESS}.",
        f"At T = {horizon:,}, theory.check says {listed}.",
        all(each.self_similarity.holds for each in found.values()),
    )
