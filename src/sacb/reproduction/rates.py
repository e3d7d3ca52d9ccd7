"""Worst-case regret against the horizon, beside the minimax exponent ζ.

On the one bump family that is hardest at each T, even uniform play has regret T^ζ. So the worst case is taken
over bumps of every width, where uniform play has a slope of 1.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from sacb.plots.studies import Panel, Series, plot_panels
from sacb.reproduction.results import Check, StudyFigure, StudyResult, Sweep, rounded, series
from sacb.theory import minimax_exponent

_TOLERANCE = 0.1


class Case(NamedTuple):
    smoothness: float
    margin: float
    dim: int

    def __str__(self) -> str:
        return f"β = {self.smoothness:g}, α = {self.margin:g}, d = {self.dim}"

    def widths(self, horizon: int) -> list[float]:
        """From 1 down, by about √2, to the width T^(−1/(2β + d)) of the lower bound's proof."""
        finest = horizon ** (1 / (2 * self.smoothness + self.dim))
        across = {round(2 ** (step / 2)) for step in range(math.floor(2 * math.log2(finest)))}
        return [1 / count for count in sorted({*across, round(finest)})]


class Slope(NamedTuple):
    slope: float
    slope_low: float
    slope_high: float

    @classmethod
    def fitted(cls, rows: pd.DataFrame) -> "Slope":
        """The slope of log regret on log horizon, with Student's 95% interval from the residuals."""
        line = stats.linregress(np.log(rows["horizon"]), np.log(rows["regret"]))
        half = stats.t.ppf(0.975, len(rows) - 2) * line.stderr
        return cls(float(line.slope), line.slope - half, line.slope + half)

    def __str__(self) -> str:
        return f"{self.slope:.2f} ({self.slope_low:.2f} to {self.slope_high:.2f})"


_CASES = [Case(1, 1, 1), Case(0.5, 1, 1), Case(0.5, 1, 2), Case(1, 0.5, 2)]


def study(sweep: Sweep, quick: bool) -> StudyResult:
    horizons = [2**power for power in (range(10, 17, 2) if quick else range(13, 22, 2))]
    runs = 2 if quick else 8
    measured = {case: _measure(sweep, case, horizons, runs) for case in _CASES}
    curves = {case: _curves(data) for case, data in measured.items()}
    by_horizon = plot_panels(
        [_rate_panel(case, curves[case]) for case in _CASES], "Horizon T", "Regret", log_x=True, log_y=True
    )
    by_width = plot_panels(
        [_width_panel(case, measured[case]) for case in _CASES],
        "Width of the bumps",
        "Regret of ABSE",
        log_x=True,
        log_y=True,
    )
    slopes = pd.concat(
        rows.assign(curve=label, zeta=minimax_exponent(*case), **Slope.fitted(rows)._asdict())
        for case in _CASES
        for label, rows in curves[case].items()
    )
    return StudyResult(
        "Worst-case regret against the horizon",
        "Calibrated ABSE is told β and plays the bump families behind the lower bound, with Bernoulli "
        "rewards. At each horizon the worst case is the largest mean regret over bumps of every width, "
        f"from the whole cube down to the width that the proof uses, with {runs} runs for each. Slopes are "
        "least-squares fits on logarithmic axes, with 95% intervals.",
        [check for case in _CASES for check in check_claims(case, *curves[case].values())],
        [
            StudyFigure(
                "rates",
                "On the proof's width alone, even uniform play has the slope ζ, so that family tests "
                "nothing. Over every width it has the slope 1.",
                by_horizon,
                slopes,
            ),
            StudyFigure(
                "rates-widths",
                "The regret at each width, of which the figure above takes the largest.",
                by_width,
                pd.concat(measured.values()),
            ),
        ],
    )


def _measure(sweep: Sweep, case: Case, horizons: list[int], runs: int) -> pd.DataFrame:
    family = f"bumps:smoothness={case.smoothness},margin={case.margin},dim={case.dim}"
    policies = {"abse": f"abse:smoothness={case.smoothness}", "uniform": "uniform"}
    summaries = []
    for horizon in horizons:
        widths = {f"{family},width={width}": width for width in case.widths(horizon)}
        summary = sweep(list(widths), policies, horizon, runs).summary()
        summaries.append(summary.assign(width=summary["problem"].map(widths), **case._asdict()))
    columns = [*Case._fields, "horizon", "width", "policy", "regret", "low", "high"]
    return pd.concat(summaries, ignore_index=True)[columns]


