"""Distinct arms for several slots, with the exact probability of each arm in each slot.

The arms with the best indexes lead the slots. Every other arm is a challenger, weighed by its gap to the last
leader, and has the same probability in every slot. The challengers lie along a circle, on which the slots are
evenly spaced points from a random start. None is as long as that spacing, so none gets two slots. A slot
whose point meets no challenger shows its leader. A floor is the chance of a wholly random slate.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.compiling import helper, kernel
from sacb.errors import InputError
from sacb.policies.core.policy import Scores
from sacb.policies.core.randomness import BITS, bits
from sacb.policies.core.state import Record
from sacb.policies.multiscale import exploration, likelihood

# The columns of `estimates`, which has a row for each member: an arm in question.
INDEX, VARIANCE, MEAN, SHARE = range(4)
# Room in a short list, beyond one place for each slot.
SHORT_LIST_ROOM = 32
# rank(state, x, members, count, slots, estimates, short_list) writes every member's MEAN and VARIANCE, and
# the INDEX of the first `count`, which are the eligible ones.
Rank = Callable[[Any, Floats, Ints, int, int, Floats, Ints], None]
# Among this many arms or fewer, every mean and standard deviation that is reported is exact.
_ALL_EXACT = 32
_CROWD = 100


@helper
def highest(estimates: Floats, count: int, places: Ints) -> None:
    """Write the places of the highest indexes among the first `count`, in order. The first wins a tie."""
    filled, least = 0, -math.inf
    for place in range(count):
        value = estimates[place, INDEX]
        if filled < len(places) or value > least:
            filled = min(filled + 1, len(places))
            at = filled - 1
            while at > 0 and estimates[places[at - 1], INDEX] < value:
                places[at], at = places[at - 1], at - 1
            places[at] = place
            least = estimates[places[filled - 1], INDEX]


@helper
def share_out(
    tuning: Record, noise: float, arms: Array, steps: int, members: Ints, estimates: Floats, leaders: Ints
) -> float:
    """Find the leaders, and write each challenger's SHARE of a slot. Return what is left for its leader."""
    count = len(members)
    highest(estimates, count, leaders)
    bar, variance = estimates[leaders[-1], INDEX], estimates[leaders[-1], VARIANCE]
    # Each challenger's weight is small, but thousands of them would add up.
    thinning = min(_CROWD / count, 1.0)
    for place in range(count):
        gap_squared = (bar - estimates[place, INDEX]) ** 2 / noise
        odds = exploration.upset_odds(tuning, arms, members[place], steps)
        variances = thinning * (estimates[place, VARIANCE] + variance)
        estimates[place, SHARE] = exploration.weight(tuning, gap_squared, variances, odds)
    for leader in leaders:
        estimates[leader, SHARE] = 0.0
    total = 0.0
    for place in range(count):
        total += estimates[place, SHARE]
    unit = 1.0 / (total + len(leaders))
    for place in range(count):
        estimates[place, SHARE] *= unit
    return len(leaders) * unit


@helper
def _draw(
    stream: Array, random_chance: float, estimates: Floats, leaders: Ints, order: Ints, slate: Ints
) -> None:
    """Write the members in a slate. `order` is working space, with a place for each eligible member."""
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


@helper
def _eligible_first(arms: Ints, eligible: Mask, columns: Ints, members: Ints) -> int:
    count, last = 0, len(arms)
    for column in range(len(arms)):
        if eligible[column]:
            columns[count], members[count], count = column, arms[column], count + 1
        else:
            last -= 1
            columns[last], members[last] = column, arms[column]
    return count


def scorer(
    rank: Rank, exact: Callable[[Any, int], tuple[float, float]] | None = None
) -> Callable[..., Scores]:
    """The function that scores and draws slates. If `rank` approximates, `exact` gives one estimate."""

    def score_rows(
        state: Any,
        contexts: Floats,
        arms: Ints,
        eligible: Mask,
        streams: Array,
        estimates: Floats,
        places: Ints,
        chosen: Ints,
        probabilities: Floats,
        moments: Floats,
    ) -> int:
        """Returns the first row with fewer eligible arms than slots, or −1."""
        tuning, rewards, steps = state.tuning[0], state.likelihood[0], state.progress[0].steps
        size, slots = len(arms), chosen.shape[1]
        columns, members, order, short_list = places[0], places[1, :size], places[2], places[3]
        leaders = short_list[:slots]
        for row in range(len(contexts)):
            count = _eligible_first(arms, eligible[min(row, len(eligible) - 1)], columns, members)
            if count < slots:
                return row
            rank(state, contexts[row], members, count, slots, estimates, short_list)
            lead = share_out(
                tuning, rewards.noise, state.arm_stats, steps, members[:count], estimates, leaders
            )
            least, slate = min(tuning.floor, 1 / count), chosen[row]
            _draw(
                streams[min(row, len(streams) - 1) :], count * least, estimates, leaders, order[:count], slate
            )
            if row < len(probabilities):
                for slot in range(slots):
                    for place in range(count):
                        share = lead if place == leaders[slot] else estimates[place, SHARE]
                        probabilities[row, slot, columns[place]] = least + (1 - count * least) * share
                if exact is not None:
                    for turn in range(size if size <= _ALL_EXACT else slots):
                        place = turn if size <= _ALL_EXACT else slate[turn]
                        estimates[place, MEAN], estimates[place, VARIANCE] = exact(
                            state.model, members[place]
                        )
                for place in range(size):
                    jumps = exploration.jump_odds(tuning, state.arm_stats, members[place], steps)
                    mean, sd = likelihood.moments(
                        rewards, estimates[place, MEAN], estimates[place, VARIANCE] + jumps
                    )
                    moments[0, row, columns[place]], moments[1, row, columns[place]] = mean, sd
            for slot in range(slots):
                slate[slot] = columns[slate[slot]]
        return -1

    compiled = kernel(score_rows, owner=rank.__module__)

    def scores(
        state: Any,
        contexts: Floats,
        arms: Ints,
        eligible: Mask,
        slots: int,
        streams: Array,
        whole: bool = True,
    ) -> Scores:
        """`streams` has one random state for all rows, or one for each. Unless `whole`, it only draws."""
        size, reported = len(arms), len(contexts) * whole
        chosen = np.empty((len(contexts), slots), dtype=np.int64)
        probabilities, moments = np.zeros((reported, slots, size)), np.empty((2, reported, size))
        scratch = np.empty((size, 4)), np.empty((4, size + SHORT_LIST_ROOM), dtype=np.int64)
        row = compiled(state, contexts, arms, eligible, streams, *scratch, chosen, probabilities, moments)
        if row >= 0:
            count = eligible[min(row, len(eligible) - 1)].sum()
            raise InputError(f"slots={slots} needs as many eligible arms, but row {row} has only {count}")
        return Scores(chosen, probabilities, moments[0], moments[1])

    return scores
