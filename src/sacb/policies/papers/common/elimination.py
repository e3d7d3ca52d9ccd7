"""Successive elimination within one cell, for kernels.

A cell is a `CELL` record and a row of `ARM` records. The row also keeps the arms in a queue: first those
that are due a pull in this round, then the other active ones, then the eliminated ones, latest first. So a
decision and a reward each take constant time.
"""

import math

import numpy as np

from sacb.arrays import Array, Floats, Mask
from sacb.compiling import helper, inlined
from sacb.policies.core.randomness import BITS
from sacb.policies.core.state import Record, record_type

# `active` counts the arms not yet eliminated, and `due` those of them not yet pulled in this round. A due arm
# has the weight 1 in a draw, and the other active arms the weight `ahead`. For `slack` and `centre`, see
# `skip_published_test`.
CELL = record_type(
    due="i4", active="i4", depth="i4", split="i4", rounds="i8", ahead="f8", slack="f8", centre="f8"
)
# Entry i of a row holds arm i's sums and its `place` in the queue, and the arm that is `queued` in place i.
ARM = record_type(pulls="i8", total="f8", squares="f8", place="i4", queued="i4")
# With delayed rewards a due arm is only this many times as likely as another. Otherwise a batch, or an arm
# whose rewards never come, would take all of a cell's decisions.
_DUE_ODDS = 4
AHEAD = 1 / _DUE_ODDS


def new_cells(count: int, arms: int, ahead: float = 0.0) -> tuple[Array, Array]:
    """The cells and their arms' tallies.

    With `ahead` at 0 each round pulls every active arm once, until a reward comes out of turn.
    """
    cells, tallies = np.zeros(count, dtype=CELL), np.zeros((count, arms), dtype=ARM)
    cells["due"] = cells["active"] = arms
    cells["ahead"] = ahead
    tallies["place"] = tallies["queued"] = np.arange(arms)
    return cells, tallies


def bytes_per_cell(arms: int) -> int:
    return CELL.itemsize + arms * ARM.itemsize


