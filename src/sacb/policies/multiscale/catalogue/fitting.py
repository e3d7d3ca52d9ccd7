"""Fits the model of a catalogue to the history."""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.policies.core.state import record
from sacb.policies.multiscale import (
    constants,
    coupling,
    encoding,
    forest_fitting,
    level_effects,
    radial_basis,
    reward_model,
    slates,
)
from sacb.policies.multiscale.catalogue import effects_fitting, joint_fit, ledger, terms
from sacb.policies.multiscale.catalogue.model import FEW_ARMS, SCREENING, CatalogueModel, SharedPart
from sacb.policies.multiscale.history import History, Rows, evenly_spaced, with_recent
from sacb.policies.multiscale.radial_basis import Basis
from sacb.policies.multiscale.regression import Regression

# Among many arms, each has a constant and slopes of its own: about this many in all, and 4 to 16 for each.
_OWN_TERMS = 16_000
# Arms that have gone share own parts once theirs would have more terms than this, to bound a fit's cost.
_GONE_TERMS = 8192


class Items(NamedTuple):
    """Each arm's attributes, and the positions of those that are categories."""

    values: Floats
    categories: tuple[int, ...]


def fit(
    history: History,
    y: Floats,
    novel: int,
    categories: tuple[int, ...],
    earlier: level_effects.LevelTotals,
    scale: float,
    items: Items,
    last: reward_model.Hyperparameters,
    generator: np.random.Generator,
) -> reward_model.Fit:
    """As `reward_model.fit`. The rows that it returns have the arms' groups in place of the arms."""
    arms, pulled = len(items.values), ledger.arms_of(history)
    contexts, values = ledger.split(history, items.values.shape[1])
    groups, weights, pooled = history.rows["arm"].copy(), history.rows["weight"].copy(), np.zeros_like(pulled)
    sample = with_recent(len(y), novel, encoding.SAMPLE_ROWS)
    coding = encoding.fit(contexts, sample, categories, groups if arms <= FEW_ARMS else pooled, y)
    attribute_coding = _fit_attribute_encoding(items, values, pulled, weights, y)
    z, attributes = encoding.apply(coding, contexts), encoding.apply(attribute_coding, values)

    gains = forest_fitting.column_gains(Rows(np.hstack([z, attributes]), pooled, y, weights), 1, generator)
    gains, attribute_gains = np.split(gains, [z.shape[1]])
    if arms <= FEW_ARMS:
        gains = gains + forest_fitting.column_gains(Rows(z, groups, y, weights), arms, generator)
    elif len(coding.columns) == z.shape[1]:
        # Only the first columns get slopes of each arm's own.
        order = np.argsort(-gains, kind="stable")
        coding, z, gains = coding._replace(columns=coding.columns[order]), z.take(order, 1), gains[order]
    rows, sample = Rows(z, groups, y, weights), with_recent(len(y), novel, radial_basis.CANDIDATES)
    basis = _own_basis(z[sample], gains, arms)
    gone = _GONE_TERMS // len(radial_basis.levels(basis))
    played, places = np.unique(np.where(pulled < 0, pulled % gone - gone, pulled), return_inverse=True)
    stretches = _stretch(gains), _stretch(attribute_gains)
    shared_terms = terms.fit(rows, attributes, stretches, sample)

    def fit_jointly(rewards: Floats, spent: float = 0.0) -> joint_fit.JointFit:
        given = Rows(z, places, rewards, weights), attributes, shared_terms, basis, arms
        return joint_fit.fit(*given, last.variances, last.smooth_noise, spent)

    joint, encoded = fit_jointly(y), encoding.apply(attribute_coding, items.values)
    layout = effects_fitting.lay_out(attribute_coding, encoded, stretches, has_tastes=bool(categories))
    crossed = effects_fitting.fit(
        Rows(z, pulled, y - joint.shared_fitted, weights),
        effects_fitting.Side(contexts, categories, z),
        effects_fitting.Side(values, items.categories, attributes),
        layout,
        joint.noise,
        with_arms=arms > FEW_ARMS,
    )
    if crossed:
        del joint  # With thousands of arms, it is among the largest things in memory.
        joint = fit_jointly(y - sum(each.fitted for each in crossed), sum(each.freedom for each in crossed))
    residuals = effects_fitting.settle(crossed, y - joint.fitted, joint.noise)

    # The level effects and the forest are each arm's own, so they see no arm that has gone.
    own = np.flatnonzero(ledger.has_whole_own_part(history, arms))
    effects = np.zeros((len(categories), len(y)))
    left, merged = rows._replace(y=residuals).take(own), history.rows["merged"][own] > 0
    table, effects[:, own] = level_effects.fit(
        contexts[own], categories, left, merged, earlier, ledger.groups(arms), scale, joint.noise
    )
    residuals -= effects.sum(axis=0)
    rough = forest_fitting.fit(
        left._replace(y=residuals[own]), ledger.groups(arms), last.step_prior, generator
    )
    residuals[own] -= rough.fitted

    smooth, shared = _for_every_arm(joint, played, terms.arm_factors(joint.terms, encoded))
    model = CatalogueModel(
        reward_model.RewardModel(coding, smooth, table, rough.forest, joint.own_levels, coupling.none()),
        joint.terms,
        shared,
        attribute_coding,
        items.values,
        effects_fitting.tabulated(crossed, layout, items.values, encoded),
        record(SCREENING, listed=constants.SHORT_LIST, visitors=constants.VISITORS),
        np.zeros(arms, dtype=np.int64),
        np.zeros(slates.SHORT_LIST_ROOM, dtype=np.int64),
    )
    noise = rough.noise if 2 * len(own) > len(y) else joint.noise
    found = reward_model.Hyperparameters(joint.variances, joint.noise, rough.step_prior)
    return reward_model.Fit(model, rows, noise, found, effects, residuals)


