"""Units: rows that belong together, such as one customer's visits. Folds and variances go by unit."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sacb.arrays import Array, Ints
from sacb.errors import InputError, argument
from sacb.evaluation import assignment
from sacb.evaluation.cells import codes, joint_codes
from sacb.evaluation.log import MIN_ARM_UNITS, Log

# An id with fewer values, within which the arms vary, is a code such as a region's.
_MIN_IDS = 5
# Groups were randomised whole if their rows disagree at under this share of the rate of any two rows.
_MAX_DISAGREEMENT = 0.1
_MIN_DISTINCT_COPIES = 50
# Neighbouring rows count as one unit if over this share of the rows only repeat the draw before them.
_MAX_REPEATED_DRAWS = 0.5


def groups_of(values: Array) -> Ints:
    """A code for each value. A row whose value is missing is a group by itself."""
    found = pd.factorize(values)[0]
    return codes(np.where(found < 0, -1 - np.arange(len(found)), found))


def with_stated_units(log: Log, column: str, values: Array) -> Log:
    groups = groups_of(values)
    if groups.max() + 1 == len(log) and not log.is_grouped:
        return log.without({column: "the unit"})
    return replace(log, units=groups).without({column: f"the unit: there are {groups.max() + 1:,}"})


def with_found_units(log: Log, ids: dict[str, Array], others: dict[str, Array]) -> Log:
    """Use any id that repeats, and any column within whose values the arm stays the same."""
    candidates, randomised = {}, []
    for name, groups in _groupings(log, ids | others):
        if was_randomised := _were_randomised_whole(log, groups):
            randomised.append(name)
        if was_randomised or (name in ids and _MIN_IDS <= groups.max() + 1 < len(log)):
            candidates[name] = groups
    if not randomised and len(log.features.names) > 1 and not log.is_grouped:
        joint = joint_codes(len(log), *log.features.values.T)
        if _were_randomised_whole(log, joint):
            candidates["all their features"] = joint
    if not candidates:
        return log if log.is_grouped else _with_copies_joined(log)

    coarsest = min(candidates, key=lambda name: (candidates[name].max(), name))
    units = joined(list(candidates.values()))
    if 2 * (units.max() + 1) < candidates[coarsest].max() + 1:
        raise InputError(
            f"{log.name}: {' and '.join(map(repr, candidates))} could each be the unit, and they cut "
            "across each other. Name the one that was randomised, or else the customer, with "
            f"{' or '.join(argument('unit', name) for name in candidates)}"
        )
    # A category that names the unit says nothing of other units. A number, such as an income, may.
    named = [log.features.names[feature] for feature in log.features.categories]
    log = log.without({name: "the unit" for name in candidates if name in named})
    shared = f"“{coarsest}”" if coarsest != "all their features" else coarsest
    reason = " have the same arm, so they" if coarsest in randomised else ""
    remedy = f"If that is wrong, pass {argument('unit', 'COLUMN')}"
    if coarsest in ids and not reason:
        remedy += f", or {argument('include', [coarsest])} if it is a feature"
    return replace(log, units=units).with_note(
        f"Rows that share {shared}{reason} were kept together, and count as {units.max() + 1:,} units. "
        f"{remedy}."
    )


def with_runs_checked(log: Log) -> Log:
    """Rows that follow each other in the file and share an arm too often are one household or customer."""
    if log.is_sorted or log.units is not None:
        return log
    order = np.argsort(log.positions)
    earlier, later = np.minimum(order[:-1], order[1:]), np.maximum(order[:-1], order[1:])
    later, once = np.unique(later, return_index=True)
    if not (found := assignment.test_pairs(log, earlier[once], later)).is_significant:
        return log
    is_same = np.diff(log.arms[order]) == 0
    by_chance = is_same.mean() / found.ratio
    repeated = (is_same.mean() - by_chance) / (1 - by_chance)
    note = "Neighbouring rows share an arm more often than chance allows, as one household's would."
    if repeated <= _MAX_REPEATED_DRAWS:
        return log.with_note(
            f"{note} If such groups were randomised, add their id and pass {argument('unit', 'COLUMN')}: the "
            f"intervals may be about {(1 - repeated) ** -0.5 - 1:.0%} too narrow if their rewards are alike."
        )
    units = np.empty(len(log), dtype=np.int64)
    units[order] = np.cumsum(np.append(False, ~is_same))
    return replace(log, units=units).with_note(f"{note} Each run of them counts as one unit.")


def _groupings(log: Log, columns: dict[str, Array]) -> Iterator[tuple[str, Ints]]:
    columns = columns | dict(zip(log.features.names, log.features.values.T, strict=True))
    return ((name, groups_of(columns[name])) for name in sorted(columns))


def _were_randomised_whole(log: Log, groups: Ints) -> bool:
    firsts, repeats = assignment.repeats_of(groups)
    shares = np.bincount(log.arms) / len(log)
    disagreements = np.count_nonzero(log.arms[firsts] != log.arms[repeats])
    if disagreements >= _MAX_DISAGREEMENT * (1 - shares @ shares) * len(repeats):
        return False
    # A column that only renames the arms has one group for each.
    groups_by_arm = np.bincount(np.delete(log.arms, repeats), minlength=len(log.arm_names))
    has_enough = (groups_by_arm[log.estimable] >= MIN_ARM_UNITS).all()
    return bool(has_enough) and assignment.test_pairs(log, firsts, repeats).is_significant


def joined(groupings: list[Ints]) -> Ints:
    """The smallest groups that split none of those given."""
    firsts, repeats = np.concatenate([assignment.repeats_of(groups) for groups in groupings], axis=1)
    links = coo_array((np.ones(len(firsts), dtype=bool), (firsts, repeats)), shape=(len(groupings[0]),) * 2)
    return connected_components(links, directed=False)[1].astype(np.int64)


def _with_copies_joined(log: Log) -> Log:
    """Where features are coarse, a log that was joined to itself shows only in its counts."""
    lines = joint_codes(len(log), *log.features.values.T, log.arms, log.rewards)
    counts = np.bincount(lines)
    if len(counts) < _MIN_DISTINCT_COPIES or (copies := np.gcd.reduce(counts)) == 1:
        return log
    units = np.empty(len(log), dtype=np.int64)
    units[np.argsort(lines, kind="stable")] = np.arange(len(log)) // copies
    note = f"Every row is there {copies} times, so the rows count as {len(log) // copies:,} units."
    return replace(log, units=units).with_note(note)
