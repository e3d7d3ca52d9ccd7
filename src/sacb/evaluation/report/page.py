"""The page: the decision, the amount and how sure it is, and then what they rest on."""

import base64
import io
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from sacb.errors import InputError
from sacb.evaluation.estimators.attribute_curves import Curve
from sacb.evaluation.estimators.intervals import Estimate
from sacb.evaluation.figures import TooFewRows
from sacb.evaluation.report import plot_data, tables
from sacb.evaluation.report.wording import Wording
from sacb.evaluation.result import Result
from sacb.files import StrPath, replacing
from sacb.live import is_store
from sacb.plots import evaluation as plots
from sacb.plots.page import render
from sacb.plots.style import COLOURS

_CURVED_FEATURES, _CURVED_ATTRIBUTES, _ARMS_A_FIGURE, _LISTED_FEATURES, _LISTED_ARMS = 2, 4, 4, 12, 100


def write_report(found: Result | TooFewRows, path: StrPath) -> None:
    if is_store(path):
        raise InputError("the page would replace a store: choose a name ending in .html")
    if isinstance(found, TooFewRows):
        counts = dict(sorted(found.counts.items(), key=lambda pair: -pair[1])[:_LISTED_ARMS])
        page = render("too_few.html", name=found.name, counts=counts, need=found.need)
    else:
        page = render("evaluation.html", **_contents(Wording(found)))
    with replacing(path) as file:
        file.write(page.encode())


def _contents(words: Wording) -> dict[str, Any]:
    found, log = words.found, words.log
    arms, colours = _arm_pictures(words) if words.compares_arms else (None, {})
    return {
        "found": found,
        "log": log,
        "words": words,
        "tables": tables.tables(words),
        "arms": arms,
        "colours": {log.arm_names[arm]: colour for arm, colour in colours.items()},
        "neutral": plots.NEUTRAL if len(colours) < np.count_nonzero(log.counts) else None,
        "attributes": {
            one.attribute: _attribute_picture(one, log.reward_name)
            for one in found.curves[:_CURVED_ATTRIBUTES]
        },
        "timeline": _timeline(words, colours),
    }


def _arm_pictures(words: Wording) -> tuple[dict[str, Any], dict[int, str]]:
    """The pictures that compare single arms, and the colour of each arm that they draw."""
    found, log, names = words.found, words.log, words.log.arm_names
    importances = plot_data.importances(found)
    axes = [importance.axis for importance in importances[:_CURVED_FEATURES]]
    winners = plot_data.winners(found, *axes) if axes else None
    # The colour-blind palette is small, so its colours go first to the arms that win somewhere.
    ranked = [log.position(name, "ranking") for name in found.ranking]
    winning = set(winners.arms[winners.decided].tolist()) if winners else set()
    shown = sorted(ranked, key=lambda arm: arm not in winning)[: len(COLOURS)]
    colours = dict(zip(sorted(shown, key=ranked.index), COLOURS, strict=False))

    estimates = [(name, value, plots.NEUTRAL) for name, value in tables.rules(words).items()]
    estimates += [(names[arm], found.arms[names[arm]], colour) for arm, colour in colours.items()]
    values = [(name, estimate.value, estimate.interval, colour) for name, estimate, colour in estimates]
    if not (choice_matters := found.has_gain or found.has_lift or len(winning) > 1):
        importances.sort(key=lambda importance: -importance.reward)
    pictures = {
        "values": _embedded(plots.plot_values(values, log.reward_name)),
        "mapped": [axis.name for axis in axes],
        "map": winners and _embedded(plots.plot_winners(*winners, list(map(_plot_axis, axes)), colours)),
        "leaders": {names[arm] for arm in winners.arms[winners.populated]} if winners else set(),
        "curves": [(axis.name, picture) for axis in axes for picture in _curves(found, axis, colours)],
        "choice_matters": choice_matters,
        "importances": importances[:_LISTED_FEATURES],
    }
    return pictures, colours


def _timeline(words: Wording, colours: dict[int, str]) -> dict[str, str]:
    """Each picture over time, by its description. There is none if the rows' order is not that of time."""
    found, log = words.found, words.log
    if (log.is_sorted and log.times is None) or len(periods := found.periods) < 2:
        return {}
    edges = np.array([*(period.start for period in periods), periods[-1].end])

    def plotted(estimates: list[Estimate], label: str, is_lift: bool = True) -> Figure:
        series = np.array([(estimate.value, *estimate.interval) for estimate in estimates])
        return plots.plot_periods(edges, series, log.is_dated, label, is_lift)

    earned = plotted([period.deployed for period in periods], f"Mean {log.reward_name}", is_lift=False)
    figures = {"The logged mean reward": earned}
    if not log.has_fixed_shares:
        lifts: list[Estimate] = [period.even_lift for period in periods]
        figures[f"The lift over {words.random}"] = plotted(lifts, f"Lift over {words.random}")
    for name in dict.fromkeys(filter(None, (found.control, found.best_arm if colours else None))):
        figures[f"The lift over {name}"] = plotted([one.lifts[name] for one in periods], f"Lift over {name}")
    if colours:
        shares = np.array([period.shares for period in periods])
        figures["Each arm's share of the decisions"] = plots.plot_shares(edges, shares, log.is_dated, colours)
    return {description: _embedded(figure) for description, figure in figures.items()}


def _curves(found: Result, axis: plot_data.FeatureAxis, colours: dict[int, str]) -> list[str]:
    """A few arms to a figure, all on one scale."""
    log, fit = found.log, found.fit
    lines = [
        (fit.columns[arm], (log.arm_names[arm], colour)) for arm, colour in colours.items() if arm in fit.arms
    ]
    curves, count = plot_data.curves(found, axis), -(-len(lines) // _ARMS_A_FIGURE)
    figures = [
        plots.plot_curves(*curves, _plot_axis(axis), dict(lines[at::count]), log.reward_name)
        for at in range(count)
    ]
    limits = [limit for figure in figures for limit in figure.axes[0].get_ylim()]
    for figure in figures:
        figure.axes[0].set_ylim(min(limits), max(limits))
    return [_embedded(figure) for figure in figures]


def _attribute_picture(curve: Curve, reward_name: str) -> str:
    means, lows, highs = curve.series.T[..., None]
    axis, line = plots.Axis(curve.attribute, curve.points, curve.labels), ("drawn at random", COLOURS[0])
    return _embedded(plots.plot_curves(means, lows, highs, axis, {0: line}, reward_name))


def _plot_axis(axis: plot_data.FeatureAxis) -> plots.Axis:
    return plots.Axis(axis.name, axis.points, axis.labels)


def _embedded(figure: Figure) -> str:
    """An SVG data URL. The browser renders its text, so names in any script show, sharp at any width."""
    picture = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "sacb"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(picture, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
