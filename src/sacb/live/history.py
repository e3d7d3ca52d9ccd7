"""The record as frames and counts."""

from typing import Any

import numpy as np
import pandas as pd

from sacb.live import ledger
from sacb.live.setup import EACH_ARM, NUMBER, Setup
from sacb.live.store import Store

_PAGE = 5_000
_STATUS = (
    "CASE WHEN value IS NOT NULL THEN 'rewarded' WHEN decision IS NOT NULL THEN 'void' "
    "WHEN d.time + :wait < :now THEN 'silent' ELSE 'pending' END"
)
_REWARD = "CASE WHEN decision IS NULL AND d.time + :wait < :now THEN :silence ELSE value END"
_JOINED = "decisions d LEFT JOIN rewards ON decision = d.number"


def decisions(store: Store, head: ledger.Head, *, settled: bool) -> pd.DataFrame:
    """Every decision, or only those fit for evaluation, with every arm's probability."""
    setup = head.setup
    query = (
        f"SELECT id, d.time, arm, probability, {_REWARD}, {'outlook' if settled else _STATUS}, "
        f"{ledger.feature_columns(setup)} FROM {_JOINED} WHERE d.number BETWEEN :first AND :last"
    )
    pages = []
    # A page at a time, so that other threads can go on deciding.
    for first in range(1, max(head.decisions, 1) + 1, _PAGE):
        span = {"first": first, "last": min(first + _PAGE - 1, head.decisions)}
        with store.reading() as db:
            rows = db.execute(f"{query} ORDER BY d.number", _timing(head) | span).fetchall()
        if settled:
            # Until its wait is over, only a success would count.
            rows = [
                r
                for r in rows
                if r[4] is not None and (not setup.fills_silence or setup.has_expired(r[1], head.time))
            ]
        pages.append(_frame(rows, setup, settled))
    return pd.concat(pages, ignore_index=True)


def counts(store: Store, head: ledger.Head) -> dict[str, Any]:
    setup = head.setup
    with store.reading() as db:
        groups = db.execute(
            f"SELECT arm, {_STATUS} AS status, count(*), count({_REWARD}), total({_REWARD}) FROM {_JOINED} "
            "WHERE d.number <= :last GROUP BY arm, status",
            _timing(head) | {"last": head.decisions},
        ).fetchall()
        (past,) = db.execute("SELECT count(*) FROM past").fetchone()

    def tally(own: list[Any]) -> dict[str, Any]:
        known = sum(group[3] for group in own)
        return {
            "decisions": sum(group[2] for group in own),
            **{s: sum(g[2] for g in own if g[1] == s) for s in ("rewarded", "pending", "silent", "void")},
            "mean_reward": sum(group[4] for group in own) / known if known else None,
        }

    arms = {
        name: {"retired": name in setup.retired, **tally([group for group in groups if group[0] == arm])}
        for arm, name in enumerate(setup.arms)
    }
    return {**tally(groups), "past": past, "arms": arms}


def _timing(head: ledger.Head) -> dict[str, Any]:
    setup = head.setup
    return {"wait": setup.wait, "now": head.time, "silence": setup.silence if setup.fills_silence else None}


def _frame(rows: list[Any], setup: Setup, settled: bool) -> pd.DataFrame:
    cells = list(zip(*rows, strict=True)) or [()] * (6 + len(setup.features))
    columns: dict[str, Any] = {
        "id": pd.Series(cells[0], dtype=object),
        "time": pd.to_datetime((np.array(cells[1]) * 1e6).astype(np.int64), unit="us", utc=True),
        "arm": pd.Series([setup.arms[arm] for arm in cells[2]], dtype=object),
        "probability": np.array(cells[3], dtype=float),
        "reward": np.array(cells[4], dtype=float),
    }
    if settled:
        width = 3 * len(setup.arms)
        outlooks = np.frombuffer(b"".join(blob.ljust(8 * width, b"\0") for blob in cells[5]), "<f8")
        chances = outlooks.reshape(len(rows), len(setup.arms), 3)[..., ledger.PROBABILITY]
        columns |= {EACH_ARM + name: chances[:, arm] for arm, name in enumerate(setup.arms)}
    else:
        columns["status"] = pd.Series(cells[5], dtype=object)
    for (name, kind), column in zip(setup.features.items(), cells[6:], strict=True):
        columns[name] = pd.Series(column, dtype=float if kind == NUMBER else object)
    return pd.DataFrame(columns)
