"""What arms share through their attributes: a term of the context times a term of the attributes.

The attributes also put the arms in groups, which have columns among the categories' effects. Each category of
an attribute is a group, and so are the arms that lie nearest to each bump. A category of a feature also has a
slope in each of the first few numeric attributes.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import helper
from sacb.policies.multiscale import constants, encoding
from sacb.policies.multiscale.encoding import Encoding
from sacb.policies.multiscale.levels import cells, curves
from sacb.policies.multiscale.levels.curves import ADDITIVE, BUMPS, CONSTANT, LINEAR, Basis, Layout
from sacb.policies.multiscale.levels.match import NO_EMBEDDING, Embedding

MAX_COLUMNS, BUMP_SIZES = 32, (6, 16)
_MAX_PRODUCTS, _MAX_GROUPED = 256, 6
# Categories of an attribute that are newer than the fit share so many columns, by their codes.
_SPARE = 8
# The pairs of a family of the context and one of the attributes, in the order in which they get room.
_PAIRS = (
    *((CONSTANT, family) for family in (LINEAR, ADDITIVE, BUMPS, BUMPS + 1)),
    (LINEAR, LINEAR),
    (ADDITIVE, LINEAR),
    (LINEAR, ADDITIVE),
    (BUMPS, BUMPS),
    (BUMPS + 1, LINEAR),
    (BUMPS + 1, BUMPS),
)
# Exploration sees the products' covariance through this many random directions, which keeps its cost low.
DIRECTIONS = 8
_MEDIAN_OF_CHI_SQUARE = 0.455


class Products(NamedTuple):
    pairs: Ints  # Each product's term of the context, and of the attributes.
    means: Array
    root: Array  # See `posterior`. It is flat, and its rows have been mixed at random.


class Items(NamedTuple):
    """For each arm or each decision: the attributes, their terms, and their groups' columns."""

    attributes: Floats
    terms: Array
    columns: Ints
    loadings: Array  # What each column's effect is multiplied by.
    embeddings: Array  # See `match`.


