"""Fits the categories' random effects by backfitting, with MacKay's updates of their prior variances."""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.compiling import kernel
from sacb.policies.multiscale import constants, radial_basis, regression
from sacb.policies.multiscale.catalogue import random_effects
from sacb.policies.multiscale.catalogue.joint_fit import invert_factors
from sacb.policies.multiscale.catalogue.random_effects import ARM, EFFECT, NONE, Layout, RandomEffects
from sacb.policies.multiscale.encoding import Encoding
from sacb.policies.multiscale.history import Rows, evenly_spaced
from sacb.policies.multiscale.radial_basis import Basis

# The most features, and the most attributes, that have effects.
_MAX_COLUMNS = 6
_SLOPES, _TASTE_COLUMNS, _TASTE_BUMPS = 3, 15, (4, 16)
# An effect's cells hold at most this many numbers. Beyond that, those with the fewest rewards are left out.
_MAX_NUMBERS = 2**21
# There is room for this many new cells, and for half as many again as there are.
_SPARE = 128
_SWEEPS = 6
_LEAST_POWER = 0.05


class Side(NamedTuple):
    """Each row's features, or each row's attributes."""

    values: Floats
    categories: tuple[int, ...]
    encoded: Floats


class Effect:
    """One effect while it is fitted. `levels` has the level of each of the rows' `terms`."""

    def __init__(
        self, columns: tuple[int, int], codes: tuple[Floats, Floats], terms: Floats, levels: Ints, rows: Rows
    ) -> None:
        self.columns, self.terms, self.levels, self.weights = columns, terms, levels, rows.weight
        self.rewards, width = rows.freedom.sum(), len(levels)
        _, firsts, cells = np.unique(
            random_effects.keys_of(0, *codes), return_index=True, return_inverse=True
        )
        kept = np.argsort(-np.bincount(cells, rows.weight), kind="stable")[
            : _MAX_NUMBERS // (width + width**2)
        ]
        places = np.full(len(firsts), -1)
        places[kept] = np.arange(len(kept))
        self.cells, self.codes = places[cells], tuple(side[firsts[kept]] for side in codes)
        self.grams = np.zeros((len(kept), width, width))
        _add_grams(self.cells, terms, rows.weight, self.grams)
        squares = np.einsum("cii->i", self.grams) / max(rows.weight.sum(), 1.0)
        self.powers = np.maximum(np.bincount(levels, squares), _LEAST_POWER)
        # What each level adds to a payoff.
        self.variances = np.full(len(self.powers), constants.CATEGORY_VARIANCE)
        self.fitted, self.freedom, self.evidence = np.zeros(len(terms)), 0.0, 0.0

    def solve(self, y: Floats, noise: float) -> None:
        """Find the posterior given rewards `y`, and the log Bayes factor against having no effect."""
        self.prior = (self.variances / self.powers / noise)[self.levels]
        self.roots, sums = np.zeros_like(self.grams), np.zeros(self.grams.shape[:2])
        invert_factors(self.grams, self.prior, np.empty(self.grams.shape[1:]), self.roots)
        _add_sums(self.cells, self.terms, self.weights * y, sums)
        whitened = np.einsum("cij,cj->ci", self.roots, sums)
        self.means = np.einsum("cji,cj->ci", self.roots, whitened)
        self.fitted = np.einsum("ri,ri->r", self.means[self.cells], self.terms) * (self.cells >= 0)
        # The noise is fitted with and without it, or else cells of one reward would seem to explain some.
        left = 1 - (whitened**2).sum() / ((self.weights * y**2).sum() + noise)
        volume = np.log(np.einsum("cii->ci", self.roots) / np.sqrt(self.prior)).sum()
        self.evidence = volume - self.rewards / 2 * math.log(max(left, 1e-12))

    def update_variances(self) -> None:
        """MacKay's update, in which the hyperprior counts as one coefficient."""
        unsure = np.einsum("cji,cji->i", self.roots, self.roots) / self.prior
        freedoms = np.bincount(self.levels, np.maximum(len(self.means) - unsure, 0.0))
        explained = self.powers * np.bincount(self.levels, (self.means**2).sum(axis=0))
        self.variances = (explained + constants.CATEGORY_VARIANCE) / (freedoms + 1)
        self.freedom = freedoms.sum()


def lay_out(coding: Encoding, encoded: Floats, stretches: tuple[Floats, Floats], has_tastes: bool) -> Layout:
    """`encoded` has each arm's attributes. The columns that stretch most are the most useful."""
    slopes = np.argsort(-stretches[0], kind="stable")[:_SLOPES]
    numeric = np.flatnonzero(coding.columns["knots"][: len(coding.z) - len(coding.projection)])
    columns = numeric[np.argsort(-stretches[1][numeric], kind="stable")[: _TASTE_COLUMNS * has_tastes]]
    return Layout(slopes, columns, _bumps(encoded.take(columns, 1), stretches[1][columns]))


def _bumps(encoded: Floats, stretch: Floats) -> Basis:
    points = encoded[evenly_spaced(len(encoded), radial_basis.CANDIDATES)] * stretch
    levels = [radial_basis.place(points, size, refinements=1) for size in _TASTE_BUMPS]
    sharpness = np.concatenate([np.full(len(centres), sharp) for centres, sharp in levels])
    return Basis(stretch, np.concatenate([centres for centres, _ in levels]).T.copy(), sharpness)


