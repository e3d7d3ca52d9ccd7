"""A sweep's figure and table."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from sacb import arguments
from sacb.errors import InputError
from sacb.experiments.estimates import Mean
from sacb.experiments.results import other_policies
from sacb.experiments.sweeps.series import Series
from sacb.plots.labels import labels_for
from sacb.plots.text_tables import text_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SLOPE_DECIMALS = 2
# What a mean hides, at each problem's longest horizon.
_TAIL = ["Median", "Worst run", "Late slope"]


def plot(
    problems: dict[str, Series], labels: Mapping[str, str] | None, guide: float | Mapping[str, float] | None
) -> "Figure":
    from sacb.plots.curves import Curve, Panel, plot_panels

    shown, guides, panels = _labels(problems, labels), guides_for(list(problems), guide), []
    for problem, series in problems.items():
        horizons, curves = np.array(series.horizons, dtype=float), []
        for policy in series.policies:
            label, slope = shown[policy], series.slope(policy)
            mean, margin = np.array(series.regret(policy)).T
            if not math.isnan(slope.value):
                label += f", slope {_plus_or_minus(slope, _SLOPE_DECIMALS)}"
            elif not mean.all():
                label += ", regret of 0 not shown"
            curves.append(Curve(label, horizons, mean, mean - margin, mean + margin, slope=slope.value))
        if (zeta := guides.get(problem)) is not None:
            # It starts just under the lowest curve, so that a steeper one is seen to draw away.
            start = min((curve.y[0] for curve in curves if curve.y[0] > 0), default=1.0) / 1.25
            line = start * (horizons / horizons[0]) ** zeta
            curves.append(Curve(f"$T^{{{zeta:.3g}}}$", horizons, line, guide=True))
        panels.append(Panel(shown[problem], curves))
    return plot_panels(
        panels, "Horizon $T$", "Regret (mean and 95% interval)", log_x=True, log_y=True, own_legends=True
    )


def guides_for(problems: list[str], guide: float | Mapping[str, float] | None) -> dict[str, float]:
    """The exponent ζ to draw for each problem that has one."""
    given = guide if isinstance(guide, Mapping) else {} if guide is None else dict.fromkeys(problems, guide)
    for name in given.keys() - problems:
        raise InputError(f"there is no problem {name!r} to draw a guide for: choose from {problems}")
    return {name: arguments.number("guide", zeta, 0, 1) for name, zeta in given.items()}


def table(
    problems: dict[str, Series], format: str, baseline: str | None, labels: Mapping[str, str] | None
) -> str:
    shown = _labels(problems, labels)
    horizons = sorted({horizon for series in problems.values() for horizon in series.horizons})
    has_slopes = any(len(series.horizons) > 1 for series in problems.values())
    groups = []
    for problem, series in problems.items():
        entries = [
            (shown[policy], series.regret(policy), series.slope(policy), _tail_cells(record))
            for policy, record in zip(series.policies, series.longest.records(), strict=True)
        ]
        if baseline is not None:
            entries += [
                (
                    f"{shown[policy]} − {shown[baseline]}",
                    series.regret(policy, baseline),
                    series.slope(policy, baseline),
                    [""] * len(_TAIL),
                )
                for policy in other_policies(series.policies, baseline)
            ]
        rows: list[list[str]] = []
        for label, regrets, slope, tail in entries:
            cells = dict(zip(series.horizons, map(_regret_cell, regrets), strict=True))
            row = ["" if rows else shown[problem], label, *(cells.get(horizon, "") for horizon in horizons)]
            rows.append(row + [_plus_or_minus(slope, _SLOPE_DECIMALS)] * has_slopes + tail)
        groups.append(rows)
    header = ["Problem", "Policy", *(f"T = {horizon:,}" for horizon in horizons)]
    return text_table(format, header + ["Slope"] * has_slopes + _TAIL, groups, text_columns=2)


def _labels(problems: dict[str, Series], labels: Mapping[str, str] | None) -> dict[str, str]:
    policies = (policy for series in problems.values() for policy in series.policies)
    return labels_for([*problems, *policies], labels)


def _tail_cells(record: dict[str, Any]) -> list[str]:
    slope = "" if record["late_slope"] is None else f"{record['late_slope']:.{_SLOPE_DECIMALS}f}"
    return [*(_regret_cell(Mean(record[name], math.nan)) for name in ("median", "worst")), slope]


def _regret_cell(mean: Mean) -> str:
    """At least three significant figures of the larger number, so that rewards may be of any scale."""
    size = np.nanmax([abs(mean.value), mean.margin])
    return _plus_or_minus(mean, max(2 - math.floor(math.log10(size)), 0) if size else 0)


def _plus_or_minus(mean: Mean, decimals: int) -> str:
    known = [number for number in mean if not math.isnan(number)]
    return " ± ".join(f"{number:z,.{decimals}f}" for number in known).replace("-", "−")
