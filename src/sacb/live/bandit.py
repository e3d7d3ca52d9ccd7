"""The front of a live bandit."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sacb.arrays import Floats
from sacb.errors import InputError
from sacb.files import StrPath
from sacb.live import deciding, ledger, missing_rewards, store, validation
from sacb.live.learner import Learner
from sacb.live.model import Model
from sacb.live.setup import Setup, label
from sacb.live.validation import Decision
from sacb.policies.core import inputs

if TYPE_CHECKING:
    from pandas import DataFrame

# A batch this large is worth a refit first: the next may not come until tomorrow.
_BULK = 100
Clock = Callable[[], float]
_CONFIGURABLE = ("rewards", "wait", "silence", "floor", "policy", "horizon", "bounds")


class Bandit:
    """Named arms and features, rewards that come late, and a record in one SQLite file.

    Threads may share one, and processes may each open the file. Whatever a call returned is on the disk, and
    a call that raised changed nothing. Make one with `create` or `open`.
    """

    def __init__(self, path: StrPath, *, clock: Clock | None = None) -> None:
        self._store, self._clock = store.Store(path), clock
        self._learner = Learner(self._store)
        self._features = self._catch_up().setup.features
        self._outlook(dict.fromkeys(self._features), None)  # Lest the first decision wait for its kernels.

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
            features: Each feature's name, with "number" or "category".
            rewards: The range (low, high) outside which a reward is refused.
            wait: How long, in seconds or as a timedelta, a decision takes a reward.
            silence: The reward of a decision that has none after `wait`, or "ignore".
            floor: The least probability of each eligible arm. By default the floors add up to 1%.
            policy: A spec such as "sacb". Policies on the unit cube need `horizon`, and `bounds`, a
                (low, high) for each numeric feature.
            seed: Makes the draws repeatable.
            clock: Gives the time in seconds, in place of `time.time`, for simulations.
        """
        given: list[Any] = [
            arms,
            features,
            rewards,
            wait,
            silence,
            floor,
            policy,
            horizon,
            bounds or {},
            seed,
        ]
        setup = Setup(*given).checked()
        Model.fresh(setup)
        store.create(path, lambda db: ledger.start(db, setup))
        return cls(path, clock=clock)

    @classmethod
    def open(cls, path: StrPath, *, clock: Clock | None = None) -> Self:
        """Open a store. A missing file is never made."""
        return cls(path, clock=clock)

    @property
    def arms(self) -> list[str]:
        """The arms in use."""
        setup = self._store.head().setup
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
        if len(contexts) >= _BULK:
            self._learner.keep_up(self._present(), may_refit=True)
        with self._writing() as (db, head):
            allowed = validation.eligibility(eligible, len(contexts), head.setup)
            self._learner.keep_up(head, may_refit=False)
            self._learner.hearing.warn()
            decisions = deciding.decide(db, head, self._learner, contexts, allowed, ids)
        if is_single:
            return decisions[0]
        import pandas as pd

        index = context.index if isinstance(context, pd.DataFrame) else None
        return pd.DataFrame(decisions, index=index, columns=Decision._fields)

    def reward(self, id: Any, reward: Any, *, skip_expired: bool = False) -> int:
        """Record the reward of one decision or of many, and return how many were new."""
        ids = validation.ids(id)
        with self._writing() as (db, head):
            pairs = zip(ids, validation.rewards(reward, len(ids), head.setup), strict=True)
            added = ledger.add_rewards(db, head.setup, head.time, pairs, skip_expired)
        self._learner.keep_up(head, may_refit=True)
        self._learner.hearing.warn()
        return added

    def correct(self, id: Any, reward: Any) -> int:
        """Set rewards whatever they were and however late, and return how many changed."""
        ids = validation.ids(id)
        return self._amend(ids, validation.rewards(reward, len(ids), self._store.head().setup))

    def void(self, id: Any) -> int:
        """Leave decisions out of learning and evaluation, and return how many changed."""
        ids = validation.ids(id)
        return self._amend(ids, [None] * len(ids))

    def add_arm(self, name: str) -> None:
        """Add a new arm, or bring back a retired one."""
        with self._changing() as (db, setup):
            if label(name) in self.arms:
                raise InputError(f"there is an arm {label(name)!r} already")
            arms = setup.arms if label(name) in setup.retired else [*setup.arms, name]
            retired = [arm for arm in setup.retired if arm != label(name)]
            ledger.revise(db, setup.revised(arms=arms, retired=retired))

    def retire_arm(self, name: str) -> None:
        """Stop offering an arm. Its decisions stay in the record, and still take rewards."""
        with self._changing() as (db, setup):
            retired = sorted({*setup.retired, setup.arms[setup.position(name)]})
            ledger.revise(db, setup.revised(retired=retired))

    def configure(self, **settings: Any) -> None:
        """Change any of rewards, wait, silence, floor, policy, horizon and bounds, as `create` takes them."""
        for name in settings.keys() - _CONFIGURABLE:
            raise InputError(f"{name} cannot be configured: choose from {', '.join(_CONFIGURABLE)}")
        with self._changing() as (db, setup):
            ledger.revise(db, setup.revised(**settings))

    def warm_start(self, log: Any, arm: str = "arm", reward: str = "reward") -> int:
        """Learn from a frame of past rows, with the features and these two columns. Return their number."""
        if (columns := inputs.named_columns(log)) is None:
            raise InputError("a past log must be a frame with the features, the arm and the reward")
        names, values = inputs.pick_columns(columns, [arm, reward], "the log")
        with self._changing() as (db, setup):
            contexts, _ = validation.contexts(log, self._features)
            arms = validation.arms(names, len(contexts), setup)
            rewards = validation.rewards(values, len(arms), setup)
            missing_rewards.warn_of_past(arms, rewards)
            rows = zip(arms, rewards, contexts, strict=True)
            ledger.add_past(db, setup, ((arm, value, *context) for arm, value, context in rows))
            ledger.revise(db, setup.revised())
        return len(arms)

    def explain(self, subject: Any, eligible: Any = None) -> "DataFrame":
        """Each arm's probability, estimate and its standard deviation.

        For a decision or its id they are those that it was drawn with. For a context they are today's.
        """
        import pandas as pd

        if isinstance(subject, Decision) or inputs.named_columns(subject) is None:
            id = subject.id if isinstance(subject, Decision) else label(subject)
            with self._store.reading() as db:
                setup = ledger.head(db).setup
                if (entry := ledger.find(db, setup, id)) is None:
                    raise ledger.unknown(id)
            outlook = np.frombuffer(entry.outlook, "<f8").reshape(-1, 3).copy()
        else:
            self._catch_up()
            setup, outlook = self._outlook(subject, eligible)
            self._learner.hearing.warn()
        index = pd.Index(setup.arms[: len(outlook)], name="arm")
        return pd.DataFrame(outlook, index=index, columns=["probability", "estimate", "sd"])

    def history(self) -> "DataFrame":
        """Every decision: its id, time, arm, probability, reward, status and features."""
        from sacb.live import history

        return history.decisions(self._store, self._present(), settled=False)

    def log(self) -> "DataFrame":
        """The decisions whose reward is settled, with a column `probability:NAME` for every arm."""
        from sacb.live import history

        head = self._catch_up()
        if self._learner.hearing.is_convinced:
            raise InputError(f"{self._store.path} cannot be evaluated yet. {missing_rewards.ADVICE}")
        return history.decisions(self._store, head, settled=True)

    def status(self) -> dict[str, Any]:
        """Check the whole file, and return its settings, its counts, what was learned, and any warning."""
        from sacb.live import history

        self._store.check()
        head, held = self._catch_up(), self._learner.hearing
        return {
            "features": self.features,
            "settings": {name: getattr(head.setup, name) for name in _CONFIGURABLE},
            **history.counts(self._store, head),
            "learned": None if held.only_successes else str(self._learner.summary()),
            "warning": missing_rewards.ADVICE if held.only_successes else None,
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

    def _outlook(self, context: Any, eligible: Any) -> tuple[Setup, Floats]:
        contexts, _ = validation.contexts(context, self._features)
        if len(contexts) != 1:
            raise InputError("explain takes one context at a time")
        with self._store.lock:
            setup = self._store.head().setup
            allowed = validation.eligibility(eligible, 1, setup)
            return setup, deciding.outlook(setup, self._learner, contexts[0], allowed)

    def _timed(self, head: ledger.Head) -> ledger.Head:
        """Time never runs back behind the last decision, so what has expired stays expired."""
        return head._replace(time=max(float((self._clock or time.time)()), head.time))

    def _present(self) -> ledger.Head:
        """Where silence counts, the time is read once every reward that was accepted before it is in."""
        if (head := self._store.head()).setup.fills_silence:
            with self._writing() as (_, head):
                return head
        return self._timed(head)

    def _catch_up(self) -> ledger.Head:
        self._learner.catch_up((head := self._present()).time)
        return head

    @contextmanager
    def _writing(self) -> Iterator[tuple[Connection, ledger.Head]]:
        with self._store.writing() as db:
            yield db, self._timed(ledger.head(db))

    @contextmanager
    def _changing(self) -> Iterator[tuple[Connection, Setup]]:
        with self._writing() as (db, head):
            yield db, head.setup
            Model.fresh(ledger.head(db).setup)  # What the policy refuses must not be stored.
        self._catch_up()

    def _amend(self, ids: list[str], rewards: Sequence[float | None]) -> int:
        with self._changing() as (db, setup):
            now = self._timed(ledger.head(db)).time
            if changed := ledger.amend_rewards(db, now, zip(ids, rewards, strict=True)):
                ledger.revise(db, setup.revised())
        return changed
