"""From estimates to exact probabilities. A single choice is a slate with one slot.

The arms with the best optimistic indexes lead the slots. Every other arm is a challenger, weighed by its gap
to the last leader, and has the same probability in every slot. The challengers lie along a circle, on which
the slots are evenly spaced points from a random start. None is as long as that spacing, so none gets two
slots. A slot whose point meets no challenger shows its leader. A floor is the chance of a wholly random
slate.
"""

import math

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.compiling import helper, inlined
from sacb.policies.core.randomness import BITS, bits
from sacb.policies.core.state import Record, record, record_type
from sacb.policies.multiscale import constants, likelihood
from sacb.policies.multiscale.change import SURPRISE
from sacb.policies.multiscale.model import CONTRAST_VARIANCE, PREDICTOR

_SETTINGS = record_type(
    floor="f8", optimism="f8", softness="f8", headroom="f8", forced="f8", checking="f8", jump_rate="f8"
)
# An arm was added at the step `born`, and `is_new` until the next refit. `odds` are those of a jump, as of
# the step `played`.
ARM = record_type(born="i8", pulls="i8", played="i8", odds="f8", cost="f8", is_new="i8")
# Further columns of the estimates, in standardised rewards.
INDEX, SD, SHARE, COLUMNS = range(3, 7)
# Residuals and gaps count up to this many standard deviations, and a jump is taken to be of one.
_REACH = 3.0
# Added to an arm's age, so that what is known of a new one counts from the start.
_HEAD_START = 64.0


def settings(floor: float, link: int) -> Array:
    return record(
        _SETTINGS,
        floor=floor,
        optimism=constants.OPTIMISM,
        softness=constants.SOFTNESS,
        headroom=constants.HEADROOM,
        forced=constants.FORCED * (1 if link == likelihood.LOGIT else constants.JACKPOT),
        checking=constants.CHECKING,
        jump_rate=constants.JUMP_RATE,
    )


@inlined
def jump_odds(tuning: Record, arms: Array, arm: int, steps: int) -> float:
    """The Shiryaev–Roberts statistic: the odds that an arm has jumped up. They grow while it is idle."""
    return arms[arm].odds + tuning.jump_rate * (steps - arms[arm].played) / (len(arms) * (steps + 1.0))


@inlined
def observe(tuning: Record, arms: Array, arm: int, residual: float, steps: int) -> None:
    """Multiply the odds by the likelihood ratio of a residual, given in standard deviations of the noise."""
    odds = jump_odds(tuning, arms, arm, steps) * math.exp(min(residual, _REACH) - 0.5)
    arms[arm].odds, arms[arm].played = min(odds, 1.0), steps
    arms[arm].pulls += 1


@helper
def doubt_unowned(blocks: Array, arms: Array, steps: int, members: Ints, estimates: Floats) -> None:
    """An arm earns terms by its rewards, so what it lacks must not keep it from getting the first few."""
    growth = 5 * math.log(1 + steps / len(arms))
    for place, arm in enumerate(members):
        estimates[place, CONTRAST_VARIANCE] += growth * blocks[arm].unowned / (1 + arms[arm].pulls)


@helper
def eligible_first(arms: Ints, eligible: Mask, columns: Ints, members: Ints) -> int:
    """Write the arms, the eligible first, and their places in `arms`. Return how many are eligible."""
    count, last = 0, len(arms)
    for column in range(len(arms)):
        if eligible[column]:
            columns[count], members[count], count = column, arms[column], count + 1
        else:
            last -= 1
            columns[last], members[last] = column, arms[column]
    return count


@helper
def share_out(
    tuning: Record,
    rewards: Record,
    arms: Array,
    surprises: Floats,
    steps: int,
    members: Ints,
    estimates: Floats,
    leaders: Ints,
) -> float:
    """Find the leaders, and write each challenger's SHARE of a slot. Return what is left for its leader."""
    count, filled, highest = len(members), 0, -math.inf
    for place in range(count):
        highest = max(highest, estimates[place, PREDICTOR])
    room = tuning.headroom**2 * (1 - likelihood.mean_of(rewards.link, highest))
    for place in range(count):
        predictor, cost = estimates[place, PREDICTOR], arms[members[place]].cost / rewards.scale
        mean = likelihood.mean_of(rewards.link, predictor)
        sd = (
            likelihood.mean_of(rewards.link, predictor + math.sqrt(estimates[place, CONTRAST_VARIANCE]))
            - mean
        )
        if rewards.link == likelihood.LOGIT:
            # There is little to gain over an arm that is all but sure to succeed.
            sd /= math.sqrt(1 + sd**2 / (room * (1 - mean)))
        index = mean - cost + tuning.optimism * sd
        estimates[place, INDEX], estimates[place, SD] = index, sd
        if filled < len(leaders) or index > estimates[leaders[-1], INDEX]:
            at = min(filled, len(leaders) - 1)
            while at > 0 and estimates[leaders[at - 1], INDEX] < index:
                leaders[at], at = leaders[at - 1], at - 1
            leaders[at], filled = place, filled + 1
    bar, variance, total = estimates[leaders[-1], INDEX], estimates[leaders[-1], SD] ** 2, 0.0
    for place in range(count):
        gap_squared = max(bar - estimates[place, INDEX], 0.0) ** 2
        soft = 8 * tuning.softness**2 * (estimates[place, SD] ** 2 + variance) + 1e-100
        estimates[place, SHARE] = (soft / (soft + gap_squared)) ** 4
        total += estimates[place, SHARE]
    # These pulls do not depend on the model, except that a wide gap needs fewer to confirm it.
    each = total / len(leaders) / count
    for place in range(count):
        gap_squared = ((bar - estimates[place, INDEX]) / rewards.noise) ** 2
        jumped = jump_odds(tuning, arms, members[place], steps) / (1 + gap_squared / _REACH**2)
        log_odds = surprises[members[place] % len(surprises)]
        # A wide gap is confirmed by fewer rewards than the surprise that these odds were kept for.
        log_odds *= max(gap_squared / SURPRISE**2, 1.0) if log_odds < 0 else 1.0
        rate = tuning.forced / min(1 + gap_squared, _REACH**2) + tuning.checking * math.exp(
            min(log_odds, 20.0)
        )
        rate *= each / math.sqrt(steps - arms[members[place]].born + _HEAD_START)
        estimates[place, SHARE] = min(estimates[place, SHARE] + rate + jumped, 1.0)
    for leader in leaders:
        estimates[leader, SHARE] = 0.0
    total = 1.0 * len(leaders)
    for place in range(count):
        total += estimates[place, SHARE]
    for place in range(count):
        estimates[place, SHARE] /= total
    return len(leaders) / total


@helper
def draw(
    stream: Array, random_chance: float, estimates: Floats, leaders: Ints, order: Ints, slate: Ints
) -> None:
    """Write the places in a slate. `order` is working space, with a place for each eligible arm."""
    count, slots = len(order), len(slate)
    if bits(stream) * 2.0**-BITS < random_chance:
        for place in range(count):
            order[place] = place
        for slot in range(slots):
            other = slot + ((bits(stream) * (count - slot)) >> BITS)
            slate[slot], order[other] = order[other], order[slot]
        return
    start = bits(stream) * 2.0**-BITS * slots
    place, passed = 0, 0.0
    for turn in range(slots):
        point, slot = (start % 1.0 + turn) / slots, (turn + int(start)) % slots
        while place < count and passed + estimates[place, SHARE] <= point:
            place, passed = place + 1, passed + estimates[place, SHARE]
        slate[slot] = place if place < count else leaders[slot]
