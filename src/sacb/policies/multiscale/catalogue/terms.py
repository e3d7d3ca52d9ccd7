"""The terms of the part that all arms share. Each is a factor of the context times one of the attributes.

They are the products of (1, x) with (1, a, a²), and bumps at several widths on x, on a, and on both. A bump
on both is the product of a bump on each, so every arm's factors can be worked out beforehand.
"""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.compiling import helper, kernel
from sacb.policies.multiscale import radial_basis, regression
from sacb.policies.multiscale.history import Rows
from sacb.policies.multiscale.radial_basis import Basis

# The products' levels are 1, x, a, x a, a² and x a². The bumps' levels follow, in the order of BUMP_LEVELS.
PRODUCT_LEVELS = 6
CONTEXT, ATTRIBUTES, BOTH = range(3)
# What each level of bumps lies on, and how many it has.
BUMP_LEVELS = (
    (CONTEXT, 8),
    (CONTEXT, 24),
    (ATTRIBUTES, 8),
    (ATTRIBUTES, 24),
    (BOTH, 12),
    (BOTH, 32),
    (BOTH, 80),
)
LEVELS = PRODUCT_LEVELS + len(BUMP_LEVELS)
_KINDS = np.array([kind for kind, _ in BUMP_LEVELS])
ATTRIBUTE_LEVELS = np.append(np.arange(2, PRODUCT_LEVELS), PRODUCT_LEVELS + np.flatnonzero(_KINDS != CONTEXT))
# For summaries, the level of an arm's own regression that each level is most like.
SCALES = np.array([0, 1, 0, 1, 0, 1, 3, 4, 0, 0, 3, 4, 5])
_MAX_PRODUCTS = 192
_SCORED_ROWS = 8000


class Terms(NamedTuple):
    context_basis: Basis
    attribute_basis: Basis
    # Each term's entry in the context's expansion, and its two in the attributes'. Entry 0 is the constant.
    factors: Ints
    term_levels: Ints
    expansions: Floats  # Working space for the two expansions.

    def take(self, kept: Ints) -> "Terms":
        """Only these terms, with no bump left that none of them needs."""
        factors, bases = self.factors[kept], []
        for basis, entries in ((self.context_basis, factors[:, :1]), (self.attribute_basis, factors[:, 1:])):
            first = 1 + len(basis.stretch)
            used, renumbered = np.unique(entries[entries >= first], return_inverse=True)
            entries[entries >= first] = first + renumbered
            bases.append(
                Basis(basis.stretch, basis.centres.take(used - first, 1), basis.sharpness[used - first])
            )
        return Terms(bases[0], bases[1], factors, self.term_levels[kept], self.expansions)


def fit(rows: Rows, attributes: Floats, stretches: tuple[Floats, Floats], sample: Ints) -> Terms:
    """`attributes` are each row's, encoded. The bumps are centred on the rows in `sample`."""
    width, attribute_width = rows.z.shape[1], attributes.shape[1]
    stretch = np.concatenate(stretches)
    points = np.column_stack([rows.z[sample], attributes[sample]]) * stretch
    factors, levels = _products(rows, attributes)
    centres, sharpness = [np.zeros((0, len(stretch)))], [np.zeros(0)]
    is_context = np.arange(len(stretch)) < width
    varies = (points != points[:1]).any(axis=0)
    both_vary = varies[:width].any() and varies[width:].any()
    for level, (kind, size) in enumerate(BUMP_LEVELS, PRODUCT_LEVELS):
        used = {CONTEXT: is_context, ATTRIBUTES: ~is_context, BOTH: np.full(len(stretch), both_vary)}[kind]
        found, sharp = radial_basis.place(points * used, size, refinements=1)
        bumps = sum(map(len, centres)) + np.arange(len(found))
        entries = (
            (1 + width + bumps) * (kind != ATTRIBUTES),
            (1 + attribute_width + bumps) * (kind != CONTEXT),
        )
        factors = np.vstack([factors, np.column_stack([*entries, np.zeros_like(bumps)])])
        levels = np.append(levels, np.full(len(found), level))
        centres.append(found)
        sharpness.append(np.full(len(found), sharp))
    joined, sharpnesses = np.concatenate(centres).T, np.concatenate(sharpness)
    return Terms(
        Basis(stretches[0], joined[:width].copy(), sharpnesses),
        Basis(stretches[1], joined[width:].copy(), sharpnesses),
        factors,
        levels,
        np.zeros((2, 1 + max(width, attribute_width) + len(sharpnesses))),
    ).take(np.arange(len(levels)))


