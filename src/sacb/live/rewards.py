"""The rules by which rewards enter the store: each counts once, and only a correction takes one back."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from sacb.errors import InputError, argument
from sacb.live import validation
from sacb.live.errors import ConflictingRewardError, ExpiredIdError, RewardRangeError, UnknownIdError
from sacb.live.setup import Setup
from sacb.live.storage import Records
from sacb.live.storage.schema import Kind, StoredReward


def reported_rows(
    setup: Setup, id: Any, reward: Any, event: Any = None
) -> list[tuple[str, float, str | None]]:
    """The checked arguments of `reward`, as `add_rewards` takes them."""
    ids = validation.ids(id)
    values = validation.numbers(reward, len(ids), "rewards")
    events = validation.optional_ids(event, len(ids), "event")
    return [
        (id, validation.reward(value, setup, row, is_part=event is not None), event)
        for row, (id, value, event) in enumerate(zip(ids, values, events, strict=True))
    ]


def require_apart(calls: Sequence[Sequence[tuple[str, float, str | None]]]) -> None:
    """A range holds for a decision's sum after each call, so calls that differ on one go one by one."""
    news: dict[str, set[tuple[float, str | None]]] = {}
    for rows in calls:
        own = defaultdict(set)
        for id, value, event in rows:
            own[id].add((value, event))
        if any(news.setdefault(id, reports) != reports for id, reports in own.items()):
            raise InputError("two calls report different rewards for one decision")


def add_rewards(
    records: Records,
    setup: Setup,
    now: float,
    rows: Sequence[tuple[str, float, str | None]],
    skip_expired: bool,
) -> list[bool]:
    """Record each (id, reward, event), and return for each whether it was new."""
    stored = records.lock_rewards(id for id, _, _ in rows)
    current, events, new_events = dict(stored), _known_events(records, stored, rows), []
    is_new = [False] * len(rows)
    for row, (id, reward, event) in enumerate(rows):
        old = _find(current, id, row)
        if _is_repeat(old, id, reward, event, events, row):
            continue
        # In decimals, so that a refund of what was bought leaves exactly 0.
        total = reward if old.value is None else float(Decimal(repr(old.value)) + Decimal(repr(reward)))
        # A refund may follow its purchase at any time, but not a purchase that came too late to count.
        is_refund = event is not None and reward < 0 <= total
        if not is_refund and _has_expired(records, setup, old, now):
            if skip_expired:
                continue
            raise ExpiredIdError(
                f"decision {id!r} was made {now - old.decided_at:,.0f} seconds ago, and the wait is "
                f"{setup.wait:g}: pass {argument('skip_expired', True)}, or send this one as a correction",
                row,
            )
        current[id], is_new[row] = old._replace(exists=True, value=total), True
        if event is None:
            current[id] = current[id]._replace(reported=reward, is_final=True)
        else:
            events[old.decision, event] = reward
            new_events.append((old.decision, event, reward))
    _check_totals(setup, stored, current, rows)
    records.insert("events", new_events)
    _save(records, Kind.REWARD, now, stored, current)
    return is_new


def correct_rewards(records: Records, now: float, rows: Sequence[tuple[str, float | None]]) -> int:
    """Overwrite the whole reward of each (id, reward), where None voids it. Return how many changed."""
    stored = records.lock_rewards(id for id, _ in rows)
    current, seen = dict(stored), dict[str, float | None]()
    for row, (id, reward) in enumerate(rows):
        if seen.setdefault(id, reward) != reward:
            raise ConflictingRewardError(f"decision {id!r} is corrected to both {seen[id]} and {reward}", row)
        old = _find(stored, id, row)
        if not old.exists or old.value != reward:
            current[id] = old._replace(exists=True, value=reward, is_final=True)
    _save(records, Kind.CORRECT, now, stored, current)
    return sum(current[id] != stored[id] for id in stored)


def _find(rewards: dict[str, StoredReward], id: str, row: int) -> StoredReward:
    if id not in rewards:
        raise UnknownIdError(f"no decision has the id {id!r}", row)
    return rewards[id]


def _known_events(
    records: Records, stored: dict[str, StoredReward], rows: Sequence[tuple[str, float, str | None]]
) -> dict[tuple[int, str], float]:
    named = {id for id, _, event in rows if event is not None}
    return records.find_events([old.decision for id, old in stored.items() if old.exists and id in named])


def _is_repeat(
    old: StoredReward,
    id: str,
    reward: float,
    event: str | None,
    events: dict[tuple[int, str], float],
    row: int,
) -> bool:
    """A retry of an earlier report is no conflict, even after a correction. Raises if it is one."""
    if event is not None and (old.decision, event) in events:
        if events[old.decision, event] == reward:
            return True
        raise ConflictingRewardError(
            f"the event {event!r} of decision {id!r} has the reward {events[old.decision, event]!r}: "
            "send the difference as a new event, or correct the decision",
            row,
        )
    if event is None and old.is_final and reward in (old.reported, old.value):
        return True
    if old.exists and old.value is None:
        raise ConflictingRewardError(f"decision {id!r} is void: to make it {reward!r}, correct it", row)
    if event is None and old.is_final:
        raise ConflictingRewardError(
            f"decision {id!r} has the reward {old.value!r}: to make it {reward!r}, correct it, "
            f"or to add to it, pass {argument('event')}",
            row,
        )
    return False


def _has_expired(records: Records, setup: Setup, old: StoredReward, now: float) -> bool:
    if setup.wait is None or not setup.has_expired(old.decided_at, now):
        return False
    # A decision made under a clock that had been set back is as young as the one before the setback.
    rewound = records.first_rewound(now - setup.wait, now)
    return rewound is None or old.decision < rewound


def _check_totals(
    setup: Setup,
    stored: dict[str, StoredReward],
    current: dict[str, StoredReward],
    rows: Sequence[tuple[str, float, str | None]],
) -> None:
    """Only once all events are added, so that a batch may list a refund before its purchase."""
    low, high = setup.reward_range
    for row, (id, _, _) in enumerate(rows):
        if (
            (total := current[id].value) is not None
            and current[id] != stored[id]
            and not low <= total <= high
        ):
            raise RewardRangeError(
                f"decision {id!r} would have {total:g} in all, and a reward must be from {low:g} to {high:g}",
                row,
            )


def _save(
    records: Records,
    kind: Kind,
    now: float,
    stored: dict[str, StoredReward],
    current: dict[str, StoredReward],
) -> None:
    pairs = sorted((old, current[id]) for id, old in stored.items() if current[id] != old)
    if pairs:
        records.save_rewards(kind, now, pairs)
