"""Fits the effects of categories, of the groups that attributes put the arms in, and of embeddings' match."""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.policies.multiscale import constants, likelihood
from sacb.policies.multiscale.levels import categories, cells, match, products
from sacb.policies.multiscale.levels.categories import Categories, Groupings, Totals
from sacb.policies.multiscale.levels.cells import MEAN, VARIANCE
from sacb.policies.multiscale.levels.match import Embedding, Match
from sacb.policies.multiscale.levels.products import Describer
from sacb.policies.multiscale.smooth import SmoothFit
from sacb.policies.multiscale.sweep import Sweep

_NEWTON_STEPS = 3


class Effects(NamedTuple):
    categories: Categories
    match: Match
    describer: Describer  # Now with the groups' columns and the items' embedding.
    arm_columns: Ints
    variances: Floats  # Of each row's effects.
    by_feature: list[tuple[Ints, Floats]]  # For each categorical feature: its rows, and its effect on them.


def fit(
    sweep: Sweep,
    smooth: SmoothFit,
    kinds: tuple[tuple[int, ...], tuple[int, ...]],
    totals: Totals,
    describer: Describer,
    today: Floats,
) -> Effects:
    """`kinds` has the positions of the categorical features, and of the categorical attributes.

    Each of the merged rewards' `totals` counts as one more row, whose arm has its attributes of `today`.
    """
    count, terms = len(sweep.y), describer.terms(sweep.attributes)
    laid, observed = categories.lay_out(
        sweep.x, sweep.weights * (sweep.rows["merged"] == 0), totals, kinds[0]
    )
    codes = describer.codes(sweep.attributes, terms)
    most = categories.most_columns(laid, len(codes) + 1)
    describer, starts = products.with_columns(describer, codes, sweep.weights, most)
    own = starts[-1] + cells.columns_by_weight(sweep.pulls, most if observed else 1)
    _, _, groups, loadings, _ = describer.items(np.concatenate([sweep.attributes, today[totals.arms]]))
    slopes = len(describer.sloped)
    table = np.zeros((len(laid.codes), 2, own.max() + 1), np.float32)
    prior = sweep.unit * constants.LEVEL_VARIANCE / (len(observed) + 1) / (len(codes) + 1)
    # The noise is measured with the last fit's effects still in, or else it would include and hide them.
    weights = np.append(sweep.scaled_weights, totals.weights / sweep.dispersions[0].mean())
    sweep.predictors -= sweep.effects
    matched, embedding, match_variance = _fit_match(sweep, kinds)
    sweep.effects += _fit_groups(
        sweep,
        smooth,
        table[:1],
        Groupings(groups[:count, slopes:], loadings[:count, slopes:], 0, starts[slopes:], prior),
    )

    columns = np.column_stack([groups, own[np.append(sweep.arms, totals.arms)]])
    loadings, starts = np.column_stack([loadings, np.ones(len(loadings))]), np.append(starts, table.shape[2])
    y = np.append(sweep.y, sweep.standardised(totals.rewards))
    expected = likelihood.predictors_of(sweep.rewards.link, sweep.standardised(totals.expected))
    predictors = np.append(sweep.predictors, expected)
    parts = [np.zeros((len(starts) - 1, 2, len(rows))) for rows, _ in observed]
    for _ in range(_NEWTON_STEPS):
        for feature, (rows, cell), part in zip(laid.features, observed, parts, strict=True):
            _, scores, precisions = weights[rows] * likelihood.scores(
                sweep.rewards, predictors[rows], y[rows]
            )
            predictors[rows] -= part[:, MEAN].sum(axis=0)
            groupings = Groupings(columns[rows], loadings[rows], slopes, starts, prior)
            categories.fit(
                table[feature["first"] : feature["end"] + 1], cell, groupings, precisions, scores, part
            )
            predictors[rows] += part[:, MEAN].sum(axis=0)
    sweep.effects += predictors[:count] - sweep.predictors
    sweep.predictors, variances, by_feature = predictors[:count], np.full(len(y), match_variance), []
    for (rows, _), part in zip(observed, parts, strict=True):
        variances[rows] += part[:, VARIANCE].sum(axis=0)
        by_feature.append((rows[rows < count], part[:, MEAN].sum(axis=0)[rows < count]))
    describer = describer._replace(embedding=embedding)
    return Effects(laid._replace(table=table), matched, describer, own, variances[:count], by_feature)


def _fit_match(
    sweep: Sweep, kinds: tuple[tuple[int, ...], tuple[int, ...]]
) -> tuple[Match, Embedding, float]:
    """Starts the rows' effects. Also returns the items' embedding, and the variance of a row's match."""
    (precisions, scores), sweep.effects = sweep.linearised(), np.zeros(len(sweep.y))
    customer, item = match.line_up(sweep.x, sweep.attributes, kinds, scores)
    if not len(item.places):
        return Match(customer, np.zeros(0), np.zeros(1)), item, 0.0
    paired = customer.standardised(sweep.x) * item.standardised(sweep.attributes)
    averages = np.average(paired, axis=0, weights=sweep.weights)
    centred, others = paired - averages, sweep.predictors
    for _ in range(_NEWTON_STEPS):
        weights, freedom = match.fit(centred, precisions, scores + precisions * sweep.effects, sweep.unit)
        sweep.effects = centred @ weights
        sweep.predictors = others + sweep.effects
        precisions, scores = sweep.linearised()
    return Match(customer, weights, np.array([averages @ weights])), item, freedom / precisions.sum()


def _fit_groups(sweep: Sweep, smooth: SmoothFit, entries: Array, groupings: Groupings) -> Floats:
    """What each row's groups of arms are worth to all customers."""
    precisions, scores = sweep.without_intercepts(smooth)
    totals = np.bincount(sweep.arms, precisions)
    parts = np.zeros((groupings.columns.shape[1], 2, len(scores)))
    worth, variance = np.zeros(len(scores)), smooth.intercept_variance
    for _ in range(_NEWTON_STEPS if len(parts) else 0):
        # With the arms' constants integrated out, one good item does not make a good brand.
        kept = 1 / (1 + variance * totals)
        shrunk = kept[sweep.arms] * precisions, kept[sweep.arms] * (scores - precisions * worth)
        categories.fit(entries, np.zeros(len(scores), np.int64), groupings, *shrunk, parts)
        worth = parts[:, MEAN].sum(axis=0)
        # MacKay's update, since the constants need less variance once the groups explain them.
        constants_left = variance * kept * np.bincount(sweep.arms, scores - precisions * worth)
        variance = (constants_left @ constants_left + variance) / ((1 - kept).sum() + 1)
    sweep.add_beside_intercepts(worth, precisions, smooth)
    return worth
