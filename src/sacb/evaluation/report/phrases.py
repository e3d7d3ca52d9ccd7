"""Figures and phrases in one result's own units, which every sentence and table shares."""

import copy
import math

from sacb.evaluation.result import Result
from sacb.inference.intervals import Estimate

LEARNED, OWN_RULE, DEPLOYED = "learned rule", "your rule", "as logged"
# Among more arms than the first, only so many leading ones are listed.
_MANY_ARMS, LISTED_ARMS = 20, 10


class Phrases:
    """`random` names the baseline of `even_lift`, and `each` what one figure is for."""

    def __init__(self, found: Result) -> None:
        self.found, self.log = found, found.log
        log = self.log
        # A bandit's log of slates or of a catalogue says little of single arms, so they are not told of.
        self.compares_arms = log.is_experiment or not log.is_catalogue
        is_bandit = log.is_from_store or log.random_weights is not None
        self.logged = "the bandit" if is_bandit else "the logged policy"
        self.random = (
            f"random {'arms' if log.slots is None else 'slates'}" if log.is_catalogue else "an even split"
        )
        self.each = f"for each {f'“{log.unit_name}”' if log.per == 'unit' else log.per}"
        self.more, self.less = ("less", "more") if log.minimise else ("more", "less")
        self._width = found.deployed.interval[1] - found.deployed.interval[0]
        self._is_rate, self._per = 0 < self._width < 0.2 and abs(log.scale) == 1, log.per

    def by_unit(self, estimate: Estimate) -> "Phrases":
        """Phrases for a figure that is a unit's total, with the decimals that suit it."""
        other = copy.copy(self)
        other._width, other._per, other.each = (
            estimate.interval[1] - estimate.interval[0],
            "unit",
            "for each unit",
        )
        other._is_rate &= 0 < other._width < 0.2
        return other

    @property
    def limits(self) -> str:
        names = ", ".join(self.log.limits[:LISTED_ARMS]) + " and others" * (
            len(self.log.limits) > LISTED_ARMS
        )
        return (
            names and f"The bandit keeps to its limits ({names}), which a single arm or a rule here need not."
        )

    @property
    def harms(self) -> list[str]:
        return self.found.guardrails.worse(self.log.higher_is_better)

    def figure(self, number: float, sign: str = "") -> str:
        """A reward, with the decimals that show two digits of the width of the logged mean's interval."""
        if not 1e-8 < self._width < 1e12:
            return f"{number:{sign}.6g}"
        return f"{number:{sign}z,.{max(1 - math.floor(math.log10(self._width)), 0)}f}"

    def span(self, interval: tuple[float, float], sign: str = "") -> str:
        return " to ".join(self.figure(end, sign) for end in interval)

    def estimate(self, one: Estimate) -> str:
        return f"{self.figure(one.value)} {self.each} (95% interval {self.span(one.interval)})"

    def judged(self, difference: Estimate) -> str:
        low, high = self.found.improvement(difference).interval
        return "better" if low > 0 else "worse" if high < 0 else "the same" if low == high else "unclear"

    def always(self, name: str) -> str:
        return f"always giving “{name}”" + " where it was on offer" * (name in self.found.lifts_where_offered)

    def amount(self, difference: Estimate) -> str:
        """Such as "12 more “bought” in every 1,000 decisions (4.0% more)"."""
        word, percent = "more" if difference.value >= 0 else "less", getattr(difference, "percent", None)
        basis = f"in every 1,000 {self._per}s" if self._is_rate else self.each
        share = f" ({abs(percent.value):,.1f}% {word})" if percent else ""
        return f"{self._counted(abs(difference.value))} {word} “{self.log.reward_name}” {basis}{share}"

    def certainty(self, interval: tuple[float, float]) -> str:
        (low, high), words = interval, ["less" if end < 0 else "more" for end in interval]
        if words[0] == words[1] and low * high > 0:
            small, large = sorted((abs(low), abs(high)))
            span = f"{self._counted(small)} and {self._counted(large)}"
            return f"We are 95% sure that it is between {span} {words[0]}."
        start, end = (f"{self._counted(abs(one))} {word}" for one, word in zip(interval, words, strict=True))
        return f"The true amount could be anything from {start} to {end} (95% sure)."

    def wait(self, more: int | None, what: str) -> str:
        if not more:
            return ""
        amount = f"about {more:,} more" if more <= 100 * self.log.decisions else "over 100 times as many"
        return f"If the estimates hold, proving {what} is likely to take {amount} {self.log.per}s."

    @property
    def carry_over(self) -> str:
        log, caveat = self.log, "so these figures are for single decisions. Only a holdout can tell the rest."
        if self.found.holdout:
            caveat = "so go by the lift over the holdout. The other figures are for single decisions."
        if log.carried_over_by is not None:
            return f"Earlier arms affect the later rewards of the same “{log.carried_over_by}”, {caveat}"
        if log.may_hide_carry_over:
            doubt = "too few get another arm to show whether earlier ones affect later rewards"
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
    def closest_arm(self) -> str:
        """The arm over which the logged decisions have the least lift."""
        found = self.found
        return min(found.leading, key=lambda name: found.improvement(found.fair_lift(name)).value)

    @property
    def differs_from_even_split(self) -> bool:
        """In an even experiment, the lift over an even split is only the noise in the arms' shares."""
        counts = self.log.counts[self.log.estimable]
        is_uneven = (abs(counts - counts.mean()) > 4 * counts.mean() ** 0.5).any()
        return bool(is_uneven or not self.log.has_fixed_shares)

    def _counted(self, number: float) -> str:
        """Rates are easier to picture as counts."""
        if not self._is_rate:
            return self.figure(number)
        return f"{1000 * number:z,.{max(-2 - math.floor(math.log10(self._width)), 0)}f}"