def _products(rows: Rows, attributes: Floats) -> tuple[Ints, Ints]:
    """The products' factors and levels. Of too many, those most correlated with the rewards are kept."""
    columns, linear = np.arange(1 + rows.z.shape[1]), np.arange(1, 1 + attributes.shape[1])
    # The square of a column with two values, such as an indicator, would add nothing.
    lows, highs = attributes.min(axis=0, initial=np.inf), attributes.max(axis=0, initial=-np.inf)
    squared = linear[((lows < attributes) & (attributes < highs)).any(axis=0)]
    first, second = np.concatenate([[0], linear, squared]), np.concatenate([[0], 0 * linear, squared])
    context, pair = (grid.ravel() for grid in np.meshgrid(columns, np.arange(len(first)), indexing="ij"))
    factors = np.column_stack([context, first[pair], second[pair]])
    levels = (factors > 0) @ np.array([1, 2, 2])
    if len(levels) > _MAX_PRODUCTS:
        latest = slice(-_SCORED_ROWS, None)
        x, a = (np.insert(part[latest], 0, 1.0, axis=1) for part in (rows.z, attributes))
        a = a[:, first] * a[:, second]
        a[:, 1:] -= a[:, 1:].sum(axis=0) / max(len(a), 1)
        sums = np.einsum("ri,rj->ij", x * (rows.weight * rows.y)[latest, None], a)
        scores = (
            sums**2 / (np.outer((x**2).sum(axis=0), (a**2).sum(axis=0)) / max(len(a), 1) + 1e-9)
        ).ravel()
        # The simpler kinds of product are fewer and likelier to matter, so they need less evidence.
        scores += np.array([np.inf, 6.0, 6.0, 2.0, 2.0, 0.0])[levels]
        kept = np.sort(np.argsort(-scores, kind="stable")[:_MAX_PRODUCTS])
        factors, levels = factors[kept], levels[kept]
    # The kernels take terms in fours. Copies of the constant fill up, and merely share its prior.
    padding = -len(levels) % 4
    return np.pad(factors, ((padding, 0), (0, 0))), np.pad(levels, (padding, 0))


@helper
def _expand(basis: Basis, z: Floats, space: Floats) -> None:
    regression.expand(basis, z, space[: 1 + len(basis.stretch) + len(basis.sharpness)])


@helper
def context_factors(terms: Terms, z: Floats, values: Floats) -> None:
    expansion, factors = terms.expansions[0], terms.factors
    _expand(terms.context_basis, z, expansion)
    for term in range(len(factors)):
        values[term] = expansion[np.uint32(factors[term, 0])]


@helper
def times_attribute_factors(terms: Terms, attributes: Floats, values: Floats) -> None:
    expansion, factors = terms.expansions[1], terms.factors
    _expand(terms.attribute_basis, attributes, expansion)
    for term in range(len(factors)):
        values[term] *= expansion[np.uint32(factors[term, 1])] * expansion[np.uint32(factors[term, 2])]


def arm_factors(terms: Terms, attributes: Floats) -> Floats:
    """Each arm's factor of each term. Single precision halves the memory that every decision reads."""
    values = np.ones((len(attributes), len(terms.factors)))
    _multiply_rows(terms, attributes, values)
    return values.astype(np.float32)


@kernel
def _multiply_rows(terms: Terms, attributes: Floats, values: Floats) -> None:
    for row in range(len(attributes)):
        times_attribute_factors(terms, attributes[row], values[row])
