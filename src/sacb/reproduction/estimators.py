"""The smoothness that each estimator finds, against the true one, as amplitude and noise vary."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from sacb.arrays import Floats
from sacb.estimation.smoothness import estimate_smoothness
from sacb.plots.curves import Curve, Panel, plot_panels
from sacb.problems import Problem
from sacb.reproduction.intervals import by_run, jackknife
from sacb.reproduction.results import StudyFigure, StudyResult, Sweep, curves_by
from sacb.reproduction.verdicts import Check, Condition, judge

_SETTINGS: dict[str, tuple[float, str | float]] = {
    "a = 1, σ = 0.05": (1.0, 0.05),
    "a = 0.5, σ = 0.05": (0.5, 0.05),
    "a = 0.25, σ = 0.05": (0.25, 0.05),
    "a = 1, Bernoulli": (1.0, "bernoulli"),
}
_LOW, _HIGH = 0.4, 1.0
_PUBLISHED, _OURS = "Published SACB", "estimate_smoothness"
_TOLERANCE = 0.1


def study(sweep: Sweep, quick: bool) -> StudyResult:
    truths = (0.5, 0.7, 0.9) if quick else (0.5, 0.6, 0.7, 0.8, 0.9)
    horizon, samples, runs = (200_000, 20_000, 3) if quick else (2_000_000, 100_000, 6)
    frames = []
    for setting, (amplitude, noise) in _SETTINGS.items():
        for beta in truths:
            problem = _power(beta, amplitude, noise)
            played = sweep([problem], f"sacb-published:smoothness={_LOW}..{_HIGH}", horizon, runs).frame()
            estimates = {_PUBLISHED: played["smoothness"], _OURS: [*_estimates(problem, samples, runs)]}
            frames += [
                pd.DataFrame(
                    {"estimator": name, "setting": setting, "true": beta, "run": range(runs), "estimate": own}
                )
                for name, own in estimates.items()
            ]
    data = pd.concat(frames, ignore_index=True)
    by_estimator = {name: data[data["estimator"] == name] for name in (_PUBLISHED, _OURS)}
    diagonal = Curve("β̂ = β", np.array([_LOW, _HIGH]), np.array([_LOW, _HIGH]), guide=True)
    panels = [Panel(name, [*_curves(rows), diagonal]) for name, rows in by_estimator.items()]
    caption = (
        "The mean estimate, with a bar from the least to the greatest. Estimates are clipped to the range."
    )
    return StudyResult(
        "The estimated smoothness",
        f"One arm pays ½ and the other ½ + a(x^β − ½), which is self-similar. β is sought between {_LOW} and "
        f"{_HIGH:g}, with {runs} runs of each. Published SACB plays T = {horizon:,} steps, and its guarantee "
        "is for T growing without bound. This library's estimate_smoothness, which has no proof, is given "
        f"{samples:,} rewards of the second arm at evenly sampled contexts. Calibrated SACB's own estimate "
        "is not measured here: it comes from rewards that it chose, and so describes the payoffs only where "
        "arms are still compared.",
        [check_claim(name, rows) for name, rows in by_estimator.items()],
        [StudyFigure("estimators", caption, plot_panels(panels, "True β", "Estimated β"), data)],
    )


def _power(smoothness: float, amplitude: float, noise: str | float) -> Problem:
    def payoffs(x: Floats) -> Floats:
        return np.column_stack([np.full(len(x), 0.5), 0.5 + amplitude * (x[:, 0] ** smoothness - 0.5)])

    return Problem(payoffs, 1, noise)


def _estimates(problem: Problem, samples: int, runs: int) -> Iterator[float]:
    for generator in np.random.default_rng(0).spawn(runs):
        x = problem.draw_contexts(generator, samples)
        rewards = problem.draw_rewards(generator, problem.means(x))
        yield estimate_smoothness(x, rewards[:, 1], (_LOW, _HIGH)).smoothness


def _curves(data: pd.DataFrame) -> list[Curve]:
    spreads = data.groupby(["setting", "true"], sort=False)["estimate"].agg(
        mean="mean", low="min", high="max"
    )
    return curves_by("setting", spreads.reset_index(), "true", "mean")


def check_claim(estimator: str, data: pd.DataFrame) -> Check:
    # No constant guess has a smaller mean error than the median.
    median = data["true"].median()
    constant = f"Always guessing {median:g}"
    # A run that gave no estimate counts as the worst one possible.
    worst = np.maximum(data["true"] - _LOW, _HIGH - data["true"])
    errors = {
        estimator: (data["estimate"] - data["true"]).abs().where(data["estimate"].notna(), worst),
        constant: (median - data["true"]).abs(),
    }

    def accurate(name: str) -> list[Condition]:
        runs = by_run(data.assign(error=errors[name]), ["setting", "true"], "error")
        return [
            Condition(f"For {setting}", jackknife(runs[setting], np.mean), most=_TOLERANCE)
            for setting in data["setting"].unique()
        ]

    remarks = []
    if unfinished := int(data["estimate"].isna().sum()):
        remarks.append(f"In {unfinished} of {len(data)} runs sampling never ended.")
    if clipped := int(data["estimate"].isin([_LOW, _HIGH]).sum()):
        remarks.append(f"In {clipped} of {len(data)} runs the estimate is an end of the range.")
    return judge(
        f"{estimator} finds β with a mean absolute error of at most {_TOLERANCE}, whatever the amplitude and "
        "the noise.",
        accurate,
        estimator,
        [constant],
        " ".join(remarks),
    )
