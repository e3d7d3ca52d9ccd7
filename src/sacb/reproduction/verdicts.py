"""How a claim is judged: by its intervals, and by controls that must fail the same conditions."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from sacb.reproduction.intervals import Interval


class Verdict(StrEnum):
    HOLDS = "holds"
    FAILS = "fails"
    INCONCLUSIVE = "inconclusive"


class Condition(NamedTuple):
    """A measured quantity, and the range in which a claim needs it to lie."""

    quantity: str
    interval: Interval
    least: float = -math.inf
    most: float = math.inf

    @property
    def verdict(self) -> Verdict:
        if self.least <= self.interval.low and self.interval.high <= self.most:
            return Verdict.HOLDS
        if self.interval.high < self.least or self.interval.low > self.most:
            return Verdict.FAILS
        return Verdict.INCONCLUSIVE

    def __str__(self) -> str:
        return f"{self.quantity}: {self.interval}."


class Control(NamedTuple):
    """Something of which a claim is untrue, and what the claim's conditions made of it."""

    name: str
    measured: str
    verdict: Verdict


@dataclass(frozen=True)
class Check:
    """A row of the page. Only the kind "claim" is counted, and a "question" has no verdict."""

    kind: Literal["claim", "calculation", "question"]
    claim: str
    measured: str
    verdict: Verdict | None = None
    controls: tuple[Control, ...] = ()

    @property
    def holds(self) -> bool | None:
        return None if self.verdict is None else self.verdict is Verdict.HOLDS

    @property
    def label(self) -> str:
        if self.verdict is None:
            return "No claim"
        if self.kind == "calculation":
            return f"{'Agrees' if self.holds else 'Disagrees'}, not counted"
        return self.verdict.capitalize()

    def record(self) -> dict[str, Any]:
        controls = [control._asdict() for control in self.controls]
        return vars(self) | {"holds": self.holds, "controls": controls}


def judge(
    claim: str,
    conditions_for: Callable[[str], list[Condition]],
    subject: str,
    controls: Sequence[str],
    remark: str = "",
) -> Check:
    """Put the subject and each control through the same conditions.

    The claim holds only if every control fails, since otherwise the conditions cannot tell right from wrong.
    """
    measured, verdict = _outcome(conditions_for(subject))
    judged = tuple(Control(name, *_outcome(conditions_for(name))) for name in controls)
    if verdict is Verdict.HOLDS and {control.verdict for control in judged} != {Verdict.FAILS}:
        verdict = Verdict.INCONCLUSIVE
        measured += " That meets the claim, but a control does not fail."
    return Check("claim", claim, f"{measured} {remark}".strip(), verdict, judged)


def calculation(claim: str, result: str, agrees: bool) -> Check:
    return Check("calculation", claim, result, Verdict.HOLDS if agrees else Verdict.FAILS)


def question(asked: str, answer: str) -> Check:
    return Check("question", asked, answer)


def tally(checks: Iterable[Check]) -> str:
    counts = Counter(check.verdict for check in checks if check.kind == "claim")
    held, failed, undecided = (counts[verdict] for verdict in Verdict)
    return f"{held} held, {failed} failed, {undecided} inconclusive"


def _outcome(conditions: list[Condition]) -> tuple[str, Verdict]:
    """All the conditions must hold, and one that fails is enough to fail."""
    verdicts = {condition.verdict for condition in conditions}
    worst = next(each for each in (Verdict.FAILS, Verdict.INCONCLUSIVE, Verdict.HOLDS) if each in verdicts)
    return " ".join(map(str, conditions)), worst
