"""The result for slots or very many arms, where no single arm is worth comparing with.

Its decisions are compared with arms drawn at random from those that were eligible. Such a draw gives each
of K arms the chance 1/K in every slot, so an arm's logged probability in its slot is all that is needed.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sacb.arrays import Floats
from sacb.evaluation import attribute_curves, exports, lifts
from sacb.evaluation.attribute_curves import Curve
from sacb.evaluation.intervals import Estimate, Target
from sacb.evaluation.lifts import Lift
from sacb.evaluation.log import Log
from sacb.evaluation.result import TooFewRows
from sacb.evaluation.wording import formatted
from sacb.files import StrPath

_MIN_ROWS, _LEADING_ARMS = 10, 15


@dataclass(frozen=True)
class CatalogueEvaluation:
    """What `evaluate` returns for a catalogue or for slates. Values are for one decision, so for one slot.

    Attributes:
        deployed: What the logged decisions earned.
        even_lift: That, less what random arms would have earned in the same slots.
        notes: What a reader should know about the log.
    """

    deployed: Estimate
    even_lift: Lift
    notes: tuple[str, ...]
    log: Log
    _random: Target
    _slots: Floats

    @classmethod
    def of(cls, log: Log, choices: Floats, slots: Floats) -> "CatalogueEvaluation":
        """Takes the parts of a `CatalogueLog`."""
        if len(log) < _MIN_ROWS:
            raise TooFewRows(log, _MIN_ROWS)
        weights, slot = log.inverse_probabilities / choices, slots.astype(np.int64)
        means = np.bincount(slot, weights * log.payoffs) / np.maximum(np.bincount(slot, weights), 1e-12)
        random = lifts.target(log, 1 / choices, means[slot])
        return cls(lifts.earned(log), lifts.lift(log, random), log.notes, log, random, slots)

    @property
    def baseline(self) -> str:
        return "random slates" if self._slots.any() else "random arms"

    @property
    def lifts(self) -> dict[str, Lift]:
        return {self.baseline: self.even_lift}

    @property
    def has_lift(self) -> bool:
        """Whether the lift is proved by the interval that allows for looking every day."""
        return self.even_lift.anytime_interval[0] > 0

    @property
    def headline(self) -> str:
        if self.has_lift or self.even_lift.anytime_interval[1] < 0:
            return f"The bandit earns {'more' if self.has_lift else 'less'} than {self.baseline}"
        return f"The bandit has not been shown to earn more than {self.baseline}"

    @property
    def verdict(self) -> str:
        lift = self.even_lift
        each = "slot" if self._slots.any() else "decision"
        percent = f" ({lift.percent.value:+,.0f}%)" if lift.percent else ""
        return (
            f"{self.headline}. It earned {self.figure(self.deployed.value)} for each {each}, a lift of "
            f"{self.figure(lift.value, '+')}{percent}. The 95% interval is {self.span(lift.interval)} at one "
            f"look, and {self.span(lift.anytime_interval)} however often you look."
        )

    def figure(self, number: float, sign: str = "") -> str:
        return formatted(number, float(np.ptp(self.deployed.interval)), sign)

    def span(self, interval: tuple[float, float]) -> str:
        return " to ".join(self.figure(end, "+") for end in interval)

    @cached_property
    def items(self) -> pd.DataFrame:
        """Each arm that was shown, from the one that earned most. Arms serve different people and slots."""
        rows = pd.DataFrame(
            {"arm": np.array(self.log.arm_names, object)[self.log.arms], "reward": self.log.rewards}
        )
        table = rows.groupby("arm").agg(
            decisions=("reward", "size"), total=("reward", "sum"), mean=("reward", "mean")
        )
        return table.sort_values("total", ascending=False, kind="stable")

    @cached_property
    def slots(self) -> dict[int, Estimate]:
        """What each slot earned."""
        return {
            int(slot): lifts.earned(self.log, self._slots == slot) for slot in np.unique(self._slots) if slot
        }

    @cached_property
    def curves(self) -> list[Curve]:
        """A curve for each attribute, from the one that makes the clearest difference."""
        return attribute_curves.find(self.log, self._random)

    def over_time(self) -> pd.DataFrame:
        """The lift in each of up to twelve periods. A table without dates has none."""
        lines = []
        for start, end, rows in self.log.spans() if self.log.is_dated else ():
            lift = lifts.lift(self.log, self._random, rows)
            lines.append((*pd.to_datetime([start, end], unit="D", utc=True), lift.value, *lift.interval))
        return pd.DataFrame(lines, columns=["start", "end", "value", "low", "high"])

    def summary(self) -> pd.DataFrame:
        listed = [("deployed", "as logged", self.deployed), ("lift", self.baseline, self.even_lift)]
        listed += [("slot", str(slot), estimate) for slot, estimate in self.slots.items()]
        lines = [(kind, name, one.value, *one.interval, *one.anytime_interval) for kind, name, one in listed]
        return pd.DataFrame(
            lines, columns=["kind", "name", "value", "low", "high", "anytime_low", "anytime_high"]
        )

    def to_dict(self) -> dict[str, Any]:
        return exports.finite(
            {
                "verdict": self.verdict,
                "decisions": len(self.log),
                "deployed": asdict(self.deployed),
                "even_lift": asdict(self.even_lift),
                "has_lift": self.has_lift,
                "slots": [asdict(estimate) for estimate in self.slots.values()],
                "items": self.items.to_dict("index"),
                "notes": list(self.notes),
            }
        )

    def report(self, path: StrPath) -> None:
        """Write one self-contained HTML page."""
        from sacb.evaluation import report  # This loads Matplotlib.

        report.write_page(
            path,
            "catalogue.html",
            found=self,
            leaders=list(self.items.head(_LEADING_ARMS).itertuples()),
            attribute_curves=report.attribute_pictures(self.curves, self.log.reward_name),
            timeline=report.lift_picture(self.over_time(), f"Lift over {self.baseline}"),
        )

    def __str__(self) -> str:
        return self.verdict
