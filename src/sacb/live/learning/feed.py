"""What the feed of rewards has had the chance to report, where a missing reward comes to mean `silence`.

Decisions age only up to the feed's watermark, the latest time that it has reported on. So a dead feed adds no
failures. Only first rewards count as signs of life, and not refunds or zeros. But zeros are believed where
so few decisions lack a report that the missing rewards cannot be theirs.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints, Mask
from sacb.live.learning import delays
from sacb.live.learning.journal import Outcomes

# Where so many rewards are due, the chance that none comes is one in three million.
_MISSING = 15.0
# An upload may come in many calls, which take up to this share of the pause before it.
UPLOAD_SHARE = 1 / 16
# A pause is compared with so many on either side, and is unusual once it is this much longer than they are.
_NEIGHBOURS, _UNUSUAL = 8, 1.5
# The rate of rewards near a pause is measured over so many moments on either side.
_LEVEL_MOMENTS = 4 * _NEIGHBOURS
_FINE_QUANTILES = 1000


class Feed(NamedTuple):
    """
    Attributes:
        shares: For each decision, the chance that a reward which is to come has been reported.
        is_lost: Its reward was due in an outage, and has not been made up for.
        is_awaited: Its reward has fallen due since the watermark, and the feed is overdue.
        is_unread: Its first reward came in an upload that may still be going on, so it counts as silent.
        stopped_at: The watermark, if the feed has been quiet for unusually long since.
        lasts: The seconds after which this may be out of date, even with no further report.
    """

    shares: Floats
    is_lost: Mask
    is_awaited: Mask
    is_unread: Mask
    stopped_at: float | None = None
    lasts: float = math.inf


def follow(decided: Floats, arms: Ints, found: Outcomes, wait: float, now: float) -> Feed:
    """`decided` has the decisions' times in order."""
    owners, _, happened, reported = found.firsts
    answered = np.flatnonzero(~np.isnan(found.values)).max(initial=0) + 1
    is_lost, is_awaited, is_unread = np.zeros((3, len(arms)), np.bool_)
    if not len(owners):  # With no reward ever, the costs are all there is to learn.
        shares = (decided + wait < now).astype(np.float64)
        return Feed(shares, is_lost, is_awaited, is_unread, lasts=UPLOAD_SHARE * wait)
    pauses = np.diff(reported, prepend=min(decided[0], reported[0]))
    closes = np.maximum.accumulate(reported + UPLOAD_SHARE * pauses)
    uploads = np.cumsum(reported > np.append(-np.inf, closes[:-1])) - 1
    known = np.fmin(np.maximum(happened, decided[owners]), reported)
    marks = np.maximum.accumulate(known)[np.diff(uploads, append=len(uploads)) > 0]
    # An event counts from the first watermark that showed it. One with no time came since the upload before.
    before = np.append(-np.inf, marks)[uploads]
    by = np.maximum(known, before)
    spans = np.clip([np.where(np.isnan(happened), before, by), by] - decided[owners], 0, wait)
    curves = delays.of_first_rewards(arms, marks[-1] - decided, owners, *spans)
    shares, hits = curves.share(arms, marks[-1] - decided), np.bincount(owners, minlength=len(arms))
    expected, watermark, lasts = rates(arms, hits, shares), marks[-1], math.inf

    # An upload that may still be going on is left unread, if it comes in pieces or is short of what is due.
    if len(marks) > 1 and now < closes[-1]:
        earlier, latest = curves.share(arms, marks[-2] - decided), owners[uploads == uploads[-1]]
        due = max(float(expected @ (shares - earlier)), 0.0)
        if reported[-len(latest)] < reported[-1] or len(latest) < due - 3 * math.sqrt(due):
            shares, watermark, lasts = earlier, marks[-2], closes[-1] - now
            is_unread[latest] = True
    # The latest decisions are left unread too, if reports come in the decisions' order and have yet to reach
    # them.
    chances = np.cumsum(expected * shares)
    is_ahead = chances[answered - 1] < chances[-1] * math.exp(-_MISSING / len(owners))
    if is_ahead and (left := decided[answered] + wait - now) > 0:
        shares[answered:], lasts = 0.0, min(lasts, left)

    moments = np.where(np.isnan(happened), marks[uploads], by)
    signs = _Signs.of(decided, curves, arms, expected, moments[moments <= watermark])
    for pause, end in signs.unusual_pauses():
        rows, *dues = signs.short_of_rewards(pause, end, hits, shares)
        is_lost[rows] |= _may_hide_rewards(found, rows, *dues)
    usual = _usual(np.diff(marks, prepend=decided[0]), np.array([len(marks)]))[0]
    overdue, *_ = signs.short_of_rewards(-1, watermark + now - reported[-1] - _UNUSUAL * usual, hits, shares)
    rows, *dues = signs.short_of_rewards(-1, now, hits, shares)
    is_awaited[rows] = _may_hide_rewards(found, rows, *dues)
    believed = rows[~is_awaited[rows]]
    shares[believed] = curves.share(arms[believed], now - decided[believed])
    stopped_at = watermark if len(overdue) else None
    return Feed(shares * ~is_lost, is_lost, is_awaited, is_unread, stopped_at, lasts)


