"""The fitted model, and how kernels read it and teach it between refits.

    predictor = trend + baseline(x) + products(x, attributes) + match(x, attributes)
        + own(x) + categories(x) + trees(x)

A reward moves each part by its share of the predictor's variance, as in a Kalman filter whose parts are
independent. The baseline and the match wait for the next refit, since every reward teaches them.
"""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import inlined, pasted
from sacb.policies.core.state import Record, record, record_type
from sacb.policies.multiscale import encoding, posterior
from sacb.policies.multiscale.encoding import Encoding
from sacb.policies.multiscale.levels import categories, cells, curves, match, products, splitting, trees
from sacb.policies.multiscale.levels.categories import Categories
from sacb.policies.multiscale.levels.cells import MEAN, SHARED, VARIANCE
from sacb.policies.multiscale.levels.curves import Basis
from sacb.policies.multiscale.levels.match import Match
from sacb.policies.multiscale.levels.products import Items, Products
from sacb.policies.multiscale.levels.trees import Forest

# For each arm: `size` counts its own terms, whose means and covariance root start at `means` and `root` in
# the flat arrays. It has a column in each table of `cells`. `unowned` is the prior variance of the terms that
# it lacks, and `weight` is that of all its rows.
BLOCK = record_type(
    size="i8", means="i8", root="i8", tree_column="i8", category_column="i8", unowned="f8", weight="f8"
)
# For the context that was set: the `mean` and `variance` that all arms share, and its numbers of cells.
_CONTEXT = record_type(mean="f8", variance="f8", nodes="i8", categories="i8")
# `baseline_variance` is that of the baseline at a typical context. `tree_share` is one tree's in a round.
# `precision` is what a typical reward says of its predictor.
SCALARS = record_type(
    trend="f8", trend_variance="f8", pace="f8", baseline_variance="f8", tree_share="f8", precision="f8"
)
# The columns of an estimate. Only the variance of an arm's CONTRAST with the others is worth exploring.
PREDICTOR, CONTRAST_VARIANCE, TOTAL_VARIANCE = range(3)


class Model(NamedTuple):
    scalars: Array
    encoding: Encoding
    basis: Basis
    baseline: Array
    blocks: Array
    own_means: Array
    own_roots: Array
    products: Products
    match: Match
    categories: Categories
    forest: Forest


class Work(NamedTuple):
    """Working space, which holds what all arms need of the context that was set."""

    context: Array
    vectors: Array  # The rows _TERMS to _MATCH.
    loadings: Array
    cells: Ints  # Those that hold the context, with a row for _TREES and one for _CATEGORIES.
    totals: Array  # The sums of those cells' entries.

    @classmethod
    def of(cls, model: Model, items: Items) -> "Work":
        depth = max(len(model.forest.roots) * splitting.MAX_DEPTH, len(model.categories.features)) + 1
        width = max(
            *map(len, (model.baseline, model.products.means, model.match.weights)), products.DIRECTIONS
        )
        return cls(
            record(_CONTEXT),
            np.zeros((_MATCH + 1, width), np.float32),
            np.zeros((1 + products.DIRECTIONS, items.terms.shape[1]), np.float32),
            np.zeros((2, depth), np.int64),
            np.zeros((2, 2, max(model.forest.table.shape[2], model.categories.table.shape[2])), np.float32),
        )


_TERMS, _PROJECTED, _PRODUCTS, _PROJECTED_PRODUCTS, _LEADER, _GAIN, _MATCH = range(7)
_TREES, _CATEGORIES = range(2)


@pasted
def set_context(model: Model, work: Work, x: Floats, is_learning: bool) -> bool:
    """Return whether the context has a new category, or a number beyond the range seen."""
    scalars, context, z = model.scalars[0], work.context[0], model.encoding.z
    terms, totals = work.vectors[_TERMS][: len(model.baseline)], work.totals
    is_beyond = encoding.encode(model.encoding, x, z)
    curves.expand(model.basis, z, terms)
    terms[curves.TREND] = min(scalars.trend, 0.0)
    match.contract(model.match, x, work.vectors[_MATCH])
    context.nodes = trees.find_cells(model.forest, z, work.cells[_TREES])
    context.categories, is_new = categories.find_cells(
        model.categories, x, is_learning, work.cells[_CATEGORIES]
    )
    cells.add_up(model.forest.table, work.cells[_TREES][: context.nodes], scalars.tree_share, totals[_TREES])
    cells.add_up(
        model.categories.table, work.cells[_CATEGORIES][: context.categories], 1.0, totals[_CATEGORIES]
    )
    context.mean = scalars.trend + posterior.dot(terms, model.baseline)
    context.variance = (
        scalars.trend_variance + totals[_TREES, VARIANCE, SHARED] + totals[_CATEGORIES, VARIANCE, SHARED]
    )
    return is_beyond or is_new


@inlined
def _of_cells(totals: Array, block: Record, groups: Ints, loadings: Array, part: int) -> tuple[float, float]:
    """The MEAN or VARIANCE of the trees, and of the categories, that an arm does not share with all."""
    total = totals[_CATEGORIES, part, block.category_column]
    for grouping in range(len(groups)):
        loading = loadings[grouping] ** 2 if part == VARIANCE else loadings[grouping]
        total += loading * totals[_CATEGORIES, part, groups[grouping]]
    return totals[_TREES, part, block.tree_column], total


@pasted
def rough_parts(model: Model, work: Work, arm: int, items: Items, item: int) -> tuple[float, float]:
    """What the trees, and the categories with the match, add to an arm's predictor."""
    of_trees, of_categories = _of_cells(
        work.totals, model.blocks[arm], items.columns[item], items.loadings[item], MEAN
    )
    shared = work.totals[:, MEAN, SHARED]
    of_match = posterior.dot(items.embeddings[item], work.vectors[_MATCH]) - model.match.average[0]
    return of_trees + shared[_TREES], of_categories + shared[_CATEGORIES] + of_match


