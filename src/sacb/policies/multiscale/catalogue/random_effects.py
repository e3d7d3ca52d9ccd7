"""What each category adds to a catalogue's payoffs, however many categories there are.

An effect is a set of cells with one prior, and each cell is a small Bayesian regression:

- a feature's category has a taste, which is a curve over the arms' numeric attributes;
- an attribute's category has a constant and slopes in the context;
- a feature's category has a constant with each category of an attribute, or with each arm.

Cells are found by a hash of their codes, so only those with rewards take room. Each has its own covariance,
in units of the noise's variance, and is taken to be independent of the rest of the model.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.compiling import helper, inlined, kernel
from sacb.policies.core.state import record_type
from sacb.policies.multiscale import regression
from sacb.policies.multiscale.history import with_length
from sacb.policies.multiscale.radial_basis import Basis
from sacb.policies.multiscale.slates import INDEX, MEAN, VARIANCE

# In place of a feature or an attribute: none, or the arm itself.
NONE, ARM = -1, -2
# A cell is `width` means and then their covariance. The cell at `prior` stands for all that have no rewards,
# and new ones are laid from `free` to `end`.
EFFECT = record_type(feature="i8", attribute="i8", width="i8", prior="i8", free="i8", end="i8")
SCRATCH = ("context_keys", "context_terms", "cell_gain")


class Layout(NamedTuple):
    """The terms of the cells' regressions."""

    slope_columns: Ints  # Of the encoded context.
    taste_columns: Ints  # Of the encoded attributes,
    taste_basis: Basis  # and the bumps on them.


class RandomEffects(NamedTuple):
    effect_table: Array
    layout: Layout
    cell_keys: Array  # A hash table with linear probing,
    cell_starts: Ints  # of where each cell starts, or −1.
    cells: Floats
    arm_codes: Floats  # For each arm and effect.
    taste_terms: Floats  # For each arm.
    context_keys: Array  # Working space for each effect's half of a key,
    context_terms: Floats  # for the constant and the slopes' columns,
    cell_gain: Floats  # and for a cell's covariance with the payoff.


@inlined
def _hashed(seed: Any, code: Any) -> Any:
    """SplitMix64's mixing, of numbers or of arrays. Missing values are one more category, and −0 is 0."""
    mixed = seed + np.float64(np.fmin(code, np.inf) + 0.0).view(np.uint64)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def keys_of(effect: int, context_codes: Floats, arm_codes: Floats) -> Array:
    """The keys of cells of the effect at this place in the table."""
    keys: Array = _hashed(_hashed(np.uint64(effect), context_codes), arm_codes)
    return keys


def codes_of(column: int, values: Floats, arms: Ints) -> Floats:
    """Each row's code in a column of `values`, which may also be NONE or ARM."""
    return values[:, column] if column >= 0 else (arms * (column == ARM)).astype(np.float64)


def tastes_of(layout: Layout, encoded: Floats) -> Floats:
    """The terms of a taste, for each row of encoded attributes."""
    terms = np.empty((len(encoded), 1 + len(layout.taste_columns) + len(layout.taste_basis.sharpness)))
    _expand_rows(layout.taste_basis, encoded.take(layout.taste_columns, 1), terms)
    return terms


@kernel
def _expand_rows(basis: Basis, points: Floats, terms: Floats) -> None:
    for row in range(len(points)):
        regression.expand(basis, points[row], terms[row])


def with_attributes(effects: RandomEffects, arms: Ints, values: Floats, encoded: Floats) -> RandomEffects:
    codes, tastes = effects.arm_codes.copy(), effects.taste_terms.copy()
    for index, attribute in enumerate(effects.effect_table["attribute"]):
        if attribute >= 0:
            codes[arms, index] = values[:, attribute]
    tastes[arms] = tastes_of(effects.layout, encoded)
    return effects._replace(arm_codes=codes, taste_terms=tastes)


def with_new_arms(effects: RandomEffects, arms: Ints, count: int) -> RandomEffects:
    """These arms get codes that no arm has had, and so none of the cells of those that they replace."""
    codes = with_length(effects.arm_codes, 0, count, arms)
    for index in np.flatnonzero(effects.effect_table["attribute"] == ARM):
        codes[arms, index] = effects.arm_codes[:, index].max() + 1 + np.arange(len(arms))
    return effects._replace(arm_codes=codes, taste_terms=with_length(effects.taste_terms, 0, count, arms))


@inlined
def _slot(keys: Array, starts: Ints, key: Any) -> int:
    """The slot that holds a key, or else the empty one that would."""
    last = len(keys) - 1
    slot = np.int64(key & np.uint64(last))
    while starts[slot] >= 0 and keys[slot] != key:
        slot = (slot + 1) & last
    return slot  # type: ignore[return-value]


