"""A store's decisions as frames."""

from typing import Any

import numpy as np
import pandas as pd

from sacb.arrays import Array
from sacb.live.setup import NUMBER, PROBABILITY_PREFIX, Setup, column_name
from sacb.live.storage import Store
from sacb.live.storage.schema import ARM_STATS, NewDecision, StoreState, parse_contexts

_PAGE_ROWS = 5_000
_FIELDS = ("number", "reward", "status", *NewDecision._fields)


def decisions(store: Store, state: StoreState, *, settled: bool) -> pd.DataFrame:
    """Every decision, or only those fit for evaluation, with every arm's probability."""
    setup, pages, after = state.setup, list[pd.DataFrame](), 0
    # A page at a time, so that no long read keeps the database from tidying its log.
    while not pages or after < state.last_decision:
        with store.reading() as records:
            rows = records.history(setup, state.now, after, state.last_decision, _PAGE_ROWS)
        after = rows[-1][0] if rows else state.last_decision
        if settled:
            rows = [row for row in rows if _is_settled(state, reward=row[1], decided_at=row[4])]
        pages.append(_frame(rows, setup, settled))
    frame = pd.concat(pages, ignore_index=True)
    unit, slot, cost, choices = (column_name(n, setup.features) for n in ("unit", "slot", "cost", "choices"))
    unused = [name for name in (unit, slot, cost) if name in frame and not frame[name].any()]
    return frame.drop(columns=unused + [choices] * (slot in unused and not setup.is_catalogue))


def arm_table(stats: Array, setup: Setup) -> pd.DataFrame:
    """A catalogue lists the likeliest first. Otherwise retired arms are listed too, with no chance."""
    table = pd.DataFrame(stats).set_index("arm")
    if setup.is_catalogue:
        table = table.sort_values("probability", ascending=False, kind="stable")
    else:
        table = table.reindex(range(stats["arm"].max() + 1))
    table.index = pd.Index([setup.arms[arm] for arm in table.index], name="arm")
    return table.fillna({"probability": 0.0, "sd": np.inf})


def _is_settled(state: StoreState, reward: float | None, decided_at: float) -> bool:
    """If `silence` fills in rewards, a decision counts only after its wait, or successes would come first."""
    setup = state.setup
    return reward is not None and (setup.silent_reward is None or setup.has_expired(decided_at, state.now))


def _frame(rows: list[Any], setup: Setup, settled: bool) -> pd.DataFrame:
    cells = dict(zip(_FIELDS, list(zip(*rows, strict=True)) or [()] * len(_FIELDS), strict=True))
    rewards, costs = np.array(cells["reward"], dtype=float), np.array(cells["cost"], dtype=float)
    columns: dict[str, Any] = {
        "id": pd.Series(cells["id"], dtype=object),
        "time": pd.to_datetime((np.array(cells["time"]) * 1e6).astype(np.int64), unit="us", utc=True),
        "arm": pd.Series([setup.arms[arm] for arm in cells["arm"]], dtype=object),
        "probability": np.array(cells["probability"], dtype=float),
        "reward": rewards - costs if settled else rewards,
    }
    columns[column_name("choices", setup.features)] = np.array(cells["choices"], dtype=np.int64)
    if settled and not setup.is_catalogue:
        stats = np.frombuffer(b"".join(cells["arm_stats"]), ARM_STATS)
        owners = np.repeat(
            np.arange(len(rows)), [len(blob) // ARM_STATS.itemsize for blob in cells["arm_stats"]]
        )
        probabilities = np.zeros((len(setup.arms), len(rows)))
        probabilities[stats["arm"], owners] = stats["probability"]
        columns |= {
            PROBABILITY_PREFIX + name: own for name, own in zip(setup.arms, probabilities, strict=True)
        }
    if not settled:
        columns["status"] = pd.Series(cells["status"], dtype=object)
        columns[column_name("cost", setup.features)] = costs
    columns[column_name("unit", setup.features)] = pd.Series(cells["unit"], dtype=object)
    columns[column_name("slot", setup.features)] = pd.array(cells["slot"], dtype="Int64")
    contexts = parse_contexts(cells["context"], len(setup.features))
    for position, (name, kind) in enumerate(setup.features.items()):
        columns[name] = pd.Series(
            [row[position] for row in contexts], dtype=float if kind == NUMBER else object
        )
    return pd.DataFrame(columns)
