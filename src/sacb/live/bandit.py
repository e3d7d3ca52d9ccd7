"""`Bandit`, the public interface of a live bandit."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sacb.arrays import Floats
from sacb.errors import InputError
from sacb.files import StrPath
from sacb.live import deciding, missing_rewards, validation
from sacb.live.errors import UnknownIdError
from sacb.live.learner import Learner
from sacb.live.model import Model
from sacb.live.rewards import add_rewards, correct_rewards
from sacb.live.setup import Setup, label
from sacb.live.storage import Records, Store, StoreState, create_store
from sacb.live.validation import Decision
from sacb.policies.core import inputs

if TYPE_CHECKING:
    from pandas import DataFrame

# A batch this large waits for any refit, since so many decisions would otherwise use a stale model.
_LARGE_BATCH = 100
Clock = Callable[[], float]
_CONFIGURABLE = ("rewards", "wait", "silence", "floor", "policy", "horizon", "bounds")


class Bandit:
    """Named arms and features, delayed rewards, and a log of both in one SQLite file.

    Threads may share one, and processes may each open the file. Whatever a call returned is on the disk, and
    a call that raised changed nothing. Make one with `create` or `open`.
    """

    def __init__(self, path: StrPath, *, clock: Clock | None = None) -> None:
        self._store, self._clock = Store(path), clock
        self._learner = Learner(self._store)
        self._features = self._catch_up().setup.features
        # Load the compiled kernels now, so that the first decision does not wait for them.
        self._arm_stats(dict.fromkeys(self._features), None)

    @classmethod
    def create(
        cls,
        path: StrPath,
        arms: Sequence[str],
        features: Mapping[str, str],
        *,
        rewards: tuple[float, float] | None = None,
        wait: float | timedelta | None = None,
        silence: float | str | None = None,
        floor: float | None = None,
        policy: str = "multiscale",
        horizon: int | None = None,
        bounds: Mapping[str, tuple[float, float]] | None = None,
        seed: int | None = None,
        clock: Clock | None = None,
    ) -> Self:
        """Make a new store. An existing file is never replaced.

        Args:
            features: Each feature's name, with "number" or "category". There may be none.
            rewards: The range (low, high) outside which a reward is refused.
            wait: The attribution window: how long a reward may take, in seconds or as a timedelta.
            silence: The reward of a decision that has none after `wait`, or "ignore".
            floor: The minimum probability of each eligible arm. By default the floors add up to 1%.
            policy: A spec such as "sacb". Policies on the unit cube need `horizon`, and `bounds`, a
                (low, high) for each numeric feature.
            seed: Makes the draws repeatable.
            clock: Gives the time in seconds, in place of `time.time`, for simulations.
        """
        given: Any = arms, features, rewards, wait, silence, floor, policy, horizon, bounds or {}, seed
        setup = Setup(*given).checked()
        Model.untrained(setup)  # Raises if the policy refuses the setup.
        create_store(path, setup)
        return cls(path, clock=clock)

    @classmethod
    def open(cls, path: StrPath, *, clock: Clock | None = None) -> Self:
        """Open a store. A missing file is never made."""
        return cls(path, clock=clock)

    @property
    def arms(self) -> list[str]:
        """The arms in use."""
        setup = self._store.state().setup
        return [setup.arms[arm] for arm in setup.active]

    @property
    def features(self) -> dict[str, str]:
        return dict(self._features)

    def decide(self, context: Any, eligible: Any = None, *, id: Any = None) -> Any:
        """Draw and record a `Decision` for a dict, or a frame of them for a frame or a list of dicts.

        Args:
            eligible: The arms allowed, or one such list for each row.
            id: The caller's own id, or one for each row. A retry returns the same decision.
        """
        contexts, is_single = validation.contexts(context, self._features)
        ids = None if id is None else validation.ids(id)
        if ids is not None and len(ids) != len(contexts):
            raise InputError(f"there are {len(ids):,} ids for {len(contexts):,} contexts")
        if len(contexts) >= _LARGE_BATCH:
            self._learner.try_catch_up(self._current_state(), may_refit=True)
        with self._writing() as (records, state):
            allowed = validation.eligibility(eligible, len(contexts), state.setup)
            self._learner.try_catch_up(state, may_refit=False)
            self._learner.detector.warn()
            decisions = deciding.decide(records, state, self._learner, contexts, allowed, ids)
        if is_single:
            return decisions[0]
        import pandas as pd

        index = context.index if isinstance(context, pd.DataFrame) else None
        return pd.DataFrame(decisions, index=index, columns=Decision._fields)

    def reward(self, id: Any, reward: Any, *, skip_expired: bool = False) -> int:
        """Record the reward of one decision or of many, and return how many were new."""
        ids = validation.ids(id)
        with self._writing() as (records, state):
            pairs = zip(ids, validation.rewards(reward, len(ids), state.setup), strict=True)
            added = add_rewards(records, state, pairs, skip_expired)
        self._learner.try_catch_up(state, may_refit=True)
        self._learner.detector.warn()
        return added

    def correct(self, id: Any, reward: Any) -> int:
        """Overwrite rewards, even after the wait, and return how many changed."""
        ids = validation.ids(id)
        return self._correct(ids, validation.rewards(reward, len(ids), self._store.state().setup))

    def void(self, id: Any) -> int:
        """Leave decisions out of learning and evaluation, and return how many changed."""
        ids = validation.ids(id)
        return self._correct(ids, [None] * len(ids))

    def add_arm(self, name: str) -> None:
        """Add a new arm, or bring back a retired one."""
        with self._changing_setup() as (records, setup):
            if label(name) in self.arms:
                raise InputError(f"there is an arm {label(name)!r} already")
            arms = setup.arms if label(name) in setup.retired else [*setup.arms, name]
            retired = [arm for arm in setup.retired if arm != label(name)]
            records.save_setup(setup.revised(arms=arms, retired=retired))

    def retire_arm(self, name: str) -> None:
        """Stop offering an arm. Its decisions stay in the store, and still accept rewards."""
        with self._changing_setup() as (records, setup):
            retired = sorted({*setup.retired, setup.arms[setup.position(name)]})
            records.save_setup(setup.revised(retired=retired))

    def configure(self, **settings: Any) -> None:
        """Change any of rewards, wait, silence, floor, policy, horizon and bounds, as `create` takes them."""
        for name in settings.keys() - _CONFIGURABLE:
            raise InputError(f"{name} cannot be configured: choose from {', '.join(_CONFIGURABLE)}")
        with self._changing_setup() as (records, setup):
            records.save_setup(setup.revised(**settings))

    def warm_start(self, log: Any, arm: str = "arm", reward: str = "reward") -> int:
        """Learn from a frame of past rows, with the features and these two columns. Return their number.

        The rows may be in any order, and count as older than every decision.
        """
        if (columns := inputs.named_columns(log)) is None:
            raise InputError("a past log must be a frame with the features, the arm and the reward")
        names, values = inputs.pick_columns(columns, [arm, reward], "the log")
        with self._changing_setup() as (records, setup):
            contexts, _ = validation.contexts(log, self._features)
            if not self._features and validation.is_many(names):
                contexts = [()] * len(names)
            arms = validation.arms(names, len(contexts), setup)
            rewards = validation.rewards(values, len(arms), setup)
            missing_rewards.check_warm_start(arms, rewards)
            rows = zip(arms, rewards, contexts, strict=True)
            records.add_warm_start(setup, ((arm, value, *context) for arm, value, context in rows))
            records.save_setup(setup.revised())
        return len(arms)

    def explain(self, subject: Any, eligible: Any = None) -> "DataFrame":
        """Each arm's probability, estimate and its standard deviation.

        For a decision or its id, these are as they were when it was drawn. For a context, as they are now.
        """
        import pandas as pd

        if isinstance(subject, Decision) or inputs.named_columns(subject) is None:
            id = subject.id if isinstance(subject, Decision) else label(subject)
            with self._store.reading() as records:
                setup = records.state().setup
                if (stored := records.find_decision(setup, id)) is None:
                    raise UnknownIdError(f"no decision has the id {id!r}")
            arm_stats = np.frombuffer(stored.arm_stats, "<f8").reshape(-1, 3).copy()
        else:
            self._catch_up()
            setup, arm_stats = self._arm_stats(subject, eligible)
            self._learner.detector.warn()
        index = pd.Index(setup.arms[: len(arm_stats)], name="arm")
        return pd.DataFrame(arm_stats, index=index, columns=["probability", "estimate", "sd"])

    def history(self) -> "DataFrame":
        """Every decision: its id, time, arm, probability, reward, status and features."""
        from sacb.live import history

        return history.decisions(self._store, self._current_state(), settled=False)

    def log(self) -> "DataFrame":
        """The decisions whose reward is final, with a column `probability:NAME` for every arm."""
        from sacb.live import history

        state = self._catch_up()
        if self._learner.detector.is_confirmed:
            raise InputError(f"{self._store.path} cannot be evaluated yet. {missing_rewards.advice()}")
        return history.decisions(self._store, state, settled=True)

    def status(self) -> dict[str, Any]:
        """Check the whole file, and return its settings, its counts, what was learned, and any warning."""
        from sacb.live import history

        self._store.check()
        state, detector = self._catch_up(), self._learner.detector
        return {
            "features": self.features,
            "settings": {name: getattr(state.setup, name) for name in _CONFIGURABLE},
            **history.counts(self._store, state),
            "learned": None
            if detector.only_successes
            else history.learned(self._store, self._learner.summary()),
            "warning": missing_rewards.advice() if detector.only_successes else None,
        }

    def back_up(self, path: StrPath) -> None:
        """Copy the store to a new file, which is safe while others use it."""
        self._store.back_up(path)

    def close(self) -> None:
        self._learner.finish()
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Bandit {str(self._store.path)!r}, with the arms {self.arms}>"

    def _arm_stats(self, context: Any, eligible: Any) -> tuple[Setup, Floats]:
        contexts, _ = validation.contexts(context, self._features)
        if len(contexts) != 1:
            raise InputError("explain takes one context at a time")
        with self._store.lock:
            setup = self._store.state().setup
            allowed = validation.eligibility(eligible, 1, setup)
            return setup, deciding.arm_stats(setup, self._learner, contexts[0], allowed)

    def _with_current_time(self, state: StoreState) -> StoreState:
        """The time is never earlier than the last decision's, so an expired decision stays expired."""
        return state._replace(time=max(float((self._clock or time.time)()), state.time))

    def _current_state(self) -> StoreState:
        """If `silence` fills in rewards, read the time under the write lock, so that none is in flight."""
        if (state := self._store.state()).setup.fills_silence:
            with self._writing() as (_, state):
                return state
        return self._with_current_time(state)

    def _catch_up(self) -> StoreState:
        self._learner.catch_up((state := self._current_state()).time)
        return state

    @contextmanager
    def _writing(self) -> Iterator[tuple[Records, StoreState]]:
        with self._store.writing() as records:
            yield records, self._with_current_time(records.state())

    @contextmanager
    def _changing_setup(self) -> Iterator[tuple[Records, Setup]]:
        with self._writing() as (records, state):
            yield records, state.setup
            Model.untrained(records.state().setup)  # Rolls back a setup that the policy refuses.
        self._catch_up()

    def _correct(self, ids: list[str], rewards: Sequence[float | None]) -> int:
        with self._changing_setup() as (records, setup):
            now = self._with_current_time(records.state()).time
            if changed := correct_rewards(records, now, zip(ids, rewards, strict=True)):
                records.save_setup(setup.revised())
        return changed
