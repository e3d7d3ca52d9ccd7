"""The two studies of Gur, Momeni and Wager: regret against the β that a policy assumes."""

import pandas as pd

from sacb.plots.curves import Panel, plot_panels
from sacb.problems import problem
from sacb.reproduction.intervals import Interval, by_run, ratio
from sacb.reproduction.results import (
    StudyFigure,
    StudyResult,
    Sweep,
    by_assumed_smoothness,
    regret_curves,
    rounded,
)
from sacb.reproduction.verdicts import Check, Condition, judge, question

_TRUE_SMOOTHNESS = {"study-1": 0.9, "study-2": 0.5}
_HOLDER_CONSTANT = {"study-1": 1, "study-2": 50}
# Mean regret from the authors' scripts of November 2020: 3 runs of study-1 and 1 of study-2. None is SACB.
_AUTHORS_CODE: dict[str, dict[float | None, int]] = {
    "study-1": {0.4: 22_040, 0.7: 22_080, 0.9: 16_330, 1.0: 14_580, None: 18_600},
    "study-2": {0.4: 1_680, 0.5: 2_960, 0.7: 8_430, 1.0: 8_490},
}
_AGREEMENT, _CLOSE = 0.1, 1.5
_QUICK_DIVISOR = 100
SACB, UNIFORM, RESEEDED = "Published SACB", "Uniform play", "ABSE told the true β, with another seed"
_LABELS = {
    "abse-published": "ABSE, published",
    "sacb-published": "SACB, published",
    "abse": "ABSE, calibrated",
    "abse-with-L": "ABSE, calibrated, told L",
    "sacb": "SACB, calibrated",
    "multiscale": "Multiscale",
    "uniform": "Uniform play",
}


