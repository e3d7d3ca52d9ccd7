"""What the user has stated about a log."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from sacb import specs
from sacb.errors import InputError, argument

if TYPE_CHECKING:
    from sacb.tables import Table

_PROBABILITY_NAME = re.compile(r"prob(ability)?|propensity|pscore", re.IGNORECASE)


@dataclass(frozen=True)
class Design:
    """The roles of a log's columns. `evaluate` describes each."""

    arm: str
    reward: str
    probability: str | None
    randomised: bool
    unit: str | None
    time: str | None
    weight: str | None
    rule: Any
    strata: tuple[str, ...]
    exclude: tuple[str, ...]
    include: tuple[str, ...]
    categories: tuple[str, ...]

    @property
    def outcome_columns(self) -> list[str]:
        """The columns that hold the decision and its result, and can have no second role."""
        roles = self.arm, self.reward, self.probability, self.weight, self.rule
        return [name for name in roles if isinstance(name, str)]

    @property
    def stated_columns(self) -> set[str | None]:
        """The other columns whose role the user has settled."""
        return {self.unit, self.time, *self.strata, *self.exclude, *self.include, *self.categories}

    def checked(self, table: "Table") -> Self:
        """The design with the table's own spelling of each column, and with a rule's function imported."""
        changes: dict[str, Any] = {"rule": _rule(self.rule, table)}
        for key in ("arm", "reward", "probability", "weight", "unit", "time"):
            changes[key] = None if (name := getattr(self, key)) is None else table.find(name)
        for key in ("strata", "exclude", "include", "categories"):
            changes[key] = tuple(map(table.find, getattr(self, key)))
        design = replace(self, **changes)
        named = [*design.outcome_columns, *{design.unit, design.time, *design.strata}]
        for name in (name for name in design.outcome_columns if named.count(name) > 1):
            keys = [key for key, own in changes.items() if own == name or (key == "strata" and name in own)]
            raise InputError(f"{', '.join(map(argument, keys))} must name different columns")
        if design.probability is None and not design.randomised:
            likely = next(filter(_PROBABILITY_NAME.search, table.columns), None)
            raise InputError(
                f"say how the arms in {table.source} were assigned: pass "
                f"{argument('probability', likely or 'COLUMN')} if that column holds the probability of each "
                f"row's arm, or {argument('randomised', True)} if they were drawn at random"
            )
        return design


def _rule(rule: Any, table: "Table") -> Any:
    """None, a function, or the table's own spelling of a column. `module:name` names a function."""
    if rule is None or callable(rule):
        return rule
    if not isinstance(rule, str | int):
        raise InputError(f"{argument('rule')} must name a column of arms, or be a function of the features")
    if specs.names_user_code(name := str(rule)) and name not in table:
        return specs.imported(name, f"{table.source} has no column {name!r}")
    return table.find(name)
