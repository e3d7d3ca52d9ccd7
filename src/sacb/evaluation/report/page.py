"""The front page: whether it is healthy, what it has earned, what it is doing, and then the details."""

from datetime import UTC, datetime
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sacb.arrays import Floats
from sacb.errors import InputError
from sacb.evaluation.figures import TooFewRows
from sacb.evaluation.logs.log import MIN_ARM_ROWS, Log
from sacb.evaluation.report import health, tables
from sacb.evaluation.report.verdict import Claim
from sacb.evaluation.report.wording import Wording
from sacb.evaluation.result import Result
from sacb.files import StrPath, replacing
from sacb.inference.intervals import Estimate, Z
from sacb.live import is_store
from sacb.live.setup import reward_window
from sacb.plots import evaluation as plots
from sacb.plots.fitted_model import FittedModel
from sacb.plots.page import render
from sacb.plots.style import COLOURS

_CURVED_FEATURES, _CURVED_ATTRIBUTES, _LISTED_ROWS, _SAMPLED_ROWS = 2, 4, 12, 20_000


def write_report(found: Result | TooFewRows, path: StrPath) -> None:
    if is_store(path):
        raise InputError("the page would replace a store: choose a name ending in .html")
    page = front_page(found, [])
    with replacing(path) as file:
        file.write(page.encode())


def front_page(found: Result | TooFewRows, stalls: list[str]) -> str:
    """`stalls` are a server's warnings about its own learning."""
    log = found.log
    shown: dict[str, Any] = {
        "log": log,
        "made": datetime.now(UTC),
        "health": log.status and health.of_store(log, log.status, stalls),
    }
    if isinstance(found, TooFewRows):
        claims = {"What has it earned?": _too_early(log)}
        return render("front.html", claims=claims, counts=log.commonest[:_LISTED_ROWS], **shown)
    words = Wording(found)
    arms, colours = _arm_pictures(words) if words.compares_arms else (None, _colours(log, []))
    shown |= {
        "claims": words.claims,
        "audiences": None if words.is_trial else tables.audiences(words),
        "tables": tables.tables(words),
        "arms": arms,
        "attributes": {
            one.attribute: plots.plot_attribute(*one, log.reward_name)
            for one in found.curves[:_CURVED_ATTRIBUTES]
        },
        "colours": {log.arm_names[arm]: colour for arm, colour in colours.items()},
    }
    shown["shares"], shown["timeline"] = _over_time(words, colours)
    return render("evaluation.html", found=found, words=words, neutral=plots.NEUTRAL, **shown)


def _too_early(log: Log) -> Claim:
    need = f"The first figures come once two arms have {MIN_ARM_ROWS} settled rewards each."
    settings = log.status["settings"] if log.status else {}
    if not log.status or not (window := reward_window(settings["wait"], settings["sticky"])):
        return Claim("Too early to tell.", need)
    start = "" if log.status["rewarded"] else "No reward has been reported yet. "
    return Claim("Too early to tell.", start + need, f"A reward may take {health.duration(window)}.")


def _colours(log: Log, first: list[int]) -> dict[int, str]:
    """The colour-blind palette is small, so it goes to these arms and then to those that were given most.

    If there are colours for all, each arm keeps its own from one look to the next.
    """
    arms = dict.fromkeys([*first, *(int(arm) for arm in np.argsort(-log.shares) if log.shares[arm])])
    palette = [COLOURS[arm] for arm in arms] if len(log.arm_names) <= len(COLOURS) else COLOURS
    return dict(zip(arms, palette, strict=False))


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
        model.importances(), key=lambda one: (-one.choice * found.should_personalise, -one.reward)
    )
    axes, pictures, winning = [one.axis for one in importances[:_CURVED_FEATURES]], dict[str, Any](), set()
    if axes:
        columns, decided, populated = model.winners(*axes)
        # The map is a model's fit, so it may show no other winner than held-out rows allow.
        decided &= (fit.arms[columns] == ranked[0]) | found.should_personalise
        winning = set(fit.arms[columns[decided]].tolist())
    leaders = ranked if log.is_experiment else ranked[:1]
    colours = _colours(log, [ranked[0], *(arm for arm in ranked if arm in winning), *leaders])
    lines = {int(fit.columns[arm]): (log.arm_names[arm], colours[arm]) for arm in colours if arm in fit.arms}
    if axes:
        pictures["map"] = plots.plot_winners(fit.arms[columns], decided, populated, axes, colours)
        pictures["leaders"] = {log.arm_names[arm] for arm in fit.arms[columns[populated]]}
    curves = [(axis, log.centre + log.scale * model.curves(axis).clip(*log.payoff_range)) for axis in axes]
    values = [(name, one, plots.NEUTRAL) for name, one in tables.rules(words).items()]
    values += [
        (log.arm_names[arm], found.arms[log.arm_names[arm]], colours[arm]) for arm in ranked if arm in colours
    ]
    return pictures | {
        "values": plots.plot_values(
            [(name, one.value, one.interval, c) for name, one, c in values], log.reward_name
        ),
        "curves": {
            axis.name: plots.plot_curve_groups(one, axis, lines, log.reward_name) for axis, one in curves
        },
        "choice_matters": found.should_personalise,
        "importances": importances[:_LISTED_ROWS],
    }, colours


def _over_time(words: Wording, colours: dict[int, str]) -> tuple[Figure | None, dict[str, Figure]]:
    """The arms' shares, and each other picture by its title. They need rows in order of time."""
    found, log = words.found, words.log
    if (log.is_sorted and log.times is None) or len(periods := found.periods) < 2:
        return None, {}
    edges = np.array([*(period.start for period in periods), periods[-1].end])
    series: dict[str, list[Estimate]] = {f"Mean {log.reward_name}": [period.deployed for period in periods]}
    if not log.has_fixed_shares:
        series[f"Lift over {words.random}"] = [period.even_lift for period in periods]
    for name in filter(None, (found.control, found.best_arm if words.compares_arms else None)):
        if name not in found.lifts_where_offered:
            series[f"Lift over {name}"] = [period.lifts[name] for period in periods]
    figures: dict[str, Figure] = {}
    for title, estimates in series.items():
        ends = np.array([(estimate.value, *estimate.interval) for estimate in estimates])
        figures[title] = plots.plot_periods(edges, ends, log.is_dated, title, has_zero_line=bool(figures))
    shares = np.array([period.shares for period in periods])
    return plots.plot_shares(edges, shares, log.is_dated, colours), figures