def study(sweep: Sweep, quick: bool) -> StudyResult:
    assumed = (0.4, 0.5, 0.7, 0.9, 1.0) if quick else (0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
    published = [*(f"abse-published:smoothness={beta}" for beta in assumed), "sacb-published", "uniform"]
    calibrated = [*(f"abse:smoothness={beta}" for beta in assumed), "sacb", *["uniform"] * quick]
    # On study-1 published SACB varies much between runs, since its test sometimes rejects early by chance.
    published_runs = {"study-1": 5, "study-2": 2} if quick else {"study-1": 20, "study-2": 5}
    runs, multiscale_runs = (2, 1) if quick else (3, 1)
    sweeps, checks = [], []
    for name, beta in _TRUE_SMOOTHNESS.items():
        with_lipschitz = f"abse:smoothness={beta},lipschitz={_HOLDER_CONSTANT[name]}"
        ours = {spec: spec for spec in calibrated} | {f"abse-with-L:smoothness={beta}": with_lipschitz}
        # Published policies learn nothing at a shorter horizon, and the others are too slow for a quick look.
        horizon = problem(name).horizon // (_QUICK_DIVISOR if quick else 1)
        theirs = sweep(name, published, runs=published_runs[name])
        sweeps += [
            theirs,
            sweep(name, ours, horizon, runs),
            sweep(name, "multiscale", horizon, multiscale_runs),
        ]
        reseeded = sweep(
            name, {RESEEDED: f"abse-published:smoothness={beta}"}, runs=published_runs[name], seeds=[1]
        )
        checks += check_claims(name, by_run(pd.concat([theirs.frame(), reseeded.frame()]), ["policy"]))
    data = by_assumed_smoothness(*sweeps)
    panels = [_panel(data, name, published) for published in (True, False) for name in _TRUE_SMOOTHNESS]
    figure = plot_panels(panels, "Assumed β", "Regret", log_y=True)
    caption = (
        "Mean regret, with 95% intervals where there are several runs. Policies that are not told β are "
        "horizontal lines."
    )
    return StudyResult(
        "The authors' two studies",
        "ABSE is told a smoothness from 0.4 to 1, rightly or wrongly. SACB and Multiscale are told none. "
        "For the Hölder constant L, published ABSE takes 1 and calibrated ABSE measures it. Published "
        "policies have the papers' constants. Calibrated ones and Multiscale are this library's own. Runs: "
        f"{published_runs['study-1']} and {published_runs['study-2']} of each published policy on the two "
        f"studies, {runs} of each calibrated one, and {multiscale_runs} of Multiscale. The authors' figures "
        "are taken as exact, though they come from one to three runs.",
        [*checks, *(_how_ours_do(name, data[data["problem"] == name]) for name in _TRUE_SMOOTHNESS)],
        [StudyFigure("authors", caption, figure, data)],
    )


def _panel(data: pd.DataFrame, name: str, published: bool) -> Panel:
    """Published policies also get panels of their own, since beside the others their curves look flat."""
    rows, beta = data[data["problem"] == name], _TRUE_SMOOTHNESS[name]
    horizon = rows["horizon"].max() if published else rows["horizon"].min()
    rows = rows[rows["horizon"] == horizon]
    if published:
        rows = rows[rows["policy"].str.endswith(("published", "uniform"))]
    title = f"{name}, T = {horizon:,}{': as published' * published}"
    return Panel(title, regret_curves(rows, _LABELS), beta)


def check_claims(name: str, runs: pd.DataFrame) -> list[Check]:
    """`runs` has a column for each published policy, for uniform play and for `RESEEDED`."""
    runs = runs.rename(columns=lambda spec: spec.replace("abse-published:smoothness=", "ABSE told "))
    runs = runs.rename(columns={"sacb-published": SACB, "uniform": UNIFORM})
    told = f"ABSE told {_TRUE_SMOOTHNESS[name]}"
    wrong = [column for column in runs.columns if column not in (told, SACB, UNIFORM, RESEEDED)]
    theirs = {
        SACB if beta is None else f"ABSE told {beta}": mean for beta, mean in _AUTHORS_CODE[name].items()
    }
    mean = runs.mean()

    def over_theirs(policy: str, regret: float) -> Interval:
        return ratio(runs, lambda means: means[policy] / regret)

    def agrees(player: str) -> list[Condition]:
        return [
            Condition(
                f"Ratio to their {policy.removeprefix('Published ')}",
                over_theirs(UNIFORM if player == UNIFORM else policy, regret),
                1 - _AGREEMENT,
                1 + _AGREEMENT,
            )
            for policy, regret in theirs.items()
        ]

    def costs_more(player: str) -> list[Condition]:
        guesses = [RESEEDED] if player == RESEEDED else wrong
        share = ratio(runs, lambda means: means[guesses].max() / means[told])
        return [Condition("Ratio to ABSE told β", share, least=1 + _AGREEMENT)]

    def adapts(player: str) -> list[Condition]:
        over_worst = ratio(runs, lambda means: means[player] / means[wrong].max())
        over_told = ratio(runs, lambda means: means[player] / means[told])
        return [
            Condition("Ratio to the worst guess", over_worst, most=1 - _AGREEMENT),
            Condition("Ratio to ABSE told β", over_told, most=_CLOSE),
        ]

    return [
        judge(
            f"{name}: the published policies come within {_AGREEMENT:.0%} of the authors' own code.",
            agrees,
            "The published policies",
            [UNIFORM],
        ),
        judge(
            f"{name}: assuming the wrong β can cost at least {_AGREEMENT:.0%} more regret.",
            costs_more,
            "The worst guess",
            [RESEEDED],
            f"Published ABSE has regret {rounded(mean[told])} when told the true β. The worst guess, "
            f"{mean[wrong].idxmax()}, has {rounded(mean[wrong].max())}, and the best wrong one, "
            f"{mean[wrong].idxmin()}, has {rounded(mean[wrong].min())}.",
        ),
        judge(
            f"{name}: published SACB has at least {_AGREEMENT:.0%} less regret than the worst guess, and at "
            f"most {_CLOSE} times that of ABSE told β.",
            adapts,
            SACB,
            [UNIFORM],
            f"Its regret is {rounded(mean[SACB])}.",
        ),
    ]


def _how_ours_do(name: str, data: pd.DataFrame) -> Check:
    ours = data[data["horizon"] == data["horizon"].min()]
    calibrated = ours[ours["policy"] == "abse"].set_index("assumed_smoothness")["regret"]
    mean = ours.groupby("policy")["regret"].first().map(rounded)
    return question(
        f"{name}: how do this library's policies do?",
        f"At T = {ours['horizon'].min():,}, where uniform play has regret {mean['uniform']}, calibrated "
        f"SACB has {mean['sacb']} and Multiscale {mean['multiscale']}. Calibrated ABSE has from "
        f"{rounded(calibrated.min())} to {rounded(calibrated.max())} over all guesses, "
        f"{rounded(calibrated[_TRUE_SMOOTHNESS[name]])} when told β, and {mean['abse-with-L']} when also "
        f"told that L = {_HOLDER_CONSTANT[name]}.",
    )
