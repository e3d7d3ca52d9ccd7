"""Changes the rewards or the weights of rows that were learned already, at about the cost of learning them.

A row is found by its time, so each must have its own. The history is changed exactly, and the next refit
starts from it. Until then the model follows new rewards and added weight, but not weight that was taken away.
"""

import math

import numpy as np
import scipy  # Its parts are loaded on first use, which keeps commands quick to start.

from sacb.arrays import Array, Floats, Ints
from sacb.policies.core.state import Record
from sacb.policies.multiscale import encoding, likelihood, online, partition
from sacb.policies.multiscale.fitted import Fitted


def revise(fitted: Fitted, contexts: Floats, lessons: Array) -> None:
    """A row whose new weight is 0 is withdrawn. A large change brings the next refit forward."""
    state, history = fitted.state, fitted.history
    progress, rewards, rows = state.progress[0], state.likelihood[0], history.rows
    places = _places(rows, lessons["time"])
    is_kept = places >= 0
    is_merged = ~is_kept & (lessons["time"] < rows["time"][rows["merged"] == 0].min(initial=math.inf))
    # Any other row was dropped at random for its low weight. Those that were kept stand for it.
    lessons["discount"] *= is_merged
    lessons["discount"][is_kept] = rows["discount"][places[is_kept]]
    attributes, is_here = fitted.attributes[lessons["arm"]], np.ones(len(places), np.bool_)
    attributes[is_kept] = history.contexts[places[is_kept], contexts.shape[1] :]
    # The arm's number may have been handed out again. The row then changes only in the history.
    is_here[is_kept] = rows["arm"][places[is_kept]] >= 0
    changes_kind = likelihood.note_values(rewards, lessons["reward"][lessons["weight"] > 0])
    _step_towards(fitted, contexts[is_here], attributes[is_here], lessons[is_here])
    np.subtract.at(state.arm_stats["pulls"], lessons["arm"][is_here & (lessons["weight"] == 0)], 1)

    if is_merged.any():
        places[is_merged] = _nearest_merged(fitted, contexts[is_merged], lessons["arm"][is_merged])
    _change_rows(rows, places[places >= 0], lessons[places >= 0], rewards, state.regions.totals)
    if is_merged.any():
        _pass_on_deficits(fitted)
    fitted.hasten_refit(int(progress.due) if changes_kind else _in_rewards(lessons, rows, rewards))


def _step_towards(fitted: Fitted, contexts: Floats, attributes: Floats, lessons: Array) -> None:
    """The Kalman updates for new rewards and added weight. One that took weight away would be unstable."""
    stays = lessons["weight"] > 0
    lessons, items = lessons[stays], fitted.describer.items(attributes[stays])
    lessons["old_weight"] = np.minimum(lessons["old_weight"], lessons["weight"])
    # Old rows say nothing of the present trend, and many like changes would push it without bound.
    scalars = fitted.state.model.scalars
    trend_variance, scalars["trend_variance"] = scalars["trend_variance"].copy(), 0.0
    online.learn(fitted.state, items, True, contexts[stays], lessons)
    scalars["trend_variance"] = trend_variance


def _in_rewards(lessons: Array, rows: Array, rewards: Record) -> int:
    """The size of a revision, as the number of new rewards that would move the model as far."""

    def squared(changes: Array) -> Floats:
        return np.minimum(abs(changes) / (rewards.scale * rewards.noise), 1e6) ** 2

    # A change of k standard deviations counts as k² rewards. It is not clipped, so an outlier counts in full.
    targets = np.where(lessons["weight"] > 0, lessons["reward"], rewards.centre)
    added = lessons["weight"] - lessons["old_weight"]
    sizes = np.maximum(squared(targets - lessons["old_reward"]), abs(added))
    # Weight that was taken away goes on pulling the model until the refit. Its errors add up within an arm.
    usual = rows["weight"] @ rows["reward"] / (rows["weight"].sum() + 1)
    lost = lessons["discount"] * np.maximum(-added, 0)
    errors = np.bincount(lessons["arm"], lost * (lessons["old_reward"] - usual))
    return math.ceil(lessons["discount"] @ sizes + squared(errors).sum())


def _places(rows: Array, times: Floats) -> Ints:
    """The row with each time, or −1 if it has been merged, dropped or withdrawn."""
    found = np.flatnonzero(np.isin(rows["time"], times))
    found = found[(rows["merged"][found] == 0) & (rows["weight"][found] > 0)]
    places = dict(zip(rows["time"][found].tolist(), found.tolist(), strict=True))
    return np.array([places.get(time, -1) for time in times.tolist()], dtype=np.int64)


def _nearest_merged(fitted: Fitted, contexts: Floats, arms: Ints) -> Ints:
    """The merged row of each arm that is nearest to each context, or −1 if the arm has none."""
    history, coding, places = fitted.history, fitted.state.model.encoding, np.full(len(arms), -1)
    for arm in np.unique(arms):
        if len(own := np.flatnonzero((history.rows["merged"] == 1) & (history.rows["arm"] == arm))):
            tree = scipy.spatial.KDTree(encoding.apply(coding, history.contexts[own]))
            places[arms == arm] = own[tree.query(encoding.apply(coding, contexts[arms == arm]))[1]]
    return places


def _pass_on_deficits(fitted: Fitted) -> None:
    """A merged row that a refund took below the least reward passes the rest to the nearest that have some.

    The refund may belong to any of them, and under the log link a negative mean has no fit.
    """
    (contexts, rows), least = fitted.history, fitted.state.likelihood[0].least
    for arm in np.unique(rows["arm"][rows["reward"] < least]):
        own = np.flatnonzero((rows["merged"] == 1) & (rows["arm"] == arm) & (rows["weight"] > 0))
        points = encoding.apply(fitted.state.model.encoding, contexts[own])
        totals = rows["weight"][own] * (rows["reward"][own] - least)
        while (owes := totals < 0).any() and len(has := np.flatnonzero(totals > 0)):
            np.add.at(totals, has[scipy.spatial.KDTree(points[has]).query(points[owes])[1]], totals[owes])
            totals[owes] = 0.0
        rows["reward"][own] = least + np.maximum(totals, 0) / rows["weight"][own]


def _change_rows(rows: Array, places: Ints, lessons: Array, rewards: Record, totals: Floats) -> None:
    """Also keeps the `totals` of the test of change in step."""
    changed, which = np.unique(places, return_inverse=True)
    part = rows[changed]
    new, old = lessons["discount"] * lessons["weight"], lessons["discount"] * lessons["old_weight"]
    totals -= partition.totals(part, totals.shape)
    weights = np.maximum(part["weight"] + np.bincount(which, new - old), 0.0)
    own = part["reward"][which]
    steps = np.bincount(which, new * (lessons["reward"] - own) - old * (lessons["old_reward"] - own))
    part["reward"] += steps / np.maximum(weights, 1.0)
    part["weight"], is_single = weights, part["merged"][which] == 0
    part["reward"][which[is_single]] = lessons["reward"][is_single]
    part["weight"][which[is_single]] = new[is_single]
    clipped = np.clip(part["reward"], rewards.low, rewards.high)
    residuals = (clipped - part["mean"]) / (rewards.scale * rewards.noise)
    part["residual"] = partition.clipped(residuals - part["excess"])
    totals += partition.totals(part, totals.shape)
    rows[changed] = part
