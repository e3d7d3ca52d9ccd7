"""An evaluation's tables as text, for the terminal and the page."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sacb.evaluation.estimators.intervals import Lift
from sacb.evaluation.figures import Value
from sacb.evaluation.report.phrases import LEARNED, OWN_RULE, Phrases

# Among more arms than this, tables list only the leading ones.
_MANY_ARMS, _LISTED_ARMS = 20, 10


class Table(NamedTuple):
    """The first `text_columns` hold words, and the others figures."""

    headers: list[str]
    lines: list[list[str]]
    text_columns: int = 1


def tables(say: Phrases) -> dict[str, Table]:
    """By name, the tables that this result has, in the order in which they are shown."""
    found, made = say.found, {}
    listed = listed_arms(say) if say.compares_arms else [found.control] if found.control else []
    if found.rule:
        rivals = {"what ran": found.rule.lift} | {f"always {name}": found.rule.lifts[name] for name in listed}
        made["rule"] = _lifts(say, "Your rule", rivals)
    rivals = {say.random: found.even_lift} if say.differs_from_even_split else {}
    for name in listed:
        marks = ["control"] * (name == found.control) + ["where offered"] * (
            name in found.lifts_where_offered
        )
        rivals[f"always {name}" + f" ({', '.join(marks)})" * bool(marks)] = found.fair_lift(name)
    made["lifts"] = _lifts(say, "As logged", rivals)
    if say.compares_arms:
        made |= {"differences": _differences(say, listed), "values": _values(say)}
        made |= {"segments": _segments(say)} if len(found.segments) > 1 else {}
    else:
        made["items"] = _items(say)
    if found.slots:
        lines = [
            [str(slot), say.figure(one.value), say.span(one.interval)] for slot, one in found.slots.items()
        ]
        made["slots"] = Table(["Slot", "Mean reward", "95% interval"], lines)
    return made


def listed_arms(say: Phrases) -> list[str]:
    count = _MANY_ARMS if len(say.found.arms) <= _MANY_ARMS else _LISTED_ARMS
    return [name for at, name in enumerate(say.found.leading) if at < count or name == say.found.control]


def rules(say: Phrases) -> dict[str, Value]:
    named = {OWN_RULE: say.found.rule, LEARNED: say.found.learned if say.log.features.names else None}
    return {name.capitalize(): value for name, value in named.items() if value}


def _lifts(say: Phrases, subject: str, rivals: Mapping[str, Lift]) -> Table:
    lines = [
        [
            f"{subject} against {name}",
            say.figure(lift.value, "+"),
            say.percent(lift),
            say.span(lift.interval, "+"),
            say.span(lift.anytime_interval, "+"),
            say.judged(lift),
        ]
        for name, lift in rivals.items()
    ]
    return Table(["", "Lift", "Per cent", "95%, one look", "95%, any time", "The first is"], lines)


def _differences(say: Phrases, listed: list[str]) -> Table:
    found = say.found
    pairs = {(found.best_arm, name): found.leads[name] for name in listed[1:]}
    if found.control not in (None, found.best_arm):
        pairs |= {
            (name, str(found.control)): found.difference(name, found.control)
            for name in listed[1:]
            if name != found.control
        }
    lines = [
        [
            " against ".join(pair),
            say.figure(one.value, "+"),
            say.percent(one),
            say.span(one.interval, "+"),
            say.judged(one),
        ]
        for pair, one in pairs.items()
    ]
    return Table(["", "Difference", "Per cent", "95% interval", "The first is"], lines)


def _values(say: Phrases) -> Table:
    named = [*rules(say).items(), *((name, say.found.arms[name]) for name in listed_arms(say))]
    lines = [
        [
            name,
            say.figure(one.value),
            say.span(one.interval),
            f"{one.rows:,}",
            f"{one.effective_rows:,.0f}",
            f"{one.overlap:.0%}",
        ]
        for name, one in named
    ]
    return Table(["", "Value", "95% interval", "Rows", "Effective", "Overlap"], lines)


def _segments(say: Phrases) -> Table:
    lines = []
    for segment in say.found.segments:
        gain = "no change" if segment.arm == segment.baseline else "no held-out rows"
        if segment.gain:
            gain = f"{say.figure(segment.gain.value, '+')} ({say.span(segment.gain.interval, '+')})"
        lines.append([segment.description, segment.arm, f"{segment.share:.0%}", gain])
    return Table(["If", "Give", "Share", "Held-out gain"], lines, text_columns=2)


def _items(say: Phrases) -> Table:
    def short(number: float) -> str:
        return (
            np.format_float_positional(number, 3, fractional=False, trim="-")
            if abs(number) < 100
            else f"{number:,.0f}"
        )

    leaders = say.found.earnings[:_LISTED_ARMS]
    lines = [[arm, f"{shown:,}", short(total), short(mean)] for arm, shown, total, mean in leaders]
    return Table(["Leading arm", "Shown", "In all", "Mean reward"], lines)
