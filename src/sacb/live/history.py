"""A store's decisions as frames, their counts, and what was learned from them."""

from typing import Any

import numpy as np
import pandas as pd

from sacb.live.setup import NUMBER, PROBABILITY_PREFIX, Setup
from sacb.live.storage import PROBABILITY, Store, StoreState, Total
from sacb.policies.multiscale.summary import Summary

_PAGE_ROWS = 5_000
_SHOWN_CHANGES = 3
_STATUSES = ("rewarded", "pending", "silent", "void")


def decisions(store: Store, state: StoreState, *, settled: bool) -> pd.DataFrame:
    """Every decision, or only those fit for evaluation, with every arm's probability."""
    setup = state.setup
    pages = []
    # A page at a time, so that other threads can go on deciding.
    for first in range(1, max(state.last_decision, 1) + 1, _PAGE_ROWS):
        last = min(first + _PAGE_ROWS - 1, state.last_decision)
        with store.reading() as records:
            rows = records.history_rows(state, first, last, arm_stats=settled)
        if settled:
            rows = [row for row in rows if _is_settled(state, decided_at=row[1], reward=row[4])]
        pages.append(_frame(rows, setup, settled))
    return pd.concat(pages, ignore_index=True)


def counts(store: Store, state: StoreState) -> dict[str, Any]:
    setup = state.setup
    with store.reading() as records:
        totals, warm_start_rows = records.totals(state), records.count_warm_start()
    arms = {
        name: {"retired": name in setup.retired, **_tally([total for total in totals if total.arm == arm])}
        for arm, name in enumerate(setup.arms)
    }
    return {**_tally(totals), "past": warm_start_rows, "arms": arms}


def learned(store: Store, summary: Summary) -> str:
    """The summary as text. Its last line tells changes by their decisions' numbers, so it gets dates."""
    decisions = [int(number) for number in summary.changes[-_SHOWN_CHANGES:] if number > 0]
    with store.reading() as records:
        dates = dict.fromkeys(_date(records.decision_time(number)) for number in decisions)
    if dates:
        changed = f"Payoffs last changed at {', '.join(dates)}"
    elif summary.changes:
        changed = "Some of the warm start was forgotten"
    else:
        changed = "No change of payoffs was found"
    fit, _, _ = str(summary).rpartition("\n")
    return f"{fit}\nMemory: {summary.memory:,.0f} rewards. {changed}."


def _date(seconds: float) -> str:
    """Unlike `datetime`, NumPy also takes the far years of a simulated clock."""
    return f"{np.datetime64(int(seconds // 60), 'm')} UTC".replace("T", " ", 1)


def _tally(totals: list[Total]) -> dict[str, Any]:
    known = sum(total.known_rewards for total in totals)
    return {
        "decisions": sum(total.decisions for total in totals),
        **{name: sum(total.decisions for total in totals if total.status == name) for name in _STATUSES},
        "mean_reward": sum(total.reward_sum for total in totals) / known if known else None,
    }


def _is_settled(state: StoreState, decided_at: float, reward: float | None) -> bool:
    """If `silence` fills in rewards, a decision counts only after its wait, or successes would come first."""
    setup = state.setup
    return reward is not None and (not setup.fills_silence or setup.has_expired(decided_at, state.time))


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
        arm_stats = np.frombuffer(b"".join(blob.ljust(8 * width, b"\0") for blob in cells[5]), "<f8")
        probabilities = arm_stats.reshape(len(rows), len(setup.arms), 3)[..., PROBABILITY]
        columns |= {PROBABILITY_PREFIX + name: probabilities[:, arm] for arm, name in enumerate(setup.arms)}
    else:
        columns["status"] = pd.Series(cells[5], dtype=object)
    for (name, kind), column in zip(setup.features.items(), cells[6:], strict=True):
        columns[name] = pd.Series(column, dtype=float if kind == NUMBER else object)
    return pd.DataFrame(columns)
