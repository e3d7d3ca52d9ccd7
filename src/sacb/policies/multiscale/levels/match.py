"""The match of a customer's embedding with an item's: a weighted sum of their columns' products.

The two are runs of numeric features and of numeric attributes, in the same order. Other columns may come
before or after either, so the rewards decide how the runs line up. The weights have a common part, which is
the dot product and is soon learned however long the embeddings are, and a part of their own.
"""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import helper
from sacb.policies.multiscale import constants, variances
from sacb.policies.multiscale.variances import Evidence

# Among fewer columns, every product of two has a term of its own. See `products`.
_MIN_LENGTH = 8
# Standardised values are cut here.
_REACH = 4.0
_UPDATES = 3


class Embedding(NamedTuple):
    """Some columns, and how to standardise them. A missing value counts as the mean."""

    places: Ints
    centres: Floats
    gains: Floats

    @classmethod
    def of_numbers(cls, values: Floats, categories: tuple[int, ...]) -> "Embedding":
        places = np.setdiff1d(np.arange(values.shape[1]), categories)
        known = np.ma.masked_invalid(values[:, places])
        return cls(places, known.mean(axis=0).filled(0.0), (1 / known.std(axis=0)).filled(0.0))

    def take(self, chosen: Ints) -> "Embedding":
        return Embedding._make(part[chosen] for part in self)

    def standardised(self, values: Floats) -> Array:
        if not len(self.places):  # A single decision would notice the time that the rest takes.
            return np.zeros((len(values), 0), np.float32)
        found = np.clip((values[:, self.places] - self.centres) * self.gains, -_REACH, _REACH)
        return np.nan_to_num(found).astype(np.float32, "C")


class Match(NamedTuple):
    customer: Embedding
    weights: Floats
    average: Floats  # One number: the match of the rows on the whole, which belongs to the constant.


NO_EMBEDDING = Embedding(np.zeros(0, np.int64), np.zeros(0), np.zeros(0))


def line_up(
    x: Floats, attributes: Floats, categories: tuple[tuple[int, ...], tuple[int, ...]], scores: Floats
) -> tuple[Embedding, Embedding]:
    """The customer's and the item's columns whose products best explain the rows' `scores`."""
    widths = [part.shape[1] - len(kinds) for part, kinds in zip((x, attributes), categories, strict=True)]
    if min(widths) < _MIN_LENGTH or not scores.any():
        return NO_EMBEDDING, NO_EMBEDDING
    customer, item = map(Embedding.of_numbers, (x, attributes), categories)
    unit_scores = (scores / np.linalg.norm(scores)).astype(np.float32)
    # Each pair's evidence is about standard normal by chance. Each way to line up is a diagonal.
    evidence = (customer.standardised(x).T * unit_scores) @ item.standardised(attributes)
    shifts = np.subtract.outer(*map(np.arange, widths)) + widths[1] - 1
    lengths, sums, squares = (np.bincount(shifts.ravel(), evidence.ravel() ** power) for power in range(3))
    chance = np.mean(evidence**2) + 1e-12
    surprises = sums**2 / chance + np.maximum(squares / chance - lengths, 0) ** 2 / 2
    features, places = np.nonzero(shifts == np.argmax(surprises / lengths * (lengths >= _MIN_LENGTH)))
    return customer.take(features), item.take(places)


def fit(products: Array, precisions: Floats, scores: Floats, unit: float) -> tuple[Floats, float]:
    """The weights of centred `products`, and the effective number of them."""
    length, family = products.shape[1], np.zeros(1, np.int64)
    scaled = products * np.sqrt(precisions)[:, None]
    gram, target, centre = scaled.T @ scaled, scores @ products, unit * constants.PRODUCT_VARIANCE / length
    common = own = centres = np.array([centre])
    for _ in range(_UPDATES):
        kept = np.linalg.inv(np.eye(length) + gram @ (common + own * np.eye(length)))
        information, left = kept @ gram, kept @ target
        of_common = information.sum(), information.sum() ** 2, left.sum() ** 2
        of_own = np.trace(information), (information**2).sum(), left @ left
        common, own = (
            variances.update(current, Evidence(*np.array(sums)[:, None]), centres, family, True).likely
            for current, sums in ((common, of_common), (own, of_own))
        )
    prior = common + own * np.eye(length)
    kept = np.linalg.inv(np.eye(length) + gram @ prior)
    return prior @ kept @ target, length - np.trace(kept)


@helper
def contract(match: Match, x: Floats, loadings: Array) -> None:
    """For one context, write the coefficient of each column of an item's embedding."""
    customer = match.customer
    for column in range(len(match.weights)):
        value = (x[customer.places[column]] - customer.centres[column]) * customer.gains[column]
        value = 0.0 if math.isnan(value) else min(max(value, -_REACH), _REACH)
        loadings[column] = match.weights[column] * value
