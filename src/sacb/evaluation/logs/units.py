"""Units: rows that belong together, such as one customer's visits, and the level at which arms were drawn."""

from dataclasses import replace

import numpy as np

from sacb.arrays import Ints
from sacb.errors import InputError, argument
from sacb.evaluation.logs.columns import EXCLUDED, Column
from sacb.evaluation.logs.draws import Draws, threshold
from sacb.evaluation.logs.groups import SIGNIFICANT, anova, are_distinct, codes, first_rows, groups_of
from sacb.evaluation.logs.log import MIN_ARM_UNITS, Log
from sacb.evaluation.logs.strata import with_shares
from sacb.tables.roles import ID, TIME

# A unit was randomised whole if its `switching` is below the first bound. A column that the user has not
# named must be below the second, and so must its share of values with any switch, relative to chance.
MAX_SWITCHING, _MAX_UNSTATED_SWITCHING = 0.25, 0.1
# The fewest values of an id whose rows count as one unit, and of a feature that may be such an id.
_MIN_IDS, _MIN_LABELS = 5, 15
# A column with more values, each within one arm, cannot be a list of the arms' variants.
_MAX_VARIANTS = 100
# With fewer units than this, sorting them may sort their arms by luck, and an excluded column is no unit.
_FEW_UNITS = 10


def with_stated_unit(log: Log, columns: list[Column], name: str | None) -> Log:
    groups = next((groups_of(c.values[log.positions]) for c in columns if c.name == name), None)
    if groups is None or (are_distinct(groups) and not log.is_grouped):
        return log
    log = replace(log, units=groups, unit_name=name, has_sure_units=True)
    keeps_arm = switching(log, groups) < MAX_SWITCHING and (log.is_grouped or _predicts_arm(log, groups))
    return replace(log, is_drawn_by_unit=keeps_arm)


def with_found_unit(log: Log, columns: list[Column]) -> Log:
    """The unit is the coarsest column that has one arm for each value, or else an id that repeats."""
    repeating = {c: groups for c in columns if not are_distinct(groups := groups_of(c.values[log.positions]))}
    drawn = [column for column, groups in repeating.items() if _was_drawn_whole(log, column, groups)]
    ids = [c for c, groups in repeating.items() if c.kind == ID and groups.max() + 1 >= _MIN_IDS]
    if not drawn and (not ids or log.is_grouped):
        return log
    unit = min(drawn, key=lambda c: (repeating[c].max(), c.kind != ID, not c.is_whole), default=None)
    unit = unit or max(ids, key=lambda column: anova(repeating[column], log.rewards)[0])
    count = int(repeating[unit].max()) + 1
    log = replace(log, units=repeating[unit], unit_name=unit.name, is_drawn_by_unit=bool(drawn))
    if drawn and unit.is_whole and count > _MAX_VARIANTS:
        return replace(log, has_sure_units=True)
    remedy = f"If it is a feature, pass {argument('include', [unit.name])}."
    if drawn:
        _require_random_units(log, unit, repeating[unit])
        remedy = f"Each has one arm. For totals by unit, pass {argument('unit', unit.name)}."
    return log.with_note(f"Rows that share “{unit.name}” count as one of {count:,} units. {remedy}")


def with_runs_as_units(log: Log, order: Ints) -> Log:
    """For groups that were randomised whole but have no id, and whose rows are neighbours in this order.

    A run of one arm may join several such groups, but splits none, so the runs are independent.
    """
    runs = np.empty(len(log), np.int64)
    runs[order] = np.cumsum(np.diff(log.arms[order], prepend=-1) != 0) - 1
    return replace(log, units=runs).with_note(
        "Neighbouring rows share an arm more often than chance allows, as one household's would. So the "
        f"intervals count each run of one arm as one of {runs.max() + 1:,} units. If you have the id of "
        f"whatever was randomised, add it and pass {argument('unit', 'COLUMN')}."
    )


def with_possible_units(log: Log, labels: list[Column]) -> Log:
    """Whatever its name, a feature may be a customer's id if each of its values has a reward of its own."""
    can_be = log.units is None and not log.is_grouped
    found = {one: _roughness(one, log) for one in labels if can_be and one.left_out in (None, TIME)}
    if not any(found.values()):
        return log
    column = max(found, key=found.__getitem__)
    return replace(log, possible_units=groups_of(column.values[log.positions])).with_note(
        f"Rewards differ by “{column.name}”, whose values may be a sample, as customers are. The intervals "
        "of values allow for that, and those of differences are for these values alone. If it is an id, pass "
        f"{argument('unit', column.name)}. If it is a fixed list, pass {argument('include', [column.name])}."
    )


def may_be_id(column: Column) -> bool:
    is_label = column.kind in (None, ID, TIME) and column.is_whole and not column.is_dated
    return is_label and _MIN_LABELS <= codes(column.values).max() + 1 < len(column.values)


def switching(log: Log, groups: Ints) -> float:
    """How often a row's arm differs from the first of its group, as a share of how often any two differ."""
    switches = np.count_nonzero(log.arms != log.arms[first_rows(groups)][groups])
    shares = np.bincount(log.arms) / len(log)
    return switches / float((len(log) - groups.max() - 1) * (1 - shares @ shares) or 1.0)


