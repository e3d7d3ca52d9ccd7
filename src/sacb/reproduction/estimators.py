"""The smoothness that each SACB finds, against the true one, as amplitude and noise vary."""

import numpy as np
import pandas as pd

from sacb.arrays import Floats
from sacb.plots.studies import Panel, Series, plot_panels
from sacb.problems import Problem
from sacb.reproduction.results import Check, StudyFigure, StudyResult, Sweep, series

_SETTINGS: dict[str, tuple[float, str | float]] = {
    "a = 1, σ = 0.05": (1.0, 0.05),
    "a = 0.5, σ = 0.05": (0.5, 0.05),
    "a = 0.25, σ = 0.05": (0.25, 0.05),
    "a = 1, Bernoulli": (1.0, "bernoulli"),
}
_LOW, _HIGH = 0.4, 1.0
_POLICIES = {
    "Published SACB": f"sacb-published:smoothness={_LOW}..{_HIGH}",
    "Calibrated SACB": f"sacb:smoothness={_LOW}..{_HIGH}",
}
_TOLERANCE = 0.1


def study(sweep: Sweep, quick: bool) -> StudyResult:
    truths, horizon, runs = (
        ((0.5, 0.7, 0.9), 200_000, 2) if quick else ((0.5, 0.6, 0.7, 0.8, 0.9), 2_000_000, 5)
    )
    frames = []
    for setting, (amplitude, noise) in _SETTINGS.items():
        problems = {f"{setting}, β = {beta}": _power(beta, amplitude, noise) for beta in truths}
        frame = sweep(problems, _POLICIES, horizon, runs).frame().rename(columns={"smoothness": "estimate"})
        frames.append(
            frame.assign(setting=setting, true=frame["problem"].map(dict(zip(problems, truths, strict=True))))
        )
    data = pd.concat(frames)[["policy", "setting", "true", "run", "estimate", "hand_over_step"]]
    by_policy = {policy: data[data["policy"] == policy] for policy in _POLICIES}
    diagonal = Series("β̂ = β", np.array([_LOW, _HIGH]), np.array([_LOW, _HIGH]), guide=True)
    panels = [Panel(policy, [*_series(rows), diagonal]) for policy, rows in by_policy.items()]
    caption = (
        "The mean estimate, with a bar from the least to the greatest. Estimates are clipped to the range."
    )
    return StudyResult(
        "The estimated smoothness",
        "Both forms of SACB play ½ against ½ + a(x^β − ½), which is self-similar, and look for β between "
        f"{_LOW} and {_HIGH:g}, with T = {horizon:,} and {runs} runs of each. The paper's guarantee is for "
        "T growing without bound. The calibrated estimator is this library's own, and has no proof.",
        [check_claims(policy, rows) for policy, rows in by_policy.items()],
        [StudyFigure("estimators", caption, plot_panels(panels, "True β", "Estimated β"), data)],
    )


def _power(smoothness: float, amplitude: float, noise: str | float) -> Problem:
    def payoffs(x: Floats) -> Floats:
        return np.column_stack([np.full(len(x), 0.5), 0.5 + amplitude * (x[:, 0] ** smoothness - 0.5)])

    return Problem(payoffs, 1, noise)


def _series(data: pd.DataFrame) -> list[Series]:
    spreads = data.groupby(["setting", "true"], sort=False)["estimate"].agg(
        mean="mean", low="min", high="max"
    )
    by_setting = spreads.reset_index().groupby("setting", sort=False)
    return [series(str(setting), rows, "true", "mean") for setting, rows in by_setting]


def check_claims(policy: str, data: pd.DataFrame) -> Check:
    errors = (data["estimate"] - data["true"]).abs().groupby(data["setting"], sort=False).mean()
    listed = "; ".join(f"{error:.2f} for {setting}" for setting, error in errors.dropna().items())
    measured = [f"The mean absolute error is {listed}."] if listed else []
    if unfinished := int(data["estimate"].isna().sum()):
        measured.append(f"In {unfinished} of {len(data)} runs sampling never ended.")
    if clipped := int(data["estimate"].isin([_LOW, _HIGH]).sum()):
        measured.append(f"In {clipped} of {len(data)} runs the estimate is an end of the range.")
    means = data.groupby(["true", "setting"])["estimate"].mean().groupby("true")
    if (shift := (means.max() - means.min()).max()) > 0:
        measured.append(f"For one β, its mean differs between settings by up to {shift:.2f}.")
    return Check(
        f"{policy} finds β to within {_TOLERANCE} on self-similar payoffs, whatever their amplitude and "
        "noise.",
        " ".join(measured),
        bool((errors <= _TOLERANCE).all()) and not unfinished,
    )
