"""The half of `Bandit` that describes and changes its store: arms, features, settings and whole rows."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING, Any

from sacb.errors import InputError, argument
from sacb.files import StrPath
from sacb.live import arms as changes
from sacb.live import deadlines, past_log, storage, validation
from sacb.live.errors import ErasureWarning, ExistsError, OutageError
from sacb.live.learning.learner import Learner
from sacb.live.learning.model import Model, can_revise
from sacb.live.names import moment
from sacb.live.setup import Setup
from sacb.live.storage import Records
from sacb.live.storage.schema import StoreState

if TYPE_CHECKING:
    from pandas import DataFrame

Clock = Callable[[], float]
# Deleting so many decisions holds up other writers for some milliseconds.
_STEP_ROWS = 250


class Upkeep:
    def __init__(self, path: StrPath, clock: Clock | None, read_only: bool) -> None:
        self._store, self._clock = storage.open_store(path, read_only=read_only), clock
        self._where = path if storage.is_address(path) else self._store.name
        self._learner = Learner(self._store, self._state)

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
    def arm_features(self) -> dict[str, str]:
        """The kinds of the features that a request may give for each arm."""
        return dict(self._store.state().setup.arm_features)

    @property
    def settings(self) -> dict[str, Any]:
        """Those that `configure` takes."""
        return self._store.state().setup.settings

    @property
    def optional_features(self) -> list[str]:
        """The features that were added later, which a context may leave out."""
        return list(self._store.state().setup.optional)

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
        """Add a feature of any kind. Earlier decisions have it missing, and so may any context."""
        with self._changing() as (records, setup):
            records.save_setup(setup.with_feature(name, kind, bounds))

    def configure(self, **settings: Any) -> None:
        """Replace any of `settings`, which are as in `create`. For only some costs, see `update_arms`."""
        with self._changing() as (records, setup):
            records.save_setup(setup.configured(**settings))
            if "costs" in settings:
                changes.replace_costs(records, setup, settings["costs"])
            # A cap or a stock that has been lifted starts afresh if it is set again.
            after = self._store.state(records).setup.checked()
            records.drop_spending(f"cap:{arm}" for arm in setup.caps.keys() - after.caps.keys())
            records.drop_spending(f"stock:{arm}" for arm in setup.stock.keys() - after.stock.keys())

    def warm_start(
        self,
        log: Any,
        arm: str = "arm",
        reward: str = "reward",
        *,
        probability: str | None = None,
        unit: str | None = None,
    ) -> int:
        """Learn from a frame of past rows, with the features and these columns. Return how many were new.

        The rows may be in any order, and are a prior that live rewards can soon overrule. A column "slot"
        says where each was shown.

        Args:
            probability: The column of the chance that each row's arm had. By default "probability", if any.
            unit: The column of units, so that `erase` finds their rows. By default "unit", if any.
        """
        rows = past_log.rows(log, self._state().setup, self._store.find_arms, arm, reward, probability, unit)
        while True:
            # They are compared before the lock is taken, and again if the stored rows have changed meanwhile.
            new, earlier = past_log.unlearned(rows, self._store, seen := self._state().setup)
            if not new:
                return 0
            with deadlines.for_rows(len(new)), self._changing() as (records, setup):
                if setup.revision == seen.revision:
                    first = max(records.last("past") + 1, past_log.next_number(setup))
                    records.add_past(new, first)
                    numbers = past_log.extended(earlier, range(first, first + len(new)))
                    records.save_setup(setup.revised(warm_starts=[*setup.warm_starts, numbers]))
                    return len(new)

    def erase(self, unit: Any, *, rewrite: bool = False) -> int:
        """Remove all rows of one unit or of many from the store and the model, and return their number.

        An `ErasureWarning` says so if copies may remain in unused parts of the database's files.

        Args:
            rewrite: Remove those even if a large store must be rewritten, while decisions wait.
        """
        count, remains = self.erasure(unit, rewrite=rewrite)
        if remains:
            warnings.warn(remains, ErasureWarning, stacklevel=2)
        return count

    def erasure(self, unit: Any, *, rewrite: bool = False) -> tuple[int, str | None]:
        """As `erase`, but what remains is returned with the count, in place of a warning."""
        units = validation.ids(unit, "a unit")
        with self._store.reading() as records:
            ids = records.ids_of_units(units)
        count = self._delete_in_steps(ids, lambda records, _: records.erase_units(units))
        with self._store.reading() as records:
            if not (erasures := records.erasures()):  # They include those that an earlier call left.
                return count, None
        try:
            with deadlines.extended(deadlines.BULK_SECONDS * rewrite):
                reason = self._store.scrub(at_any_size=rewrite)
        except OutageError:
            reason = "it was full, locked or out of reach when they were to be removed"
        if reason:
            return count, (
                "The rows are gone from the store and the model, but copies may remain in the database's "
                f"files, since {reason}. To remove them, the store's owner can erase again."
            )
        with self._store.changing() as records:
            records.clear_erasures(erasures)
        return count, None

    def prune(self, before: date | str) -> int:
        """Drop the decisions from before a date or time, and return their number. The model forgets them."""
        time = moment(before, "before")
        setup = (state := self._state()).setup
        if time > state.now - (setup.window or setup.sticky or 0):
            raise InputError(
                f"decisions may still be waiting for rewards: choose an earlier {argument('before')}"
            )
        # First, so that no export takes the rows for erased ones while this runs, or if it is cut short.
        with self._changing() as (records, setup):
            records.save_setup(replace(setup, pruned_before=max(setup.pruned_before, time)))
        pages = self._store.pages("decisions", ["id", "time"], 0, state.last_decision)
        old = (id for rows in pages for _, id, made_at in rows if made_at < time)
        return self._delete_in_steps(old, lambda records, ids: records.delete_decisions("id", ids))

    def back_up(self, path: StrPath) -> None:
        """Copy the store to a new file, while others go on using it."""
        storage.back_up(self._where, path)

    def _delete_in_steps(self, ids: Iterable[str], last_step: Callable[[Records, list[str]], int]) -> int:
        """The last step also calls for a new model, so a call that was cut short can be made again."""
        count, step = 0, list[str]()
        for id in ids:
            if len(step) == _STEP_ROWS:
                count, step = count + self._store.delete_decisions(step), []
            step.append(id)
        with self._changing() as (records, setup):
            if count := count + last_step(records, step):
                records.save_setup(setup.revised())
        return count

    def _state(self, records: Records | None = None) -> StoreState:
        state = self._store.state(records)
        return state._replace(now=float(self._clock())) if self._clock else state

    @contextmanager
    def _changing(self) -> Iterator[tuple[Records, Setup]]:
        with self._store.changing() as records:
            yield records, (before := self._store.state(records).setup)
            state = self._state(records)
            if must_rebuild := state.setup.revision != before.revision or not can_revise(before):
                Model.untrained(state.setup)  # So that a setup which the policy refuses is rolled back.
        self._learner.keep_up(state, here=True, must=must_rebuild)
