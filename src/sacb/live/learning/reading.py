"""The one reading of a journal, which the model, `status`, `history` and `log` all use.

It is a pure function. docs/learning.md explains each step.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints, Mask
from sacb.live.learning import delays, feed, slots
from sacb.live.learning.feed import Feed
from sacb.live.learning.journal import Journal, outcomes, steady
from sacb.live.setup import Setup

# A forecast runs out as rewards age, so it is made anew after so many seconds.
_FORECAST_LASTS = 3600.0


class Status(IntEnum):
    REWARDED = 0
    PENDING = 1
    SILENT = 2
    VOID = 3
    LOST = 4


class Reading(NamedTuple):
    """All but the last two have an entry for each decision. Rewards are before costs.

    Attributes:
        values: The reward so far. Without a report it is `silence`, or else NaN, as it is if void.
        forecasts: The value that it is expected to end at, after refunds and further orders.
        rewards: The forecast that goes with its weight. It is `silence` while its upload is left unread.
        weights: How much it counts, so that each arm's weighted mean is its final mean in the best slot.
        is_reported: Whether it has a reward on record, as a lost one may too.
        is_final: Whether it is fit for evaluation. With a `silence`, that goes by its time alone.
        worth: Each slot's chance of being seen, compared with the best slot's.
    """

    values: Floats
    forecasts: Floats
    rewards: Floats
    weights: Floats
    statuses: Ints
    is_reported: Mask
    is_final: Mask
    worth: Floats
    feed: Feed


def read(journal: Journal, setup: Setup, now: float) -> Reading:
    _, times, arms, _, places, lengths, overlaps = journal.decisions
    arms, decided, silence = arms.astype(np.int64), steady(times), setup.silent_reward
    values, is_void, firsts, laters, _ = found = outcomes(journal, base := silence or 0.0)
    has_value, is_expired = ~np.isnan(values), decided + (setup.window or np.inf) < now
    if silence is None or setup.window is None:
        fed, is_final = Feed(1.0 * has_value, *np.zeros((3, len(arms)), np.bool_)), has_value
    else:
        fed = feed.follow(decided, arms, found, setup.window, now)
        values = np.where(has_value | is_void, values, silence)
        is_final = is_expired & ~(is_void | fed.is_lost | fed.is_awaited)

    forecasts, hits = values.copy(), np.zeros(len(arms), np.bool_)
    # While the feed has stopped, a lack of refunds says nothing.
    growth = delays.growth(arms, firsts, laters, now if fed.stopped_at is None else fed.stopped_at)
    forecasts[firsts.owners] += (values[firsts.owners] - base) * (growth - 1)
    if (growth != 1).any():
        fed = fed._replace(lasts=min(fed.lasts, _FORECAST_LASTS))
    shares = fed.shares * ~is_void
    hits[firsts.owners] = shares[firsts.owners] > 0
    # To withdraw these rows and add them again later would show the model a run of successes.
    rewards, hits = np.where(fed.is_unread, base, forecasts), hits & ~fed.is_unread
    worth = slots.worth(places, lengths, hits * overlaps, shares * overlaps)
    statuses = np.select(
        [is_void, fed.is_lost, has_value, is_expired & ~fed.is_awaited],
        [Status.VOID, Status.LOST, Status.REWARDED, Status.SILENT],
        Status.PENDING,
    )
    weights = censored_weights(arms, hits, shares * slots.of_rows(worth, places))
    return Reading(
        values, forecasts, rewards, weights, statuses, has_value, is_final, worth, fed._replace(shares=shares)
    )


def censored_weights(arms: Ints, hits: Mask, seen: Floats) -> Floats:
    """Weights for rows whose rewards had only the chance `seen` to show, for lack of time or of a good slot.

    Of rows with the rate p and the chance s, ps are hits and count in full. The other 1 − ps together count
    as s(1 − p), so that the mean is p.
    """
    rates = feed.rates(arms, hits, seen)
    return np.where(hits, 1.0, seen * (1 - rates) / (1 - rates * seen))