def fit(
    rows: Rows, features: Side, attributes: Side, layout: Layout, noise: float, with_arms: bool
) -> list[Effect]:
    """The effects that have evidence. `rows.y` is what the shared part leaves of the rewards.

    Each arm has a constant and slopes beside them, so that a category is not credited with one of its arms.
    """
    pairs = _pairs(_richest(features), _richest(attributes), with_arms)
    if not pairs:
        return []
    slopes = np.insert(features.encoded.take(layout.slope_columns, 1), 0, 1.0, axis=1)
    tastes = random_effects.tastes_of(layout, attributes.encoded)

    def effect_of(feature: int, attribute: int) -> Effect:
        codes = (
            random_effects.codes_of(feature, features.values, rows.arm),
            random_effects.codes_of(attribute, attributes.values, rows.arm),
        )
        if attribute == NONE:
            return Effect((feature, attribute), codes, tastes, _taste_levels(layout), rows)
        terms = slopes if feature == NONE else slopes[:, :1].copy()
        return Effect((feature, attribute), codes, terms, np.minimum(np.arange(terms.shape[1]), 1), rows)

    # Coarse effects go first, since finer ones could take their place and would be slow to give it up.
    own = effect_of(NONE, ARM)
    effects = sorted([own, *(effect_of(*pair) for pair in pairs)], key=lambda effect: len(effect.grams))
    for _ in range(_SWEEPS):
        residuals = settle(effects, rows.y, noise)
        for effect in effects:
            effect.update_variances()
        freedom = rows.freedom.sum() - sum(effect.freedom for effect in effects)
        noise = max(((rows.weight * residuals**2).sum() + 4 * noise) / (max(freedom, 0) + 4), 1e-6)
    effects = [effect for effect in effects if effect is own or effect.evidence > constants.CATEGORY_EVIDENCE]
    settle(effects, rows.y, noise)
    return [effect for effect in effects if effect is not own]


def settle(effects: list[Effect], y: Floats, noise: float) -> Floats:
    """Fit each effect in turn to what the others leave of `y`, and return what they all leave."""
    residuals = y - sum(effect.fitted for effect in effects)
    for effect in effects:
        residuals += effect.fitted
        effect.solve(residuals, noise)
        residuals -= effect.fitted
    return residuals


def _richest(side: Side) -> list[int]:
    """The columns in which most categories recur. Those with few categories also have indicators."""
    recurring = {}
    for column in side.categories:
        counts = np.unique(side.values[:, column], return_counts=True)[1]
        if len(counts) > 1:
            recurring[column] = np.count_nonzero(counts > 1)
    return sorted(recurring, key=lambda column: -recurring[column])[:_MAX_COLUMNS]


def _pairs(features: list[int], attributes: list[int], with_arms: bool) -> list[tuple[int, int]]:
    partners = [NONE, *attributes, *[ARM] * with_arms]
    crossed = [(feature, partner) for feature in features for partner in partners]
    return [(NONE, attribute) for attribute in attributes] + crossed


def _taste_levels(layout: Layout) -> Ints:
    """The constant, the columns, and the bumps of each width."""
    widths = np.unique(layout.taste_basis.sharpness, return_inverse=True)[1]
    return np.concatenate([[0], np.ones_like(layout.taste_columns), 2 + widths])


def tabulated(effects: list[Effect], layout: Layout, values: Floats, encoded: Floats) -> RandomEffects:
    """The effects as the kernels keep them, for arms with these attributes."""
    table, cells, end = np.zeros(len(effects), dtype=EFFECT), [np.zeros(0)], 0
    rooms = [len(effect.means) * 3 // 2 + _SPARE for effect in effects]
    slots = 1 << (2 * sum(rooms)).bit_length()
    keys, starts = np.zeros(slots, dtype=np.uint64), np.full(slots, -1)
    arm_codes = np.zeros((len(values), len(effects)))
    for index, (effect, room) in enumerate(zip(effects, rooms, strict=True)):
        count, width = effect.means.shape
        laid = np.zeros((1 + room, 1 + width, width))
        laid[0, 1:], laid[1 : 1 + count, 0] = np.diag(effect.prior), effect.means
        laid[1 : 1 + count, 1:] = np.einsum("cki,ckj->cij", effect.roots, effect.roots)
        edges = end + laid[0].size * np.arange(room + 2)
        random_effects.enter(keys, starts, random_effects.keys_of(index, *effect.codes), edges[1 : 1 + count])
        table[index], end = (*effect.columns, width, end, edges[1 + count], edges[-1]), edges[-1]
        arm_codes[:, index] = random_effects.codes_of(effect.columns[1], values, np.arange(len(values)))
        cells.append(laid.ravel())
    return RandomEffects(
        table,
        layout,
        keys,
        starts,
        np.concatenate(cells),
        arm_codes,
        random_effects.tastes_of(layout, encoded),
        np.zeros(len(effects), dtype=np.uint64),
        np.zeros(1 + len(layout.slope_columns)),
        np.zeros(table["width"].max(initial=0)),
    )


@kernel
def _add_grams(cells: Ints, terms: Floats, weights: Floats, grams: Floats) -> None:
    for row in range(len(cells)):
        for term in range(terms.shape[1] * (cells[row] >= 0)):
            regression.add_multiple(grams[cells[row], term], weights[row] * terms[row, term], terms[row])


@kernel
def _add_sums(cells: Ints, terms: Floats, amounts: Floats, sums: Floats) -> None:
    for row in range(len(cells)):
        if cells[row] >= 0:
            regression.add_multiple(sums[cells[row]], amounts[row], terms[row])
