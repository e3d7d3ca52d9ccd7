"""A sweep's figure and table."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from sacb.experiments.estimates import Mean
from sacb.experiments.results import other_policies
from sacb.experiments.sweeps.series import Series
from sacb.plots.labels import labels_for
from sacb.plots.text_tables import text_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SLOPE_DECIMALS = 2


def plot(problems: dict[str, Series], labels: Mapping[str, str] | None) -> "Figure":
    from sacb.plots.growth import Growth, plot_growth

    shown, panels = _labels(problems, labels), []
    for problem, series in problems.items():
        curves = []
        for policy in series.policies:
            label, slope = shown[policy], series.slope(policy)
            mean, margin = np.array(series.regret(policy)).T
            if not math.isnan(slope.value):
                label += f", slope {_plus_or_minus(slope, _SLOPE_DECIMALS)}"
            elif not mean.all():
                label += ", regret of 0 not shown"
            horizons = np.array(series.horizons, dtype=float)
            curves.append(Growth(label, horizons, mean, mean - margin, mean + margin, slope.value))
        panels.append((shown[problem], curves))
    return plot_growth(panels)


def table(
    problems: dict[str, Series], format: str, baseline: str | None, labels: Mapping[str, str] | None
) -> str:
    shown = _labels(problems, labels)
    horizons = sorted({horizon for series in problems.values() for horizon in series.horizons})
    has_slopes = any(len(series.horizons) > 1 for series in problems.values())
    groups = []
    for problem, series in problems.items():
        entries = [(shown[policy], series.regret(policy), series.slope(policy)) for policy in series.policies]
        if baseline is not None:
            entries += [
                (
                    f"{shown[policy]} − {shown[baseline]}",
                    series.regret_difference(policy, baseline),
                    series.slope_difference(policy, baseline),
                )
                for policy in other_policies(series.policies, baseline)
            ]
        rows: list[list[str]] = []
        for label, regrets, slope in entries:
            cells = dict(zip(series.horizons, map(_regret_cell, regrets), strict=True))
            row = ["" if rows else shown[problem], label, *(cells.get(horizon, "") for horizon in horizons)]
            rows.append([*row, _plus_or_minus(slope, _SLOPE_DECIMALS)] if has_slopes else row)
        groups.append(rows)
    header = ["Problem", "Policy", *(f"T = {horizon:,}" for horizon in horizons)]
    return text_table(format, [*header, "Slope"] if has_slopes else header, groups, text_columns=2)


def _labels(problems: dict[str, Series], labels: Mapping[str, str] | None) -> dict[str, str]:
    policies = (policy for series in problems.values() for policy in series.policies)
    return labels_for([*problems, *policies], labels)


def _regret_cell(mean: Mean) -> str:
    """At least three significant figures of the larger number, so that rewards may be of any scale."""
    size = np.nanmax([abs(mean.value), mean.margin])
    return _plus_or_minus(mean, max(2 - math.floor(math.log10(size)), 0) if size else 0)


def _plus_or_minus(mean: Mean, decimals: int) -> str:
    known = [number for number in mean if not math.isnan(number)]
    return " ± ".join(f"{number:z,.{decimals}f}" for number in known).replace("-", "−")
