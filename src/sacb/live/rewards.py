"""The rules by which rewards enter the store: each counts once, and only a correction takes one back."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from operator import attrgetter
from typing import Any, NamedTuple

from sacb.errors import InputError, argument
from sacb.live import validation
from sacb.live.errors import (
    ConflictingRewardError,
    ExpiredIdError,
    RewardRangeError,
    RowError,
    UnknownIdError,
)
from sacb.live.setup import Setup
from sacb.live.storage import Records
from sacb.live.storage.schema import Kind, Report
from sacb.live.storage.store import CLOCK_TOLERANCE

# A decision's id, an amount, its event's name, when it happened, and its metric unless it is a reward.
Row = tuple[str, float, str | None, float | None, str | None]
_TIME_ADVICE = "a time is in seconds since 1970, or a date and time, which is in UTC unless it has a zone"


class Skipped(NamedTuple):
    """The kinds of rows that are passed over, and not refused."""

    expired: bool = False
    unknown: bool = False


NONE_SKIPPED = Skipped()


def reported_rows(
    setup: Setup,
    skipped: Skipped,
    id: Any,
    reward: Any,
    event: Any = None,
    time: Any = None,
    metric: Any = None,
) -> list[Row]:
    """The checked arguments of `reward`."""
    ids = validation.ids(id, allow_blank=skipped.unknown)
    events = validation.optional_ids(event, len(ids), "event")
    metrics = validation.optional_ids(metric, len(ids), "metric")
    parts = [event or metric for event, metric in zip(events, metrics, strict=True)]
    amounts = validation.rewards(reward, len(ids), setup, parts)
    return list(zip(ids, amounts, events, validation.moments(time, len(ids)), metrics, strict=True))


def require_apart(calls: Sequence[Sequence[Row]]) -> None:
    """Refuse to group calls that differ on one decision, whose sum must be checked after each of them."""
    news: dict[tuple[str, str | None], set[tuple[float, str | None]]] = {}
    for rows in calls if len(calls) > 1 else ():
        own = defaultdict(set)
        for id, amount, event, _, metric in rows:
            own[id, metric].add((amount, event))
        if any(news.setdefault(key, reports) != reports for key, reports in own.items()):
            raise InputError("two calls report different rewards for one decision")


def add_rewards(
    records: Records, setup: Setup, now: float, rows: Sequence[Row], skipped: Skipped
) -> list[bool]:
    """Record each row, and return whether it was new."""
    decisions = records.lock_decisions(row[0] for row in rows)
    known = records.find_reports([number for number, _ in decisions.values()])
    new, (low, high) = dict[int, Report](), setup.reward_range
    # A decision made under a clock that had been set back is as young as the one before the setback.
    rewound = records.first_rewound(now - setup.window, now) if setup.window else None
    # A batch may list a refund before its purchase.
    for row in sorted(range(len(rows)), key=lambda row: rows[row][1] < 0):
        id, amount, event, happened, metric = rows[row]
        if id not in decisions:
            if skipped.unknown:
                continue
            raise UnknownIdError(_no_decision(id, setup), row)
        number, decided_at = decisions[id]
        if (reports := known[number, metric]) and _is_repeat(reports, id, amount, event, row):
            continue
        if happened is not None and happened > now + CLOCK_TOLERANCE:
            raise RowError(f"the time of {id!r} is {happened - now:,.0f} seconds ahead: {_TIME_ADVICE}", row)
        earlier = reports[-1].total if reports else None
        # In decimals, so that a refund of what was bought leaves exactly 0.
        total = amount if earlier is None else float(Decimal(repr(earlier)) + Decimal(repr(amount)))
        # A refund may follow its purchase at any time, but not a purchase that came too late to count.
        is_refund = event is not None and amount < 0 <= total
        is_misdated = decided_at > now + CLOCK_TOLERANCE or (rewound is not None and number >= rewound)
        delay = (now if happened is None else happened) - decided_at
        # No model waits for a metric, so it may come at any later time.
        latest = setup.window if setup.window and metric is None else delay
        if not (is_refund or is_misdated or -CLOCK_TOLERANCE <= delay <= latest):
            if delay < 0:  # It is the time that is wrong, so to skip it would lose a timely reward.
                early = f"the reward of {id!r} is dated {-delay:,.0f} seconds before its decision"
                raise ExpiredIdError(f"{early}: give its hour and zone ({_TIME_ADVICE})", row)
            if skipped.expired:
                continue
            if event is not None and amount < 0:
                raise ExpiredIdError(_no_order(id, amount, earlier or 0.0), row)
            raise ExpiredIdError(_too_late(id, delay, setup, has_time=happened is not None), row)
        kind = Kind.REWARD if event is None else Kind.EVENT
        new[row] = Report(number, kind.value, event, amount, earlier, total, happened, now, metric)
        reports.append(new[row])
    for row, report in new.items():
        total = known[report.decision, report.metric][-1].total or 0.0
        if report.metric is None and not low <= total <= high:
            rule = f"a reward must be from {low:g} to {high:g}"
            raise RewardRangeError(f"decision {rows[row][0]!r} would have {total:g} in all, and {rule}", row)
    records.add_reports(sorted(new.values(), key=attrgetter("decision")))
    return [row in new for row in range(len(rows))]


def correct_rewards(
    records: Records, now: float, rows: Sequence[tuple[str, float | None]], metric: str | None = None
) -> int:
    """Overwrite the whole reward of each (id, reward), where None voids it. Return how many changed."""
    decisions, seen = records.lock_decisions(id for id, _ in rows), dict[str, float | None]()
    known, new = records.find_reports([number for number, _ in decisions.values()]), dict[int, Report]()
    for row, (id, reward) in enumerate(rows):
        if seen.setdefault(id, reward) != reward:
            raise ConflictingRewardError(f"decision {id!r} is corrected to both {seen[id]} and {reward}", row)
        if id not in decisions:
            raise UnknownIdError(f"no decision has the id {id!r}", row)
        number, _ = decisions[id]
        earlier = reports[-1].total if (reports := known[number, metric]) else None
        if not reports or earlier != reward:
            kind = Kind.CORRECTION.value
            new[number] = Report(number, kind, None, reward, earlier, reward, None, now, metric)
    records.add_reports([new[number] for number in sorted(new)])
    return len(new)


def _no_decision(id: str, setup: Setup) -> str:
    sticky = "use the id that came back, which a sticky offer keeps, or " if setup.sticky else ""
    skip = f"pass {argument('skip_unknown', True)} if it may have been erased or pruned"
    return f"no decision has the id {id!r}: {sticky}{skip}"


def _no_order(id: str, amount: float, total: float) -> str:
    return (
        f"the refund of {-amount:g} is more than the {total:g} that decision {id!r} has: "
        f"report its order first, with {argument('time')}, or pass {argument('skip_expired', True)}"
    )


def _too_late(id: str, delay: float, setup: Setup, has_time: bool) -> str:
    skip = f"pass {argument('skip_expired', True)}"
    timing = "" if has_time else f"say when it happened with {argument('time')}, "
    wait = "the wait with the sticky time" if setup.sticky else "the wait"
    return (
        f"the reward of {id!r} came {delay:,.0f} seconds after its decision, and {wait} is "
        f"{setup.window:g}: {timing}{skip}, or send the decision's whole reward as a correction"
    )


def _is_repeat(reports: list[Report], id: str, amount: float, event: str | None, row: int) -> bool:
    """A retry of an earlier report is no conflict, even after a correction. Raises if it is one."""
    total, what = reports[-1].total, "reward" if reports[-1].metric is None else "value"
    if event is None:
        wholes = [report for report in reports if report.kind != Kind.EVENT]
        if wholes and amount in (total, *(one.amount for one in wholes if one.kind == Kind.REWARD)):
            return True
        if wholes and total is not None:
            raise ConflictingRewardError(
                f"decision {id!r} has the {what} {total!r}: to make it {amount!r}, correct it, "
                f"or to add to it, pass {argument('event')}",
                row,
            )
    elif same := next((report for report in reports if report.event == event), None):
        if same.amount == amount:
            return True
        raise ConflictingRewardError(
            f"the event {event!r} of decision {id!r} has the {what} {same.amount!r}: "
            "send the difference as a new event, or correct the decision",
            row,
        )
    if total is None:
        raise ConflictingRewardError(f"decision {id!r} is void: to make it {amount!r}, correct it", row)
    return False
