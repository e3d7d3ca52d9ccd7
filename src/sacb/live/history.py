"""A store's decisions as frames."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from sacb.arrays import Array
from sacb.live.learning.journal import Journal, as_table
from sacb.live.learning.reading import Status, read
from sacb.live.setup import ATTRIBUTE_PREFIX, NUMBER, PROBABILITY_PREFIX, Setup, column_name
from sacb.live.storage import Store
from sacb.live.storage.schema import ARM_STATS, JOURNAL_COLUMNS, StoreState, as_cells

_DETAILS = ("id", "probability", "unit", "choices", "is_random", "context", "attributes")


def decisions(store: Store, state: StoreState, *, final: bool) -> pd.DataFrame:
    """Every decision, or only those fit for evaluation, with every arm's probability."""
    setup, own = state.setup, JOURNAL_COLUMNS["decisions"]
    details = (*_DETAILS, *["arm_stats"] * (final and not setup.is_catalogue))
    pages = store.pages("decisions", own + details, 0, state.last_decision)
    table = _as_objects(chain.from_iterable(pages), 1 + len(own + details))
    reports = as_table(store.pages("reports", JOURNAL_COLUMNS["reports"], 0, state.last_report), "reports")
    journal = Journal(table[:, : 1 + len(own)].T.astype(np.float64, order="C"), reports)
    reading = read(journal, setup, state.now)
    with store.reading() as records:
        names = np.array([arm.name for arm in records.all_arms()], object)

    rows = reading.is_final if final else slice(None)
    _, times, arms, costs, slots, _, _ = journal.decisions[:, rows]
    cells, statuses = dict(zip(details, table[rows, 1 + len(own) :].T, strict=True)), reading.statuses[rows]
    has_reward = reading.is_reported[rows] | (statuses == Status.SILENT)
    is_in_slates, rewards = bool((slots > 0).any()), np.where(has_reward, reading.values[rows], np.nan)
    columns: dict[str, Any] = {
        "id": _texts(cells["id"]),
        "time": pd.to_datetime((times * 1e6).astype(np.int64), unit="us", utc=True),
        "arm": _texts(names[arms.astype(np.int64)]),
        "probability": cells["probability"].astype(np.float64),
        "reward": reading.rewards[rows] - costs if final else rewards,
    }

    def add(name: str, values: Any, is_used: Any) -> None:
        if is_used:
            columns[column_name(name, setup.features)] = values

    add("choices", cells["choices"].astype(np.int64), is_in_slates or setup.is_catalogue)
    if "arm_stats" in cells:
        stats = np.frombuffer(b"".join(cells["arm_stats"]), ARM_STATS)
        owners = np.repeat(
            np.arange(len(arms)), [len(blob) // ARM_STATS.itemsize for blob in cells["arm_stats"]]
        )
        probabilities = np.zeros((len(names), len(arms)))
        probabilities[stats["arm"], owners] = stats["probability"]
        columns |= dict(zip(PROBABILITY_PREFIX + names, probabilities, strict=True))
    if not final:
        columns["status"] = _texts(np.array([status.name.lower() for status in Status], object)[statuses])
    add("cost", costs, not final and costs.any())
    add("unit", _texts(cells["unit"]), any(cells["unit"]))
    add("slot", pd.array(slots, dtype="Int64"), is_in_slates)
    add("is_random", pd.array(cells["is_random"].astype(np.float64), dtype="boolean"), is_in_slates)
    columns |= {
        ATTRIBUTE_PREFIX + name: one for name, one in parsed(setup.attributes, cells["attributes"]).items()
    }
    return pd.DataFrame(columns | parsed(setup.features, cells["context"]))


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
