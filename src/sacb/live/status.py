"""A bandit's counts, what it has learned, and what seems to be wrong."""

from collections import defaultdict
from typing import Any

import numpy as np

from sacb.live.learning.feed import Feed
from sacb.live.learning.positions import Positions
from sacb.live.setup import IGNORE, Setup, silence_advice
from sacb.live.storage import Records, Store
from sacb.live.storage.records import DAY
from sacb.live.storage.schema import StoreState, Total, parse_contexts
from sacb.policies.multiscale.summary import Summary

_STATUSES = ("rewarded", "pending", "silent", "void")
_SHOWN_CHANGES = 3
# A feature has gone missing if so many of the latest decisions lack it this much more often than older ones.
_SAMPLE_ROWS, _MORE_MISSING = 200, 0.4
# No warning rests on fewer decisions or rewards than this.
_FEWEST = 50
# An overdue feed is reported once it has been quiet for this many seconds, or for the wait.
_QUIET_SECONDS = 3600


def describe(
    store: Store, state: StoreState, summary: Summary, feed: Feed, positions: Positions
) -> dict[str, Any]:
    setup = state.setup
    with store.reading() as records:
        totals, past = records.totals(setup, state.now, state.last_decision), records.count_past()
        changes = records.decision_times([int(n) for n in summary.changes[-_SHOWN_CHANGES:] if n > 0])
        missing = _missing_features(records, state)
    warnings = [
        *_silence_warnings(setup, totals),
        *_feed_warnings(state, feed, totals),
        *(
            f"The feature {name!r} is missing from {share:.0%} of the latest decisions."
            for name, share in missing
        ),
        *(
            f"Payoffs changed at about {_date(time)}. The bandit is following, but check the cause."
            for time in changes[-1:]
            if state.now - 7 * DAY <= time <= state.now
        ),
    ]
    return {
        "features": dict(setup.features),
        "settings": setup.settings,
        **_counts(setup, totals),
        "past": past,
        "slots": positions.worth.tolist(),
        "last_day": _counts(setup, [total for total in totals if total.age == 0]),
        "last_week": _counts(setup, [total for total in totals if total.age <= 1]),
        "learned": None if setup.silence is None else _learned(summary, changes),
        "warnings": warnings,
        "warning": " ".join(warnings) or None,
    }


def unstated_silence() -> str:
    return (
        "Only successes seem to be reported, or the arms differ in how often they are answered, so arms are "
        "being chosen evenly. Change the bandit's settings to say what a missing reward means, and all that "
        f"was recorded will be learned: {silence_advice()}."
    )


def _silence_warnings(setup: Setup, totals: list[Total]) -> list[str]:
    if setup.silence is None:
        return [unstated_silence()]
    values = {value for total in totals for value in (total.least, total.most) if value is not None}
    tally = _tally(totals)
    is_one_sided = len(values) == 1 and 0 not in values and _FEWEST <= tally["rewarded"] < tally["decisions"]
    if setup.silence == IGNORE and is_one_sided:
        return [f"Every reward is {values.pop():g}. If only successes are reported, set {silence_advice()}."]
    return []


def _feed_warnings(state: StoreState, feed: Feed, totals: list[Total]) -> list[str]:
    is_long = state.now - feed.gap_began >= min(state.setup.wait or _QUIET_SECONDS, _QUIET_SECONDS)
    if feed.is_overdue(state.now) and is_long:
        return [
            f"No reward has been reported for the last {feed.gap:,} decisions, since {_date(feed.time)}. "
            "The feed of rewards may have stopped. Until it is back, the bandit keeps what it has learned."
        ]
    old = sum(total.decisions for total in totals if total.status == "silent" or total.age > 0)
    if not _tally(totals)["rewarded"] and old >= _FEWEST:
        return ["No reward has ever been reported. Check the feed of rewards."]
    return []


def _missing_features(records: Records, state: StoreState) -> list[tuple[str, float]]:
    first, last, names = records.first_decision(), state.last_decision, list(state.setup.features)
    start = max(last - _SAMPLE_ROWS, first + (last - first) // 2)
    if last - start < _FEWEST:
        return []
    shares = []
    for numbers in (
        np.unique(np.linspace(first, start, _SAMPLE_ROWS).astype(int)),
        np.arange(start, last) + 1,
    ):
        rows = parse_contexts(list(records.contexts(numbers.tolist()).values()), len(names))
        shares.append([sum(row[at] is None for row in rows) / max(len(rows), 1) for at in range(len(names))])
    return [
        (name, now)
        for name, before, now in zip(names, *shares, strict=True)
        if now == 1 or now > before + _MORE_MISSING
    ]


def _counts(setup: Setup, totals: list[Total]) -> dict[str, Any]:
    """Of a catalogue, only the arms that had a decision are listed."""
    by_arm = defaultdict(list)
    for total in totals:
        by_arm[total.arm].append(total)
    listed = sorted(by_arm) if setup.is_catalogue else range(len(setup.arms))
    arms = {setup.arms[arm]: {"retired": not setup.in_use[arm], **_tally(by_arm[arm])} for arm in listed}
    return {**_tally(totals), "arms": arms}


def _tally(totals: list[Total]) -> dict[str, Any]:
    known = sum(total.known_rewards for total in totals)
    return {
        "decisions": sum(total.decisions for total in totals),
        **{name: sum(total.decisions for total in totals if total.status == name) for name in _STATUSES},
        "mean_reward": sum(total.net_reward or 0.0 for total in totals) / known if known else None,
    }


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
