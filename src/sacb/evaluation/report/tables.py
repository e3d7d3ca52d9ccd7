"""An evaluation's tables as text, for the terminal and the page."""

from typing import NamedTuple

from sacb.evaluation.figures import Value
from sacb.evaluation.report.phrases import LEARNED, LISTED_ARMS, OWN_RULE, Phrases
from sacb.inference.intervals import Lift

_HEADERS = ["", "Difference", "Per cent", "95%, one look", "95%, any time", "The first is"]


class Table(NamedTuple):
    """The first `text_columns` hold words, and the others figures."""

    headers: list[str]
    lines: list[list[str]]
    text_columns: int = 1


def tables(say: Phrases) -> dict[str, Table]:
    """By name, the tables that this result has, in the order in which the terminal shows them."""
    found, made, control = say.found, {}, say.found.control
    if holdout := found.holdout:
        made["holdout"] = _comparisons(
            say.by_unit(holdout), {("For each unit, the bandit", "its holdout"): holdout}
        )
    if found.metrics:
        made["metrics"] = _metrics(say)
    if rule := found.rule:
        rivals = {"what ran": rule.lift} | {f"always {name}": rule.lifts[name] for name in say.listed}
        made["rule"] = _comparisons(say, {("Your rule", name): lift for name, lift in rivals.items()})
    rivals = {say.random: found.even_lift} if say.differs_from_even_split else {}
    for name in say.listed:
        rivals[f"always {name}" + " where offered" * (name in found.lifts_where_offered)] = found.fair_lift(
            name
        )
    made["lifts"] = _comparisons(say, {("As logged", name): lift for name, lift in rivals.items()})
    if say.compares_arms:
        pairs = [(found.best_arm, name) for name in say.listed[1:]]
        pairs += [
            (name, control) for name in say.listed[1:] if control and control not in (name, found.best_arm)
        ]
        made["differences"] = _comparisons(say, {pair: found.difference(*pair) for pair in pairs})
        values = [*rules(say).items(), *((name, found.arms[name]) for name in say.listed)]
        lines = [
            [name, say.figure(one.value), say.span(one.interval), *_support(one)] for name, one in values
        ]
        made["values"] = Table(["", "Value", "95% interval", "Rows", "Effective", "Overlap"], lines)
        made |= {"segments": _segments(say)} if len(found.segments) > 1 else {}
    else:
        leaders = say.log.earnings[:LISTED_ARMS]
        lines = [
            [arm, f"{shown:,}", f"{total:,.6g}", say.figure(mean)] for arm, shown, total, mean in leaders
        ]
        made["items"] = Table(["Leading arm", "Shown", "In all", "Mean reward"], lines)
    lines = [[str(slot), say.figure(one.value), say.span(one.interval)] for slot, one in found.slots.items()]
    return made | ({"slots": Table(["Slot", "Mean reward", "95% interval"], lines)} if lines else {})


def rules(say: Phrases) -> dict[str, Value]:
    named = {OWN_RULE: say.found.rule, LEARNED: say.found.learned if say.found.features else None}
    return {name.capitalize(): value for name, value in named.items() if value}


def _comparisons(say: Phrases, pairs: dict[tuple[str, str], Lift]) -> Table:
    lines = []
    for pair, lift in pairs.items():
        percent = f"{lift.percent.value:+z,.1f}%" if lift.percent else ""
        spans = [say.span(interval, "+") for interval in (lift.interval, lift.anytime_interval)]
        lines.append([" against ".join(pair), say.figure(lift.value, "+"), percent, *spans, say.judged(lift)])
    return Table(_HEADERS, lines)


def _metrics(say: Phrases) -> Table:
    """Each metric has a scale of its own, and is judged by the interval that `status` goes by."""
    found, lines = say.found.guardrails, []
    for name, lift in found.lifts.items():
        low, high = lift.mapped(1.0 if name in say.log.higher_is_better else -1.0).anytime_interval
        line = _comparisons(say.by_unit(lift), {(name, found.rival): lift}).lines[0]
        lines.append([*line[:-1], "better" if low > 0 else "worse" if high < 0 else "unclear"])
    return Table([f"Metric, for each {found.per}", *_HEADERS[1:-1], "It is"], lines)


def _support(value: Value) -> list[str]:
    return [f"{value.rows:,}", f"{value.effective_rows:,.0f}", f"{value.overlap:.0%}"]


def _segments(say: Phrases) -> Table:
    lines = []
    for segment in say.found.segments:
        gain = "no change" if segment.arm == segment.baseline else "no held-out rows"
        if segment.gain:
            gain = f"{say.figure(segment.gain.value, '+')} ({say.span(segment.gain.interval, '+')})"
        lines.append([segment.description, segment.arm, f"{segment.share:.0%}", gain])
    return Table(["If", "Give", "Share", "Held-out gain"], lines, text_columns=2)
