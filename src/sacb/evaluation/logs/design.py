"""What the user has stated about a log."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Design:
    """The roles of a log's columns. `evaluate` describes each."""

    arm: str = "arm"
    reward: str = "reward"
    probability: str | None = None
    randomised: bool = False
    unit: str | None = None
    strata: tuple[str, ...] = ()
    time: str | None = None
    weight: str | None = None
    trials: str | None = None
    rule: Any = None
    exclude: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
