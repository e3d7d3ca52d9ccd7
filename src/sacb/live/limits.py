"""Caps, a budget and stock, by one mechanism.

A limit's rate is the use that it allows for each decision. Its shadow price is added to the costs of the arms
that use it, and rises while they use more than the rate, so that they go where they gain most. Its credit is
a token bucket that fills at the rate. An arm is closed while it would overdraw the credit or pass the total.
Prices and closed arms are fixed before each draw, so the probabilities stay exact.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sacb.live.drawing import Draws, Question
from sacb.live.errors import RowError
from sacb.live.names import BUDGET
from sacb.live.setup import MONDAY, Setup
from sacb.live.storage import Records
from sacb.live.storage.schema import Spending, StoreState
from sacb.live.traffic import Traffic

# Prices are changed after at most so many decisions.
_STEP_ROWS = 32
# Each use above the rate raises a log price by _GAIN / √(the share of decisions allowed), up to _MAX_STEP.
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
    """`most` is the most that one decision can use of it: the highest cost for a budget, and otherwise 1.

    A cap has a fixed `rate` and no `total`. The others spread what is left over the decisions `to_come`.
    `rows` are its total and its pace as they were read from the store.
    """

    name: str
    most: float
    total: float = math.inf
    rate: float = 0.0
    rows: tuple[Spending, ...] = ()
    to_come: float = 0.0
    spent: float = 0.0
    credit: float = 0.0
    price: float = 0.0

    def need(self, length: int) -> float:
        """The most that a slate can take. It has an arm only once, but each of its arms may have a cost."""
        return self.most * (length if self.name == BUDGET else 1)

    def burst(self, length: int) -> float:
        """The size of the token bucket. Debt is limited to the same amount."""
        need = self.need(length)
        return min(_BURST * need, max(_BURST_SHARE * (self.total - self.spent), 2 * need))

    def covered(self, used: list[float], length: int) -> int:
        """Given each slate's use, how many can be kept before an arm may have to close."""
        left, credit, need = self.total - self.spent, self.credit + self.rate * length, self.need(length)
        for count, use in enumerate(used, 1):
            left, credit = left - use, credit + self.rate * length - use
            if use and min(left, credit) < need:
                return count
        return len(used)

    def spend(self, used: list[float], length: int, sd: float, spread: float) -> None:
        """`sd` is that of an estimate, and `spread` the estimates' range. They give a price its scale."""
        spent, count, share = sum(used), len(used) * length, min(self.rate / self.most, 1.0)
        step = share and _GAIN * (spent / self.most - share * count) / math.sqrt(share)
        # While an arm is closed, little use is no sign of little demand.
        is_open = min(self.credit + self.rate * length, self.total - self.spent) >= self.need(length)
        if is_open if step < 0 else self.price * self.most < _REACH * (spread + sd):
            growth = math.expm1(min(max(step, -_MAX_STEP), _MAX_STEP))
            self.price = max(self.price + (self.price + sd / self.most) * growth, 0.0)
        self.spent, self.to_come = self.spent + spent, self.to_come - count
        burst = self.burst(length)
        self.credit = min(max(self.credit + self.rate * count - spent, -burst), burst)


def period_of(setup: Setup, now: float) -> float:
    """When the budget's period began."""
    origin, length = MONDAY if setup.period_start is None else setup.period_start, setup.period or 1.0
    return origin + (now - origin) // length * length


def read(records: Records, state: StoreState) -> list[Limit]:
    """The limits of the arms in use, as they stand. A limit's pace is stored as a row of its own."""
    setup, limits = state.setup, list[Limit]()
    period = round(period_of(setup, state.now))
    totals = [f"{name}:{period}" if name == BUDGET else name for name in setup.limits]
    rows = records.find_spending(list({*setup.limits, *totals, *(f"pace:{name}" for name in setup.limits)}))
    if BUDGET in rows and rows[BUDGET].version == period:  # Older stores have the period in that column.
        rows.setdefault(f"{BUDGET}:{period}", Spending(f"{BUDGET}:{period}", spent=rows[BUDGET].spent))
    for (name, size), most, key in zip(setup.limits.items(), setup.most_uses, totals, strict=True):
        is_cap, total = name.startswith("cap:"), rows.get(key) or Spending(key)
        one = Limit(name, most, rate=size) if is_cap else Limit(name, most, size, spent=total.spent)
        limits.append(one)
        # A cap holds from the first decision. The others may begin a little ahead of their pace.
        pace = rows.get(f"pace:{name}") or Spending(f"pace:{name}", spent=0.0 if is_cap else -one.burst(1))
        one.rows, one.credit, one.price = (total, pace), -pace.spent, pace.price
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
            if one.name == BUDGET and setup.period:
                start = period_of(setup, state.now)
                one.to_come = traffic.in_period(records, state, start, setup.period, count)
            elif one.total < math.inf and setup.stock_until:
                one.to_come = traffic.until(records, state, setup.stock_until, count)
            one.to_come *= 1 - (setup.holdout or 0.0)

    def save(self, records: Records) -> None:
        rows = [one.rows[1]._replace(spent=-one.credit, price=one.price) for one in self._limits]
        rows += [one.rows[0]._replace(spent=one.spent) for one in self._limits if one.total < math.inf]
        records.save_spending(rows)

    def limited(self, question: Question, start: int, row: int, waiting: int) -> Question:
        """A few contexts of a question from `start`, with the prices and the arms that are open now.

        The first is this `row` of the call, and so many decisions are `waiting` in all.
        """
        question, length = question.take(slice(start, start + _STEP_ROWS)), question.slots
        uses = self._setup.uses[:, self._setup.active.searchsorted(question.arms)]
        affordable = paced = question.allowed
        at_random, most_random = (uses @ paced.T / paced.sum(axis=1)).max(axis=1).tolist(), 1.0
        for one, own, random_use in zip(self._limits, uses, at_random, strict=True):
            left, need = max(one.total - one.spent, 0.0), one.need(length)
            if one.total < math.inf:
                is_paced = one.name == BUDGET or self._setup.stock_until
                one.rate = left / max(one.to_come, waiting) if is_paced else left
            if left < need:
                affordable = affordable & (own * need <= left * one.most)
            if (credit := max(one.credit + one.rate * length, 0.0)) < need:
                paced = paced & (own * need <= credit * one.most)
            elif left >= need and random_use:
                most_random = min(most_random, _FLOOR_SHARE * one.rate / random_use)
        prices = np.dot([one.price for one in self._limits], uses)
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

        The later ones are drawn again. The cut does not depend on how they fell, so it biases nothing.
        """
        places, length = self._setup.active.searchsorted(question.arms[draws.columns]), question.slots
        pairs = list(zip(self._limits, self._setup.uses[:, places].sum(axis=2).tolist(), strict=True))
        count, stats = min(one.covered(used, length) for one, used in pairs), draws.stats[:, 0]
        sd, spread = float(stats["sd"].sum()) / stats.size, float(np.ptp(stats["estimate"]))
        for one, used in pairs:
            one.spend(used[:count], length, sd if sd < math.inf else _FIRST_SD, spread)
        return count
