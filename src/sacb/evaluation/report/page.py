"""The page: the decision, the amount and how sure it is, and then what they rest on."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sacb.arrays import Floats
from sacb.errors import InputError
from sacb.evaluation.figures import TooFewRows
from sacb.evaluation.report import tables
from sacb.evaluation.report.wording import Wording
from sacb.evaluation.result import Result
from sacb.files import StrPath, replacing
from sacb.inference.intervals import Estimate, Z
from sacb.live import is_store
from sacb.plots import evaluation as plots
from sacb.plots.fitted_model import FittedModel
from sacb.plots.page import render
from sacb.plots.style import COLOURS

_CURVED_FEATURES, _CURVED_ATTRIBUTES, _LISTED_FEATURES, _SAMPLED_ROWS = 2, 4, 12, 20_000


def write_report(found: Result | TooFewRows, path: StrPath) -> None:
    if is_store(path):
        raise InputError("the page would replace a store: choose a name ending in .html")
    if isinstance(found, TooFewRows):
        page = render("too_few.html", found=found)
    else:
        words, log = Wording(found), found.log
        arms, colours = _arm_pictures(words) if words.compares_arms else (None, {})
        attributes = {
            one.attribute: plots.plot_attribute(*one, log.reward_name)
            for one in found.curves[:_CURVED_ATTRIBUTES]
        }
        shown = {
            "tables": tables.tables(words),
            "arms": arms,
            "attributes": attributes,
            "timeline": _timeline(words, colours),
        }
        key = {log.arm_names[arm]: colour for arm, colour in colours.items()}
        page = render(
            "evaluation.html", found=found, log=log, words=words, colours=key, neutral=plots.NEUTRAL, **shown
        )
    with replacing(path) as file:
        file.write(page.encode())


def fitted_model(found: Result) -> FittedModel:
    log, fit, rows = found.log, found.fit, found.log.sample(_SAMPLED_ROWS)

    def predict(contexts: Floats) -> tuple[Floats, Floats]:
        means, deviations = fit.predict(contexts)
        return means - log.standard_costs[fit.arms], Z * deviations

    features = log.features
    return FittedModel(
        predict, log.contexts[rows], fit.columns[log.arms[rows]], features.names, features.categories
    )


def _arm_pictures(words: Wording) -> tuple[dict[str, Any], dict[int, str]]:
    """The pictures that compare single arms, and the colour of each arm that they draw."""
    found, log, fit, model = words.found, words.log, words.found.fit, fitted_model(words.found)
    ranked = [log.position(name, "ranking") for name in found.ranking]
    importances = sorted(
        model.importances(), key=lambda one: (-one.choice * (found.gain.value > 0), -one.reward)
    )
    axes, pictures, winning = [one.axis for one in importances[:_CURVED_FEATURES]], dict[str, Any](), set()
    if axes:
        columns, decided, populated = model.winners(*axes)
        # If held-out rows show no gain, only the best single arm can win.
        decided &= (fit.arms[columns] == ranked[0]) | (found.gain.value > 0)
        winning = set(fit.arms[columns[decided]].tolist())
    # The colour-blind palette is small, so its colours go first to the arms that win somewhere.
    shown = sorted(ranked, key=lambda arm: arm not in winning)[: len(COLOURS)]
    colours = dict(zip(sorted(shown, key=ranked.index), COLOURS, strict=False))
    lines = {int(fit.columns[arm]): (log.arm_names[arm], colours[arm]) for arm in colours if arm in fit.arms}
    if axes:
        pictures["map"] = plots.plot_winners(fit.arms[columns], decided, populated, axes, colours)
        pictures["leaders"] = {log.arm_names[arm] for arm in fit.arms[columns[populated]]}
    curves = [(axis, log.centre + log.scale * model.curves(axis).clip(*log.payoff_range)) for axis in axes]
    values = [(name, one, plots.NEUTRAL) for name, one in tables.rules(words).items()]
    values += [(log.arm_names[arm], found.arms[log.arm_names[arm]], colours[arm]) for arm in colours]
    if not (choice_matters := found.has_gain or found.has_lift or len(winning) > 1):
        importances.sort(key=lambda importance: -importance.reward)
    return pictures | {
        "values": plots.plot_values(
            [(name, one.value, one.interval, c) for name, one, c in values], log.reward_name
        ),
        "curves": {
            axis.name: plots.plot_curve_groups(one, axis, lines, log.reward_name) for axis, one in curves
        },
        "choice_matters": choice_matters,
        "importances": importances[:_LISTED_FEATURES],
    }, colours


def _timeline(words: Wording, colours: dict[int, str]) -> dict[str, Figure]:
    """Each picture over time, by its title. There is none if the rows' order is not that of time."""
    found, log = words.found, words.log
    if (log.is_sorted and log.times is None) or len(periods := found.periods) < 2:
        return {}
    edges = np.array([*(period.start for period in periods), periods[-1].end])
    series: dict[str, list[Estimate]] = {f"Mean {log.reward_name}": [period.deployed for period in periods]}
    if not log.has_fixed_shares:
        series[f"Lift over {words.random}"] = [period.even_lift for period in periods]
    for name in filter(None, (found.control, found.best_arm if colours else None)):
        series[f"Lift over {name}"] = [period.lifts[name] for period in periods]
    figures: dict[str, Figure] = {}
    for title, estimates in series.items():
        ends = np.array([(estimate.value, *estimate.interval) for estimate in estimates])
        figures[title] = plots.plot_periods(edges, ends, log.is_dated, title, has_zero_line=bool(figures))
    shares = np.array([period.shares for period in periods])
    return figures | (
        {"Each arm's share": plots.plot_shares(edges, shares, log.is_dated, colours)} if colours else {}
    )
