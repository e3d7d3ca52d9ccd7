"""An evaluation in words and in tables of text, for the terminal and the page."""

import math
from typing import NamedTuple

from sacb.evaluation.intervals import Estimate
from sacb.evaluation.lifts import Lift
from sacb.evaluation.result import EVEN, LEARNED, Result

# Among more arms than this, tables list only the leading ones, and no single arm is likely to be proved best.
_MANY_ARMS, _LISTED_ARMS = 20, 10


class Answer(NamedTuple):
    """The first screen of the page, for someone who is no statistician."""

    decision: str
    amount: str
    certainty: str


def formatted(number: float, width: float, sign: str = "") -> str:
    """With the decimals that show two digits of an interval's `width`."""
    if not 1e-8 < width < 1e12:
        return f"{number:{sign}.6g}"
    return f"{number:{sign}z,.{max(1 - math.floor(math.log10(width)), 0)}f}"


class Wording:
    def __init__(self, found: Result) -> None:
        self._found, self._log = found, found.log
        widths = [
            arm.interval[1] - arm.interval[0] for arm in (*found.arms.values(), found.learned, found.deployed)
        ]
        self._width = min(filter(None, widths), default=0.0)
        self._best = f"“{found.best_arm}”"
        self._more, self._less = ("less", "more") if found.log.minimise else ("more", "less")
        self._logged = "the bandit" if found.log.is_from_store else "the logged policy"

    def figure(self, number: float, sign: str = "") -> str:
        """Format a reward. The narrowest interval sets the decimals, so that columns line up."""
        return formatted(number, self._width, sign)

    def span(self, interval: tuple[float, float], sign: str = "") -> str:
        return " to ".join(self.figure(end, sign) for end in interval)

    def judged(self, difference: Estimate) -> str:
        low, high = self._found.improvement(difference).interval
        return "better" if low > 0 else "worse" if high < 0 else "the same" if low == high else "unclear"

    @property
    def direction(self) -> str:
        net = ", net of costs," if any(self._log.costs) else ""
        return f"{'Lower' if self._log.minimise else 'Higher'} “{self._log.reward_name}”{net} is better."

    @property
    def verdict(self) -> str:
        if self._log.has_stated_probabilities:
            return " ".join([self.on_deployed, self.on_personalising, self.on_arms, self.direction])
        return " ".join([self.on_personalising, self.on_arms, self.direction])

    @property
    def on_deployed(self) -> str:
        found = self._found
        rivals = {EVEN: found.even_lift} if self._differs_from_even_split else {}
        if found.control not in (None, self._closest_arm):
            rivals[self._always(str(found.control)) + ", the control"] = found.fair_lifts[str(found.control)]
        rivals[self._always(self._closest_arm) + ", the best single arm"] = found.fair_lifts[
            self._closest_arm
        ]
        sentences = [
            f"The logged decisions earned {self.figure(found.deployed.value)} each "
            f"(95% interval {self.span(found.deployed.interval)})."
        ]
        for name, lift in rivals.items():
            relation = self._relation(found.improvement(lift))
            percent = f"{self.percent(lift)}; " if lift.percent else ""
            sentences.append(
                f"That is {relation} {name}: {self.figure(lift.value, '+')} "
                f"({percent}{self.span(lift.interval, '+')})."
            )
        if found.more_decisions["lift"] and not self._log.is_experiment:
            sentences.append(self._wait("lift", "a lift over every arm"))
        return " ".join(sentences)

    @property
    def on_personalising(self) -> str:
        found, gain = self._found, self._found.gain
        if found.has_gain:
            return (
                f"Personalising helps: choosing the arm from the features gains {self.figure(gain.value)} a "
                f"decision (95% interval {self.span(gain.interval)}) over always playing {self._best}, the "
                f"best single arm, which earns {self.figure(found.arms[found.best_arm].value)}."
            )
        if found.has_lift and found.features and gain.interval[1] > 0:
            return (
                f"A new rule, learned from this log alone, is not yet shown to beat every arm: its gain lies "
                f"from {self.span(gain.interval, '+')}."
            )
        if not found.features:
            reason = "the log has no features to choose by"
        elif self._log.is_constant:
            reason = "every reward is the same"
        elif gain.interval == (0, 0):
            reason = f"the learned rule gives everyone {self._best}, the best single arm"
        elif gain.interval[1] < 0:
            reason = (
                f"the learned rule is worse than always playing {self._best}, by "
                f"{self.span(gain.mapped(-1).interval)} a decision (95% interval)"
            )
        else:
            reason = (
                f"the learned rule's gain over the best single arm, which appears to be {self._best}, lies "
                f"anywhere from {self.span(gain.interval, '+')} a decision (95% interval)"
            )
        return f"There is no evidence of a gain from personalising: {reason}."

    @property
    def on_arms(self) -> str:
        found = self._found
        name, lead = self._closest_rival
        amount = f"{self.figure(lead.value)} a decision (95% interval {self.span(lead.interval)})"
        if found.has_best_arm:
            others = " and every other arm" if len(found.arms) > 2 else ""
            return f"The best single arm is {self._best}: it beats “{name}” by {amount}{others}."
        return f"No single arm is shown to be best: {self._best} leads “{name}” by {amount}."

    @property
    def answer(self) -> Answer:
        found = self._found
        lift = found.fair_lifts[self._closest_arm]
        benefit, always = found.improvement(lift), self._always(self._closest_arm)
        amount = self._amount(benefit, lift.percent)
        lifted = f"{self._logged.capitalize()} brought {amount} than {always}, the best single arm."
        if found.has_lift:
            is_final = all(
                found.improvement(one).anytime_interval[0] > 0 for one in found.fair_lifts.values()
            )
            looks = (
                "The lift also passes the stricter test for those who look every day."
                if is_final
                else "That is for one look: the stricter test for those who look every day needs more data."
            )
            decision = f"Keep {self._logged}: it beats every single arm."
            return Answer(decision, lifted, f"{self._sure(benefit)} {looks}")
        if found.has_gain:
            amount = self._amount(found.gain, self._percent_of(found.gain, found.best_arm))
            return Answer(
                "Personalise: give different people different arms.",
                f"That would bring {amount} than always giving {self._best}, the best single arm.",
                self._sure(found.gain),
            )
        even = found.improvement(found.even_lift)
        if (
            len(found.arms) > _MANY_ARMS
            and even.anytime_interval[0] > 0
            and not (found.has_best_arm or self._log.is_experiment)
        ):
            return Answer(
                f"{self._logged.capitalize()} does better than arms drawn at random.",
                f"It brought {self._amount(even, found.even_lift.percent)} than {EVEN}.",
                f"{self._sure(even)} It is not yet shown to beat each of the {len(found.arms)} arms.",
            )
        if benefit.value > 0 and not self._log.is_experiment:
            return Answer(
                f"Too early to tell: {self._logged} is ahead, but that may be luck.",
                lifted,
                f"{self._unsure(benefit)} {self._wait('lift', 'it')}",
            )
        name, lead = self._closest_rival
        amount = self._amount(lead, self._percent_of(lead, name))
        if found.has_best_arm:
            further = " Personalising has not been shown to add to that." if found.features else ""
            if not self._log.is_experiment and benefit.interval[1] < 0:
                further += f" {self._logged.capitalize()} did worse than {always}."
            return Answer(
                f"Bring back {self._best}, which is retired: it did best."
                if found.best_arm in self._log.retired
                else f"Give everyone {self._best}.",
                f"It brings {amount} than “{name}”, its closest rival.",
                self._sure(lead) + further,
            )
        return Answer(
            "No winner yet: no arm is shown to beat all the others.",
            f"So far {self._best} brings {amount} than “{name}”.",
            f"{self._unsure(lead)} {self._wait('best_arm', 'that lead')}".strip(),
        )

    def percent(self, lift: Lift) -> str:
        return f"{lift.percent.value:+z,.1f}%" if lift.percent else ""

    def value_lines(self) -> list[list[str]]:
        """The cells of a table: name, value, interval, rows, effective rows and overlap."""
        found = self._found
        named = [(LEARNED.capitalize(), found.learned), *((name, found.arms[name]) for name in self._listed)]
        return [
            [
                name,
                self.figure(value.value),
                self.span(value.interval),
                f"{value.rows:,}",
                f"{value.effective_rows:,.0f}",
                f"{value.overlap:.0%}",
            ]
            for name, value in named
        ]

    def lift_lines(self) -> list[list[str]]:
        """Rival, lift, per cent, interval, anytime interval, and whether the logged decisions are better."""
        return [
            [
                name,
                self.figure(lift.value, "+"),
                self.percent(lift),
                self.span(lift.interval, "+"),
                self.span(lift.anytime_interval, "+"),
                self.judged(lift),
            ]
            for name, lift in self.named_lifts()
        ]

    def named_lifts(self) -> list[tuple[str, Lift]]:
        found = self._found
        named = [("Even split", found.even_lift)] if self._differs_from_even_split else []
        for name in self._listed:
            marks = ["control"] * (name == found.control) + ["where offered"] * (
                name in found.lifts_where_offered
            )
            named.append((f"{name} ({', '.join(marks)})" if marks else name, found.fair_lifts[name]))
        return named

    def difference_lines(self) -> list[list[str]]:
        """The two arms, their difference, its interval, and whether the first is better."""
        found = self._found
        pairs = {(found.best_arm, name): lead for name, lead in found.leads.items() if name in self._listed}
        for name in self._listed[1:] if found.control not in (None, found.best_arm) else ():
            if name != found.control:
                pairs[name, str(found.control)] = found.difference(name, found.control)
        return [
            [
                f"{first} against {second}",
                self.figure(one.value, "+"),
                self.span(one.interval, "+"),
                self.judged(one),
            ]
            for (first, second), one in pairs.items()
        ]

    def segment_lines(self) -> list[list[str]]:
        """Who, their arm, their share, and the gain on held-out rows."""
        return [
            [
                segment.description,
                segment.arm,
                f"{segment.share:.0%}",
                f"{self.figure(segment.gain.value, '+')} ({self.span(segment.gain.interval, '+')})"
                if segment.gain
                else "no change"
                if segment.arm == segment.baseline
                else "no held-out rows",
            ]
            for segment in self._found.segments
        ]

    def findings(self) -> list[str]:
        """Sentences on the replays, on what a proof would take, and on what has no estimate."""
        found = self._found
        sentences = [
            f"Learning from nothing, {name} would have earned {self.figure(replay.value)} "
            f"({self.span(replay.interval)}) a decision over its first {replay.decisions:,} decisions: "
            f"{self._relation(replay.gain)} the best single arm ({self.span(replay.gain.interval, '+')})."
            for name, replay in found.replays.items()
        ]
        if found.features and found.more_decisions["gain"] and not found.has_lift:
            sentences.append(self._wait("gain", "the learned rule's gain"))
        if len(self._listed) < len(found.arms):
            sentences.append(
                f"The tables list {len(self._listed)} of {len(found.arms)} arms. The CSV of values has all."
            )
        return sentences + [
            f"“{name}” cannot be estimated: {why}." for name, why in found.unestimated.items()
        ]

    @property
    def _listed(self) -> list[str]:
        ranking = self._found.ranking
        if len(ranking) <= _MANY_ARMS:
            return ranking
        return [
            name for place, name in enumerate(ranking) if place < _LISTED_ARMS or name == self._found.control
        ]

    @property
    def _differs_from_even_split(self) -> bool:
        """In an even experiment, the lift over an even split is only the noise in the arms' shares."""
        counts = self._log.counts[self._log.estimable]
        return not self._log.has_fixed_shares or bool(
            (abs(counts - counts.mean()) > 4 * counts.mean() ** 0.5).any()
        )

    @property
    def _closest_arm(self) -> str:
        lifts = self._found.fair_lifts
        return min(lifts, key=lambda name: self._found.improvement(lifts[name]).value)

    @property
    def _closest_rival(self) -> tuple[str, Estimate]:
        """The arm that the best one is least sure to beat, and the best one's advantage over it."""
        leads = {name: self._found.improvement(lead) for name, lead in self._found.leads.items()}
        return min(leads.items(), key=lambda item: item[1].interval[0])

    def _relation(self, benefit: Estimate) -> str:
        low, high = benefit.interval
        if low == high == 0:
            return "the same as"
        return "better than" if low > 0 else "worse than" if high < 0 else "not clearly different from"

    def _always(self, name: str) -> str:
        return f"always giving “{name}”" + " where it was on offer" * (
            name in self._found.lifts_where_offered
        )

    def _percent_of(self, benefit: Estimate, name: str) -> Estimate | None:
        base = self._found.arms[name]
        return benefit.mapped(100 / base.value) if base.interval[0] > 0 else None

    def _amount(self, benefit: Estimate, percent: Estimate | None) -> str:
        share = f" ({abs(percent.value):,.1f}% {self._more})" if percent else ""
        return (
            f"{self._per_thousand(benefit.value)} {self._more} “{self._log.reward_name}” {self._basis}{share}"
        )

    @property
    def _is_rate(self) -> bool:
        return self._width < 0.2 and abs(self._log.scale) == 1

    @property
    def _basis(self) -> str:
        return "in every 1,000 decisions" if self._is_rate else "a decision"

    def _per_thousand(self, number: float) -> str:
        """Rates are easier to picture as counts."""
        if not self._is_rate or not self._width:
            return self.figure(number)
        return f"{1000 * number:z,.{max(-2 - math.floor(math.log10(self._width)), 0)}f}"

    def _sure(self, benefit: Estimate) -> str:
        low, high = map(self._per_thousand, benefit.interval)
        return f"We are 95% sure that the true amount is between {low} and {high}."

    def _unsure(self, benefit: Estimate) -> str:
        low, high = benefit.interval
        start = f"{self._per_thousand(abs(low))} {self._less if low < 0 else self._more}"
        end = f"{self._per_thousand(high)} {self._more}"
        return f"The true amount could be anything from {start} to {end} (95% sure)."

    def _wait(self, proof: str, what: str) -> str:
        more = self._found.more_decisions[proof]
        if not more:
            return ""
        if more > 100 * self._log.decisions:
            return f"If the estimates hold, proving {what} would take over 100 times the decisions so far."
        return f"If the estimates hold, about {more:,} more decisions are likely to prove {what}."
