"""A store's decisions as frames."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.live import cursors, holdout
from sacb.live.learning.journal import Journal
from sacb.live.learning.reading import Reading, Status, read
from sacb.live.names import ATTRIBUTE_PREFIX, METRIC_PREFIX, NUMBER, PROBABILITY_PREFIX, column_name
from sacb.live.setup import Setup
from sacb.live.storage import Store
from sacb.live.storage.schema import ARM_STATS, JOURNAL, StoreState, as_cells

_DETAILS = ("id", "probability", "unit", "choices", "is_random", "context", "attributes")
_HOLDOUT = ("holdout_share", "is_holdout")
# Only so many of the commonest metrics are read, since each is a column.
_MAX_METRICS = 100
# To read past so many unwanted rows takes about as long as another query.
_LONGEST_GAP = 50


def decisions(
    store: Store, find_state: Callable[[], StoreState], since: Any, *, final: bool = False
) -> pd.DataFrame:
    """The decisions, or only those fit for evaluation, with every arm's probability."""
    with store.reading() as records:
        settled = [records.settled(table) for table in JOURNAL]
    state = find_state()
    journal, metrics = Journal.load(store, state), _metric_reports(store, state)
    reading, cursor = read(journal, state.setup, state.now), cursors.text(state, settled)
    rows = reading.is_final | (not final)
    if since is not None:
        reports = metrics[["number", "time", "decision"]].to_numpy(np.float64).T
        rows &= cursors.changed(since, state, journal, reading, reports)
    # Parts of an export must fit one table, so they have the optional columns even if those are empty.
    frame = _Record(store, journal, reading, metrics).frame(
        rows, state.setup, final, is_part=since is not None
    )
    if since is not None:
        frame[column_name("cursor", state.setup.features)] = _texts(np.full(len(frame), cursor, object))
    frame.attrs["cursor"] = cursor
    return frame


def with_metrics(store: Store, state: StoreState) -> pd.DataFrame:
    """A metric does not wait for the reward, so neither do these rows."""
    if not len(metrics := _metric_reports(store, state)):
        return pd.DataFrame()
    reading = read(journal := Journal.load(store, state), state.setup, state.now)
    bare = replace(state.setup, features={}, attributes={}, arm_features={})
    frame = _Record(store, journal, reading, metrics).frame(
        reading.statuses != Status.VOID, bare, is_log=True
    )
    return frame.drop(columns="reward")


class _Record(NamedTuple):
    store: Store
    journal: Journal
    reading: Reading
    metrics: pd.DataFrame

    def frame(self, wanted: Mask, setup: Setup, is_log: bool, is_part: bool = False) -> pd.DataFrame:
        """A log has other columns than a history."""
        reading, (rows, cells) = self.reading, self._details(wanted, setup, is_log)
        numbers, times, arms, costs, slots, _, _ = self.journal.decisions[:, rows]
        has_reward = reading.is_reported[rows] | ((statuses := reading.statuses[rows]) == Status.SILENT)
        is_in_slates, rewards = bool((slots > 0).any()), np.where(has_reward, reading.values[rows], np.nan)
        with self.store.reading() as records:
            names = np.array([arm.name for arm in records.all_arms()], object)
        columns: dict[str, Any] = {
            "id": _texts(cells["id"]),
            "time": pd.to_datetime((times * 1e6).astype(np.int64), unit="us", utc=True),
            "arm": _texts(names[arms.astype(np.int64)]),
            "probability": cells["probability"].astype(np.float64),
            "reward": reading.rewards[rows] - costs if is_log else rewards,
        }

        def add(name: str, values: Any, is_used: Any = True) -> None:
            if is_used or is_part:
                columns[column_name(name, setup.features)] = values

        add("choices", cells["choices"].astype(np.int64), is_in_slates or setup.is_catalogue)
        if "arm_stats" in cells:
            chances = _probabilities(cells["arm_stats"], len(names))
            columns |= dict(zip(PROBABILITY_PREFIX + names, chances, strict=True))
        if not is_log:
            columns["status"] = _texts(np.array([status.name.lower() for status in Status], object)[statuses])
            add("cost", costs, costs.any())
        add("unit", _texts(cells["unit"]), any(cells["unit"]))
        add("slot", pd.array(slots, dtype="Int64"), is_in_slates)
        add("is_random", pd.array(cells["is_random"].astype(np.float64), dtype="boolean"), is_in_slates)
        if setup.salt:
            add("holdout", cells["is_holdout"] == 1)
            add("holdout_share", cells["holdout_share"].astype(np.float64))
            add("holdout_hash", np.array(holdout.hashes(setup.salt, cells["unit"])))
        if "candidates" in cells:
            add("candidates", _texts(cells["candidates"]))
        for name, own in self.metrics.groupby("metric"):
            totals = own.groupby("decision")["total"].last().reindex(numbers)
            columns[f"{METRIC_PREFIX}{name}"] = totals.to_numpy(np.float64, na_value=0 if is_log else np.nan)
        described = parsed(setup.all_attributes, cells["attributes"])
        columns |= {ATTRIBUTE_PREFIX + name: one for name, one in described.items()}
        return pd.DataFrame(columns | parsed(setup.features, cells["context"]))

    def _details(self, wanted: Mask, setup: Setup, is_log: bool) -> tuple[Ints, dict[str, Array]]:
        """The places of the wanted decisions that have not just been erased, and their other columns."""
        names = [*_DETAILS, *_HOLDOUT * bool(setup.salt)]
        names += (
            ["arm_stats"] * (not setup.is_catalogue) if is_log else ["candidates"] * bool(setup.arm_features)
        )
        numbers = self.journal.decisions[0].astype(np.int64)
        runs = np.split(chosen := numbers[wanted], np.flatnonzero(np.diff(chosen) > _LONGEST_GAP) + 1)
        pages = (
            self.store.pages("decisions", names, int(run[0]) - 1, int(run[-1])) for run in runs if len(run)
        )
        table = _as_objects(chain.from_iterable(chain.from_iterable(pages)), 1 + len(names))
        found = table[:, 0].astype(np.int64)
        is_wanted = np.isin(found, chosen)
        return numbers.searchsorted(found[is_wanted]), dict(zip(names, table[is_wanted, 1:].T, strict=True))


def _metric_reports(store: Store, state: StoreState) -> pd.DataFrame:
    columns = ["time", "decision", "metric", "total"]
    rows = list(chain.from_iterable(store.pages("reports", columns, 0, state.last_report)))
    reports = pd.DataFrame(rows, columns=["number", *columns])
    return reports[reports["metric"].isin(reports["metric"].value_counts().index[:_MAX_METRICS])]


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
    cells = _as_objects(as_cells(list(texts), len(kinds)), len(kinds))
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
