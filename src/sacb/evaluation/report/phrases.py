"""Figures and phrases in one result's own units, which every sentence and table shares."""

import copy
import math

import numpy as np

from sacb.evaluation.report.health import duration
from sacb.evaluation.result import Result
from sacb.inference.intervals import Estimate

LEARNED, OWN_RULE, DEPLOYED = "learned rule", "your rule", "as logged"
# Tables list up to _MANY_ARMS arms. Of more, they list only the leading LISTED_ARMS.
_MANY_ARMS, LISTED_ARMS = 20, 10


class Phrases:
    """Puts one result's figures into words.

    Attributes:
        logged: What to call the policy that ran.
        random: What to call the baseline of `even_lift`.
        each: What a figure is for, such as "for each decision". The log has `count` of those.
    """

    def __init__(self, found: Result) -> None:
        self.found, self.log = found, found.log
        log = self.log
        # A bandit's log of slates or of a catalogue says little of single arms, so those are not reported.
        self.compares_arms = log.is_experiment or not log.is_catalogue
        self.logged = "the bandit" if log.is_bandit else "the logged policy"
        self.random = (
            f"random {'arms' if log.slots is None else 'slates'}" if log.is_catalogue else "an even split"
        )
        self.each = f"for each {f'“{log.unit_name}”' if log.per == 'unit' else log.per}"
        self.count = log.decisions
        self._width = found.deployed.interval[1] - found.deployed.interval[0]
        self._is_rate, self._per = 0 < self._width < 0.2 and abs(log.scale) == 1, log.per

    def by_unit(self, estimate: Estimate) -> "Phrases":
        """Phrases for a figure that is a unit's total, with the decimals that suit it."""
        other = copy.copy(self)
        other._width = estimate.interval[1] - estimate.interval[0]
        other._per, other.each = "unit", "for each unit"
        if (rows := self.log.holdout_rows) is not None:
            other.count = rows["holdout_hash"][
                rows["holdout_share"].notna() & (rows["holdout"] == 0)
            ].nunique()
        other._is_rate &= 0 < other._width < 0.2
        return other

    @property
    def limits(self) -> str:
        caveat = "The bandit keeps to its limits, which a single arm or a rule here need not."
        return caveat if self.log.limited_arms else ""

    @property
    def harms(self) -> list[str]:
        return self.found.guardrails.worse(self.log.higher_is_better)

    def figure(self, number: float, sign: str = "") -> str:
        """A reward, with the decimals that show two digits of the width of the logged mean's interval."""
        return _rounded(number, self._width, sign)

    def span(self, interval: tuple[float, float], sign: str = "") -> str:
        return " to ".join(self.figure(end, sign) for end in interval)

    def estimate(self, one: Estimate) -> str:
        return f"{self.figure(one.value)} {self.each} (95% interval {self.span(one.interval)})"

    def always(self, name: str) -> str:
        return f"always giving “{name}”" + " where it was on offer" * (name in self.found.lifts_where_offered)

    def percent(self, difference: Estimate) -> str:
        percent = getattr(difference, "percent", None)
        return f"{_rounded(abs(percent.value), 1.0)}%" if percent else ""

    def amount(self, difference: Estimate) -> str:
        """Such as "12 more “bought” in every 1,000 decisions (4.0% more)"."""
        word, percent = _direction(difference.value), self.percent(difference)
        basis = f"in every 1,000 {self._per}s" if self._is_rate else self.each
        share = f" ({percent} {word})" if percent else ""
        return f"{self._counted(difference.value)} {word} “{self.log.reward_name}” {basis}{share}"

    def total(self, difference: float) -> str:
        size = f"{self._counted(difference, in_all=True)} {_direction(difference)}"
        return f"{size} in all, over {self.count:,} {self._per}s"

    def certainty(self, interval: tuple[float, float], in_all: bool = False) -> str:
        (low, high), what = interval, "total" if in_all else "amount"
        if low * high > 0:
            span = " and ".join(self._counted(end, in_all) for end in sorted(interval, key=abs))
            return f"We are 95% sure that the {what} is between {span} {_direction(low)}."
        start, end = (f"{self._counted(one, in_all)} {_direction(one)}" for one in interval)
        return f"The true {what} could be anything from {start} to {end} (95% sure)."

    def wait(self, more: int | None, what: str) -> str:
        if not more:
            return ""
        log, start = self.log, f"If the estimates hold, proving {what} is likely to take"
        if more > 100 * log.decisions:
            return f"{start} over 100 times as many {log.per}s."
        days = np.nanmax(log.times) - np.nanmin(log.times) if log.times is not None and log.is_dated else 0
        pace = f", or {duration(86_400 * days * more / log.decisions)} at the pace so far" if days else ""
        return f"{start} about {more:,} more {log.per}s{pace}."

    @property
    def carry_over(self) -> str:
        log, caveat = self.log, "so these figures are for single decisions. Only a holdout can tell the rest."
        if self.found.holdout:
            caveat = "so go by the lift over the holdout. The other figures are for single decisions."
        if log.carried_over_by is not None:
            return f"Earlier arms affect the later rewards of the same “{log.carried_over_by}”, {caveat}"
        if log.may_hide_carry_over:
            doubt = "the choices vary too little to show whether earlier ones affect later rewards"
            return f"The same “{log.unit_name}” often returns, and {doubt}, {caveat}"
        return ""

    @property
    def listed(self) -> list[str]:
        """The arms that tables list."""
        found = self.found
        if not self.compares_arms:
            return [found.control] if found.control else []
        count = _MANY_ARMS if len(found.arms) <= _MANY_ARMS else LISTED_ARMS
        return [name for at, name in enumerate(found.leading) if at < count or name == found.control]

    @property
    def differs_from_even_split(self) -> bool:
        """In an even experiment, the lift over an even split is only the noise in the arms' shares."""
        counts = self.log.counts[self.log.estimable]
        is_uneven = (abs(counts - counts.mean()) > 4 * counts.mean() ** 0.5).any()
        return bool(is_uneven or not self.log.has_fixed_shares)

    def _counted(self, number: float, in_all: bool = False) -> str:
        """A difference's size. Rates are easier to picture as counts."""
        scale = self.count if in_all else 1000 if self._is_rate else 1
        return _rounded(scale * abs(number), scale * self._width)


def _direction(difference: float) -> str:
    return "less" if difference < 0 else "more"


def _rounded(number: float, width: float, sign: str = "") -> str:
    """With the decimals that show two digits of `width`, or more if the number would otherwise read as 0."""
    if not 1e-8 < width < 1e12:
        return f"{number:{sign}.6g}"
    smallest = min(width / 10, abs(number)) if abs(number) > 1e-6 * width else width / 10
    return f"{number:{sign}z,.{max(-math.floor(math.log10(smallest)), 0)}f}"
