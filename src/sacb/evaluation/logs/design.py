"""What the user has stated about a log."""

from dataclasses import dataclass
from typing import Any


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