def _curves(data: pd.DataFrame) -> dict[str, pd.DataFrame]:
    abse, uniform = (data[data["policy"] == name] for name in ("abse", "uniform"))
    return {
        "ABSE told β, worst width": abse.loc[abse.groupby("horizon")["regret"].idxmax()],
        "Uniform play, worst width": uniform.loc[uniform.groupby("horizon")["regret"].idxmax()],
        "Uniform play, the proof's width": uniform.loc[uniform.groupby("horizon")["width"].idxmin()],
    }


def check_claims(
    case: Case, abse: pd.DataFrame, uniform: pd.DataFrame, narrowest: pd.DataFrame
) -> list[Check]:
    zeta, fit, control = minimax_exponent(*case), Slope.fitted(abse), Slope.fitted(uniform)
    holds = abs(fit.slope - zeta) <= _TOLERANCE
    side = "above" if fit.slope > zeta else "below"
    measured = f"The slope is {fit}, which is {abs(fit.slope - zeta):.2f} {side} ζ."
    # A slope may agree with ζ although the proof's narrow bumps are not yet what costs most.
    worst, proof_widths = (
        " to ".join(f"{w:.2g}" for w in rows["width"].iloc[[0, -1]]) for rows in (abse, narrowest)
    )
    measured += f" The worst width goes from {worst}, and the proof's from {proof_widths}."
    if not holds:
        measured += f" {_explain_miss(zeta, fit, abse)}"
    # Always playing the wrong arm costs twice what uniform play does, and less on narrower bumps.
    if (2 * narrowest["regret"].to_numpy() > abse["regret"].to_numpy()).any():
        measured += " Bumps narrower than those tried might have cost more."
    return [
        Check(f"{case}: regret grows as T^ζ with ζ = {zeta:.3f}, to within {_TOLERANCE}.", measured, holds),
        Check(
            f"{case}: the control, uniform play, has the slope 1.",
            f"Its slope is {control}, but {Slope.fitted(narrowest).slope:.2f} on the proof's width alone. "
            f"At the longest horizon its regret is {rounded(uniform['regret'].iloc[-1])}, against ABSE's "
            f"{rounded(abse['regret'].iloc[-1])}.",
            abs(control.slope - 1) <= _TOLERANCE,
        ),
    ]


def _explain_miss(zeta: float, fit: Slope, abse: pd.DataFrame) -> str:
    """The likely reasons, from the measurements, why a slope misses ζ."""
    log_horizon = np.log(abse["horizon"].to_numpy())
    first, *_, last = np.diff(np.log(abse["regret"].to_numpy())) / np.diff(log_horizon)
    with_logarithm = zeta + 1 / log_horizon.mean()
    reasons = []
    if widest := int((abse["width"] == 1).sum()):
        reasons.append(
            f"At {widest} of {len(abse)} horizons the worst case is still one wide bump, while ζ describes "
            "horizons long enough for many narrow ones to cost more."
        )
    if abs(fit.slope - with_logarithm) <= _TOLERANCE:
        reasons.append(
            f"One factor of ln T, as in ABSE's confidence widths, would give {with_logarithm:.2f}."
        )
    if fit.slope_low <= zeta <= fit.slope_high:
        reasons.append("The interval holds ζ, so chance may account for the miss.")
    trend = "approaching ζ" if abs(last - zeta) < abs(first - zeta) else "not yet approaching ζ"
    return " ".join(
        [*reasons, f"From the first horizons to the last it goes from {first:.2f} to {last:.2f}, {trend}."]
    )


def _rate_panel(case: Case, curves: dict[str, pd.DataFrame]) -> Panel:
    lines = [series(label, rows, "horizon") for label, rows in curves.items()]
    zeta, abse = minimax_exponent(*case), next(iter(curves.values()))
    power = abse["horizon"].to_numpy() ** zeta
    guide = Series("Slope ζ", lines[0].x, power * stats.gmean(lines[0].y / power), guide=True)
    return Panel(f"{case}\nζ = {zeta:.2f}, fitted {Slope.fitted(abse)}", [*lines, guide])


def _width_panel(case: Case, data: pd.DataFrame) -> Panel:
    by_horizon = data[data["policy"] == "abse"].groupby("horizon")
    return Panel(str(case), [series(f"T = {horizon:,}", rows, "width") for horizon, rows in by_horizon])
