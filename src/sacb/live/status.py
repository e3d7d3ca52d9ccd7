"""A bandit's counts, what it has learned, and what seems to be wrong."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sacb.arrays import Floats, Ints, Mask
from sacb.live import limits
from sacb.live.checks import silence_advice
from sacb.live.learning.journal import Journal
from sacb.live.learning.learner import Progress
from sacb.live.learning.reading import Reading, Status, read
from sacb.live.names import IGNORE
from sacb.live.setup import Arm, Setup
from sacb.live.storage import Records
from sacb.live.storage.schema import StoreState, as_cells
from sacb.policies.multiscale.summary import Summary

if TYPE_CHECKING:
    from sacb.live.history import Record

_DAY = 86_400
# A feature has gone missing if so many of the latest decisions lack it this much more often than older ones.
_SAMPLE_ROWS, _MORE_MISSING = 200, 0.4
# No warning rests on fewer decisions or rewards than this.
_FEWEST = 50


def describe(record: "Record", summary: Summary, progress: Progress) -> dict[str, Any]:
    from sacb.live import guardrails  # This loads pandas.

    state, journal, reading, arms = record.state, record.journal, record.reading, record.arms
    setup, (numbers, times, *_) = state.setup, journal.decisions
    with record.store.reading() as records:
        past = records.count_past()
        missing = _missing_features(records, setup, numbers.astype(np.int64))
        limited = limits.describe(records, state) if setup.limits else {}
        unassigned = _unit_warnings(records, setup, numbers.astype(np.int64))
    metrics = guardrails.lifts(record.metrics, setup.control_in_use)
    ages, changes = state.now - times, times[np.isin(numbers, summary.changes[-3:])].tolist()
    warnings = [
        *_feed_warnings(journal, state, reading),
        *learning_warnings(progress),
        *metrics.worse(tuple(setup.higher_is_better)),
        *unassigned,
        *(
            f"The stock of {name.removeprefix('stock:')!r} has run out."
            for name, one in limited.items()
            if name.startswith("stock:") and not one["left"]
        ),
        *_silence_warnings(setup, reading),
        *(
            f"The feature {name!r} is missing from {share:.0%} of the latest decisions."
            for name, share in missing
        ),
        *(
            f"Payoffs changed at about {_date(time)}. The bandit is following, but check the cause."
            for time in changes[-1:]
            if 0 <= state.now - time <= 7 * _DAY
        ),
    ]
    return {
        "features": dict(setup.features),
        "settings": setup.settings,
        **_counts(journal, reading, setup, arms, np.ones(len(ages), np.bool_)),
        "past": past,
        "limits": limited,
        "metrics": {
            name: {"over": metrics.rival, "per": metrics.per, **vars(lift.mapped(1.0))}
            for name, lift in metrics.lifts.items()
        },
        "slots": reading.worth.tolist(),
        "last_day": _counts(journal, reading, setup, arms, (ages >= 0) & (ages <= _DAY)),
        "last_week": _counts(journal, reading, setup, arms, (ages >= 0) & (ages <= 7 * _DAY)),
        "learned": None if setup.silence is None else _learned(summary, changes),
        "learning": progress._asdict(),
        "warnings": warnings,
        "warning": " ".join(warnings) or None,
    }


def unstated_silence() -> str:
    return (
        "Only successes seem to be reported, or the arms differ in how often they are answered, so arms are "
        "being chosen evenly. Change the bandit's settings to say what a missing reward means, and all that "
        f"was recorded will be learned: {silence_advice()}."
    )


def learning_warnings(progress: Progress) -> list[str]:
    if not progress.stalled:
        return []
    return [
        f"Learning has stalled ({progress.stalled}). Decisions use a model that lacks "
        f"{progress.unlearned:,} reports, and is {progress.lag_seconds:,.0f} seconds behind."
    ]


def _silence_warnings(setup: Setup, reading: Reading) -> list[str]:
    if setup.silence is None:
        return [unstated_silence()]
    values = reading.values[reading.is_reported]
    is_one_sided = _FEWEST <= len(values) < len(reading.values) and values.min() == values.max() != 0
    if setup.silence == IGNORE and is_one_sided:
        return [f"Every reward is {values[0]:g}. If only successes are reported, set {silence_advice()}."]
    return []


def _feed_warnings(journal: Journal, state: StoreState, reading: Reading) -> list[str]:
    setup, times, wait = state.setup, journal.decisions[1], state.setup.window or math.inf
    if not reading.is_reported.any():
        is_overdue = (times < state.now - min(wait, _DAY)).sum() >= _FEWEST
        return ["No reward has ever been reported. Check the feed of rewards."] * int(is_overdue)
    if setup.silent_reward is None:
        # Silence teaches nothing here, but it still shows that a feed has stopped.
        reading = read(journal, replace(setup, silence=0.0, wait=wait, sticky=None), state.now)
    if (since := reading.feed.stopped_at) is None or state.now - since < min(wait, _DAY / 24):
        return []
    is_later = times > since
    is_zero = is_later & reading.is_reported
    other = f" other than {setup.silent_reward or 0:g}" if is_zero.any() else ""
    effect = (
        "If so, correct or void those reports, since they are being learned."
        if (is_zero & (setup.silent_reward is None or ~reading.feed.is_awaited)).any()
        else "Until it is back, the bandit keeps what it has learned."
    )
    return [
        f"No reward{other} has been reported for the last {is_later.sum():,} decisions, since "
        f"{_date(since)}. The feed of rewards may have stopped. {effect}"
    ]


def _unit_warnings(records: Records, setup: Setup, numbers: Ints) -> list[str]:
    if not (setup.holdout or setup.sticky):
        return []
    latest = records.find_rows("decisions", ["unit"], numbers[-_SAMPLE_ROWS:].tolist())
    if not (count := list(latest.values()).count((None,))):
        return []
    return [
        f"{count} of the latest {len(latest)} decisions have no unit, so they cannot stick or be held out."
    ]


def _missing_features(records: Records, setup: Setup, numbers: Ints) -> list[tuple[str, float]]:
    if (count := min(_SAMPLE_ROWS, len(numbers) // 2)) < _FEWEST:
        return []
    shares = []
    for sample in (numbers[: -count : len(numbers) // _SAMPLE_ROWS + 1], numbers[-count:]):
        texts = [text for (text,) in records.find_rows("decisions", ["context"], sample.tolist()).values()]
        shares.append(
            np.mean([[cell is None for cell in row] for row in as_cells(texts, len(setup.features))], 0)
        )
    return [
        (name, now)
        for name, before, now in zip(setup.features, *shares, strict=True)
        if now == 1 or now > before + _MORE_MISSING
    ]


def _counts(journal: Journal, reading: Reading, setup: Setup, arms: list[Arm], rows: Mask) -> dict[str, Any]:
    """Of a catalogue, only the arms that had a decision are listed.

    `settled` and `mean_reward` are the length and the mean of the log. `expected_reward` also counts waiting
    rows, by the share that is due.
    """
    _, _, owners, costs, *_ = journal.decisions[:, rows]
    base, shares, is_final = setup.silent_reward or 0.0, reading.feed.shares[rows], reading.is_final[rows]
    gains = np.nan_to_num(reading.rewards[rows] - base)
    parts = [reading.statuses[rows] == status for status in Status]
    parts += [
        is_final,
        np.where(is_final, reading.forecasts[rows] - costs, 0.0),
        shares,
        (shares > 0) * gains + shares * (base - costs),
    ]
    sums = np.array([np.bincount(owners.astype(np.int64), part, len(arms)) for part in parts]).T

    def tally(own: Floats) -> dict[str, Any]:
        *counts, final, earned, due, expected = own.tolist()
        return {
            "decisions": int(sum(counts)),
            **{status.name.lower(): int(count) for status, count in zip(Status, counts, strict=True)},
            "settled": int(final),
            "mean_reward": earned / final if final else None,
            "expected_reward": expected / due if due >= 1 else None,
        }

    listed = [arms[at] for at in np.unique(owners).astype(np.int64)] if setup.is_catalogue else arms
    by_arm = {arm.name: {"retired": bool(arm.retired), **tally(sums[arm.number])} for arm in listed}
    return {**tally(sums.sum(axis=0)), "arms": by_arm}


def _learned(summary: Summary, changes: list[float]) -> str:
    """The summary as text. Its last line tells changes by their decisions' numbers, so it gets dates."""
    if changes:
        changed = f"Payoffs last changed at {', '.join(dict.fromkeys(map(_date, changes)))}"
    elif summary.changes:
        changed = "Some of the warm start was forgotten"
    else:
        changed = "No change of payoffs was found"
    fit, _, _ = str(summary).rpartition("\n")
    return f"{fit}\nMemory: {summary.memory:,.0f} rewards. {changed}."


def _date(seconds: float) -> str:
    """Unlike `datetime`, NumPy also takes the far years of a simulated clock."""
    return f"{np.datetime64(int(seconds // 60), 'm')} UTC".replace("T", " ", 1)
