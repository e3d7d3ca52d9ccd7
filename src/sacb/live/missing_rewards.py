"""Detects a bandit that is sent only its successes, and has no `silence` to stand for the failures."""

import random
import warnings

from sacb.errors import argument
from sacb.live.errors import SuccessesOnlyWarning
from sacb.live.storage import Records, Store, StoreState

_SAMPLE_SIZE, _MIN_REWARDS_TO_WARN = 200, 20
_MAX_FAILURE_SHARE, _MAX_UNREWARDED_SHARE = 0.02, 0.2
_RECHECK_GROWTH = 1.05


class SuccessesOnlyDetector:
    """Checks a sample of the store whenever the number of rewards has grown by 5%."""

    def __init__(self) -> None:
        self.only_successes = False
        self._revision, self._rewards = -1, 0

    def update(self, store: Store, state: StoreState) -> None:
        # Once the alarm is on, any one reward may clear it, so check after each.
        growth = 1 if self.only_successes else _RECHECK_GROWTH
        if state.setup.revision != self._revision or state.last_reward > self._rewards * growth:
            with store.reading() as records:
                self.only_successes = state.setup.silence is None and _lacks_failures(records, state)
            self._revision, self._rewards = state.setup.revision, state.last_reward

    @property
    def is_confirmed(self) -> bool:
        return self.only_successes and self._rewards >= _MIN_REWARDS_TO_WARN

    def warn(self) -> None:
        if self.is_confirmed:
            warnings.warn(advice(), SuccessesOnlyWarning, stacklevel=3)


def advice() -> str:
    return (
        "Only successes seem to be reported, which would make every arm look perfect, so arms are being "
        "chosen evenly. Change the bandit's settings to say what a missing reward means, and all that was "
        f"recorded will be learned: {argument('wait')} with {argument('silence', 0)} if it is a failure, or "
        f"{argument('silence', 'ignore')} if it carries no information."
    )


def check_warm_start(arms: list[int], rewards: list[float]) -> None:
    if len(rewards) >= _MIN_REWARDS_TO_WARN and len(set(arms)) > 1 and min(rewards) == max(rewards) > 0:
        message = (
            f"Every row of the past log has the reward {rewards[0]:g}, which makes every arm look perfect. "
            "If it lists only successes, warm-start from the failures too."
        )
        warnings.warn(message, SuccessesOnlyWarning, stacklevel=3)


def _lacks_failures(records: Records, state: StoreState) -> bool:
    """Whether almost no reward is a failure, while some of the older half of the decisions have none."""
    rewards = records.reward_values(_sample(state.last_reward))
    failure = max(state.setup.reward_range[0], 0.0)
    all_equal = len(set(rewards)) == 1 and rewards[0] != failure
    few_failures = sum(reward <= failure for reward in rewards) <= _MAX_FAILURE_SHARE * len(rewards)
    if not rewards or not (all_equal or few_failures):
        return False
    older = _sample(records.last_rewarded_decision() // 2)
    tolerance = 0 if all_equal else _MAX_UNREWARDED_SHARE
    return records.count_rewarded(older) < (1 - tolerance) * len(older)


def _sample(count: int) -> list[int]:
    """A repeatable sample of the row numbers from 1 to `count`."""
    return random.Random(0).sample(range(1, count + 1), min(count, _SAMPLE_SIZE))
