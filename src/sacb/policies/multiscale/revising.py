"""Changes or withdraws rewards that were learned already, at about the cost of learning them.

A reward is found by its time, so each must have its own. The history is changed exactly, and the next refit
starts from it. Until then the model's means move by the change, and its variances stay as they are.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import kernel
from sacb.policies.multiscale import forgetting, likelihood, reward_model
from sacb.policies.multiscale.catalogue import ledger
from sacb.policies.multiscale.catalogue import model as catalogue
from sacb.policies.multiscale.online import MultiscaleState


def revise(
    state: MultiscaleState,
    changes: forgetting.Changes,
    contexts: Floats,
    arms: Ints,
    times: Floats,
    before: Floats,
    after: Floats,
) -> None:
    """`after` is NaN for a reward that is withdrawn. A large change brings the next refit forward."""
    progress, rewards = state.progress[0], state.likelihood[0]
    rows, is_withdrawn = state.history.rows[: progress["kept"]], np.isnan(after)
    places = _places(rows, times)
    is_kept = places >= 0
    is_merged = ~is_kept & (times < rows["time"][rows["merged"] == 0].min(initial=math.inf))
    # A reward that is neither was dropped for its low weight, and the rows kept in its place stand for it.
    weights, shifts = changes.applied_to(times, arms)
    weights *= is_merged
    weights[is_kept] = rows["weight"][places[is_kept]]

    old, new = (likelihood.standardised(rewards, values, shifts) for values in (before, after))
    regions, predictions = np.empty(len(arms), dtype=np.int64), np.empty(len(arms))
    move_means, is_here = _move_means, np.ones(len(arms), dtype=np.bool_)
    if isinstance(state.model, catalogue.CatalogueModel):
        # The arm's number may have been handed out again. The reward then changes only in the history.
        move_means = _move_catalogue_means
        is_here[is_kept] = ledger.arms_of(state.history.take(places[is_kept])) >= 0
    nodes, groups = state.regions.region_nodes, state.regions.region_totals.shape[1]
    move_means(state.model, nodes, contexts, arms, old, new, weights * is_here, regions, predictions)
    steps = np.where(is_withdrawn, predictions, new) - old
    noise_sd = math.sqrt(rewards["noise"])
    forgetting.revise(state.regions, rows, places[is_kept], steps[is_kept] / noise_sd, is_withdrawn[is_kept])
    rows["reward"][places[is_kept]] = np.where(is_withdrawn, before, after)[is_kept]
    if is_merged.any():
        cells = regions * groups + arms % groups
        moved, amounts = _spread(rows, groups, cells[is_merged], (weights * steps)[is_merged])
        rows["reward"][moved] += amounts * rewards["scale"]
        forgetting.revise(
            state.regions, rows, moved, amounts / noise_sd, np.zeros(len(moved), dtype=np.bool_)
        )

    np.subtract.at(state.arm_stats["pulls"], arms[is_withdrawn & is_here], 1)
    progress["memory"] -= weights[is_withdrawn & is_kept].sum()
    # A change counts as the rewards whose noise adds up to it. It is not clipped, so a freak counts in full.
    target = np.where(is_withdrawn, rewards["centre"] + rewards["scale"] * predictions, after)
    size = np.minimum(abs(target - before) / (rewards["scale"] * noise_sd), 1e6) ** 2
    sooner = math.ceil((weights * np.maximum(size, 1.0)).sum())
    if likelihood.note_values(state.likelihood, after[~is_withdrawn]):
        sooner = progress["due"]
    progress["due"] = max(progress["due"] - sooner, progress["steps"])


def _places(rows: Array, times: Floats) -> Ints:
    """The row with each time, or −1 if it has been merged, dropped or withdrawn."""
    found = np.flatnonzero(np.isin(rows["time"], times))
    found = found[(rows["merged"][found] == 0) & (rows["weight"][found] > 0)]
    places = dict(zip(rows["time"][found].tolist(), found.tolist(), strict=True))
    return np.array([places.get(time, -1) for time in times.tolist()], dtype=np.int64)


def _spread(rows: Array, arms: int, cells: Ints, amounts: Floats) -> tuple[Ints, Floats]:
    """The merged rows, and what each gains if an amount is shared by those with its arm and region."""
    merged = np.flatnonzero(rows["merged"])
    known, own = np.unique(rows["region"][merged] * arms + rows["arm"][merged], return_inverse=True)
    is_known = np.isin(cells, known)
    sums = np.bincount(known.searchsorted(cells[is_known]), amounts[is_known], len(known))
    return merged, (sums / np.bincount(own, rows["weight"][merged], len(known)))[own]


def _mover(parts: Any) -> Callable[..., None]:
    """The kernel for a kind of model, from the module that has its `parts`."""
    set_context, columns, mean_of, revise = parts.set_context, parts.columns, parts.mean_of, parts.revise

    def move_means(
        model: Any,
        region_nodes: Array,
        contexts: Floats,
        arms: Ints,
        old: Floats,
        new: Floats,
        weights: Floats,
        regions: Ints,
        predictions: Floats,
    ) -> None:
        """Also writes each row's region and its prediction, which a withdrawn reward is changed to."""
        for row in range(len(arms)):
            set_context(model, contexts[row])
            regions[row] = forgetting.region_of(region_nodes, columns(model))
            predictions[row] = mean_of(model, arms[row])
            step = weights[row] * ((predictions[row] if math.isnan(new[row]) else new[row]) - old[row])
            revise(model, arms[row], step)

    return kernel(move_means, owner=parts.__name__)


_move_means, _move_catalogue_means = _mover(reward_model), _mover(catalogue)
