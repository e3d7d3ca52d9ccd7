"""The experiment of Hu, Kallus and Mao: simplified SmoothBandit, told each β, on random Matérn surfaces."""

import pandas as pd

from sacb.plots.studies import Panel, plot_panels
from sacb.reproduction.results import Check, StudyFigure, StudyResult, Sweep, regret_series, rounded

_TRUE_SMOOTHNESS = {"matern1.5": 1.5, "matern5.5": 5.5}
_HORIZON, _CLOSE = 20_000, 1.25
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
    assumed, runs = ((1, 1.5, 3.5, 5.5), 1) if quick else ((1, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 7.5), 10)
    told = {f"{_PUBLISHED}:smoothness={beta}": beta for beta in assumed}
    data = sweep(list(_TRUE_SMOOTHNESS), {spec: spec for spec in told} | _OTHERS, _HORIZON, runs).summary()
    data = data.assign(
        assumed_smoothness=data["policy"].map(told), policy=data["policy"].str.partition(":")[0]
    )
    data = data[["problem", "policy", "assumed_smoothness", "regret", "low", "high"]]
    by_problem = {name: data[data["problem"] == name] for name in _TRUE_SMOOTHNESS}
    panels = [
        Panel(name, regret_series(rows, _LABELS), _TRUE_SMOOTHNESS[name]) for name, rows in by_problem.items()
    ]
    caption = "Mean regret with 95% intervals. The dotted vertical line marks the surfaces' smoothness ν."
    return StudyResult(
        "Hu, Kallus and Mao's experiment",
        f"Each run ({runs} in all) draws two Matérn surfaces on the unit square, and plays {_HORIZON:,} "
        "steps with σ = 0.05. Their simplified SmoothBandit is told a range of β. They tried 0.5 to 10.5, "
        "while here β = 1 stands for their 0.5, since both fit local constants. The claims are what their "
        "theory leads one to expect: the numbers in their figure were not available to compare.",
        [check for name, rows in by_problem.items() for check in check_claims(name, rows)],
        [StudyFigure("matern", caption, plot_panels(panels, "Assumed β", "Regret", log_y=True), data)],
    )


def check_claims(name: str, data: pd.DataFrame) -> list[Check]:
    nu = _TRUE_SMOOTHNESS[name]
    curve = data[data["policy"] == _PUBLISHED].set_index("assumed_smoothness")["regret"]
    others = data[data["policy"] != _PUBLISHED].set_index("policy")["regret"]
    told, constants, binned = curve[nu], curve[1.0], others["ucbogram-published"]
    return [
        Check(
            f"{name}: using the payoffs' derivatives beats fitting local constants.",
            f"Told β = {nu}, its regret is {rounded(told)}, against {rounded(constants)} when told 1, and "
            f"{rounded(binned)} for UCBogram.",
            bool(told < min(constants, binned)),
        ),
        Check(
            f"{name}: the true smoothness is within {_CLOSE} times the regret of the best one to assume.",
            f"The best is β = {curve.idxmin():g}, with regret {rounded(curve.min())}. The true one has "
            f"{told / curve.min():.2f} times that.",
            bool(told <= _CLOSE * curve.min()),
        ),
        Check(
            f"{name}: how do this library's policies do, told nothing?",
            f"Calibrated SACB, looking for β up to 3, has regret {rounded(others['sacb'])}, and Multiscale "
            f"{rounded(others['multiscale'])}.",
        ),
    ]
