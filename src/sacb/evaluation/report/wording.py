"""An evaluation in sentences, for the terminal and the page."""

from sacb.evaluation.figures import Value
from sacb.evaluation.report.health import period
from sacb.evaluation.report.phrases import OWN_RULE
from sacb.evaluation.report.verdict import Verdict

_POOR_OVERLAP, _NAMED_ARMS = 0.98, 5


class Wording(Verdict):
    @property
    def verdict(self) -> str:
        sentences = [
            *(part for one in self.claims.values() for part in (one.headline, one.amount, one.certainty)),
            *self.harms,
            f"The logged decisions earned {self.estimate(self.found.deployed)}.",
            self.on_personalising if self.compares_arms else "",
            self.direction,
        ]
        return " ".join(filter(None, dict.fromkeys(sentences)))

    @property
    def size(self) -> str:
        log = self.log
        rows = f"{log.decisions:,} {'settled ' * bool(log.status)}{log.per}s"
        pages = "" if log.slots is None else f" on {round(log.weights[log.slots <= 1].sum()):,} pages"
        outside = " outside its holdout" * (log.holdout_rows is not None)
        arms = f", which showed {sum(log.counts > 0):,} arms" if log.is_catalogue else ""
        net = " The store has taken its costs off the rewards." * (log.is_net and log.is_from_store)
        return f"{log.name} has {rows}{pages}{outside}{period(log)}{arms}.{net}"

    @property
    def direction(self) -> str:
        net = ", net of costs," if any(self.log.costs) or (self.log.is_net and self.log.per == "unit") else ""
        return f"{'Lower' if self.log.minimise else 'Higher'} “{self.log.reward_name}”{net} is better."

    @property
    def on_personalising(self) -> str:
        found = self.found
        gain = f"a rule learned from this log gains {self.estimate(found.gain)} over the best single arm"
        if found.has_gain:
            return f"Personalising helps: {gain}."
        if found.features and found.lifts_where_offered:  # The interval then allows for any reward.
            return "A new rule is not yet shown to beat every arm, and some were not always on offer."
        if found.has_lift and found.features:
            return f"A new rule is not yet shown to beat every arm: {gain}."
        if found.gain.interval == (0, 0):
            gain = f"the learned rule gives everyone “{found.best_arm}”"
        reason = gain if found.features else "the log has no features to choose by"
        return f"There is no evidence of a gain from personalising: {reason}."

    def findings(self) -> list[str]:
        found = self.found
        sentences = [
            f"Learning from nothing for {one.decisions:,} {self.log.per}s, {name} would have earned "
            f"{self.estimate(one)}, a gain of {self.span(one.gain.interval, '+')} over the best single arm."
            for name, one in found.replays.items()
        ]
        if self.compares_arms and found.features and not found.has_lift:
            sentences.append(self.wait(found.more_decisions["gain"], "the learned rule's gain"))
        if self.compares_arms and len(self.listed) < len(self.log.arm_names):
            sentences.append(f"The tables list {len(self.listed)} of {len(self.log.arm_names):,} arms.")
        named = [name for name in found.unestimated if name in found.policies or not self.log.is_catalogue]
        sentences += [f"“{name}” cannot be estimated: {found.unestimated[name]}." for name in named]
        return list(filter(None, sentences))

    def notes(self) -> list[str]:
        found, notes = self.found, [*self.log.notes, self.carry_over, self.limits]
        if self.log.slots is not None and (found.rule or found.control):
            notes.append("The value of an arm or a rule is for one slot, with the other slots as they were.")
        values: dict[str, Value] = {OWN_RULE: found.rule} if found.rule else {}
        values |= {f"“{name}”": found.arms[name] for name in self.listed}
        if poor := [
            f"{name} ({1 - one.overlap:.0%})" for name, one in values.items() if one.overlap < _POOR_OVERLAP
        ]:
            notes.append(
                f"Some choices had almost no chance in a share of the rows: {', '.join(poor[:_NAMED_ARMS])}"
                f"{' and others' if poor[_NAMED_ARMS:] else ''}. The log cannot show what they earn there, "
                "so their intervals allow for any reward. For a sharper answer, keep only rows where every "
                "arm had a chance, or give each more of one, as a higher floor does while it is on offer."
            )
        if self.compares_arms and found.lifts_where_offered:
            notes.append("Not every arm was always on offer, so two arms are compared where both were.")
        if self.compares_arms and found.features and len(found.fit.arms) < len(found.arms):
            notes.append(f"The learned rule chooses among the {len(found.fit.arms)} commonest arms.")
        return list(filter(None, notes))
