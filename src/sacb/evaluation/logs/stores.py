"""From a bandit's store to a log. Nothing else in this package knows how a store is read."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sacb.errors import InputError, argument
from sacb.evaluation.logs import parts, rules, slates, strata
from sacb.evaluation.logs.carry_over import with_carry_over_tested
from sacb.evaluation.logs.columns import EXCLUDED, UNIT, Column, with_features
from sacb.evaluation.logs.design import Design
from sacb.evaluation.logs.groups import are_distinct, groups_of
from sacb.evaluation.logs.log import Log
from sacb.evaluation.logs.recorded import OPTIONAL_COLUMNS, with_recorded
from sacb.live import Bandit
from sacb.live.names import (
    ATTRIBUTE_PREFIX,
    CATEGORY,
    IGNORE,
    NUMBER,
    PROBABILITY_PREFIX,
    TIME,
    column_name,
    prefixed,
)
from sacb.tables import roles, table_of
from sacb.tables.numerals import as_days

_MAX_UNREWARDED_SHARE = 0.02


def read(source: Any, design: Design) -> Log:
    """Its features were known before each decision and its probabilities are exact, so it is not audited."""
    if design.weight is not None or design.time not in (None, "time"):
        raise InputError(f"a store needs neither {argument('weight')} nor {argument('time')}: leave them out")
    if isinstance(source, Bandit):
        return _from_bandit(source, "The bandit", design)
    with Bandit.open(source, read_only=True) as bandit:
        is_file = Path(bandit.name).exists()  # Otherwise the name is an address, without its password.
        return _from_bandit(bandit, Path(bandit.name).name if is_file else bandit.name, design)


def _from_bandit(bandit: Bandit, name: str, design: Design) -> Log:
    frame, metrics, status = bandit.overview()
    if not status["rewarded"] and any(status["settings"]["costs"].values()):
        frame = frame.head(0)  # The feed may have yet to start, and the costs alone would give a verdict.
    kinds = status["features"]
    own = {column_name(key, kinds): key for key in ("id", "arm", "reward", *OPTIONAL_COLUMNS)}
    recorded = frame.filter(list(own)).rename(columns=own)
    log = with_recorded(_decisions(bandit, name, frame, status), recorded, metrics)
    if not len(log):
        return log
    columns = {feature: _column(frame[feature], kind) for feature, kind in kinds.items()}
    if (unit := column_name("unit", kinds)) in frame:
        columns[unit] = _column(frame[unit], "id").omitted(UNIT)
        design = replace(design, unit=design.unit or unit)
    header = table_of(frame[["time", "arm", "reward", "probability", *columns]].head(1), name)
    design = replace(design, arm="arm", reward="reward", probability="probability").checked(header)
    reasons = dict.fromkeys(design.exclude, EXCLUDED) | {design.unit: UNIT}
    columns = {key: one.omitted(reasons[key]) if key in reasons else one for key, one in columns.items()}
    if design.unit is not None:
        groups = groups_of(frame[design.unit].to_numpy()[log.positions])
        log = log if are_distinct(groups) else replace(log, units=groups, unit_name=design.unit)
    log = strata.with_strata(log, [columns[key] for key in design.strata if key in columns])
    if design.rule is not None:
        seen = frame[["time", *columns] if callable(design.rule) else [design.rule]]
        log = replace(log, rule=rules.arms_of(log, design.rule, seen)[log.positions])
    log = slates.with_random_draws(log, recorded) if "choices" in recorded else log
    for feature, kind in kinds.items():
        if kind not in (NUMBER, CATEGORY) and not columns[feature].left_out:
            columns[feature] = columns[feature].omitted(roles.TIME if kind == TIME else kind)
            columns |= {part.name: part for part in _parts(log, frame[feature], kind)}
    return with_features(with_carry_over_tested(log, []), list(columns.values()))


def _parts(log: Log, cells: "pd.Series[Any]", kind: str) -> list[Column]:
    if kind != TIME:
        return parts.of_words(log, str(cells.name), kind, cells.tolist(), np.arange(len(cells)))
    local = pd.to_datetime(cells.str[:19], format="ISO8601", utc=True)  # The zone's offset is cut off.
    return parts.of_times(log, str(cells.name), as_days(local))


def _decisions(bandit: Bandit, name: str, frame: pd.DataFrame, status: dict[str, Any]) -> Log:
    attributes, in_use = bandit.attributes, bandit.arms
    by_arm, given = (prefixed(prefix, frame.columns) for prefix in (PROBABILITY_PREFIX, ATTRIBUTE_PREFIX))
    arm_names = tuple(by_arm or attributes.index[attributes.index.isin([*in_use, *frame["arm"].unique()])])
    arms = pd.Index(arm_names).get_indexer(pd.Index(frame["arm"])).astype(np.int64)
    probabilities, rewards, ids = (frame[column].to_numpy() for column in ("probability", "reward", "id"))
    log = replace(
        Log.of(name, "reward", arm_names, arms, probabilities, rewards, ids),
        has_eligibility=bool(by_arm),
        time_column="time",
        times=as_days(frame["time"]),
        is_dated=True,
        notes=_unused_row_notes(status),
        status=status,
        is_bandit=True,
        is_net=any(status["settings"]["costs"].values()),
        retired=tuple(attributes.index.difference(in_use)),
        attributes=attributes.reindex(arm_names),
        given_attributes=frame[list(given.values())] if given else attributes.reindex(frame["arm"]),
    )
    return log.with_chances(frame[list(by_arm.values())].to_numpy(np.float32)) if by_arm else log


def _column(cells: "pd.Series[Any]", kind: str) -> Column:
    if kind == NUMBER:
        return Column(str(cells.name), cells.to_numpy(np.float64), True)
    found, levels = pd.factorize(cells.astype(str).where(cells.notna()), sort=True)
    return Column(str(cells.name), np.where(found < 0, np.nan, found), False, levels=tuple(levels))


def _unused_row_notes(status: dict[str, Any]) -> tuple[str, ...]:
    notes = []
    pending, decisions = status["pending"], status["decisions"]
    # With a numeric `silence`, pending rows are left out by their age alone, which biases nothing.
    if status["settings"]["silence"] in (None, IGNORE):
        pending += status["silent"]
        if pending > _MAX_UNREWARDED_SHARE * decisions:
            notes.append(
                f"{pending:,} of {decisions:,} decisions have no reward, and are left out. If successes are "
                "reported sooner or more often than failures, the values are too high."
            )
    if status["lost"]:
        notes.append(
            f"The feed of rewards seems to have had an outage, so {status['lost']:,} decisions are left out."
        )
    if status["past"]:
        notes.append(f"The {status['past']:,} rows of the warm start are left out of these figures.")
    return tuple(notes)
