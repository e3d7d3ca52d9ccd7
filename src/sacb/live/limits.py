"""Caps, a budget and stock, by one mechanism.

Each limit allows some use for each decision, its rate. Its shadow price is added to the costs of the arms
that use it, and rises while they use more than the rate, so that they go where they gain most. Its credit
fills at that rate, and an arm is closed while it would overdraw the credit or pass the total. Prices and
closed arms are fixed before each draw, so the probabilities stay exact.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sacb.arrays import Floats
from sacb.live.drawing import Draws, Question
from sacb.live.errors import RowError
from sacb.live.setup import MONDAY, Setup
from sacb.live.storage import Records
from sacb.live.storage.schema import StoreState
from sacb.live.traffic import Traffic

# Prices are changed after at most so many decisions.
_STEP_ROWS = 32
# One use too many raises a price by this share of itself, over the root of the share of decisions allowed.
_GAIN, _MAX_STEP = 0.01, 0.5
# Credit is saved up for at most so many uses, and for at most this share of what is left.
_BURST, _BURST_SHARE = 20, 0.1
# The floor's random draws take at most this share of a rate.
_FLOOR_SHARE = 0.5
# A price stops rising at so many times the spread of the estimates, since it no longer decides anything.
_REACH = 10
# The standard deviation of an estimate, until the rewards have shown their scale.
_FIRST_SD = 0.1


@dataclass(slots=True)
class Limit:
    """`uses` has what each arm in use takes of it, and `most` the largest of those.

    A cap has a fixed `rate` and no `total`. For the others, `to_come` is the forecast of decisions.
    """

    name: str
    uses: Floats
    most: float
    total: float = math.inf
    rate: float = 0.0
    period: int = 0
    to_come: float = 0.0
    spent: float = 0.0
    credit: float = 0.0
    price: float = 0.0


def period_of(setup: Setup, now: float) -> float:
    """When the budget's period began."""
    origin, length = MONDAY if setup.period_start is None else setup.period_start, setup.period or 1.0
    return origin + (now - origin) // length * length


def read(records: Records, state: StoreState) -> list[Limit]:
    """The limits of the arms in use, as they stand. A limit's pace is stored as a row of its own."""
    setup, limits, period = state.setup, list[Limit](), 0
    for name, uses, most, size in setup.limits:
        if name == "budget":
            limits.append(
                Limit(name, uses, most, size, period=(period := round(period_of(setup, state.now))))
            )
        else:
            limits.append(
                Limit(name, uses, most, rate=size)
                if name.startswith("cap:")
                else Limit(name, uses, most, size)
            )
    rows = records.find_spending([key for one in limits for key in (one.name, f"pace:{one.name}")], period)
    for one in limits:
        one.spent, _ = rows.get((one.name, one.period), (0.0, 0.0))
        debt, one.price = rows.get((f"pace:{one.name}", 0), (0.0, 0.0))
        one.credit = -debt
    return limits


def describe(records: Records, state: StoreState) -> dict[str, dict[str, Any]]:
    return {
        one.name: {"limit": one.rate or one.total, "price": one.price}
        | ({} if one.total == math.inf else {"spent": one.spent, "left": max(one.total - one.spent, 0.0)})
        for one in read(records, state)
    }


