"""What a log proves. Each comparison is judged once, and every sentence, table and chart goes by that."""

from functools import cached_property
from typing import NamedTuple

from sacb.evaluation.report.phrases import Phrases
from sacb.inference.intervals import Lift

BETTER, WORSE, UNCLEAR, SAME = "better", "worse", "unclear", "the same"
# While no lift is in sight, the time to a proof is told for a lift of this share.
_WORTHWHILE_LIFT = 0.1


class Comparison(NamedTuple):
    """The `outcome` is the first's, and goes by `interval`, which is one of the lift's two."""

    first: str
    second: str
    lift: Lift
    interval: tuple[float, float]
    outcome: str
    say: Phrases


class Claim(NamedTuple):
    """An answer for someone who is no statistician."""

    headline: str
    amount: str = ""
    certainty: str = ""
    outcome: str = UNCLEAR


class Verdict(Phrases):
    def compare(
        self, first: str, second: str, lift: Lift, *, anytime: bool = False, sign: float | None = None
    ) -> Comparison:
        """`sign` is 1 if more is better, and -1 if less is. By default it is that of the reward."""
        interval = lift.anytime_interval if anytime else lift.interval
        low, high = sorted(end * (sign or (-1 if self.log.minimise else 1)) for end in interval)
        outcome = BETTER if low > 0 else WORSE if high < 0 else SAME if low == high else UNCLEAR
        return Comparison(first, second, lift, interval, outcome, self)

    @cached_property
    def over_random(self) -> Comparison:
        """Like the lift over the holdout it is watched daily, so it goes by the anytime interval."""
        return self.compare(self.logged.capitalize(), self.random, self.found.even_lift, anytime=True)

    @cached_property
    def over_holdout(self) -> Comparison | None:
        if (lift := self.found.holdout) is None:
            return None
        return self.compare("The bandit", "its holdout", lift, anytime=True)._replace(say=self.by_unit(lift))

    @cached_property
    def over_arms(self) -> dict[str, Comparison]:
        names, first = self.found.leading if self.compares_arms else self.listed, self.logged.capitalize()
        return {name: self.compare(first, self.always(name), self.found.fair_lift(name)) for name in names}

    @cached_property
    def leads(self) -> dict[str, Comparison]:
        """The best arm against each other, from the runner-up down."""
        found = self.found
        return {name: self.compare(found.best_arm, name, found.leads[name]) for name in found.leading[1:]}

    @cached_property
    def is_trial(self) -> bool:
        """An experiment is run to compare its arms, so what it earned meanwhile is no news."""
        is_experiment = self.log.is_experiment and not self.over_holdout
        return is_experiment and self.over_arms[self.found.best_arm].outcome != BETTER

    @cached_property
    def claims(self) -> dict[str, Claim]:
        """Each answer by its question, in the order in which they are told."""
        found = {"How would your rule do?": self._own_rule()} if self.found.rule else {}
        found |= {} if self.is_trial else {"What has it earned?": self._earned()}
        found["What should you do?"] = _with(self._advice(), self.limits)
        first = next(iter(found))
        return found if self.over_holdout else found | {first: _with(found[first], self.carry_over)}

    def _own_rule(self) -> Claim:
        assert self.found.rule
        one = self.compare("Your rule", "what ran", self.found.rule.lift)
        verb = {BETTER: "beats", WORSE: "does worse than", SAME: "is", UNCLEAR: "is not shown to beat"}
        amount = f"It would have brought {self.amount(one.lift)} than the logged decisions."
        return Claim(
            f"Your rule {verb[one.outcome]} what ran.", amount, self.certainty(one.interval), one.outcome
        )

    def _earned(self) -> Claim:
        one = self.over_holdout or self.over_random
        say, lift, subject = one.say, one.lift, one.first.lower()
        if one.outcome == SAME:
            reason = f"So far {subject} has chosen just as {one.second} would."
            return Claim(
                "Too early to tell.", reason, "A lift can show once it has learned from some rewards."
            )
        who = ", who always got the control" * bool(self.over_holdout)
        amount = f"{say.amount(lift)} than {one.second}{who}: {say.total(lift.value)}."
        certainty = f"{say.certainty(one.interval, in_all=True)} That holds however often you look."
        if one.outcome != UNCLEAR:
            verb = "beats" if one.outcome == BETTER else "does worse than"
            share = f" by {percent}" if (percent := say.percent(lift)) else ""
            return Claim(
                f"{one.first} {verb} {one.second}{share}.", f"It brought {amount}", certainty, one.outcome
            )
        change = self.found.improvement(lift)
        margin, goal, what = change.value - change.anytime_interval[0], change.value, "it"
        if goal <= 0:
            goal = _WORTHWHILE_LIFT * abs(self.found.deployed.value) * self.log.decisions / say.count
            what = f"a lift of {_WORTHWHILE_LIFT:.0%}"
        more = self.found.more_to_prove([(goal, goal - margin)])
        headline = f"Too early to tell whether {subject} beats {one.second}."
        if more == 0:
            headline = f"{one.first} has not been shown to beat {one.second}."
        claim = _with(Claim(headline, f"So far it brought {amount}", certainty), self.wait(more, what))
        return _with(claim, f"It does beat {self.random}." * (self.over_random.outcome == BETTER))

    def _advice(self) -> Claim:
        found, logged, earned = self.found, self.logged, self.over_holdout or self.over_random
        if self.over_holdout and earned.outcome == WORSE:
            return Claim("Go back to the control.", "The units that always got it did better.", outcome=WORSE)
        if self.harms:
            return Claim(f"Review {logged}: it harms another outcome.", self.harms[0], outcome=WORSE)
        if self.is_trial:
            return self._personalise() if found.has_gain else self._best_arm()
        rivals = sorted(self.over_arms.values(), key=lambda one: found.improvement(one.lift).value)
        if ahead := [one for one in (*rivals, earned) if one.outcome == WORSE]:
            if allowed := [one for one in ahead if one.second not in self._beyond_limits]:
                return self._change(allowed[0])
            return self._against(f"Review the limits: {ahead[0].second} would have done better.", ahead[0])
        if not self.compares_arms:
            reason = "Nothing that it was compared with is shown to do better."
            return Claim(f"Keep {logged} running.", reason, outcome=earned.outcome)
        if earned.outcome == BETTER and all(one.outcome == BETTER for one in rivals):
            return self._against(f"Keep {logged}: it beats every single arm.", rivals[0])
        if found.has_gain and not self.log.is_bandit:
            return self._personalise()
        closest = next((one for one in rivals if one.outcome != BETTER), rivals[0])
        doubt = f"It is not yet shown to beat {closest.second}." * (closest.outcome != BETTER)
        return Claim(f"Keep {logged} running: no single arm is shown to do better.", doubt)

    @property
    def _beyond_limits(self) -> set[str]:
        """The rivals that the limits forbid. To trail one of those is no fault of the bandit's."""
        arms = self.log.limited_arms
        return {self.random, *map(self.always, arms & self.over_arms.keys())} if arms else set()

    def _change(self, behind: Comparison) -> Claim:
        """For a policy that is proved worse than some rival."""
        found = self.found
        # A single arm or a new rule ignores the limits, and is judged only by single decisions.
        if self.compares_arms and not (self.log.limited_arms or found.carries_over):
            if found.has_gain:
                return self._personalise()
            is_beaten = self.over_arms[found.best_arm].outcome == WORSE
            if is_beaten and found.has_best_arm and not found.should_personalise:
                return _with(self._best_arm(), f"{behind.first} did worse than {behind.second}.")
        return self._against(f"Review {self.logged}: {behind.second} would have done better.", behind)

    def _against(self, headline: str, one: Comparison) -> Claim:
        amount = f"It brought {self.amount(one.lift)} than {one.second}."
        return Claim(headline, amount, self.certainty(one.interval), one.outcome)

    def _personalise(self) -> Claim:
        found = self.found
        change, base = found.improvement(found.gain), found.arms[found.best_arm]
        lift = Lift(**vars(change), percent=change.mapped(100 / base.value) if base.interval[0] > 0 else None)
        amount = f"That would bring {self.amount(lift)} than {self.always(found.best_arm)}, the best arm."
        headline = "Personalise: give different people different arms."
        return Claim(headline, amount, self.certainty(lift.interval), BETTER)

    def _best_arm(self) -> Claim:
        found, best, lead = self.found, self.found.best_arm, next(iter(self.leads.values()))
        amount = f"{self.amount(lead.lift)} than “{lead.second}”, the runner-up."
        certainty = self.certainty(lead.interval)
        if not found.has_best_arm:
            rival = next((name for name, one in self.leads.items() if one.outcome != BETTER), lead.second)
            certainty += f" It is not shown to beat “{rival}”." * (rival != lead.second)
            headline = "No winner yet: no arm is shown to beat all the others."
            wait = self.wait(found.more_decisions["best_arm"], "its lead")
            return _with(Claim(headline, f"So far “{best}” brings {amount}", certainty), wait)
        certainty += " Personalising has not been shown to add to that." * bool(found.features)
        verb = "Bring back the retired" if best in self.log.retired else "Give everyone"
        return Claim(f"{verb} “{best}”.", f"It brings {amount}", certainty, BETTER)


def _with(claim: Claim, caveat: str) -> Claim:
    return claim._replace(certainty=f"{claim.certainty} {caveat}".strip())
