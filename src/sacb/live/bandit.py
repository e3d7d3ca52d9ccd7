"""`Bandit`, the public interface of a live bandit."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import chain, islice
from operator import length_hint
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sacb.errors import InputError
from sacb.files import StrPath
from sacb.live import arms as changes
from sacb.live import cells, deadlines, status, storage, validation
from sacb.live.checks import require_silence
from sacb.live.deciding import Decider
from sacb.live.errors import SuccessesOnlyWarning, UnknownIdError
from sacb.live.learning.learner import Progress
from sacb.live.learning.model import Model
from sacb.live.names import label
from sacb.live.requests import Request, each, reusable
from sacb.live.rewards import (
    NONE_SKIPPED,
    Skipped,
    add_rewards,
    correct_rewards,
    reported_rows,
    require_apart,
)
from sacb.live.setup import FEW_ARMS, Setup
from sacb.live.storage.schema import ARM_STATS, StoreState
from sacb.live.upkeep import Clock, Upkeep
from sacb.live.validation import Decision

if TYPE_CHECKING:
    from pandas import DataFrame

    from sacb.live.history import Record

# A batch this large waits for any refit, since so many decisions would otherwise use a stale model.
_LARGE_BATCH = 100


class Bandit(Upkeep):
    """Named arms and features, delayed rewards, and a log of both in an SQLite file or on PostgreSQL.

    Threads may share one, and processes may each open the store. Whatever a call returned is on the disk, and
    a call that was refused changed nothing. Make one with `create` or `open`.
    """

    def __init__(
        self, path: StrPath, *, clock: Clock | None = None, read_only: bool = False, lazy: bool = False
    ) -> None:
        super().__init__(path, clock, read_only)
        self._decider = Decider(self._store, self._learner)
        state = self._store.state()
        if not (lazy or read_only):  # So that no decision waits for the model or the compiler.
            self._decider.warm_up(state)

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
        costs: Mapping[str, float] | None = None,
        attributes: Any = None,
        policy: str = "multiscale",
        horizon: int | None = None,
        bounds: Mapping[str, tuple[float, float]] | None = None,
        seed: int | None = None,
        holdout: float | None = None,
        control: str | None = None,
        sticky: float | timedelta | None = None,
        higher_is_better: Sequence[str] = (),
        caps: Mapping[str, float] | None = None,
        budget: float | None = None,
        period: float | timedelta | None = None,
        period_start: Any = None,
        stock: Mapping[str, int] | None = None,
        stock_until: Any = None,
        arm_features: Mapping[str, str] | None = None,
        clock: Clock | None = None,
        lazy: bool = False,
    ) -> Self:
        """Make a new store. An existing one is never replaced.

        Args:
            features: Each feature's name, if any, with "number", "category", "tags", "text" or "time".
            rewards: The range (low, high) outside which a decision's reward is refused.
            wait: The attribution window: how long a reward may take, in seconds or as a timedelta.
            silence: Required. The reward of a decision that has none after `wait`, or "ignore".
            floor: The minimum probability of each eligible arm. By default the floors add up to 5%.
            costs: What each decision for an arm costs, in the reward's units. By default 0.
            attributes: What is known of the arms, as a frame or an array with a row for each.
            policy: A spec such as "sacb". Policies on the unit cube need `horizon`, and `bounds`, a
                (low, high) for each numeric feature.
            seed: Makes the draws repeatable, so long as no two calls overlap.
            holdout: The share of the units that always get the control.
            control: The arm to compare with. By default one named control, holdout or none.
            sticky: For so long, a unit gets the same decision back. In seconds or as a timedelta.
            higher_is_better: The metrics of which more is good. Of any other, more is a harm.
            caps: For some arms, the largest share of the decisions that each may have.
            budget: The most that the arms' costs may add up to in each `period`, over which it is paced.
            period_start: Any time at which a period begins. By default a Monday's midnight in UTC.
            stock: For some arms, how often each may be given. It is paced up to any time `stock_until`.
            arm_features: The name and kind of each feature that a request may give for each arm.
            clock: Gives the time in seconds, in place of the store's own clock, for simulations.
            lazy: As in `open`.
        """
        given: Any = features, rewards, wait, silence, floor, policy, horizon, bounds or {}, seed
        given += holdout, control, sticky, higher_is_better
        given += caps, budget, period, period_start, stock, stock_until, arm_features or {}
        setup = changes.first_arms(Setup(*given).checked(), arms, attributes, costs)
        Model.untrained(setup)  # Raises if the policy refuses the setup.
        require_silence(silence)
        storage.create_store(path, setup)
        return cls(path, clock=clock, lazy=lazy)

    @classmethod
    def open(
        cls, path: StrPath, *, clock: Clock | None = None, read_only: bool = False, lazy: bool = False
    ) -> Self:
        """Open a store. A missing one is never made, and with `read_only` an older one is not migrated.

        Args:
            lazy: Load the model only once a call needs it. A job that only reports rewards never does.
        """
        return cls(path, clock=clock, read_only=read_only, lazy=lazy)

    def decide(
        self,
        context: Any,
        eligible: Any = None,
        *,
        id: Any = None,
        unit: Any = None,
        slots: int | None = None,
    ) -> Any:
        """Draw and record a `Decision` for a dict, or a frame of them for a frame or a list of dicts.

        Args:
            eligible: The arms allowed, as a list or as a dict with each one's `arm_features`. Or one of
                those for each row.
            id: The caller's own id, or one for each row. A retry returns the same decision.
            unit: Whom the decision is for, such as a customer's id, or one for each row.
            slots: Draw this many distinct arms, in order. A dict then gives a list, and a frame has a row
                for each slot. Their ids end in ":1", ":2", ... With fewer eligible arms, a slate is shorter.
        """
        call = {"context": context, "eligible": eligible, "id": id, "unit": unit, "slots": slots}
        return self._decide([reusable(call)])[0]

    def decide_each(self, calls: Sequence[Mapping[str, Any]]) -> list[Any]:
        """Make several calls of `decide`, each a dict of its arguments, with one commit if none is refused.

        Returns what each call would have returned, or the exception that it would have raised.
        """
        return each(self._decide, list(map(reusable, calls)))

    def reward(
        self,
        id: Any,
        reward: Any,
        *,
        event: Any = None,
        time: Any = None,
        metric: Any = None,
        skip_expired: bool = False,
        skip_unknown: bool = False,
    ) -> int:
        """Record the reward of one decision or of many, and return how many were new.

        Args:
            event: A name for this part of a decision's reward, such as an order's id, or one for each row.
                Each event counts once, and a decision's events add up.
            time: When it happened, or one for each row: seconds since 1970, or a datetime, which is in UTC
                unless it has a zone. It is this time that must lie within the wait. By default, now.
            metric: The name of another outcome, such as "unsubscribed", of which this is the value. The model
                does not learn it, and where it is not reported it counts as 0.
            skip_expired: Pass over rewards that happened after the wait, and the refunds of those.
            skip_unknown: Pass over rows whose id is blank or no decision's, as after an `erase`.
        """
        call = {"id": id, "reward": reward, "event": event, "time": time, "metric": metric}
        return self._reward([call], Skipped(skip_expired, skip_unknown))[0]

    def reward_each(self, calls: Sequence[Mapping[str, Any]]) -> list[Any]:
        """As `decide_each`, for calls of `reward` that skip nothing. A thread learns them."""
        return each(lambda some: self._reward(some, learns_here=False), calls)

    def correct(self, id: Any, reward: Any, *, metric: Any = None) -> int:
        """Overwrite decisions' whole rewards or metrics, even after the wait, and return how many changed."""
        [name] = validation.optional_ids(metric, 1, "metric")
        rows = reported_rows(self._store.state().setup, NONE_SKIPPED, id, reward, metric=name)
        return self._correct([row[:2] for row in rows], name)

    def void(self, id: Any) -> int:
        """Leave decisions out of learning and evaluation, and return how many changed."""
        rows = [(one, None) for one in validation.ids(id)]
        return self._correct(rows)

    def explain(self, subject: Any, eligible: Any = None) -> "DataFrame":
        """Each arm's probability, estimate and its standard deviation.

        For a decision or its id, these are as they were when it was drawn. For a context, as they are now.
        For a frame or a list of contexts, they are indexed by its rows and the arms. Nothing is recorded.
        """
        from sacb.live import history

        if isinstance(subject, Decision) or not cells.is_many(subject):
            id = subject.id if isinstance(subject, Decision) else label(subject)
            with self._store.reading() as records:
                if (stored := records.find_decisions([id]).get(id)) is None:
                    raise UnknownIdError(f"no decision has the id {id!r}")
            stats = np.frombuffer(stored.arm_stats, ARM_STATS)
            return history.arm_table(stats[None], self._store.state().setup, self._store).droplevel(0)
        self._learner.catch_up()
        setup = (state := self._state()).setup
        request = Request.checked(setup, self._store.find_arms, subject, eligible)
        _warn_if_unstated(setup, stacklevel=3)
        stats = self._decider.arm_stats(state, request)
        table = history.arm_table(stats, setup, self._store, request.labels())
        return table.droplevel(0) if request.is_single else table

    def history(self, since: Any = None) -> "DataFrame":
        """Every decision: its id, time, arm, probability, reward, status, any cost and unit, and features.

        Args:
            since: Only those that are new or have changed since this time, or since the call that gave this
                cursor. That is the frame's `attrs["cursor"]`, and with `since` also its last column. If rows
                were removed, `replaces_since` has the time from which the frame replaces earlier ones.
        """
        return self._record().decisions(since)

    def log(self, since: Any = None) -> "DataFrame":
        """The decisions whose reward is final, less their costs, with each arm's `probability:NAME`."""
        return self._log(self._record(), since)

    def metrics(self) -> "DataFrame":
        """The metrics' rows: all decisions but the void or lost, as in `log` with no features.

        It is empty if no metric has been reported.
        """
        return self._record().metrics

    def status(self) -> dict[str, Any]:
        """Check the whole store, and return its settings, its counts, what was learned, and any warnings."""
        return self._status()[1]

    def overview(self) -> tuple["DataFrame", "DataFrame", dict[str, Any]]:
        """`log()`, `metrics()` and `status()` of one moment, from one reading of the store."""
        record, found = self._status()
        return self._log(record), record.metrics, found

    def progress(self) -> Progress:
        """How far this process's learning is behind the store. Unlike `status`, it is quick."""
        self._learner.keep_up(self._state(), here=False)
        return self._learner.progress()

    def ping(self) -> None:
        """Wait and fail as a decision would for want of the store, but store nothing."""
        self._store.probe()

    def close(self) -> None:
        self._learner.finish()
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        listed = f"the arms {arms}" if len(arms := self.arms) <= FEW_ARMS else f"{len(arms):,} arms"
        return f"<Bandit {self.name!r}, with {listed}>"

    def _record(self) -> "Record":
        from sacb.live.history import Record  # This loads pandas.

        return Record(self._store, self._state)

    def _log(self, record: "Record", since: Any = None) -> "DataFrame":
        if record.state.setup.silence is None:
            raise InputError(f"{self.name} cannot be evaluated yet. {status.unstated_silence()}")
        return record.decisions(since, is_log=True)

    def _status(self) -> tuple["Record", dict[str, Any]]:
        self._store.check()
        summary, record = self._learner.catch_up().model.summary(), self._record()
        return record, status.describe(record, summary, self._learner.progress())

    def _decide(self, calls: Sequence[Mapping[str, Any]]) -> list[Any]:
        answers, recent = None, self._store.recent_state()
        # The write checks the state, so a recent one saves a query. A seed needs the exact last decision.
        if recent and recent.setup.seed is None and not self._clock:
            with suppress(InputError):  # The call may name an arm that is newer than this state.
                answers = self._try_to_decide(recent, calls)
        while answers is None:
            answers = self._try_to_decide(self._state(), calls)
        return answers

    def _try_to_decide(self, state: StoreState, calls: Sequence[Mapping[str, Any]]) -> list[Any] | None:
        requests = [Request.checked(state.setup, self._store.find_arms, **call) for call in calls]
        counts = [len(request.contexts) * (request.slots or 1) for request in requests]
        # A simulation is to be repeatable, so its model must not depend on the pace of a thread.
        is_simulated = self._clock is not None and state.setup.seed is not None
        if is_simulated or max(counts, default=0) >= _LARGE_BATCH:
            latest = state if self._clock else self._state()
            self._learner.keep_up(latest, decisions=sum(counts), here=True, must=True)
        else:
            self._learner.keep_up(state, here=False)
        _warn_if_unstated(state.setup, stacklevel=5)
        with deadlines.for_rows(sum(counts) * (1 + len(state.setup.active) // FEW_ARMS)):
            return self._decider.decide(state, requests)

    def _reward(
        self, calls: Sequence[Mapping[str, Any]], skipped: Skipped = NONE_SKIPPED, learns_here: bool = True
    ) -> list[int]:
        size = sum(length_hint(call.get("id")) for call in calls)
        with deadlines.for_rows(size), self._store.writing() as records:
            state = self._state(records)
            rows = [reported_rows(state.setup, skipped, **call) for call in calls]
            require_apart(rows)
            is_new = add_rewards(records, state.setup, state.now, list(chain(*rows)), skipped)
        self._learner.keep_up(state._replace(last_report=state.last_report + sum(is_new)), here=learns_here)
        flags = iter(is_new)
        return [sum(islice(flags, len(own))) for own in rows]

    def _correct(self, rows: Sequence[tuple[str, float | None]], metric: str | None = None) -> int:
        with deadlines.for_rows(len(rows)), self._store.writing() as records:
            count = correct_rewards(records, (state := self._state(records)).now, rows, metric)
        self._learner.keep_up(state._replace(last_report=state.last_report + count), here=True)
        return count


def _warn_if_unstated(setup: Setup, stacklevel: int) -> None:
    if setup.silence is None:
        warnings.warn(status.unstated_silence(), SuccessesOnlyWarning, stacklevel=stacklevel)