class Ledger:
    """The limits during one turn at deciding, in which about `count` decisions are made."""

    def __init__(self, records: Records, state: StoreState, traffic: Traffic, count: int) -> None:
        setup = self._setup = state.setup
        self._limits = read(records, state)
        for one in self._limits:
            if one.name == "budget" and setup.period:
                one.to_come = traffic.in_period(
                    records, state, period_of(setup, state.now), setup.period, count
                )
            elif one.total < math.inf and setup.stock_until:
                one.to_come = traffic.until(records, state, setup.stock_until, count)
            one.to_come *= 1 - (setup.holdout or 0.0)

    def save(self, records: Records) -> None:
        rows = [(f"pace:{one.name}", 0, -one.credit, one.price) for one in self._limits]
        rows += [(one.name, one.period, one.spent, 0.0) for one in self._limits if one.total < math.inf]
        records.save_spending(rows)

    def limited(self, question: Question, start: int, row: int, waiting: int) -> Question:
        """A few contexts of a question from `start`, with the prices and the arms that are open now.

        The first is this `row` of the call, and so many decisions are `waiting` in all.
        """
        question, length = question.take(slice(start, start + _STEP_ROWS)), question.slots
        places = self._setup.active.searchsorted(question.arms)
        prices, most_random = np.zeros(len(places)), 1.0
        affordable = paced = question.allowed
        for one in self._limits:
            left, uses, need = max(one.total - one.spent, 0.0), one.uses[places], self._need(one, length)
            if one.total < math.inf:
                is_paced = one.name == "budget" or self._setup.stock_until
                one.rate = left / max(one.to_come, waiting) if is_paced else left
            prices += one.price * uses
            if left < need:
                affordable = affordable & (uses * need <= left * one.most)
            if (credit := max(one.credit + one.rate * length, 0.0)) < need:
                paced = paced & (uses * need <= credit * one.most)
            elif left >= need and (use := (question.allowed @ uses / question.allowed.sum(axis=1)).max()):
                most_random = min(most_random, _FLOOR_SHARE * one.rate / use)
        question = question._replace(prices=prices, most_random=most_random)
        if affordable is paced:
            return question
        # The pace gives way where nothing else could be shown, but a total never does.
        allowed = np.where((affordable & paced).any(axis=1, keepdims=True), affordable & paced, affordable)
        if not (lengths := np.minimum(allowed.sum(axis=1), length))[0]:
            raise RowError(
                "the budget or the stock of every eligible arm has run out: list a free arm too", row
            )
        alike = int((lengths != lengths[0]).argmax()) or None
        return question._replace(allowed=allowed, slots=int(lengths[0])).take(slice(alike))

    def spend(self, question: Question, draws: Draws) -> int:
        """Count the draws up to the first after which an arm may have to close, and return how many.

        The later ones are to be drawn again. That does not depend on how they fell.
        """
        places, length = self._setup.active.searchsorted(question.arms[draws.columns]), question.slots
        used = [one.uses[places].sum(axis=1).tolist() for one in self._limits]
        count = min(self._covered(one, own, length) for one, own in zip(self._limits, used, strict=True))
        stats = draws.stats[:, 0]
        sd = sd if (sd := float(stats["sd"].sum()) / stats.size) < math.inf else _FIRST_SD
        for one, own in zip(self._limits, used, strict=True):
            spent, allowed, need = sum(own[:count]), one.rate * count * length, self._need(one, length)
            share = min(one.rate / one.most, 1.0)
            step = share and _GAIN * (spent / one.most - share * count * length) / math.sqrt(share)
            # While an arm is closed, little use is no sign of little demand.
            falls = step < 0 and min(one.credit + one.rate * length, one.total - one.spent) >= need
            if falls or (step > 0 and one.price * one.most < _REACH * (np.ptp(stats["estimate"]) + sd)):
                growth = math.expm1(min(max(step, -_MAX_STEP), _MAX_STEP))
                one.price = max(one.price + (one.price + sd / one.most) * growth, 0.0)
            one.spent, one.to_come = one.spent + spent, one.to_come - count * length
            burst = min(_BURST * need, max(_BURST_SHARE * (one.total - one.spent), 2 * need))
            one.credit = min(max(one.credit + allowed - spent, -burst), burst)
        return count

    @staticmethod
    def _need(limit: Limit, length: int) -> float:
        """The most that a slate can take. It has an arm only once, but each of its arms may have a cost."""
        return limit.most * (length if limit.name == "budget" else 1)

    def _covered(self, limit: Limit, used: list[float], length: int) -> int:
        left, credit, need = (
            limit.total - limit.spent,
            limit.credit + limit.rate * length,
            self._need(limit, length),
        )
        for count, use in enumerate(used, 1):
            left, credit = left - use, credit + limit.rate * length - use
            if use and min(left, credit) < need:
                return count
        return len(used)
