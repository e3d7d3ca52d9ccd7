"""`Bandit`, the public interface of a live bandit."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, timedelta
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sacb.errors import InputError, argument
from sacb.files import StrPath
from sacb.live import arms as changes
from sacb.live import grouping, past_log, status, storage, validation
from sacb.live.deciding import Decider
from sacb.live.errors import ExistsError, SuccessesOnlyWarning, UnknownIdError
from sacb.live.learning.learner import Learner
from sacb.live.learning.model import Model, can_revise
from sacb.live.requests import Request
from sacb.live.rewards import add_rewards, correct_rewards, reported_rows, require_apart
from sacb.live.setup import FEW_ARMS, Setup, label, require_silence
from sacb.live.storage import Records
from sacb.live.storage.schema import ARM_STATS, StoreState
from sacb.live.validation import Decision
from sacb.policies.core import inputs

if TYPE_CHECKING:
    from pandas import DataFrame

# A batch this large waits for any refit, since so many decisions would otherwise use a stale model.
_LARGE_BATCH = 100
Clock = Callable[[], float]


class Bandit:
    """Named arms and features, delayed rewards, and a log of both in an SQLite file or on PostgreSQL.

    Threads may share one, and processes may each open the store. Whatever a call returned is on the disk, and
    a call that was refused changed nothing. Make one with `create` or `open`.
    """

    def __init__(
        self, path: StrPath, *, clock: Clock | None = None, read_only: bool = False, lazy: bool = False
    ) -> None:
        self._store, self._clock = storage.open_store(path, read_only=read_only), clock
        self._where = path if storage.is_address(path) else self._store.name
        self._learner = Learner(self._store, self._state)
        self._decider = Decider(self._store, self._learner)
        setup = self._store.state().setup
        if not (lazy or read_only):  # So that no decision waits for the model or the compiler.
            self._decider.arm_stats(
                setup, Request.checked(setup, self._store.find_arms, dict.fromkeys(setup.features))
            )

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
        clock: Clock | None = None,
        lazy: bool = False,
    ) -> Self:
        """Make a new store. An existing one is never replaced.

        Args:
            features: Each feature's name, with "number" or "category". There may be none.
            rewards: The range (low, high) outside which a decision's reward is refused.
            wait: The attribution window: how long a reward may take, in seconds or as a timedelta.
            silence: Required. The reward of a decision that has none after `wait`, or "ignore".
            floor: The minimum probability of each eligible arm. By default the floors add up to 5%.
            costs: What each decision for an arm costs, in the reward's units. By default 0.
            attributes: What is known of the arms, as a frame or an array with a row for each.
            policy: A spec such as "sacb". Policies on the unit cube need `horizon`, and `bounds`, a
                (low, high) for each numeric feature.
            seed: Makes the draws repeatable, so long as no two calls overlap.
            clock: Gives the time in seconds, in place of the store's own clock, for simulations.
            lazy: As in `open`.
        """
        given: Any = features, rewards, wait, silence, floor, policy, horizon, bounds or {}, seed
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

    @property
    def name(self) -> str:
        """The store's path or address, without any password."""
        return self._store.name

    @property
    def arms(self) -> list[str]:
        """The arms in use."""
        return [arm.name for arm in self._store.state().setup.in_use]

    @property
    def features(self) -> dict[str, str]:
        return dict(self._store.state().setup.features)

    @property
    def attributes(self) -> "DataFrame":
        """A row for every arm, retired ones too, and a column for each attribute."""
        import pandas as pd

        from sacb.live import history

        with self._store.reading() as records:
            arms = records.all_arms()
        columns = history.parsed(self.attribute_kinds, [arm.attributes for arm in arms])
        return pd.DataFrame(columns, range(len(arms))).set_axis(
            pd.Index([arm.name for arm in arms], name="arm")
        )

    @property
    def attribute_kinds(self) -> dict[str, str]:
        return dict(self._store.state().setup.attributes)

    @property
    def settings(self) -> dict[str, Any]:
        """Those that `configure` takes."""
        return self._store.state().setup.settings

    @property
    def optional_features(self) -> list[str]:
        """The features that were added later, which a context may leave out."""
        return list(self._store.state().setup.optional)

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
            eligible: The arms allowed, or one such list for each row.
            id: The caller's own id, or one for each row. A retry returns the same decision.
            unit: Whom the decision is for, such as a customer's id, or one for each row.
            slots: Draw this many distinct arms, in order. A dict then gives a list, and a frame has a row
                for each slot. Their ids end in ":1", ":2", ... With fewer eligible arms, a slate is shorter.
        """
        return self._decide(
            [{"context": context, "eligible": eligible, "id": id, "unit": unit, "slots": slots}]
        )[0]

    def decide_each(self, calls: Sequence[Mapping[str, Any]]) -> list[Any]:
        """Make several calls of `decide`, each a dict of its arguments, with one commit if none is refused.

        Returns what each call would have returned, or the exception that it would have raised.
        """
        return grouping.each(self._decide, calls)

    def reward(
        self, id: Any, reward: Any, *, event: Any = None, time: Any = None, skip_expired: bool = False
    ) -> int:
        """Record the reward of one decision or of many, and return how many were new.

        Args:
            event: A name for this part of a decision's reward, such as an order's id, or one for each row.
                Each event counts once, and a decision's events add up.
            time: When it happened, or one for each row: seconds since 1970, or a datetime, which is in UTC
                unless it has a zone. It is this time that must lie within the wait. By default, now.
        """
        return self._reward([{"id": id, "reward": reward, "event": event, "time": time}], skip_expired)[0]

    def reward_each(self, calls: Sequence[Mapping[str, Any]]) -> list[Any]:
        """As `decide_each`, with each call's `id`, `reward`, `event` and `time`. A thread learns them."""
        return grouping.each(lambda some: self._reward(some, learns_here=False), calls)

    def correct(self, id: Any, reward: Any) -> int:
        """Overwrite decisions' whole rewards, even after the wait, and return how many changed."""
        ids = validation.ids(id)
        rows = list(zip(ids, validation.rewards(reward, len(ids), self._store.state().setup), strict=True))
        return self._correct(rows)

    def void(self, id: Any) -> int:
        """Leave decisions out of learning and evaluation, and return how many changed."""
        rows = [(one, None) for one in validation.ids(id)]
        return self._correct(rows)

    def add_arm(
        self, name: str, *, cost: float | None = None, attributes: Mapping[str, Any] | None = None
    ) -> None:
        """Add a new arm, or bring back a retired one."""
        names, costs = validation.ids([name], "an arm's name"), None if cost is None else {name: cost}
        with self._changing() as (records, setup):
            if any(arm.name in names for arm in setup.in_use):
                raise ExistsError(f"there is an arm {names[0]!r} already")
            described = None if attributes is None else [attributes]
            records.save_setup(changes.put_in_use(records, setup, names, described, costs, False))

    def update_arms(
        self,
        names: Any,
        attributes: Any = None,
        *,
        costs: Mapping[str, float] | None = None,
        retire_others: bool = False,
    ) -> None:
        """Put these arms in use, whether they are new, retired or in use already. Doing it twice is harmless.

        Args:
            attributes: A row for each, as in `create`. Without it, old arms keep theirs.
            retire_others: Stop offering all other arms, so that these are the whole catalogue.
        """
        listed = validation.ids(names, "an arm's name")
        with self._changing() as (records, setup):
            records.save_setup(changes.put_in_use(records, setup, listed, attributes, costs, retire_others))

    def retire_arm(self, name: Any) -> None:
        """Stop offering an arm, or a list of them. Their decisions stay, and still accept rewards."""
        names = validation.ids(name, "an arm's name")
        with self._changing() as (records, setup):
            known = validation.known_arms([names], setup, records.find_arms)
            records.save_setup(changes.retire(records, setup, [known[one] for one in names]))

    def add_feature(self, name: str, kind: str, *, bounds: tuple[float, float] | None = None) -> None:
        """Add a "number" or a "category". Earlier decisions have it missing, and so may any context."""
        with self._changing() as (records, setup):
            records.save_setup(setup.with_feature(name, kind, bounds))

    def configure(self, **settings: Any) -> None:
        """Change any of rewards, wait, silence, floor, costs, policy, horizon and bounds, as in `create`."""
        with self._changing() as (records, setup):
            records.save_setup(setup.configured(**settings))
            if "costs" in settings:
                changes.replace_costs(records, setup, settings["costs"])

    def warm_start(
        self,
        log: Any,
        arm: str = "arm",
        reward: str = "reward",
        *,
        probability: str | None = None,
        unit: str | None = None,
    ) -> int:
        """Learn from a frame of past rows, with the features and these columns. Return their number.

        The rows may be in any order, and are a prior that live rewards can soon overrule. A column "slot"
        says where each was shown.

        Args:
            probability: The column of the chance that each row's arm had. By default "probability", if any.
            unit: The column of units, so that `erase` finds their rows. By default "unit", if any.
        """
        with self._changing() as (records, setup):
            rows = past_log.rows(log, setup, records.find_arms, arm, reward, probability, unit)
            records.add_past(rows)
            records.save_setup(setup.revised())
        return len(rows)

    def erase(self, unit: Any) -> int:
        """Remove all rows of one unit or of many from the store and the model, and return their number."""
        units = validation.ids(unit, "a unit")
        with self._changing() as (records, setup):
            if count := records.erase_units(units):
                records.save_setup(setup.revised())
            erasures = records.erasures()
        if erasures:  # Also those of an earlier call that was cut short.
            self._store.scrub()
            with self._store.changing() as records:
                records.clear_erasures(erasures)
        return count

    def prune(self, before: date | str) -> int:
        """Drop the decisions from before a date or time, and return their number. The model forgets them."""
        time = validation.moment(before, "before")
        with self._changing() as (records, setup):
            if time > self._state(records).now - (setup.wait or 0):
                raise InputError(
                    f"decisions may still be waiting for rewards: choose an earlier {argument('before')}"
                )
            if count := records.drop_before(time):
                records.save_setup(setup.revised())
        return count

    def explain(self, subject: Any, eligible: Any = None) -> "DataFrame":
        """Each arm's probability, estimate and its standard deviation.

        For a decision or its id, these are as they were when it was drawn. For a context, as they are now.
        """
        from sacb.live import history

        if isinstance(subject, Decision) or inputs.named_columns(subject) is None:
            id = subject.id if isinstance(subject, Decision) else label(subject)
            with self._store.reading() as records:
                if (stored := records.find_decisions([id]).get(id)) is None:
                    raise UnknownIdError(f"no decision has the id {id!r}")
            stats = np.frombuffer(stored.arm_stats, ARM_STATS)
            return history.arm_table(stats, self._store.state().setup, self._store)
        self._learner.catch_up()
        request = Request.checked(
            setup := self._store.state().setup, self._store.find_arms, subject, eligible
        )
        if len(request.contexts) != 1:
            raise InputError("explain takes one context at a time")
        _warn_if_unstated(setup, stacklevel=3)
        return history.arm_table(self._decider.arm_stats(setup, request), setup, self._store)

    def history(self) -> "DataFrame":
        """Every decision: its id, time, arm, probability, reward, status, any cost and unit, and features."""
        from sacb.live import history

        return history.decisions(self._store, self._state(), final=False)

    def log(self) -> "DataFrame":
        """The decisions whose reward is final, less their costs, with each arm's `probability:NAME`."""
        from sacb.live import history

        if (state := self._state()).setup.silence is None:
            raise InputError(f"{self.name} cannot be evaluated yet. {status.unstated_silence()}")
        return history.decisions(self._store, state, final=True)

    def status(self) -> dict[str, Any]:
        """Check the whole store, and return its settings, its counts, what was learned, and any warnings."""
        self._store.check()
        summary = self._learner.catch_up().model.summary()
        return status.describe(self._store, self._state(), summary)

    def ping(self) -> None:
        """Wait and fail as a decision would for want of the store, but write nothing."""
        with self._store.writing() as records:
            self._store.state(records)

    def back_up(self, path: StrPath) -> None:
        """Copy the store to a new file, while others go on using it."""
        storage.back_up(self._where, path)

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

    def _state(self, records: Records | None = None) -> StoreState:
        state = self._store.state(records)
        return state._replace(now=float(self._clock())) if self._clock else state

    def _decide(self, calls: Sequence[Mapping[str, Any]]) -> list[Any]:
        answers = None
        while answers is None:
            state = self._state()
            requests = [Request.checked(state.setup, self._store.find_arms, **call) for call in calls]
            counts = [len(request.contexts) * (request.slots or 1) for request in requests]
            # A simulation is to be repeatable, so its model must not depend on the pace of a thread.
            is_simulated = self._clock is not None and state.setup.seed is not None
            waits = is_simulated or max(counts, default=0) >= _LARGE_BATCH
            self._learner.keep_up(state, decisions=sum(counts) * waits, here=waits, must=waits)
            _warn_if_unstated(state.setup, stacklevel=4)
            answers = self._decider.decide(state, requests)
        return answers

    def _reward(
        self, calls: Sequence[Mapping[str, Any]], skip_expired: bool = False, learns_here: bool = True
    ) -> list[int]:
        with self._store.writing() as records:
            state = self._state(records)
            rows = [reported_rows(state.setup, **call) for call in calls]
            require_apart(rows)
            is_new = add_rewards(records, state.setup, state.now, list(chain(*rows)), skip_expired)
        self._learner.keep_up(state._replace(last_report=state.last_report + sum(is_new)), here=learns_here)
        flags = iter(is_new)
        return [sum(islice(flags, len(own))) for own in rows]

    def _correct(self, rows: Sequence[tuple[str, float | None]]) -> int:
        with self._store.writing() as records:
            count = correct_rewards(records, (state := self._state(records)).now, rows)
        self._learner.keep_up(state._replace(last_report=state.last_report + count), here=True)
        return count

    @contextmanager
    def _changing(self) -> Iterator[tuple[Records, Setup]]:
        with self._store.changing() as records:
            yield records, (before := self._store.state(records).setup)
            state = self._state(records)
            if must_rebuild := state.setup.revision != before.revision or not can_revise(before):
                Model.untrained(state.setup)  # So that a setup which the policy refuses is rolled back.
        self._learner.keep_up(state, here=True, must=must_rebuild)


def _warn_if_unstated(setup: Setup, stacklevel: int) -> None:
    if setup.silence is None:
        warnings.warn(status.unstated_silence(), SuccessesOnlyWarning, stacklevel=stacklevel)
