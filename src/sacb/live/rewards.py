"""The rules by which rewards enter the store: each counts once, and only a correction changes it."""

from collections.abc import Iterable

from sacb.errors import argument
from sacb.live.errors import ConflictingRewardError, ExpiredIdError
from sacb.live.storage import Records, StoreState


def add_rewards(
    records: Records, state: StoreState, rewards: Iterable[tuple[str, float]], skip_expired: bool
) -> int:
    """Record each (id, reward), and return how many were new.

    They are stored, and so learned, in the order of their decisions: a sorted batch must not pass for drift.
    """
    new, setup, now = dict[int, float](), state.setup, state.time
    for row, (id, reward) in enumerate(rewards):
        stored = records.find_reward(id, row)
        if stored.decision in new:
            stored = stored._replace(exists=True, reported=new[stored.decision], value=new[stored.decision])
        if stored.exists:
            # A retry of the first report is no conflict, even after a correction.
            if reward not in (stored.reported, stored.value):
                has = "is void" if stored.value is None else f"has the reward {stored.value!r}"
                raise ConflictingRewardError(f"decision {id!r} {has}: to make it {reward!r}, correct it", row)
        elif not setup.has_expired(stored.decided_at, now):
            new[stored.decision] = reward
        elif not skip_expired:
            raise ExpiredIdError(
                f"decision {id!r} was made {now - stored.decided_at:,.0f} seconds ago, and the wait is "
                f"{setup.wait:g}: pass {argument('skip_expired', True)}, or send this one as a correction",
                row,
            )
    for decision in sorted(new):
        records.add_reward(decision, now, new[decision])
    return len(new)


def correct_rewards(records: Records, now: float, rewards: Iterable[tuple[str, float | None]]) -> int:
    """Overwrite each (id, reward), where None voids the decision. Return how many changed."""
    changed, seen = 0, dict[str, float | None]()
    for row, (id, reward) in enumerate(rewards):
        if seen.setdefault(id, reward) != reward:
            raise ConflictingRewardError(f"decision {id!r} is corrected to both {seen[id]} and {reward}", row)
        changed += records.overwrite_reward(records.find_reward(id, row).decision, now, reward)
    return changed