def rates(arms: Ints, hits: Ints | Mask, exposure: Floats) -> Floats:
    """Each row's arm's chance of a reward, with a prior of one reward at the rate of all arms."""
    prior = (exposure.sum() + 1) / (hits.sum() + 1)
    return np.minimum((np.bincount(arms, hits) + 1) / (np.bincount(arms, exposure) + prior), 0.99)[arms]


def _may_hide_rewards(found: Outcomes, rows: Ints, rates: Floats, missed: Floats) -> Mask:
    """Whether the missing rewards near each row could belong to the decisions there.

    A decision with no report could have one. So could one reported as 0, as often as zeros have been followed
    by rewards. A row is judged with its neighbours, since to keep only the reported would keep only failures.
    """
    short = rates * missed
    room = np.where(np.isnan(found.values[rows]), 1.0, found.overruled * short)
    due, spare = np.cumsum(missed * short), np.append(0.0, np.cumsum(missed * (room - short / 2)))
    return spare[due.searchsorted(due + 2 * _MISSING)] > spare[due.searchsorted(due - 2 * _MISSING)]


class _Signs(NamedTuple):
    """The feed's signs of life: the `moments` at which rewards came, and how many had `come` and were `due`.

    A pause is given by the index of the moment at which it began, so the present one is −1. The `deciles` of
    the delays find the long pauses cheaply, and the finer `quantiles` check them. `rates` has each decision's
    chance of a reward.
    """

    decided: Floats
    deciles: Floats
    quantiles: Floats
    rates: Floats
    moments: Floats
    come: Ints
    due: Floats

    @classmethod
    def of(cls, decided: Floats, curves: delays.Curves, arms: Ints, rates: Floats, times: Floats) -> "_Signs":
        moments, counts = np.unique(np.append(times, decided[0] - 1), return_counts=True)
        deciles, quantiles = curves.quantiles(arms, 10), curves.quantiles(arms, _FINE_QUANTILES)
        due = _due(decided, deciles, rates, moments)
        return cls(decided, deciles, quantiles, rates, moments, counts.cumsum(), due)

    def level(self, pauses: Ints) -> Floats:
        """The rewards that came around each pause over those that were due, since rates have seasons."""
        starts, last = pauses % len(self.moments), len(self.moments) - 1
        early, ends, late = (np.clip(starts + step, 0, last) for step in (-_LEVEL_MOMENTS, 1, _LEVEL_MOMENTS))
        places = np.array([early, starts, ends, late])
        both = self.come[places], _due(self.decided, self.quantiles, self.rates, self.moments[places])
        come, due = (sums[1] - sums[0] + sums[3] - sums[2] for sums in both)
        return (come + 1) / (due + 1)

    def unusual_pauses(self) -> list[tuple[int, float]]:
        """The pauses in which many rewards were due. Each ends where the next upload's usual span begins."""
        long = np.flatnonzero(np.diff(self.due) > _MISSING)
        ends, usual = self.moments[long + 1], _usual(np.diff(self.moments), long)
        spans = np.array([self.moments[long], ends - _UNUSUAL * usual])
        before, after = _due(self.decided, self.quantiles, self.rates, spans)
        is_unusual = (after - before) * self.level(long) > _MISSING
        return list(zip(long[is_unusual], (ends - usual)[is_unusual], strict=True))

    def short_of_rewards(
        self, pause: int, end: float, hits: Ints, shares: Floats
    ) -> tuple[Ints, Floats, Floats]:
        """The decisions whose rewards were partly due in a pause up to `end`, if most have not come.

        With them come their rates, and the share of each rate that was due then.
        """
        times = self.moments[pause], end
        spans = (self.decided.searchsorted(time - self.deciles, "right") for time in times)
        rows, counts = np.unique(np.concatenate(list(map(np.arange, *spans))), return_counts=True)
        rates, missed = self.rates[rows] * self.level(np.array(pause)), counts / len(self.deciles)
        # The rewards that came are compared with the midpoint between "all were reported" and "those due in
        # the pause were lost". Rows count by how much of their rate was due then.
        halfway = rates * (shares[rows] + (missed if pause < 0 else -missed) / 2)
        is_short = rates @ missed > _MISSING and missed**2 @ (hits[rows] - halfway) < 0
        return (rows, rates, missed) if is_short else (rows[:0], rates[:0], missed[:0])


def _due(decided: Floats, quantiles: Floats, rates: Floats, times: Floats) -> Floats:
    """The rewards that should have come by each of these times."""
    totals = np.append(0.0, np.cumsum(rates))
    return totals[decided.searchsorted(np.add.outer(-quantiles, times), "right")].mean(axis=0)


def _usual(pauses: Floats, places: Ints) -> Floats:
    """The second longest pause near each of these. The longest may be another outage."""
    padded, steps = np.pad(pauses, _NEIGHBOURS + 1), np.arange(1, _NEIGHBOURS + 1)
    near = np.sort(padded[places[:, None] + _NEIGHBOURS + 1 + np.append(-steps, steps)])
    return near[:, -1 if len(pauses) <= _NEIGHBOURS / 2 else -2]
