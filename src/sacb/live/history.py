"""A store's decisions as frames."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from sacb.arrays import Array, Floats, Mask
from sacb.live import cursors, holdout
from sacb.live.learning.journal import Journal
from sacb.live.learning.reading import Status, read
from sacb.live.names import (
    ATTRIBUTE_PREFIX,
    DEDUCTED_COST,
    HIGHER_IS_BETTER,
    IS_CONTROL,
    IS_LIMITED,
    METRIC_PREFIX,
    NUMBER,
    PROBABILITY_PREFIX,
    column_name,
)
from sacb.live.setup import Setup
from sacb.live.storage import Store
from sacb.live.storage.schema import ARM_STATS, JOURNAL, StoreState, as_cells

# Only so many of the commonest metrics are read, since each is a column.
_MAX_METRICS = 100
# To read past so many unwanted rows takes about as long as another query.
_LONGEST_GAP = 50
# JSON is parsed for so many rows at a time, which keeps its memory small.
_PARSED_ROWS = 2_000
# Columns of the table of decisions by name, and as "place" each row's position in the journal.
Details = dict[str, Array]


class Record:
    """A store at one moment. Its journal is read once, for the history, the log, the metrics and `status`."""

    def __init__(self, store: Store, find_state: Callable[[], StoreState]) -> None:
        with store.reading() as records:
            settled = [records.settled(table) for table in JOURNAL]
        self.store, self.state = store, find_state()
        self.journal, self._cursor = Journal.load(store, self.state), cursors.text(self.state, settled)
        self.reading = read(self.journal, self.state.setup, self.state.now)
        self._metric_reports = _metric_reports(store, self.state)
        with store.reading() as records:
            self.arms = records.all_arms()

    def decisions(self, since: Any = None, *, is_log: bool = False) -> pd.DataFrame:
        """The history, or the log: the decisions that are final, with every arm's probability."""
        setup, rows = self.state.setup, self.reading.is_final | (not is_log)
        if since is None:
            return self._frame(self._log_details if is_log else self._details(rows, is_log), rows, is_log)
        reports = self._metric_reports[["number", "time", "decision"]].to_numpy(np.float64).T
        changes = cursors.changes(since, self.state, self.journal, self.reading, reports, is_log)
        # Parts of an export must fit one table, so they have the optional columns even if those are empty.
        details = self._details(rows & changes.rows, is_log, with_unused=True)
        frame = self._frame(details, rows, is_log, with_unused=True)
        start = _as_times(np.array([changes.replaces_since]))
        frame[column_name("replaces_since", setup.features)] = start.repeat(len(frame))
        frame[column_name("cursor", setup.features)] = _texts(np.full(len(frame), self._cursor, object))
        frame.attrs["replaces_since"] = None if start.hasnans else start[0].isoformat()
        return frame

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """A metric does not wait for the reward, so these are also the decisions that are still waiting."""
        if not len(self._metric_reports):
            return pd.DataFrame()
        return pd.DataFrame(self._own_columns(self._log_details, (), is_log=True)).drop(columns="reward")

    @cached_property
    def _log_details(self) -> Details:
        """For both the log and the metrics. An outage of the rewards' feed may have lost metrics too."""
        feed = self.reading.feed
        in_outage = feed.is_lost | (feed.is_awaited & (feed.stopped_at is not None))
        return self._details((self.reading.statuses != Status.VOID) & ~in_outage, is_log=True)

    def _details(self, wanted: Mask, is_log: bool, with_unused: bool = False) -> Details:
        """The wanted decisions' columns that are not in the journal. Any just erased are left out."""
        setup, (numbers, _, _, _, slots, _, _) = self.state.setup, self.journal.decisions
        # Each column takes time to fetch, so those that the store does not use are left out.
        has_slots = with_unused or (slots > 0).any()
        optional = {
            "choices": has_slots or setup.is_catalogue,
            "is_random": has_slots,
            "attributes": setup.all_attributes,
            "holdout_share": setup.salt,
            "is_holdout": setup.salt,
            "arm_stats": is_log and not setup.is_catalogue,
            "candidates": not is_log and setup.arm_features,
        }
        names = ["id", "probability", "unit", "context", *(name for name in optional if optional[name])]
        chosen = numbers[wanted].astype(np.int64)
        runs = np.split(chosen, np.flatnonzero(np.diff(chosen) > _LONGEST_GAP) + 1) if len(chosen) else []
        pages = (self.store.pages("decisions", names, int(run[0]) - 1, int(run[-1])) for run in runs)
        table = _as_objects(chain.from_iterable(chain.from_iterable(pages)), 1 + len(names))
        found = table[:, 0].astype(np.int64)
        if not (is_wanted := np.isin(found, chosen)).all():
            table, found = table[is_wanted], found[is_wanted]
        return dict(zip(names, table[:, 1:].T, strict=True), place=numbers.searchsorted(found))

    def _frame(self, cells: Details, rows: Mask, is_log: bool, with_unused: bool = False) -> pd.DataFrame:
        setup, is_kept = self.state.setup, rows[cells["place"]]
        cells = cells if is_kept.all() else {name: column[is_kept] for name, column in cells.items()}
        columns = self._own_columns(cells, setup.features, is_log, with_unused)
        described = parsed(setup.all_attributes, cells.get("attributes", ()))
        columns |= {ATTRIBUTE_PREFIX + name: column for name, column in described.items()}
        frame = pd.DataFrame(columns | parsed(setup.features, cells["context"]), copy=False)
        frame.attrs["cursor"] = self._cursor
        return frame

    def _own_columns(
        self, cells: Details, features: Iterable[str], is_log: bool, with_unused: bool = False
    ) -> dict[str, Any]:
        """All columns but the attributes and the features."""
        setup, reading, rows = self.state.setup, self.reading, cells["place"]
        numbers, times, arms, costs, slots, _, _ = self.journal.decisions[:, rows]
        statuses, names = reading.statuses[rows], np.array([arm.name for arm in self.arms], object)
        has_reward, has_slots = reading.is_reported[rows] | (statuses == Status.SILENT), (slots > 0).any()
        reported = np.where(has_reward, reading.values[rows], np.nan)
        columns: dict[str, Any] = {
            "id": _texts(cells["id"]),
            "time": _as_times(times),
            "arm": _texts(names[arms.astype(np.int64)]),
            "probability": cells["probability"].astype(np.float64),
            "reward": reading.forecasts[rows] - costs if is_log else reported,
        }

        def add(name: str, values: Any, is_used: Any = True) -> None:
            if is_used or with_unused:
                columns[column_name(name, features)] = values

        if "choices" in cells:
            add("choices", cells["choices"].astype(np.int64), has_slots or setup.is_catalogue)
        if "arm_stats" in cells:
            chances = _probabilities(cells["arm_stats"], len(names))
            columns |= dict(zip(PROBABILITY_PREFIX + names, chances, strict=True))
        if is_log:
            limited = setup.active[setup.uses.any(axis=0)]
            listed = np.full(len(rows), json.dumps(setup.higher_is_better, ensure_ascii=False), object)
            add(DEDUCTED_COST, costs, costs.any())
            add(IS_CONTROL, columns["arm"] == setup.control, setup.control)
            add(IS_LIMITED, np.isin(arms, limited), len(limited))
            add(HIGHER_IS_BETTER, _texts(listed), setup.higher_is_better)
        else:
            columns["status"] = _texts(np.array([status.name.lower() for status in Status], object)[statuses])
            add("cost", costs, costs.any())
        add("unit", _texts(cells["unit"]), any(cells["unit"]))
        if "is_random" in cells:
            add("slot", pd.array(slots, dtype="Int64"), has_slots)
            add("is_random", pd.array(cells["is_random"].astype(np.float64), dtype="boolean"), has_slots)
        if setup.salt:
            add("holdout", cells["is_holdout"] == 1)
            add("holdout_share", cells["holdout_share"].astype(np.float64))
            add("holdout_hash", np.array(holdout.hashes(setup.salt, cells["unit"])))
        if "candidates" in cells:
            add("candidates", _texts(cells["candidates"]))
        for name, own in self._metric_reports.groupby("metric"):
            totals = own.groupby("decision")["total"].last().reindex(numbers)
            columns[f"{METRIC_PREFIX}{name}"] = totals.to_numpy(np.float64, na_value=0 if is_log else np.nan)
        return columns


