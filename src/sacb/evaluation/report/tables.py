"""An evaluation's tables as text, for the terminal and the page."""

from typing import NamedTuple

from sacb.evaluation.figures import Value
from sacb.evaluation.report.phrases import LEARNED, LISTED_ARMS, OWN_RULE, Phrases
from sacb.evaluation.report.verdict import Comparison, Verdict

_HEADERS = ["Difference", "Per cent", "95%, one look", "95%, any time", "The first is"]


class Table(NamedTuple):
    """The first `text_columns` hold words, and the others figures."""

    headers: list[str]
    lines: list[list[str]]
    text_columns: int = 1


def tables(say: Verdict) -> dict[str, Table]:
    """By name, the tables that this result has, in the order in which the terminal shows them."""
    found, made, control = say.found, {}, say.found.control
    if say.over_holdout:
        made["holdout"] = _comparisons([say.over_holdout], "For each unit")
    if found.metrics:
        made["metrics"] = _metrics(say)
    if rule := found.rule:
        rivals = {"what ran": rule.lift} | {
            f"always giving “{name}”": rule.lifts[name] for name in say.listed
        }
        made["rule"] = _comparisons([say.compare("Your rule", *rival) for rival in rivals.items()])
    lifts = [say.over_random] if say.differs_from_even_split or not say.is_trial else []
    made["lifts"] = _comparisons(lifts + [say.over_arms[name] for name in say.listed])
    if say.compares_arms:
        others = [name for name in say.listed[1:] if control and control not in (name, found.best_arm)]
        differences = [say.leads[name] for name in say.listed[1:]]
        differences += [say.compare(name, str(control), found.difference(name, control)) for name in others]
        made["differences"] = _comparisons(differences)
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


def audiences(say: Phrases) -> Table:
    """Who got what lately."""
    from sacb.evaluation.estimators import allocation  # This loads pandas.

    lines, notes = [], dict.fromkeys(say.log.retired, ", since retired")
    for one in allocation.find(say.log):
        arms = ", ".join(f"“{name}” ({share:.0%}{notes.get(name, '')})" for name, share in one.arms.items())
        for name, quartiles in one.quartiles.items():
            ends = dict.fromkeys(f"{end:,.{2 if abs(end) < 1 else 6}g}" for end in quartiles)
            arms += f". Usual {name}: {' to '.join(ends)}"
        lines.append([one.description, arms, f"{one.share:.0%}"])
    return Table(["Who", "Gets", "Share of traffic"], lines, text_columns=2)


def _comparisons(comparisons: list[Comparison], title: str = "") -> Table:
    lines = []
    for first, second, lift, _, outcome, say in comparisons:
        percent = lift.percent and f"{'-' if lift.value < 0 else '+'}{say.percent(lift)}"
        spans = [say.span(interval, "+") for interval in (lift.interval, lift.anytime_interval)]
        lines.append(
            [f"{first} against {second}", say.figure(lift.value, "+"), percent or "", *spans, outcome]
        )
    return Table([title, *_HEADERS], lines)


def _metrics(say: Verdict) -> Table:
    """Each metric has a scale of its own, and is judged by the interval that `status` goes by."""
    found, comparisons = say.found.guardrails, []
    for name, lift in found.lifts.items():
        one = say.compare(
            name, found.rival, lift, anytime=True, sign=1 if name in say.log.higher_is_better else -1
        )
        comparisons.append(one._replace(say=say.by_unit(lift)))
    return _comparisons(comparisons, f"Metric, for each {found.per}")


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