class Describer(NamedTuple):
    """Turns attributes into terms and groups."""

    encoding: Encoding
    basis: Basis
    bump_sizes: Ints  # These levels of bumps are the last terms before the pairs.
    sloped: Ints  # The terms in which each category has a slope. Each is a grouping with one group.
    grouped: Ints  # The attributes whose categories are groups.
    keys: Floats  # For each grouping, its groups' codes in order, padded with infinity.
    key_columns: Ints  # Each key's column. A grouping's last entry is the first of its spare columns.
    embedding: Embedding = NO_EMBEDDING

    def items(self, attributes: Floats) -> Items:
        terms = self.terms(attributes)
        loadings = np.ones((len(terms), len(self.keys)), np.float32)
        loadings[:, : len(self.sloped)] = terms[:, self.sloped]
        columns, embeddings = self.columns(attributes, terms), self.embedding.standardised(attributes)
        return Items(np.ascontiguousarray(attributes), terms, columns, loadings, embeddings)

    def terms(self, attributes: Floats) -> Array:
        if not len(self.encoding.columns):
            return np.zeros((len(attributes), len(self.basis.gains)), np.float32)
        return curves.apply(self.basis, encoding.apply(self.encoding, attributes))

    def codes(self, attributes: Floats, terms: Array) -> list[Floats]:
        """For each grouping, a code for each row's group."""
        heights = terms / self.basis.gains + self.basis.offsets
        ends = terms.shape[1] - len(self.basis.pairs) - self.bump_sizes.sum() + np.cumsum(self.bump_sizes)
        nearest = [
            heights[:, end - size : end].argmax(axis=1)
            for end, size in zip(ends, self.bump_sizes, strict=True)
        ]
        return [*np.zeros((len(self.sloped), len(terms))), *nearest, *attributes.T[self.grouped]]

    def columns(self, attributes: Floats, terms: Array) -> Ints:
        codes = np.array(self.codes(attributes, terms)).reshape(len(self.keys), len(terms))
        places, (count, width) = np.empty(codes.shape, np.int64), self.keys.shape
        for grouping, keys in enumerate(self.keys):
            places[grouping] = keys[:-1].searchsorted(codes[grouping])
        places += width * np.arange(count)[:, None]
        spare = self.key_columns[:, -1:]
        spares = np.where(np.isnan(codes) | (spare == cells.NONE), cells.NONE, spare + codes % _SPARE // 1)
        found = np.where(self.keys.take(places) == codes, self.key_columns.take(places), spares)
        return found.T.astype(np.int64, "C")


def describer(
    coding: Encoding, attributes: Floats, categories: tuple[int, ...], generator: np.random.Generator
) -> tuple[Describer, Layout]:
    """For a sample of attributes. It has no columns for its groups yet."""
    z = encoding.apply(coding, attributes[: len(attributes) * bool(len(coding.columns))])
    # Categories are groups already, so bumps measure only numbers.
    is_number = np.resize(coding.columns["knots"] > 0, z.shape[1]) | bool(len(coding.projection))
    sizes = list(BUMP_SIZES) if is_number.any() and len(z) else []
    basis, layout = curves.place(z, 1.0 * is_number, np.ones(len(z)), sizes, generator)
    bump_sizes = np.bincount(layout.levels)[layout.families >= BUMPS]
    # A category that only one arm has teaches nothing of the others.
    counts = [np.unique(attributes[:, place], return_counts=True)[1] for place in categories]
    recurring = np.argsort([-np.count_nonzero(count > 1) for count in counts], kind="stable")[:_MAX_GROUPED]
    grouped = np.array(categories, np.int64)[recurring]
    sloped = curves.FIRST_SLOPE + np.arange(min(is_number.sum(), _MAX_GROUPED) if sizes else 0)
    no_keys = np.zeros((0, 1))
    return Describer(coding, basis, bump_sizes, sloped, grouped, no_keys, no_keys.astype(np.int64)), layout


def with_columns(
    describer: Describer, codes: list[Floats], weights: Floats, most: int
) -> tuple[Describer, Ints]:
    """Give each grouping up to `most` columns. Also returns the `starts` of `Groupings`."""
    found, starts = [], [cells.FIRST_COLUMN]
    has_spares = np.arange(len(codes)) >= len(codes) - len(describer.grouped)
    for of_rows, spares in zip(codes, _SPARE * has_spares, strict=True):
        known, places = np.unique(of_rows, return_inverse=True)
        found.append((known, starts[-1] + cells.columns_by_weight(np.bincount(places, weights), most)))
        starts.append(starts[-1] + min(len(known), most) + spares)
    shape = len(found), max((len(known) for known, _ in found), default=0) + 1
    keys, columns = np.full(shape, np.inf), np.full(shape, cells.NONE)
    for grouping, (known, own) in enumerate(found):
        keys[grouping, : len(known)], columns[grouping, : len(known)] = np.nan_to_num(known, nan=np.inf), own
    columns[has_spares, -1] = np.array(starts)[1:][has_spares] - _SPARE
    return describer._replace(keys=keys, key_columns=columns), np.array(starts)


def select(
    context: Layout, attribute: Layout, evidence: Floats, has_attributes: bool
) -> tuple[Ints, Ints, Floats]:
    """The pairs, each one's level, and each level's share of a prior variance for each of its products.

    `evidence` has the squared score of each product of two slopes.
    """
    pairs, shares = [np.zeros((0, 2), np.int64)], []
    for families in _PAIRS * has_attributes:
        sides = [
            np.flatnonzero(layout.families[layout.levels] == family)
            for layout, family in zip((context, attribute), families, strict=True)
        ]
        found = np.stack(np.meshgrid(*sides, indexing="ij"), -1).reshape(-1, 2)
        room = _MAX_PRODUCTS - sum(map(len, pairs))
        if families == (LINEAR, LINEAR):
            found = found[_best_slopes(evidence, room)]
        if 0 < len(found) <= room:
            pairs.append(found)
            of_context = curves.prior_shares(context)[context.levels[sides[0][0]]]
            of_attribute = curves.prior_shares(attribute)[attribute.levels[sides[1][0]]]
            shares.append((constants.DECAY if max(families) > LINEAR else 1) * (of_context * of_attribute))
    levels = np.repeat(np.arange(len(shares)), [len(part) for part in pairs[1:]])
    return np.concatenate(pairs), levels, np.array(shares)


def _best_slopes(evidence: Floats, room: int) -> Ints:
    """Those that stand out beyond chance, and then those of the first columns, which are the most relevant.

    The best of many by their evidence alone would be mostly noise, which the fit would then believe.
    """
    if evidence.size <= room:
        return np.arange(evidence.size)
    chance = 2 * math.log(evidence.size) * np.median(evidence) / _MEDIAN_OF_CHI_SQUARE
    ranks = np.outer(*(np.arange(1, count + 1) for count in evidence.shape))
    return np.sort(np.argsort(np.where(evidence > chance, -evidence, ranks), axis=None, kind="stable")[:room])


@helper
def contract(products: Products, terms: Array, loadings: Array) -> None:
    """For one context, write the attribute terms' coefficients: their means, and then each direction."""
    count, pairs = len(products.means), products.pairs
    directions = min(count, DIRECTIONS)
    stretch = math.sqrt(count / max(directions, 1))
    for row in range(len(loadings)):
        for term in range(loadings.shape[1]):
            loadings[row, term] = 0.0
    for product in range(count):
        loadings[0, pairs[product, 1]] += terms[pairs[product, 0]] * products.means[product]
    for direction in range(directions):
        # Evenly spaced rows, since learning shrinks the later ones more.
        root = products.root[(2 * direction + 1) * count // (2 * directions) * count :]
        for product in range(count):
            loadings[1 + direction, pairs[product, 1]] += stretch * terms[pairs[product, 0]] * root[product]