def _metric_reports(store: Store, state: StoreState) -> pd.DataFrame:
    columns = ["time", "decision", "metric", "total"]
    rows = list(chain.from_iterable(store.pages("reports", columns, 0, state.last_report)))
    reports = pd.DataFrame(rows, columns=["number", *columns])
    return reports[reports["metric"].isin(reports["metric"].value_counts().index[:_MAX_METRICS])]


def _as_times(seconds: Floats) -> pd.DatetimeIndex:
    return pd.DatetimeIndex((seconds * 1e6).astype("datetime64[us]"), tz="UTC")


def _probabilities(arm_stats: Array, arms: int) -> Floats:
    """Each arm's probability in each decision, with shape (arms, decisions)."""
    stats, found = np.frombuffer(b"".join(arm_stats), ARM_STATS), np.zeros((arms, len(arm_stats)))
    owners = np.repeat(np.arange(len(arm_stats)), [len(blob) // ARM_STATS.itemsize for blob in arm_stats])
    found[stats["arm"], owners] = stats["probability"]
    return found


def parsed(kinds: Mapping[str, str], texts: Sequence[str | None] | Array) -> dict[str, Any]:
    """Stored contexts or attributes as columns."""
    if not kinds:
        return {}
    batches = (
        as_cells(list(texts[at : at + _PARSED_ROWS]), len(kinds)) for at in range(0, len(texts), _PARSED_ROWS)
    )
    cells = _as_objects(chain.from_iterable(batches), len(kinds))
    return {
        name: column.astype(np.float64) if kind == NUMBER else _texts(column)
        for (name, kind), column in zip(kinds.items(), cells.T, strict=True)
    }


def _as_objects(rows: Iterable[Sequence[Any]], width: int) -> Array:
    """`np.array` would search every cell for nested lists, which takes longer than the query."""
    return np.fromiter(chain.from_iterable(rows), object).reshape(-1, width)


def _texts(cells: Array) -> "pd.Series[Any]":
    return pd.Series(cells, dtype=object)


def arm_table(stats: Array, setup: Setup, store: Store, rows: "pd.Index[Any] | None" = None) -> pd.DataFrame:
    """From the ARM_STATS (n, A) of some rows, which all have the same arms.

    A catalogue lists the likeliest first. Otherwise retired arms are listed too, with no chance.
    """
    names, scored = {number: arm.name for number, arm in setup.arms.items()}, stats["arm"][:1].ravel()
    names |= {arm.number: arm.name for arm in store.find_arms("number", set(scored.tolist()) - names.keys())}
    if setup.is_catalogue:
        listed = np.take_along_axis(stats, np.argsort(-stats["probability"], kind="stable"), axis=1)
    else:
        numbers = np.array(sorted(number for number in names if number <= scored.max(initial=0)))
        listed = np.tile(
            np.array([(arm, 0.0, np.nan, np.inf) for arm in numbers], ARM_STATS), (len(stats), 1)
        )
        listed[:, numbers.searchsorted(scored)] = stats[:, : len(scored)]  # With no rows, no arm was scored.
    table = pd.DataFrame(listed.ravel())
    labels = (pd.RangeIndex(len(stats)) if rows is None else rows).to_flat_index().repeat(listed.shape[1])
    return table.set_index([labels.rename(labels.name or "row"), table.pop("arm").map(names)])