@kernel
def enter(keys: Array, starts: Ints, new_keys: Array, new_starts: Ints) -> None:
    for cell in range(len(new_keys)):
        slot = _slot(keys, starts, new_keys[cell])
        keys[slot], starts[slot] = new_keys[cell], new_starts[cell]


@helper
def set_context(effects: RandomEffects, x: Floats, z: Floats) -> None:
    for index in range(len(effects.effect_table)):
        feature = effects.effect_table[index].feature
        effects.context_keys[index] = _hashed(np.uint64(index), x[feature] if feature >= 0 else 0.0)
    effects.context_terms[0] = 1.0
    for slope in range(len(effects.layout.slope_columns)):
        effects.context_terms[1 + slope] = z[effects.layout.slope_columns[slope]]


@inlined
def _key(effects: RandomEffects, index: int, arm: int) -> Any:
    return _hashed(effects.context_keys[index], effects.arm_codes[arm, index])


@inlined
def _start(effects: RandomEffects, index: int, arm: int) -> int:
    start: int = effects.cell_starts[_slot(effects.cell_keys, effects.cell_starts, _key(effects, index, arm))]
    return start


@inlined
def _cell(effects: RandomEffects, index: int, arm: int) -> tuple[Floats, Floats]:
    """An arm's cell at the context that was set, and its terms."""
    effect, start = effects.effect_table[index], _start(effects, index, arm)
    terms = effects.taste_terms[arm] if effect.attribute == NONE else effects.context_terms[: effect.width]
    return effects.cells[start if start >= 0 else effect.prior :], terms


@inlined
def _row_times(cell: Floats, row: int, terms: Floats) -> float:
    """Row 0 has the means, and the rest are the covariance's."""
    total = 0.0
    for term in range(len(terms)):
        total += cell[np.uint64(row * len(terms) + term)] * terms[term]
    return total


@inlined
def _variance(cell: Floats, terms: Floats) -> float:
    total = 0.0
    for term in range(len(terms)):
        total += terms[term] * _row_times(cell, 1 + term, terms)
    return max(total, 0.0)


@helper
def estimate(effects: RandomEffects, arm: int) -> tuple[float, float]:
    """The mean and variance of the sum of an arm's effects, at the context that was set."""
    mean = variance = 0.0
    for index in range(len(effects.effect_table)):
        cell, terms = _cell(effects, index, arm)
        mean, variance = mean + _row_times(cell, 0, terms), variance + _variance(cell, terms)
    return mean, variance


@helper
def add_to_screen(effects: RandomEffects, members: Ints, noise: float, estimates: Floats) -> None:
    """Add each effect to the members' estimates, and its standard deviation too to their indexes.

    A taste's variance would cost too much, and is left out.
    """
    for index in range(len(effects.effect_table)):
        if effects.effect_table[index].attribute == NONE:
            cell, terms = _cell(effects, index, 0)
            for place in range(len(members)):
                mean = regression.dot(cell, effects.taste_terms[members[place]], len(terms))
                estimates[place, MEAN] += mean
                estimates[place, INDEX] += mean
        else:
            for place in range(len(members)):
                cell, terms = _cell(effects, index, members[place])
                mean, variance = _row_times(cell, 0, terms), _variance(cell, terms)
                estimates[place, MEAN] += mean
                estimates[place, VARIANCE] += variance
                estimates[place, INDEX] += mean + math.sqrt(noise * variance)


@helper
def make_cells(effects: RandomEffects, arm: int) -> bool:
    """Give an arm the cells that it lacks at the context that was set. Return whether all had room."""
    keys, starts, has_room = effects.cell_keys, effects.cell_starts, True
    for index in range(len(effects.effect_table)):
        effect, key = effects.effect_table[index], _key(effects, index, arm)
        slot, size = _slot(keys, starts, key), effect.width * (1 + effect.width)
        if starts[slot] < 0 and effect.free < effect.end:
            for place in range(size):
                effects.cells[effect.free + place] = effects.cells[effect.prior + place]
            keys[slot], starts[slot] = key, effect.free
            effect.free += size
        has_room &= starts[slot] >= 0
    return has_room


@helper
def move(effects: RandomEffects, arm: int, step: float, is_new: bool) -> float:
    """Move each cell's means by `step` times its covariance with the payoff, and return the payoff's rise.

    For a reward that `is_new`, each covariance also shrinks as it would if the other parts were known.
    """
    rise, gain = 0.0, effects.cell_gain
    for index in range(len(effects.effect_table)):
        if _start(effects, index, arm) < 0:
            continue
        cell, terms = _cell(effects, index, arm)
        width = len(terms)
        for term in range(width):
            gain[term] = _row_times(cell, 1 + term, terms)
        variance = max(regression.dot(gain, terms, width), 0.0)
        regression.add_multiple(cell, step, gain[:width])
        for term in range(width * is_new):
            regression.add_multiple(cell[(1 + term) * width :], -gain[term] / (1 + variance), gain[:width])
        rise += step * variance
    return rise
