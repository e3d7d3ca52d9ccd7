"""The page: the decision, the amount and how sure it is, and then what they rest on."""

import base64
import io
import warnings
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from sacb.errors import InputError
from sacb.evaluation import plot_data
from sacb.evaluation.attribute_curves import Curve
from sacb.evaluation.intervals import Estimate
from sacb.evaluation.result import LEARNED, Result, TooFewRows
from sacb.evaluation.wording import Wording
from sacb.files import StrPath, replacing
from sacb.live import is_store
from sacb.plots import evaluation as plots
from sacb.plots.page import render
from sacb.plots.style import COLOURS
from sacb.tables.numerals import as_days

_CURVED_FEATURES, _ARMS_A_FIGURE, _LISTED_FEATURES, _LISTED_ARMS = 2, 4, 12, 100
_CURVED_ATTRIBUTES = 4


def write_report(found: Result | TooFewRows, path: StrPath) -> None:
    if isinstance(found, TooFewRows):
        counts = dict(sorted(found.counts.items(), key=lambda pair: -pair[1])[:_LISTED_ARMS])
        write_page(path, "too_few.html", name=found.name, counts=counts, need=found.need)
    else:
        write_page(
            path, "evaluation.html", found=found, log=found.log, words=Wording(found), **_contents(found)
        )


def write_page(path: StrPath, template: str, **values: Any) -> None:
    if is_store(path):
        raise InputError("the page would replace a store: choose a name ending in .html")
    with replacing(path) as file:
        file.write(render(template, **values).encode())


def _contents(found: Result) -> dict[str, Any]:
    log, names = found.log, found.log.arm_names
    importances = plot_data.importances(found)
    axes = [importance.axis for importance in importances]
    winners = plot_data.winners(found, *axes[:2]) if axes else None
    # The colour-blind palette is small, so its colours go first to the arms that win somewhere.
    ranked = [names.index(name) for name in found.ranking]
    winning = set(winners.arms[winners.decided].tolist()) if winners else set()
    shown = sorted(ranked, key=lambda arm: arm not in winning)[: len(COLOURS)]
    colours = dict(zip(sorted(shown, key=ranked.index), COLOURS, strict=False))

    estimates = [(LEARNED.capitalize(), found.learned, plots.NEUTRAL)]
    estimates += [(names[arm], found.arms[names[arm]], colour) for arm, colour in colours.items()]
    values = [(name, estimate.value, estimate.interval, colour) for name, estimate, colour in estimates]
    if not (choice_matters := found.has_gain or found.has_lift or len(winning) > 1):
        importances.sort(key=lambda importance: -importance.reward)
    return {
        "values": _embedded(plots.plot_values(values, log.reward_name)),
        "colours": {names[arm]: colour for arm, colour in colours.items()},
        "neutral": plots.NEUTRAL if len(colours) < np.count_nonzero(log.counts) else None,
        "mapped": [axis.name for axis in axes[:2]],
        "map": winners
        and _embedded(plots.plot_winners(*winners, [_plot_axis(axis) for axis in axes[:2]], colours)),
        "leaders": {names[arm] for arm in winners.arms[winners.populated]} if winners else set(),
        "curves": [
            (axis.name, picture)
            for axis in axes[:_CURVED_FEATURES]
            for picture in _curves(found, axis, colours)
        ],
        "attribute_curves": attribute_pictures(found.curves, log.reward_name),
        "choice_matters": choice_matters,
        "importances": importances[:_LISTED_FEATURES],
        "timeline": _timeline(found, colours),
    }


def _timeline(found: Result, colours: dict[int, str]) -> dict[str, str]:
    """Each picture over time, by its description. There is none if the rows' order is not that of time."""
    log = found.log
    if (log.is_sorted and log.times is None) or len(periods := found.periods) < 2:
        return {}
    edges = np.array([*(period.start for period in periods), periods[-1].end])

    def plotted(estimates: list[Estimate], label: str, is_lift: bool = True) -> Figure:
        series = np.array([(estimate.value, *estimate.interval) for estimate in estimates])
        return plots.plot_periods(edges, series, log.is_dated, label, is_lift)

    earned = plotted([period.deployed for period in periods], f"Mean {log.reward_name}", is_lift=False)
    shares = plots.plot_shares(edges, np.array([period.shares for period in periods]), log.is_dated, colours)
    figures = {"The logged mean reward": earned}
    if not log.has_fixed_shares:
        figures["The lift over an even split"] = plotted(
            [one.even_lift for one in periods], "Lift over an even split"
        )
    for name in dict.fromkeys(filter(None, (found.control, found.best_arm))):
        figures[f"The lift over {name}"] = plotted([one.lifts[name] for one in periods], f"Lift over {name}")
    figures["Each arm's share of the decisions"] = shares
    return {description: _embedded(figure) for description, figure in figures.items()}


def _curves(found: Result, axis: plot_data.FeatureAxis, colours: dict[int, str]) -> list[str]:
    """A few arms to a figure, all on one scale."""
    curves, log = plot_data.curves(found, axis), found.log
    groups = np.array_split(list(colours), -(-len(colours) // _ARMS_A_FIGURE))
    figures = [
        plots.plot_curves(
            *curves,
            _plot_axis(axis),
            {arm: (log.arm_names[arm], colours[arm]) for arm in arms},
            log.reward_name,
        )
        for arms in groups
    ]
    limits = [limit for figure in figures for limit in figure.axes[0].get_ylim()]
    for figure in figures:
        figure.axes[0].set_ylim(min(limits), max(limits))
    return [_embedded(figure) for figure in figures]


def attribute_pictures(curves: list[Curve], reward_name: str) -> dict[str, str]:
    pictures = {}
    for curve in curves[:_CURVED_ATTRIBUTES]:
        means, lows, highs = curve.series.T[..., None]
        axis, line = plots.Axis(curve.attribute, curve.points, curve.labels), ("drawn at random", COLOURS[0])
        pictures[curve.attribute] = _embedded(
            plots.plot_curves(means, lows, highs, axis, {0: line}, reward_name)
        )
    return pictures


def lift_picture(periods: pd.DataFrame, title: str) -> str | None:
    """From each period's start, end, value, low and high. One period makes no picture."""
    if len(periods) < 2:
        return None
    edges = np.append(as_days(periods["start"]), as_days(periods["end"])[-1])
    return _embedded(
        plots.plot_periods(edges, periods[["value", "low", "high"]].to_numpy(), True, title, True)
    )


def _plot_axis(axis: plot_data.FeatureAxis) -> plots.Axis:
    return plots.Axis(axis.name, axis.points, axis.labels)


def _embedded(figure: Figure) -> str:
    """An SVG data URL. The browser renders its text, so names in any script show, sharp at any width."""
    picture = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "sacb"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(picture, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
