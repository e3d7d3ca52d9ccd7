"""`plan`: how long a launch will take to prove a lift.

It simulates many launches at once, with normal sums of rewards in steps that grow by a few per cent. In each
step the arm with the best upper bound leads, as in Multiscale, and each day ends with a look at the anytime
interval. So it allows for the time that the bandit takes to learn.
"""

import math
from dataclasses import dataclass

import numpy as np

from sacb import arguments
from sacb.errors import InputError, argument
from sacb.inference.intervals import anytime_z
from sacb.live.setup import DEFAULT_SPREAD, FEW_ARMS, MAX_HOLDOUT
from sacb.policies.multiscale import constants

_LAUNCHES, _GROWTH = 2_000, 1.03
_FIRST_UNITS, _MOST_UNITS = 20.0, 1e12


@dataclass(frozen=True)
class Plan:
    """Half of the launches have their proof within `days`, and four in five within `likely_days`.

    Each is None if it would take over 10¹² units.
    """

    days: int | None
    likely_days: int | None
    over: str
    lift: float

    def __str__(self) -> str:
        what = f"A lift of {100 * self.lift:,.4g}% over {self.over}"
        if self.days is None or self.likely_days is None:
            return f"{what} may never be proved. Raise the floor or the holdout."
        return (
            f"{what} is proved in about {self.days:,} day{'s' * (self.days > 1)}, and in "
            f"four launches of five within {self.likely_days:,}. Add the wait for rewards."
        )


def plan(
    rate: float,
    traffic: float,
    lift: float,
    *,
    arms: int = 2,
    floor: float | None = None,
    holdout: float | None = None,
    sd: float | None = None,
) -> Plan:
    """The days until daily looks prove a lift over the holdout, or over the control if there is none.

    Args:
        rate: The control's chance of a success for one unit, or with `sd` its mean reward.
        traffic: New units a day.
        lift: The least that is worth having, as a share of the rate: 0.1 takes 3% to 3.3%. One arm has it.
        arms, floor, holdout: As for `Bandit.create`.
        sd: The standard deviation of a reward that is not just yes or no.
    """
    rate, lift = arguments.positive("rate", rate), arguments.positive("lift", lift)
    traffic = arguments.number("traffic", traffic, 1e-3, _MOST_UNITS)
    count = arguments.whole("arms", arms, 2, FEW_ARMS)
    least = (
        DEFAULT_SPREAD / count
        if floor is None
        else min(arguments.number("floor", floor, 0.0, 1.0), 1 / count)
    )
    share = arguments.number("holdout", holdout or 0.0, 0.0, MAX_HOLDOUT)
    means = rate * (1 + lift * (np.arange(count) == 1))
    if sd is None and means[1] >= 1:
        raise InputError(
            f"a rate must stay below 1 with its lift: write 3% as 0.03, or give {argument('sd')}"
        )
    variances = means * (1 - means) if sd is None else np.full(count, arguments.positive("sd", sd) ** 2)

    generator, units, proved = np.random.default_rng(0), 0.0, np.full(_LAUNCHES, np.inf)
    # Each arm's pulls and its rewards less the rate, then the sum of the lift's scores and their variance.
    pulls, gains = np.zeros((2, _LAUNCHES, count))
    scores, spread = np.zeros((2, _LAUNCHES))
    chances = np.full((_LAUNCHES, count), 1 / count)
    while units < _MOST_UNITS and np.isinf(proved).mean() > 0.2:
        step = max(units * (_GROWTH - 1), _FIRST_UNITS)
        shown = step * (1 - share) * chances
        gained = generator.normal(shown * (means - rate), np.sqrt(shown * variances))
        pulls, gains, units = pulls + shown, gains + gained, units + step
        if share:
            held_out = generator.normal(0, math.sqrt(step * share * variances[0]), _LAUNCHES)
            scores += gained.sum(axis=1) / (1 - share) - held_out / share
            spread += shown @ variances / (1 - share) ** 2 + step * variances[0] / share
        else:
            weights = np.ones(chances.shape)
            weights[:, 0] -= 1 / chances[:, 0]
            scores += (weights * gained).sum(axis=1)
            spread += (weights**2 * shown) @ variances
        if (day := units // traffic) > (units - step) // traffic:
            proved[np.isinf(proved) & (scores > anytime_z(units) * np.sqrt(spread))] = day
        optimism = np.sqrt(constants.OPTIMISM**2 + constants.TIME_BONUS * np.log1p(units / pulls / 100))
        leaders = (gains / pulls + optimism * np.sqrt(variances / pulls)).argmax(axis=1)
        lowest = max(least, constants.FORCED / count / math.sqrt(units))
        chances = lowest + (1 - count * lowest) * (leaders[:, None] == np.arange(count))
    days = [None if math.isinf(own) else int(own) for own in np.quantile(proved, [0.5, 0.8], method="lower")]
    return Plan(days[0], days[1], "the holdout" if share else "the control", lift)
