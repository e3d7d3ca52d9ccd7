"""Arms that come: the state in which some arms start afresh. The given state is left as it is."""

import dataclasses

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.policies.multiscale import reward_model
from sacb.policies.multiscale.catalogue import ledger
from sacb.policies.multiscale.catalogue import model as catalogue
from sacb.policies.multiscale.catalogue.fitting import Items
from sacb.policies.multiscale.catalogue.model import FEW_ARMS, CatalogueModel
from sacb.policies.multiscale.history import with_length
from sacb.policies.multiscale.level_effects import LevelTotals
from sacb.policies.multiscale.online import MultiscaleState
from sacb.policies.multiscale.refitting import Refitter


def with_new_arms(
    state: MultiscaleState, refitter: Refitter, arms: Ints, new: Items, categories: tuple[int, ...]
) -> tuple[MultiscaleState, Refitter]:
    """`arms` are numbers that are handed out again, or that go on from the last. `new` describes them."""
    before, count = len(state.arm_stats), max(len(state.arm_stats), arms.max() + 1)
    state = state._replace(
        progress=state.progress.copy(),
        arm_stats=_with_new_stats(state, arms, count),
        estimates=np.zeros((count, 4)),
    )
    if (arms < before).any():
        state = _without_rewards_of(state, arms)
    if before <= FEW_ARMS < count:
        return _as_many_arms(state, refitter, arms, new, categories)
    if count <= FEW_ARMS:
        kept = with_length(np.ones(before), 0, count, arms)
        refitter = dataclasses.replace(
            refitter,
            changes=refitter.changes.with_new_arms(arms, count),
            level_totals=refitter.level_totals.discounted(kept),
        )
        # The rows that a catalogue keeps of an arm that has gone stay in its group.
        cleared = arms[:0] if isinstance(state.model, CatalogueModel) else arms
        totals = with_length(state.regions.region_totals, 1, count, cleared)
        state = state._replace(regions=state.regions._replace(region_totals=totals))
    if isinstance(state.model, CatalogueModel):
        return state._replace(model=catalogue.with_new_arms(state.model, arms, count, new.values)), refitter
    return state._replace(model=reward_model.with_new_arms(state.model, arms, count)), refitter


def _with_new_stats(state: MultiscaleState, arms: Ints, count: int) -> Array:
    stats = with_length(state.arm_stats, 0, count, arms)
    stats["noise"][arms], stats["is_new"][arms] = 1.0, True
    if isinstance(state.model, CatalogueModel):
        stats["played"][arms] = state.progress["steps"][0]
    return stats


def _without_rewards_of(state: MultiscaleState, arms: Ints) -> MultiscaleState:
    """A catalogue keeps them for its shared part. Otherwise they lose all weight, and a refit drops them."""
    if isinstance(state.model, CatalogueModel):
        return state._replace(history=ledger.without_arms(state.history, arms))
    rows = state.history.rows.copy()
    is_gone = np.isin(rows["arm"], arms)
    state.progress["memory"] -= rows["weight"][is_gone].sum()
    rows["weight"][is_gone] = 0.0
    return state._replace(history=state.history._replace(rows=rows))


def _as_many_arms(
    state: MultiscaleState, refitter: Refitter, arms: Ints, new: Items, categories: tuple[int, ...]
) -> tuple[MultiscaleState, Refitter]:
    """Refit, since each arm's own part must now be smaller."""
    count, history = len(state.arm_stats), state.history.take(slice(state.progress["kept"][0]))
    values: Floats = np.zeros((count, 0))
    if isinstance(state.model, CatalogueModel):
        values = with_length(state.model.attributes, 0, count, arms)
        values[arms] = new.values
    else:
        history = ledger.begun(history)
    discounts = np.tile(refitter.changes.discounts.mean(axis=1, keepdims=True), ledger.groups(count))
    refitter = dataclasses.replace(
        refitter,
        changes=refitter.changes._replace(discounts=discounts),
        level_totals=LevelTotals.none(),
        hyperparameters=reward_model.Hyperparameters(),
    )
    state = refitter.refit(
        ledger.regrouped(history, count),
        state.progress,
        state.likelihood.copy(),
        state.tuning["floor"][0],
        state.arm_stats,
        categories,
        new._replace(values=values),
    )
    return state, refitter
