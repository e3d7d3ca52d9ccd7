"""A store's decisions as frames."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from sacb.arrays import Array, Floats, Mask
from sacb.live import holdout
from sacb.live.learning.journal import Journal, as_table
from sacb.live.learning.reading import Status, read
from sacb.live.setup import ATTRIBUTE_PREFIX, METRIC_PREFIX, NUMBER, PROBABILITY_PREFIX, Setup, column_name
from sacb.live.storage import Store
from sacb.live.storage.schema import ARM_STATS, JOURNAL_COLUMNS, StoreState, as_cells

_DETAILS = ("id", "probability", "unit", "choices", "is_random", "context", "attributes")
_HOLDOUT = ("holdout_share", "is_holdout")
# Only so many of the commonest metrics are read, since each is a column.
_MAX_METRICS = 100


def decisions(store: Store, state: StoreState, *, final: bool = False) -> pd.DataFrame:
    """Every decision, or only those fit for evaluation, with every arm's probability."""
    rows = _Rows(store, state, _metric_reports(store, state), is_log=final)
    return rows.frame(rows.reading.is_final if final else slice(None), state.setup)


def with_metrics(store: Store, state: StoreState) -> pd.DataFrame:
    """A metric does not wait for the reward, so neither do these rows."""
    if not len(reports := _metric_reports(store, state)):
        return pd.DataFrame()
    rows = _Rows(store, state, reports, is_log=True)
    bare = replace(state.setup, features={}, attributes={})
    return rows.frame(rows.reading.statuses != Status.VOID, bare).drop(columns="reward")


class _Rows:
    """All decisions and their reading. A log has other columns than a history."""

    def __init__(self, store: Store, state: StoreState, metrics: pd.DataFrame, is_log: bool) -> None:
        setup, own = state.setup, JOURNAL_COLUMNS["decisions"]
        details = (
            *_DETAILS,
            *_HOLDOUT * bool(setup.salt),
            *["arm_stats"] * (is_log and not setup.is_catalogue),
        )
        pages = store.pages("decisions", own + details, 0, state.last_decision)
        table = _as_objects(chain.from_iterable(pages), 1 + len(own + details))
        reports = as_table(
            store.pages("reports", JOURNAL_COLUMNS["reports"], 0, state.last_report), "reports"
        )
        self._journal = Journal(table[:, : 1 + len(own)].T.astype(np.float64, order="C"), reports)
        self._cells = dict(zip(details, table[:, 1 + len(own) :].T, strict=True))
        self.reading, self._metrics, self._is_log = read(self._journal, setup, state.now), metrics, is_log
        with store.reading() as records:
            self._names = np.array([arm.name for arm in records.all_arms()], object)

    def frame(self, rows: Mask | slice, setup: Setup) -> pd.DataFrame:
        reading, is_log = self.reading, self._is_log
        numbers, times, arms, costs, slots, _, _ = self._journal.decisions[:, rows]
        cells, statuses = {name: own[rows] for name, own in self._cells.items()}, reading.statuses[rows]
        has_reward = reading.is_reported[rows] | (statuses == Status.SILENT)
        is_in_slates, rewards = bool((slots > 0).any()), np.where(has_reward, reading.values[rows], np.nan)
        columns: dict[str, Any] = {
            "id": _texts(cells["id"]),
            "time": pd.to_datetime((times * 1e6).astype(np.int64), unit="us", utc=True),
            "arm": _texts(self._names[arms.astype(np.int64)]),
            "probability": cells["probability"].astype(np.float64),
            "reward": reading.rewards[rows] - costs if is_log else rewards,
        }

        def add(name: str, values: Any, is_used: Any = True) -> None:
            if is_used:
                columns[column_name(name, setup.features)] = values

        add("choices", cells["choices"].astype(np.int64), is_in_slates or setup.is_catalogue)
        if "arm_stats" in cells:
            chances = _probabilities(cells["arm_stats"], len(self._names))
            columns |= dict(zip(PROBABILITY_PREFIX + self._names, chances, strict=True))
        if not is_log:
            columns["status"] = _texts(np.array([status.name.lower() for status in Status], object)[statuses])
        add("cost", costs, not is_log and costs.any())
        add("unit", _texts(cells["unit"]), any(cells["unit"]))
        add("slot", pd.array(slots, dtype="Int64"), is_in_slates)
        add("is_random", pd.array(cells["is_random"].astype(np.float64), dtype="boolean"), is_in_slates)
        if setup.salt:
            add("holdout", cells["is_holdout"] == 1)
            add("holdout_share", cells["holdout_share"].astype(np.float64))
            add("holdout_hash", np.array(holdout.hashes(setup.salt, cells["unit"])))
        for name, own in self._metrics.groupby("metric"):
            totals = own.groupby("decision")["total"].last().reindex(numbers)
            columns[f"{METRIC_PREFIX}{name}"] = totals.to_numpy(
                np.float64, na_value=0.0 if is_log else np.nan
            )
        described = parsed(setup.attributes, cells["attributes"])
        columns |= {ATTRIBUTE_PREFIX + name: one for name, one in described.items()}
        return pd.DataFrame(columns | parsed(setup.features, cells["context"]))


def _metric_reports(store: Store, state: StoreState) -> pd.DataFrame:
    columns = ["decision", "metric", "total"]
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


def arm_table(stats: Array, setup: Setup, store: Store) -> pd.DataFrame:
    """A catalogue lists the likeliest first. Otherwise retired arms are listed too, with no chance."""
    table, names = pd.DataFrame(stats).set_index("arm"), {n: arm.name for n, arm in setup.arms.items()}
    names |= {arm.number: arm.name for arm in store.find_arms("number", set(table.index) - names.keys())}
    if setup.is_catalogue:
        table = table.sort_values("probability", ascending=False, kind="stable")
    else:
        table = table.reindex(sorted(number for number in names if number <= stats["arm"].max()))
    table.index = pd.Index([names[arm] for arm in table.index], name="arm")
    return table.fillna({"probability": 0.0, "sd": np.inf})