def drawn_rows(log: Log, generator: np.random.Generator | None = None) -> Log:
    """One row for each draw. Of a randomised unit that is its first row, or with a generator any one."""
    if log.units is None or not log.is_drawn_by_unit:
        return log
    order = np.arange(len(log)) if generator is None else generator.permutation(len(log))
    return _unweighted(log, np.sort(order[first_rows(log.units[order])]))


def by_unit(log: Log) -> Log:
    """Each unit as one row, with its first arm and features and its total reward, if it was drawn whole.

    An arm may change how often a customer comes back, and a mean over visits would then mislead.
    """
    if log.units is None or not (log.is_drawn_by_unit and log.has_sure_units):
        return log
    if log.is_sample:
        return log.with_note("The rows are a sample, so figures are for one decision and not for one unit.")
    firsts, counts = first_rows(log.units), log.weights
    sums = np.bincount(log.units, counts * log.net_rewards)[np.argsort(firsts)]
    note = (
        f"Each “{log.unit_name}” was given its arm once, so figures are totals for each of those "
        f"{len(firsts):,} units, which have {counts.sum() / len(firsts):,.1f} decisions on average. For "
        f"figures for one decision, pass {argument('per_decision', True)}."
    )
    drawn = drawn_rows(log).with_note(note)
    return replace(
        drawn, rewards=sums.astype(np.float64), costs=(), is_net=log.is_net or any(log.costs), per="unit"
    )


def _unweighted(log: Log, rows: Ints) -> Log:
    drawn = replace(log.take(rows), weights=np.ones(len(rows)), is_grouped=False, units=None)
    return with_shares(drawn) if log.is_experiment else drawn


def _predicts_arm(log: Log, groups: Ints) -> bool:
    """Whether the groups predict the arms. A line counts once, even if it stands for many decisions."""
    lines = np.sort(first_rows(codes(log.positions)))
    draws = Draws(_unweighted(log, lines))
    return draws.within(groups[lines[draws.rows]]) > threshold(1)


def _was_drawn_whole(log: Log, column: Column, groups: Ints) -> bool:
    """Whether each of the column's values seems to have been given one arm at random."""
    if switching(log, groups) >= _MAX_UNSTATED_SWITCHING:
        return False
    arms, sizes = log.arms[first_rows(groups)], np.bincount(groups)
    mixed = np.count_nonzero(np.bincount(groups, log.arms != arms[groups]))
    by_chance = (1 - log.shares.max() ** (sizes - 1.0)).sum()
    # A column that only renames the arms has one value for each, and one that was excluded may list variants.
    has_enough = (np.bincount(arms, minlength=len(log.arm_names))[log.estimable] >= MIN_ARM_UNITS).all()
    is_variant = column.left_out == EXCLUDED and column.kind != ID and len(sizes) < _FEW_UNITS
    is_pure = mixed <= _MAX_UNSTATED_SWITCHING * by_chance
    return bool(is_pure and has_enough and not is_variant and _predicts_arm(log, groups))


def _require_random_units(log: Log, column: Column, groups: Ints) -> None:
    """A few values with one arm each may be versions of the arms, or may have decided them: refuse both."""
    firsts = first_rows(groups)
    arms, values = log.arms[firsts], column.values[log.positions[firsts]]
    changes = np.count_nonzero(np.diff(arms[np.argsort(values)]))
    are_in_turn = column.is_ordered and len(arms) >= _FEW_UNITS and changes < len(set(arms))
    if are_in_turn or anova(codes(arms), np.log(np.bincount(groups, log.weights)))[1] < SIGNIFICANT:
        sign = "the arms follow one another in its order" if are_in_turn else "one arm's have more rows"
        raise InputError(
            f"{log.name}: each value of {column.name!r} has one arm, and {sign}. If the values were given "
            f"their arms at random, pass {argument('unit', column.name)}. If they only describe the arm, "
            "remove the column. Otherwise this is no experiment"
        )


def _roughness(column: Column, log: Log) -> float:
    """The F statistic of rewards by the column's values, or 0 if chance or a smooth curve explains it."""
    values = column.values[log.positions]
    is_known = ~np.isnan(values)
    groups, rewards = np.unique(values[is_known], return_inverse=True)[1], log.payoffs[is_known]
    ratio, p_value = anova(groups, rewards) if len(groups) else (0.0, 1.0)
    if p_value >= SIGNIFICANT:
        return 0.0
    # Von Neumann's ratio: neighbouring ids differ in mean reward as much as any two, but ages do not.
    sizes = np.bincount(groups)
    means = np.bincount(groups, rewards) / sizes
    steps = np.mean(np.diff(means) ** 2 / (1 / sizes[1:] + 1 / sizes[:-1]))
    between = sizes @ (means - rewards.mean()) ** 2 / (len(sizes) - 1)
    noise = between / ratio
    return ratio if not column.is_ordered or steps - noise > (between - noise) / 3 else 0.0
