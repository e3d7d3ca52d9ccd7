"""The experiment of Hu, Kallus and Mao: simplified SmoothBandit, told each β, on random Matérn surfaces."""

import pandas as pd

from sacb.plots.curves import Panel, plot_panels
from sacb.reproduction.intervals import by_run, ratio
from sacb.reproduction.results import (
    StudyFigure,
    StudyResult,
    Sweep,
    by_assumed_smoothness,
    regret_curves,
    rounded,
)
from sacb.reproduction.verdicts import Check, Condition, judge, question

_TRUE_SMOOTHNESS = {"matern1.5": 1.5, "matern5.5": 5.5}
_HORIZON, _CLOSE, _BETTER = 20_000, 1.25, 0.9
_PUBLISHED = "smoothbandit-simple-published"
_LABELS = {
    _PUBLISHED: "Simplified SmoothBandit, published",
    "ucbogram-published": "UCBogram, published",
    "sacb": "SACB, calibrated",
    "multiscale": "Multiscale",
}
_OTHERS = {
    "ucbogram-published": "ucbogram-published",
    "sacb": "sacb:smoothness=0.2..3",
    "multiscale": "multiscale",
}


def study(sweep: Sweep, quick: bool) -> StudyResult:
    assumed, runs = ((1, 1.5, 3.5, 5.5), 2) if quick else ((1, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 7.5), 10)
    told = [f"{_PUBLISHED}:smoothness={beta}" for beta in assumed]
    results = sweep(list(_TRUE_SMOOTHNESS), {spec: spec for spec in told} | _OTHERS, _HORIZON, runs)
    data, played = by_assumed_smoothness(results).drop(columns="horizon"), results.frame()
    panels, checks = [], []
    for name, beta in _TRUE_SMOOTHNESS.items():
        panels.append(Panel(name, regret_curves(data[data["problem"] == name], _LABELS), beta))
        checks += check_claims(name, by_run(played[played["problem"] == name], ["policy"]))
    caption = "Mean regret with 95% intervals. The true β is the surfaces' smoothness ν."
    return StudyResult(
        "Hu, Kallus and Mao's experiment",
        f"Each run ({runs} in all) draws two Matérn surfaces on the unit square, and plays {_HORIZON:,} "
        "steps with σ = 0.05. Their simplified SmoothBandit is told a range of β. They tried 0.5 to 10.5, "
        "while here β = 1 stands for their 0.5, since both fit local constants. The claims are what their "
        "theory leads one to expect: the numbers in their figure were not available to compare.",
        checks,
        [StudyFigure("matern", caption, plot_panels(panels, "Assumed β", "Regret", log_y=True), data)],
    )


def check_claims(name: str, runs: pd.DataFrame) -> list[Check]:
    """`runs` has a column for each policy."""
    runs = runs.rename(columns=lambda spec: spec.replace(f"{_PUBLISHED}:smoothness=", "Told β = "))
    runs = runs.rename(columns=_LABELS)
    guesses = [column for column in runs.columns if column.startswith("Told")]
    told, constants = f"Told β = {_TRUE_SMOOTHNESS[name]}", "Told β = 1"
    mean = runs.mean()

    def beats_constants(policy: str) -> list[Condition]:
        share = ratio(runs, lambda means: means[policy] / means[constants])
        return [Condition("Ratio to local constants", share, most=_BETTER)]

    def near_the_best(policy: str) -> list[Condition]:
        # Against the best of the others, since the best guess over itself is 1 in every run.
        others = [guess for guess in guesses if guess != policy]
        share = ratio(runs, lambda means: means[policy] / means[others].min())
        return [Condition("Ratio to the best other guess", share, most=_CLOSE)]

    return [
        judge(
            f"{name}: told the true β, it has at most {_BETTER} times the regret of fitting local constants.",
            beats_constants,
            told,
            [_LABELS["ucbogram-published"]],
            f"The regrets are {rounded(mean[told])} and {rounded(mean[constants])}.",
        ),
        judge(
            f"{name}: the true β has at most {_CLOSE} times the regret of the best one to assume.",
            near_the_best,
            told,
            [constants],
            f"{mean[guesses].idxmin()}, it does best, with regret {rounded(mean[guesses].min())}.",
        ),
        question(
            f"{name}: how do this library's policies do, told nothing?",
            f"Calibrated SACB, looking for β up to 3, has regret {rounded(mean[_LABELS['sacb']])}, and "
            f"Multiscale {rounded(mean['Multiscale'])}.",
        ),
    ]
