"""The two studies of Gur, Momeni and Wager: regret against the β that a policy assumes."""

import pandas as pd

from sacb.plots.studies import Panel, plot_panels
from sacb.problems import problem
from sacb.reproduction.results import Check, StudyFigure, StudyResult, Sweep, regret_series, rounded

_TRUE_SMOOTHNESS = {"study-1": 0.9, "study-2": 0.5}
_HOLDER_CONSTANT = {"study-1": 1, "study-2": 50}
# Mean regret from the authors' scripts of November 2020: 3 runs of study-1 and 1 of study-2. None is SACB.
_AUTHORS_CODE: dict[str, dict[float | None, int]] = {
    "study-1": {0.4: 22_040, 0.7: 22_080, 0.9: 16_330, 1.0: 14_580, None: 18_600},
    "study-2": {0.4: 1_680, 0.5: 2_960, 0.7: 8_430, 1.0: 8_490},
}
_AGREEMENT, _CLOSE = 0.1, 1.5
_QUICK_DIVISOR = 100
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
    published = [*(f"abse-published:smoothness={beta}" for beta in assumed), "uniform"]
    calibrated = [*(f"abse:smoothness={beta}" for beta in assumed), "sacb", *["uniform"] * quick]
    # On study-1 published SACB varies much between runs, since its test sometimes rejects early by chance.
    sacb_runs = {"study-1": 5, "study-2": 1} if quick else {"study-1": 20, "study-2": 20}
    published_runs, runs, multiscale_runs = (1, 2, 1) if quick else (5, 4, 1)
    sweeps = []
    for name, beta in _TRUE_SMOOTHNESS.items():
        with_lipschitz = f"abse:smoothness={beta},lipschitz={_HOLDER_CONSTANT[name]}"
        ours = {spec: spec for spec in calibrated} | {f"abse-with-L:smoothness={beta}": with_lipschitz}
        # Published policies learn nothing at a shorter horizon, and the others are too slow for a quick look.
        horizon = problem(name).horizon // (_QUICK_DIVISOR if quick else 1)
        sweeps += [
            sweep(name, published, runs=published_runs),
            sweep(name, "sacb-published", runs=sacb_runs[name]),
            sweep(name, ours, horizon, runs),
            sweep(name, "multiscale", horizon, multiscale_runs),
        ]
    data = pd.concat([results.summary() for results in sweeps], ignore_index=True)
    data["assumed_smoothness"] = data["policy"].str.partition("=")[2].replace("", None).astype(float)
    data["policy"] = data["policy"].str.partition(":")[0]
    data = data[["problem", "horizon", "policy", "assumed_smoothness", "regret", "low", "high"]]

    panels = [_panel(data, name, published) for published in (True, False) for name in _TRUE_SMOOTHNESS]
    figure = plot_panels(panels, "Assumed β", "Regret", log_y=True)
    caption = (
        "Mean regret, with 95% intervals where there are several runs. Policies that are not told β are "
        "horizontal lines, and the dotted vertical line marks the true β."
    )
    return StudyResult(
        "The authors' two studies",
        "ABSE is told a smoothness from 0.4 to 1, rightly or wrongly. SACB and Multiscale are told none. "
        "For the Hölder constant L, published ABSE takes 1 and calibrated ABSE the range of the rewards. "
        "Published policies have the papers' constants. Calibrated ones and Multiscale are this library's "
        f"own. Runs: {published_runs} of published ABSE, {sacb_runs['study-1']} and {sacb_runs['study-2']} "
        f"of published SACB on the two studies, {runs} of each calibrated policy, and {multiscale_runs} of "
        "Multiscale.",
        [check for name in _TRUE_SMOOTHNESS for check in check_claims(name, data[data["problem"] == name])],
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
    return Panel(title, regret_series(rows, _LABELS), beta)


def check_claims(name: str, data: pd.DataFrame) -> list[Check]:
    beta = _TRUE_SMOOTHNESS[name]
    full, ours = (
        data[data["horizon"] == horizon] for horizon in (data["horizon"].max(), data["horizon"].min())
    )
    abse, sacb = _curve(full, "abse-published"), _curve(full, "sacb-published").iloc[0]
    told, worst = abse[beta], abse.max()
    errors = [
        abs((sacb if assumed is None else abse[assumed]) / theirs - 1)
        for assumed, theirs in _AUTHORS_CODE[name].items()
    ]
    calibrated = _curve(ours, "abse")
    mean = ours.groupby("policy")["regret"].first().map(rounded)
    return [
        Check(
            f"{name}: the published policies come within {_AGREEMENT:.0%} of the authors' own code.",
            f"The largest difference over {len(errors)} figures is {max(errors):.1%}.",
            bool(max(errors) <= _AGREEMENT),
        ),
        Check(
            f"{name}: assuming the wrong β can cost at least {_AGREEMENT:.0%} more regret.",
            f"Published ABSE has regret {rounded(told)} when told the true β of {beta}, {rounded(worst)} at "
            f"worst (told {abse.idxmax():g}) and {rounded(abse.min())} at best (told {abse.idxmin():g}).",
            bool(worst >= (1 + _AGREEMENT) * told),
        ),
        Check(
            f"{name}: SACB beats the worst guess, and is within {_CLOSE} times the regret of knowing β.",
            f"Published SACB has regret {rounded(sacb)}: {sacb / worst:.2f} times the worst guess's, and "
            f"{sacb / told:.2f} times that of ABSE told β.",
            bool(sacb < worst and sacb <= _CLOSE * told),
        ),
        Check(
            f"{name}: how do this library's policies do?",
            f"At T = {ours['horizon'].min():,}, where uniform play has regret {mean['uniform']}, calibrated "
            f"SACB has {mean['sacb']} and Multiscale {mean['multiscale']}. Calibrated ABSE has from "
            f"{rounded(calibrated.min())} to {rounded(calibrated.max())} over all guesses, "
            f"{rounded(calibrated[beta])} when told β, and {mean['abse-with-L']} when also "
            f"told that L = {_HOLDER_CONSTANT[name]}.",
        ),
    ]


def _curve(data: pd.DataFrame, policy: str) -> "pd.Series[float]":
    return data[data["policy"] == policy].set_index("assumed_smoothness")["regret"]
