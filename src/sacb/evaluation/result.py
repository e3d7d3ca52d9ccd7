"""What an evaluation found, in numbers and in words."""

import math
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from sacb.errors import InputError
from sacb.evaluation.cross_fitting import Fit
from sacb.evaluation.doubly_robust import Estimate
from sacb.evaluation.log import MIN_ARM_ROWS, Log

if TYPE_CHECKING:
    from pandas import DataFrame

LEARNED = "learned rule"


@dataclass(frozen=True)
class Value(Estimate):
    """The mean reward of an arm or a rule, had it been followed in every row.

    Attributes:
        rows: The rows in which the log did follow it.
        effective_rows: Kish's effective sample size, (Σw)² / Σw².
        overlap: The estimated share of rows in which it could be chosen. The rest rely on the model.
    """

    rows: int
    effective_rows: float
    overlap: float


@dataclass(frozen=True)
class Replay(Estimate):
    """A policy's mean reward over its first `decisions`, and its gain over the best single arm."""

    decisions: int
    gain: Estimate


@dataclass(frozen=True)
class Result:
    """What `evaluate` returns. Printing it gives the answer in a sentence.

    Attributes:
        arms: The value of always playing each arm. Arms with too few rows are in `unestimated` instead.
        learned: The value of a rule that picks an arm from the features, on rows that it did not learn from.
        gain: That rule's gain over the best single arm.
        replays: What each policy would have earned while learning from scratch.
        unestimated: The reason for each arm or policy that has no estimate.
        notes: What else a reader should know before relying on the figures.
    """

    arms: dict[str, Value]
    learned: Value
    gain: Estimate
    replays: dict[str, Replay]
    unestimated: dict[str, str]
    notes: list[str]
    log: Log = field(repr=False, compare=False)
    fit: Fit = field(repr=False, compare=False)

    @property
    def features(self) -> tuple[str, ...]:
        return self.log.features.names

    @property
    def left_out(self) -> dict[str, str]:
        """The columns that are not features, with the reason for each."""
        return self.log.left_out

    @property
    def best_arm(self) -> str:
        """The arm with the highest estimate."""
        return max(self.arms, key=lambda name: self.arms[name].value)

    @property
    def has_gain(self) -> bool:
        """Whether the learned rule is shown to beat every single arm."""
        return bool(self.features) and self.gain.interval[0] > 0

    @property
    def verdict(self) -> str:
        best, gain = f"“{self.best_arm}”", self.gain
        if self.has_gain:
            return (
                f"Personalising helps: choosing the arm from the features gains {self.figure(gain.value)} a "
                f"decision (95% interval {self.span(gain)}) over always playing {best}, the best single arm, "
                f"which earns {self.figure(self.arms[self.best_arm].value)}."
            )
        if not self.features:
            reason = "the log has no features to choose by"
        elif not self.fit.rewards.any():
            reason = "every reward is the same"
        elif gain.interval == (0, 0):
            reason = f"the learned rule gives everyone {best}, the best single arm"
        else:
            reason = (
                f"the learned rule's gain over the best single arm, which appears to be {best}, lies "
                f"anywhere from {self.span(gain, '+')} a decision (95% interval)"
            )
        return f"There is no evidence of a gain from personalising: {reason}."

    def figure(self, number: float, sign: str = "") -> str:
        """Format a reward. The narrowest interval sets the decimals, so that columns line up."""
        widths = [arm.interval[1] - arm.interval[0] for arm in (*self.arms.values(), self.learned)]
        width = min(filter(None, widths), default=0.0)
        if not 1e-8 < width < 1e12:
            return f"{number:{sign}.6g}"
        return f"{number:{sign}z,.{max(1 - math.floor(math.log10(width)), 0)}f}"

    def span(self, estimate: Estimate, sign: str = "") -> str:
        return " to ".join(self.figure(end, sign) for end in estimate.interval)

    def lines(self) -> list[list[str]]:
        """The cells of a table: name, value, interval, rows, effective rows and overlap."""
        ranked = sorted(self.arms.items(), key=lambda item: -item[1].value)
        return [
            [
                name,
                self.figure(value.value),
                self.span(value),
                f"{value.rows:,}",
                f"{value.effective_rows:,.0f}",
                f"{value.overlap:.0%}",
            ]
            for name, value in [(LEARNED.capitalize(), self.learned), *ranked]
        ]

    def findings(self) -> list[str]:
        """Sentences on the replays, and on what has no estimate."""
        return [
            f"Learning from nothing, {name} would have earned {self.figure(replay.value)} "
            f"({self.span(replay)}) a decision over its first {replay.decisions:,} decisions: "
            f"{self.span(replay.gain, '+')} against the best single arm."
            for name, replay in self.replays.items()
        ] + [f"“{name}” cannot be estimated: {reason}." for name, reason in self.unestimated.items()]

    def to_dict(self) -> dict[str, Any]:
        """The result in JSON's types."""
        return {
            "verdict": self.verdict,
            "rows": len(self.log),
            "mean_reward": float(self.log.rewards.mean()),
            "arms": {
                name: asdict(self.arms[name])
                if name in self.arms
                else {"value": None, "interval": None, "rows": rows}
                for name, rows in self.log.counts_by_name.items()
            },
            "best_arm": self.best_arm,
            "learned": asdict(self.learned),
            "gain": asdict(self.gain),
            "has_gain": self.has_gain,
            "replays": {name: asdict(replay) for name, replay in self.replays.items()},
            "unestimated": self.unestimated,
            "features": self.features,
            "left_out": self.left_out,
            "notes": self.notes,
        }

    def summary(self) -> "DataFrame":
        """One row for each arm, the learned rule, its gain, and each replay."""
        import pandas as pd

        listed: list[tuple[str, str, Estimate]] = [("arm", *item) for item in self.arms.items()]
        listed += [("rule", LEARNED, self.learned), ("gain", LEARNED, self.gain)]
        listed += [("replay", *item) for item in self.replays.items()]
        frame = pd.DataFrame(
            {"kind": kind, "name": name, "low": estimate.interval[0], "high": estimate.interval[1]}
            | vars(estimate)
            for kind, name, estimate in listed
        )
        return frame[["kind", "name", "value", "low", "high", "rows", "effective_rows", "overlap"]]

    def __str__(self) -> str:
        return self.verdict


class TooFewRows(InputError):
    """A log in which no two arms can be compared yet."""

    def __init__(self, log: Log) -> None:
        self.name, self.counts = log.name, log.counts_by_name
        listed = ", ".join(f"{name!r} has {count:,}" for name, count in list(self.counts.items())[:10])
        super().__init__(
            f"{log.name}: a comparison needs two arms with {MIN_ARM_ROWS} rewards or more each, "
            f"but {listed}. An arm that was not played cannot be estimated: collect more rows"
        )