@inlined
def pick(cell: Record, row: Array, bits: int) -> int:
    """Draw an arm with the weights of `weigh`, in constant time, where every arm is eligible."""
    if cell.ahead == 0.0:
        return row[np.uint32((bits * cell.due) >> BITS)].queued
    ticket = (bits * (cell.active + (_DUE_ODDS - 1) * cell.due)) >> BITS
    return row[np.uint32(max(ticket // _DUE_ODDS, ticket - (_DUE_ODDS - 1) * cell.due))].queued


@helper
def weigh(cell: Record, row: Array, eligible: Mask, weights: Floats) -> None:
    """Write each arm's weight. If no active arm is eligible, the one that was eliminated last is played."""
    first = 0
    while not eligible[row[first].queued]:
        first += 1
    for arm in range(len(row)):
        place = row[arm].place
        if not eligible[arm] or (place >= cell.active and place != first):
            weights[arm] = 0.0
        else:
            weights[arm] = 1.0 if place < cell.due or first >= cell.due else cell.ahead


@inlined
def has_eligible_active(cell: Record, row: Array, eligible: Mask) -> bool:
    place = 0
    while place < cell.active and not eligible[row[place].queued]:
        place += 1
    return place < cell.active


@inlined
def write_means(row: Array, means: Floats) -> None:
    """Overwrite the means of the arms that have rewards in this cell."""
    for arm in range(len(row)):
        if row[arm].pulls > 0:
            means[arm] = row[arm].total / row[arm].pulls


@inlined
def weigh_best_eligible(eligible: Mask, means: Floats) -> None:
    """Replace the means by weights that choose the eligible arm with the highest."""
    best = -1
    for arm in range(len(means)):
        if eligible[arm] and (best < 0 or means[arm] > means[best]):
            best = arm
    for arm in range(len(means)):
        means[arm] = arm == best


@inlined
def weigh_highest(eligible: Mask, bounds: Floats) -> None:
    """Replace the bounds by weights that draw evenly from the eligible arms with the highest."""
    highest = -math.inf
    for arm in range(len(bounds)):
        highest = max(highest, bounds[arm] if eligible[arm] else -math.inf)
    for arm in range(len(bounds)):
        bounds[arm] = eligible[arm] and bounds[arm] == highest


@inlined
def _swap(row: Array, arm: int, other: int) -> None:
    """Swap an arm with the one in place `other` of the queue."""
    one, other_arm = row[np.uint32(arm)].place, row[np.uint32(other)].queued
    row[np.uint32(one)].queued, row[np.uint32(other)].queued = other_arm, arm
    row[np.uint32(arm)].place, row[np.uint32(other_arm)].place = other, one


@inlined
def is_undecided(cell: Record, row: Array, arm: int) -> bool:
    """Whether a reward of this arm can still change anything in the cell."""
    return cell.active > 1 and row[np.uint32(arm)].place < cell.active


@inlined
def add_reward(cell: Record, row: Array, arm: int, reward: float) -> bool:
    """Count a reward. If it completes a round, return True: the caller must then call `next_round`."""
    tally = row[np.uint32(arm)]
    tally.pulls += 1
    tally.total += reward
    if tally.place >= cell.due:
        cell.ahead = AHEAD
        return False
    cell.due -= 1
    _swap(row, arm, cell.due)
    cell.rounds += cell.due == 0
    return cell.due == 0


@inlined
def next_round(cell: Record, row: Array) -> None:
    if cell.ahead == 0.0:
        cell.due = cell.active
    else:
        _queue_least_pulled(cell, row)


@helper
def _queue_least_pulled(cell: Record, row: Array) -> None:
    cell.rounds = row[row[0].queued].pulls
    for place in range(1, cell.active):
        cell.rounds = min(cell.rounds, row[row[place].queued].pulls)
    cell.due = 0
    for place in range(cell.active):
        if row[row[place].queued].pulls == cell.rounds:
            _swap(row, row[place].queued, cell.due)
            cell.due += 1


@inlined
def reset_tallies(cell: Record, row: Array) -> None:
    """Empty the cell's statistics, and keep its active arms."""
    cell.due, cell.rounds, cell.slack = cell.active, 0, 0.0
    for arm in range(len(row)):
        row[arm].pulls, row[arm].total, row[arm].squares = 0, 0.0, 0.0


@inlined
def inherit_arms(cell: Record, row: Array, parent: Record, parent_row: Array) -> None:
    """Give a cell the active arms of another, and keep its own sums."""
    cell.due = cell.active = parent.active
    for arm in range(len(row)):
        row[arm].place, row[arm].queued = parent_row[arm].place, parent_row[arm].queued


@inlined
def drop(cell: Record, row: Array, place: int) -> None:
    """Drop the arm in this place, between rounds. The last active arm takes the place."""
    cell.active -= 1
    _swap(row, row[place].queued, cell.active)


@inlined
def mean_at(row: Array, place: int) -> float:
    tally = row[np.uint32(row[np.uint32(place)].queued)]
    return tally.total / tally.pulls


@inlined
def log_term(rounds: int, horizon: float) -> float:
    return max(math.log(horizon / rounds), 1.0)


@inlined
def published_width(rounds: int, horizon: float) -> float:
    """U(τ, n) of Perchet and Rigollet."""
    return 2.0 * math.sqrt(2.0 * log_term(rounds, horizon) / rounds)


@inlined
def skip_published_test(cell: Record, reward: float) -> bool:
    """After `add_reward`: if no arm can be eliminated yet, begin the next round if it is due and return True.

    An arm goes when the gap between two arms' reward totals exceeds τ γ U(τ, n), which grows with τ. `slack`
    is the distance to that threshold at the last test. A reward moves the gap by at most |reward − centre|,
    so the test can be skipped until those add up to the slack. That saves a logarithm in most steps.
    """
    cell.slack -= abs(reward - cell.centre)
    if cell.slack <= 0.0 or cell.ahead != 0.0:
        return False
    cell.due += cell.active & ((cell.due - 1) >> 63)  # All active arms if none is due, without a branch.
    return True


@helper
def eliminate_as_published(cell: Record, row: Array, horizon: float, gamma: float) -> None:
    """Drop the arms whose mean is more than γ U(τ, n) below the best."""
    margin = gamma * published_width(cell.rounds, horizon)
    best = worst = mean_at(row, 0)
    for place in range(1, cell.active):
        best, worst = max(best, mean_at(row, place)), min(worst, mean_at(row, place))
    for place in range(cell.active - 1, -1, -1):
        if best - mean_at(row, place) > margin:
            drop(cell, row, place)
    cell.slack, cell.centre = (margin - (best - worst)) * cell.rounds, (best + worst) / 2