def _fit_attribute_encoding(
    items: Items, past: Floats, pulled: Ints, weights: Floats, y: Floats
) -> encoding.Encoding:
    """Each arm counts once in the quantiles and shares. The range also spans the `past` rewards' arms."""
    arms, is_here = len(items.values), pulled >= 0
    pulls, sums = (np.bincount(pulled[is_here], part[is_here], arms) for part in (weights, weights * y))
    sample, pooled = evenly_spaced(arms, encoding.SAMPLE_ROWS), np.zeros(arms, dtype=np.int64)
    return encoding.fit(
        np.vstack([items.values, past]), sample, items.categories, pooled, sums / np.sqrt(pulls + 1)
    )


def _stretch(gains: Floats) -> Floats:
    stretch = (gains + constants.BASE_GAIN) ** 0.25
    return stretch / stretch.max()


def _own_basis(z: Floats, gains: Floats, arms: int) -> Basis:
    if arms <= FEW_ARMS:
        return radial_basis.fit(z, _stretch(gains))
    slopes = _stretch(gains)[: np.clip(_OWN_TERMS // arms // 4 * 4, 4, 16) - 1]
    return Basis(slopes, np.zeros((len(slopes), 0)), np.zeros(0))


def _for_every_arm(joint: joint_fit.JointFit, played: Ints, factors: Floats) -> tuple[Regression, SharedPart]:
    """The fit has a row for each arm that was `played`, even one that has gone. The rest get the prior."""
    posterior, (arms, count), gone = joint.posterior, factors.shape, played.searchsorted(0)

    def spread(values: Floats, prior: Floats | float = 0.0) -> Floats:
        whole = np.full((arms, *values.shape[1:]), prior)
        whole[played[gone:]] = values[gone:]
        return whole

    loadings = spread(posterior.loadings[:, :, :-1])
    smooth = Regression(
        joint.basis,
        spread(posterior.loadings[:, :, -1]),
        spread(posterior.own_covariances, np.diag(joint.own_prior)),
        spread(joint.own_sums),
        joint.own_prior,
        np.zeros((2, len(joint.own_prior))),
    )
    return smooth, SharedPart(
        posterior.coefficients,
        posterior.covariance,
        factors,
        loadings,
        np.einsum("aij,j->ai", loadings, posterior.coefficients),
        np.zeros((4, count)),
        np.zeros(count, dtype=np.float32),
    )
