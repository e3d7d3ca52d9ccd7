"""From estimates to exact probabilities. A single choice is a slate with one slot.

The arms with the best optimistic indexes lead the slots. Every other arm is a challenger, weighed by its gap
to the last leader, and has the same probability in every slot. The challengers lie along a circle, on which
the slots are evenly spaced points from a random start. None is as long as that spacing, so none gets two
slots. A slot whose point meets no challenger shows its leader. A floor is the chance of a wholly random
slate.
"""

import math

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.compiling import helper
from sacb.policies.core.randomness import BITS, bits
from sacb.policies.core.state import Record
from sacb.policies.multiscale import exploration, likelihood
from sacb.policies.multiscale.model import CONTRAST_VARIANCE, PREDICTOR
from sacb.policies.multiscale.partition import Regions

# Further columns of the estimates, in standardised rewards. The INDEX is an upper confidence bound. A
# challenger's weight is large while its squared gap to the leader is below the sum of their WIDTHs.
INDEX, WIDTH, SHARE, COLUMNS = range(3, 7)
# Hedging is halved at this many arms, since the more there are, the more are close to the leader.
_CROWD = 50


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
def find_leaders(
    tuning: Record,
    rewards: Record,
    precision: float,
    blocks: Array,
    arms: Array,
    steps: int,
    members: Ints,
    estimates: Floats,
    leaders: Ints,
) -> None:
    """Write each eligible arm's INDEX and WIDTH, and the places of the highest indexes, in order."""
    filled, highest = 0, -math.inf
    for place in range(len(members)):
        highest = max(highest, estimates[place, PREDICTOR])
    room = tuning.headroom**2 * (1 - likelihood.mean_of(rewards.link, highest))
    hedging = tuning.hedging**2 / (1 + len(members) / _CROWD)
    # A rarely played arm has few terms of its own, so it looks flat. This bonus keeps it in play.
    growth = 5 * math.log(1 + steps / len(arms))
    for place in range(len(members)):
        predictor, stats, block = estimates[place, PREDICTOR], arms[members[place]], blocks[members[place]]
        seen = max(stats.pulls, block.weight)
        doubt = growth * exploration.unowned_variance(block.unowned, precision, stats.plainness, seen)
        mean = likelihood.mean_of(rewards.link, predictor)
        reach = math.sqrt(estimates[place, CONTRAST_VARIANCE] + doubt)
        sd = likelihood.mean_of(rewards.link, predictor + reach) - mean
        if rewards.link == likelihood.LOGIT:
            # There is little to gain over an arm that is all but sure to succeed.
            sd /= math.sqrt(1 + sd**2 / (room * (1 - mean)))
        bonus = tuning.time_bonus * math.log(1 + (sd / rewards.noise) ** 2 * steps / 100)
        index = mean - stats.cost / rewards.scale + math.sqrt(tuning.optimism**2 + bonus) * sd
        # Doubt that is the same for all customers would send a whole batch to one arm, so it is hedged.
        common = sd**2 / (1 + seen * (sd / rewards.noise) ** 2)
        estimates[place, INDEX] = index
        estimates[place, WIDTH] = (tuning.softness * sd) ** 2 + hedging * common
        if filled < len(leaders) or index > estimates[leaders[-1], INDEX]:
            at = min(filled, len(leaders) - 1)
            while at > 0 and estimates[leaders[at - 1], INDEX] < index:
                leaders[at], at = leaders[at - 1], at - 1
            leaders[at], filled = place, filled + 1


@helper
def share_out(
    tuning: Record,
    rewards: Record,
    regions: Regions,
    z: Array,
    arms: Array,
    steps: int,
    members: Ints,
    estimates: Floats,
    leaders: Ints,
) -> float:
    """Write each challenger's SHARE of a slot, and return what is left for its leader."""
    last, count = leaders[-1], len(members)
    for place in range(count):
        gap, weight = estimates[last, INDEX] - estimates[place, INDEX], 1.0
        if gap > 0:
            soft = 8 * (estimates[last, WIDTH] + estimates[place, WIDTH])
            weight = (soft / (soft + gap**2 + 1e-100)) ** 4 + exploration.odds(
                tuning, rewards.link, regions, z, arms, members[place], count, gap / rewards.noise, steps
            )
        estimates[place, SHARE] = min(weight, 1.0)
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
