"""The parts of an evaluation's result."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from sacb.arrays import Floats
from sacb.errors import InputError, argument
from sacb.evaluation.logs.log import MIN_ARM_ROWS, MIN_ARM_UNITS, Log
from sacb.inference import intervals
from sacb.inference.intervals import Estimate, Lift, Target

T = TypeVar("T")


class ByArm(Mapping[str, T]):
    """A figure for each arm, worked out when it is first read, as there may be thousands of arms."""

    def __init__(self, names: Iterable[str], estimate: Callable[[str], T]) -> None:
        self._found: dict[str, T | None] = dict.fromkeys(names)
        self._estimate = estimate

    def __getitem__(self, name: str) -> T:
        if (found := self._found[name]) is None:
            found = self._found[name] = self._estimate(name)
        return found

    def __contains__(self, name: object) -> bool:
        return name in self._found

    def __iter__(self) -> Iterator[str]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)

    def __repr__(self) -> str:
        return repr(dict(self))


@dataclass(frozen=True)
class Value(Estimate):
    """The mean reward of an arm or a rule, had it been followed in every row."""

    rows: int  # Those in which the log did follow it.
    effective_rows: float  # Kish's effective sample size, (Σw)² / Σw².
    overlap: float  # The share of rows in which it had a chance. The interval allows any reward in the rest.

    @classmethod
    def of(cls, log: Log, target: Target, estimate: Estimate | None = None) -> "Value":
        copies = log.weights if log.is_grouped else np.ones(len(log))
        weights = target.weights * log.weights / copies
        effective = float((copies @ weights) ** 2 / (copies @ weights**2 or 1.0))
        overlap = 1 - float(np.average(intervals.unreached(log, target, log.weights), weights=log.weights))
        rows, estimate = round(copies[weights > 0].sum()), estimate or intervals.value(log, target)
        return Value(**vars(estimate), rows=rows, effective_rows=effective, overlap=overlap)


@dataclass(frozen=True)
class RuleValue(Value):
    """The user's own rule. `lift` is its value less what the log earned, and `lifts` less each arm's."""

    lift: Lift
    lifts: Mapping[str, Lift]


@dataclass(frozen=True)
class Replay(Estimate):
    """A policy's mean reward over its first `decisions`, and its gain over the best single arm."""

    decisions: int
    gain: Estimate


class Period(NamedTuple):
    """A run of rows, from `start` up to `end` in days since 1970 or in rows, with each arm's share of it."""

    start: float
    end: float
    decisions: int
    shares: Floats
    deployed: Estimate
    even_lift: Lift
    lifts: Mapping[str, Lift]


class TooFewRows(InputError):
    """A log in which no two arms can be compared yet."""

    def __init__(self, log: Log) -> None:
        self.log = log
        listed = ", ".join(f"{name!r} has {count:,}" for name, count in log.commonest[:10])
        remedy = "Collect more rows"
        if log.status and not log.status["rewarded"]:
            remedy = "No reward has been reported yet"
        elif log.units is not None:
            listed += f", from {log.units.max() + 1:,} units in all"
            remedy = f"Each arm also needs {MIN_ARM_UNITS} units: collect more, or check {argument('unit')}"
        elif not log.is_from_store and not log.is_grouped:
            remedy += (
                f", or check {argument('arm')}. If a row stands for many, pass {argument('weight', 'COLUMN')}"
            )
        super().__init__(
            f"{log.name}: a comparison needs two arms with {MIN_ARM_ROWS} rewards or more each, "
            f"but {listed}. {remedy}"
        )