@pasted
def _without_products(
    model: Model, work: Work, arm: int, items: Items, item: int
) -> tuple[float, float, float]:
    """An arm's predictor, the variance of its own trees, and that of its other unshared parts."""
    block, terms = model.blocks[arm], work.vectors[_TERMS]
    mean = work.context[0].mean + posterior.dot(terms[: block.size], model.own_means[block.means :])
    variance = posterior.variance(
        model.own_roots[block.root :], True, terms, block.size, work.vectors[_PROJECTED]
    )
    of_trees, of_categories = _of_cells(
        work.totals, block, items.columns[item], items.loadings[item], VARIANCE
    )
    rough = rough_parts(model, work, arm, items, item)
    return mean + rough[0] + rough[1], of_trees, variance + of_categories


@pasted
def estimate(
    model: Model, work: Work, items: Items, first: int, arms: Ints, rivals: int, found: Floats
) -> None:
    """Write each arm's estimate at the context. Its item is `first` + arm. The first `rivals` compete."""
    # Two variances count only half for exploring: the trees' errors average out over nearby contexts, and
    # half of the products' variance of a gap is the leader's.
    scalars, loadings, leader, best = model.scalars[0], work.loadings, work.vectors[_LEADER], 0
    directions = min(len(model.products.means), products.DIRECTIONS)
    products.contract(model.products, work.vectors[_TERMS], loadings)
    for place in range(len(arms)):
        item = first + arms[place]
        mean, of_trees, variance = _without_products(model, work, arms[place], items, item)
        found[place, PREDICTOR] = mean + posterior.dot(loadings[0], items.terms[item])
        found[place, CONTRAST_VARIANCE] = variance + of_trees / 2
        shared = work.context[0].variance
        found[place, TOTAL_VARIANCE] = variance + of_trees + shared + scalars.baseline_variance
        if place < rivals and found[place, PREDICTOR] > found[best, PREDICTOR]:
            best = place
    # What an arm shares with the leader through its attributes cannot change their order.
    for direction in range(directions):
        leader[direction] = posterior.dot(loadings[1 + direction], items.terms[first + arms[best]])
    for place in range(len(arms) if directions else 0):
        for direction in range(directions):
            part = posterior.dot(loadings[1 + direction], items.terms[first + arms[place]])
            found[place, CONTRAST_VARIANCE] += (part - leader[direction]) ** 2 / 2
            found[place, TOTAL_VARIANCE] += part**2


@pasted
def prepare(model: Model, work: Work, arm: int, items: Items, item: int) -> tuple[float, float]:
    """The predictor and the sum of its parts' variances, for the arm that is about to `learn`."""
    pairs, values = model.products.pairs, work.vectors[_PRODUCTS]
    mean, of_trees, variance = _without_products(model, work, arm, items, item)
    for product in range(len(pairs)):
        values[product] = work.vectors[_TERMS, pairs[product, 0]] * items.terms[item, pairs[product, 1]]
    variance += posterior.variance(
        model.products.root, False, values, len(pairs), work.vectors[_PROJECTED_PRODUCTS]
    )
    return mean + posterior.dot(model.products.means, values), variance + of_trees + work.context[0].variance


@pasted
def learn(model: Model, work: Work, arm: int, items: Items, item: int, step: float, precision: float) -> None:
    """Move each part by `step` times its variance, and add `precision` to it."""
    scalars, context, block, vectors = model.scalars[0], work.context[0], model.blocks[arm], work.vectors
    scalars.trend += step * scalars.trend_variance
    scalars.trend_variance /= 1 + precision * scalars.trend_variance
    means, root = model.own_means[block.means : block.means + block.size], model.own_roots[block.root :]
    posterior.learn(means, root, True, vectors[_PROJECTED], step, precision, vectors[_GAIN])
    means, root = model.products.means, model.products.root
    posterior.learn(means, root, False, vectors[_PROJECTED_PRODUCTS], step, precision, vectors[_GAIN])
    nodes, found = work.cells[_TREES][: context.nodes], work.cells[_CATEGORIES][: context.categories]
    for column in (SHARED, block.tree_column):
        trees.learn(model.forest, nodes, column, step, precision)
    for column in (SHARED, block.category_column):
        categories.learn(model.categories, found, column, step, precision)
    for grouping in range(items.columns.shape[1]):
        column, loading = items.columns[item, grouping], items.loadings[item, grouping]
        categories.learn(model.categories, found, column, step * loading, precision * loading**2)


def with_new_arms(model: Model, arms: Ints, count: int, prior: Floats) -> Model:
    """A copy with `count` arms, of which these start afresh. `prior` has the variances of their own terms."""
    blocks, size = np.resize(model.blocks, count), len(prior)
    blocks["size"][arms] = size
    blocks["tree_column"][arms] = cells.NONE
    blocks["category_column"][arms] = cells.NONE
    blocks["unowned"][arms], blocks["weight"][arms] = model.blocks["unowned"].max(), 0.0
    blocks["means"][arms] = len(model.own_means) + size * np.arange(len(arms))
    blocks["root"][arms] = len(model.own_roots) + size**2 * np.arange(len(arms))
    roots = np.tile(np.diag(np.sqrt(prior)).ravel(), len(arms))
    return model._replace(
        blocks=blocks,
        own_means=np.concatenate([model.own_means, np.zeros(size * len(arms))], dtype=np.float32),
        own_roots=np.concatenate([model.own_roots, roots], dtype=np.float32),
    )
