"""The answer that the terminal and the page open with: the strongest thing that the log proves."""

from typing import NamedTuple

from sacb.evaluation.report.phrases import Phrases
from sacb.inference.intervals import Lift


class Answer(NamedTuple):
    """The first screen, for someone who is no statistician."""

    decision: str
    amount: str
    certainty: str


def answer(say: Phrases) -> Answer:
    found = next(filter(None, (claim(say) for claim in _CLAIMS)))
    caveats = [*say.harms, *([] if say.found.holdout else [say.carry_over, say.limits])]
    return found._replace(certainty=" ".join(filter(None, [found.certainty.strip(), *caveats])))


def _own_rule(say: Phrases) -> Answer | None:
    if (rule := say.found.rule) is None:
        return None
    headlines = {
        "better": "Your rule beats what ran.",
        "worse": "Your rule does worse than what ran.",
        "the same": "Your rule is what ran.",
        "unclear": "Your rule is not shown to beat what ran.",
    }
    amount = f"It would have brought {say.amount(rule.lift)} than the logged decisions."
    return Answer(headlines[say.judged(rule.lift)], amount, say.certainty(rule.lift.interval))


def _over_holdout(say: Phrases) -> Answer | None:
    if (lift := say.found.holdout) is None:
        return None
    (low, high), units = say.found.improvement(lift).anytime_interval, say.by_unit(lift)
    amount = f"It brought {units.amount(lift)} than the holdout."
    certainty = f"{units.certainty(lift.anytime_interval)} That holds however often you look."
    if low > 0 or high < 0:
        return Answer(
            f"The bandit {'beats' if low > 0 else 'does worse than'} its holdout.", amount, certainty
        )
    wait = say.wait(say.found.more_for_lift, "a lift")
    return Answer("The bandit has not been shown to beat its holdout.", amount, f"{certainty} {wait}")


def _beats_every_arm(say: Phrases) -> Answer | None:
    found = say.found
    if say.log.is_catalogue or not found.has_lift:
        return None
    looks = "That is for one look: the stricter test for those who look every day needs more data."
    if all(found.improvement(found.fair_lift(name)).anytime_interval[0] > 0 for name in found.arms):
        looks = "The lift also passes the stricter test for those who look every day."
    certainty = f"{say.certainty(found.fair_lift(say.closest_arm).interval)} {looks}"
    return Answer(f"Keep {say.logged}: it beats every single arm.", _over_best_arm(say), certainty)


def _beats_random_arms(say: Phrases) -> Answer | None:
    """All that is asked of a catalogue. Of few arms it is told while there is no better advice."""
    found, logged = say.found, say.logged.capitalize()
    low, high = found.improvement(found.even_lift).anytime_interval
    amount = f"It brought {say.amount(found.even_lift)} than {say.random}."
    certainty = f"{say.certainty(found.even_lift.anytime_interval)} That holds however often you look."
    if say.compares_arms:
        if say.log.is_experiment or low <= 0 or (_is_behind(say) and (found.has_gain or found.has_best_arm)):
            return None
        relation = "did worse than" if _is_behind(say) else "is not yet shown to beat"
        certainty += f" It {relation} {say.always(say.closest_arm)}."
    if low > 0 or high < 0:
        headline = f"{logged} earns {say.more if low > 0 else say.less} than {say.random}."
        return Answer(headline, amount, certainty)
    headline = f"{logged} has not been shown to do better than {say.random}."
    return Answer(headline, amount, f"{certainty} {say.wait(found.more_for_lift, 'a lift')}")


def _personalising_helps(say: Phrases) -> Answer | None:
    found = say.found
    if not found.has_gain:
        return None
    change, base = found.improvement(found.gain), found.arms[found.best_arm]
    lift = Lift(**vars(change), percent=change.mapped(100 / base.value) if base.interval[0] > 0 else None)
    return Answer(
        "Personalise: give different people different arms.",
        f"That would bring {say.amount(lift)} than always giving “{found.best_arm}”, the best single arm.",
        say.certainty(lift.interval),
    )


def _is_ahead(say: Phrases) -> Answer | None:
    lift = say.found.fair_lift(say.closest_arm)
    if say.log.is_experiment or say.found.improvement(lift).value <= 0:
        return None
    certainty = f"{say.certainty(lift.interval)} {say.wait(say.found.more_for_lift, 'it')}"
    headline = f"Too early to tell: {say.logged} is ahead, but that may be luck."
    return Answer(headline, _over_best_arm(say), certainty)


def _best_arm(say: Phrases) -> Answer:
    found = say.found
    best, second = found.ranking[:2]
    lead = found.leads[second]
    amount, certainty = f"{say.amount(lead)} than “{second}”, the runner-up.", say.certainty(lead.interval)
    if not found.has_best_arm:
        rival = next(name for name, one in found.leads.items() if say.judged(one) != "better")
        doubt = f" It is not shown to beat “{rival}”." * (rival != second)
        wait = say.wait(found.more_decisions["best_arm"], "its lead")
        headline = "No winner yet: no arm is shown to beat all the others."
        return Answer(headline, f"So far “{best}” brings {amount}", f"{certainty}{doubt} {wait}")
    certainty += " Personalising has not been shown to add to that." * bool(found.features)
    if not say.log.is_experiment and _is_behind(say):
        certainty += f" {say.logged.capitalize()} did worse than {say.always(say.closest_arm)}."
    headline = f"Bring back the retired “{best}”." if best in say.log.retired else f"Give everyone “{best}”."
    return Answer(headline, f"It brings {amount}", certainty)


def _is_behind(say: Phrases) -> bool:
    return say.judged(say.found.fair_lift(say.closest_arm)) == "worse"


def _over_best_arm(say: Phrases) -> str:
    amount, rival = say.amount(say.found.fair_lift(say.closest_arm)), say.always(say.closest_arm)
    return f"{say.logged.capitalize()} brought {amount} than {rival}, the best single arm."


# The first that has something to say is the answer.
_CLAIMS = (
    _own_rule,
    _over_holdout,
    _beats_every_arm,
    _beats_random_arms,
    _personalising_helps,
    _is_ahead,
    _best_arm,
)
