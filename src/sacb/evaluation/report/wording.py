"""An evaluation in sentences, for the terminal and the page."""

from functools import cached_property

from sacb.evaluation.report import verdict
from sacb.evaluation.report.phrases import Phrases
from sacb.evaluation.report.tables import listed_arms

_POOR_OVERLAP, _NAMED_ARMS = 0.98, 5


class Wording(Phrases):
    @cached_property
    def answer(self) -> verdict.Answer:
        return verdict.answer(self)

    @property
    def verdict(self) -> str:
        sentences = [self.on_rule, self.on_deployed if self.log.has_stated_probabilities else ""]
        sentences += [self.on_personalising, self.on_arms] if self.compares_arms else []
        caveat = self.carry_over
        return " ".join(filter(None, [*sentences, caveat, self.direction]))

    @property
    def size(self) -> str:
        log = self.log
        arms = f", which showed {sum(log.counts > 0):,} arms" * log.is_catalogue
        return f"{log.name} has {log.decisions:,} {log.per}s{arms}"

    @property
    def direction(self) -> str:
        net = ", net of costs," if any(self.log.costs) or self.log.is_net else ""
        return f"{'Lower' if self.log.minimise else 'Higher'} “{self.log.reward_name}”{net} is better."

    @property
    def on_rule(self) -> str:
        if (rule := self.found.rule) is None:
            return ""
        rivals = [self.compared(rule.lift, "what ran")]
        if self.compares_arms:
            best = self.found.best_arm
            rivals.append(self.compared(rule.lifts[best], f"always giving “{best}”, the best single arm"))
        return f"Your rule would have earned {self.estimate(rule)}. That is {'. It is '.join(rivals)}."

    @property
    def on_deployed(self) -> str:
        found = self.found
        rivals = {self.random: found.even_lift} if self.differs_from_even_split else {}
        closest = self.closest_arm if self.compares_arms else None
        if found.control not in (None, closest):
            rivals[f"{self.always(str(found.control))}, the control"] = found.fair_lift(str(found.control))
        if closest is not None:
            rivals[f"{self.always(closest)}, the best single arm"] = found.fair_lift(closest)
        sentences = [f"The logged decisions earned {self.estimate(found.deployed)}."]
        sentences += [f"That is {self.compared(lift, name)}." for name, lift in rivals.items()]
        if not self.log.is_experiment:
            proof = "a lift over every arm" if self.compares_arms else "it however often you look"
            sentences.append(self.wait(found.more_for_lift, proof))
        return " ".join(sentences).strip()

    @property
    def on_personalising(self) -> str:
        found, gain, best = self.found, self.found.gain, f"“{self.found.best_arm}”"
        if found.has_gain:
            return (
                f"Personalising helps: choosing the arm from the features gains {self.estimate(gain)} over always "
                f"giving {best}, the best single arm, which earns {self.figure(found.arms[found.best_arm].value)}."
            )
        if not self.log.features.names:
            reason = "the log has no features to choose by"
        elif found.has_lift and gain.interval[1] > 0:
            return (
                "A new rule, learned from this log alone, is not yet shown to beat every arm: its gain lies "
                f"from {self.span(gain.interval, '+')}."
            )
        elif self.log.is_constant:
            reason = "every reward is the same"
        elif gain.interval == (0, 0):
            reason = f"the learned rule gives everyone {best}, the best single arm"
        elif gain.interval[1] < 0:
            reason = (
                f"the learned rule is worse than always giving {best}, by {self.estimate(gain.mapped(-1))}"
            )
        else:
            reason = (
                f"the learned rule's gain over the best single arm, which appears to be {best}, lies "
                f"anywhere from {self.span(gain.interval, '+')} {self.each} (95% interval)"
            )
        return f"There is no evidence of a gain from personalising: {reason}."

    @property
    def on_arms(self) -> str:
        best, second = self.found.ranking[:2]
        lead = self.estimate(self.found.improvement(self.found.leads[second]))
        if self.found.has_best_arm:
            others = " and every other arm" * (len(self.found.arms) > 2)
            return f"The best single arm is “{best}”: it beats “{second}” by {lead}{others}."
        return f"No single arm is shown to be best: “{best}” leads “{second}” by {lead}."

    def findings(self) -> list[str]:
        """Sentences on the replays, on what a proof would take, and on what has no estimate."""
        found = self.found
        sentences = [
            f"Learning from nothing, {name} would have earned {self.estimate(replay)} over its first "
            f"{replay.decisions:,}. That is {self.compared(found.improvement(replay.gain), 'the best single arm')}."
            for name, replay in found.replays.items()
        ]
        if self.compares_arms and self.log.features.names and not found.has_lift:
            sentences.append(self.wait(found.more_decisions["gain"], "the learned rule's gain"))
        if self.compares_arms and (listed := len(listed_arms(self))) < len(found.arms):
            sentences.append(f"The tables list {listed} of {len(found.arms):,} arms.")
        unestimated = [name for name in found.unestimated if self.compares_arms or name in found.policies]
        named = [name for at, name in enumerate(unestimated) if at < _NAMED_ARMS or name in found.policies]
        sentences += [f"“{name}” cannot be estimated: {found.unestimated[name]}." for name in named]
        if len(named) < len(unestimated):
            sentences.append(f"Nor can {len(unestimated) - len(named):,} other arms.")
        return list(filter(None, sentences))

    def notes(self) -> list[str]:
        found, log, notes = self.found, self.log, list(self.log.notes)
        if self.carry_over:
            notes.append(self.carry_over)
        if log.slots is not None and (found.rule or found.control):
            notes.append("The value of an arm or a rule is for one slot, with the other slots as they were.")
        values = {f"“{name}”": found.arms[name] for name in listed_arms(self)} if self.compares_arms else {}
        values = ({"your rule": found.rule} if found.rule else {}) | values
        if poor := [
            f"{name} ({1 - one.overlap:.0%})" for name, one in values.items() if one.overlap < _POOR_OVERLAP
        ]:
            notes.append(
                f"Some choices had almost no chance in a share of the rows: {', '.join(poor[:_NAMED_ARMS])}"
                f"{' and others' * (len(poor) > _NAMED_ARMS)}. The log cannot show what they earn there, so their "
                "intervals allow for any reward. For a sharper answer, keep only rows in which every arm had a "
                "chance, or give each more of one, as a higher floor does."
            )
        if self.compares_arms and found.lifts_where_offered:
            notes.append("Not every arm was always on offer, so two arms are compared where both were.")
        if self.compares_arms and len(found.fit.arms) < len(found.arms) and log.features.names:
            notes.append(f"The learned rule chooses among the {len(found.fit.arms)} commonest arms.")
        return notes
