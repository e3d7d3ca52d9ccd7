"""A store with slots or with very many arms, where no single arm is worth comparing with.

Its decisions are compared with arms drawn at random from those that were eligible. Such a draw gives each
of K arms the chance 1/K in every slot, so an arm's logged probability in its slot is all that is needed.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sacb.arrays import Floats
from sacb.evaluation import exports, intervals, lifts
from sacb.evaluation.intervals import Estimate, Target
from sacb.evaluation.lifts import Lift
from sacb.evaluation.log import Log
from sacb.evaluation.report import embedded, write_page
from sacb.evaluation.wording import formatted
from sacb.files import StrPath
from sacb.plots import evaluation as plots
from sacb.plots.style import COLOURS
from sacb.tables.numerals import as_days

_BINS, _PERIODS, _LEADING_ARMS, _SHOWN_CURVES = 8, 12, 15, 4
# No bin or period has fewer decisions than this.
_FEWEST = 50


class Curve(NamedTuple):
    """What arms drawn at random earn, by one attribute: a value and an interval for each of its bins."""

    attribute: str
    points: Floats
    labels: tuple[str, ...] | None
    series: Floats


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
    _attributes: pd.DataFrame

    @classmethod
    def of(cls, log: Log, choices: Floats, slots: Floats, attributes: pd.DataFrame) -> "CatalogueEvaluation":
        """`choices` is each row's number of eligible arms, and `slots` its slot or 0."""
        weights, slot = log.inverse_probabilities / choices, slots.astype(np.int64)
        means = np.bincount(slot, weights * log.payoffs) / np.maximum(np.bincount(slot, weights), 1e-12)
        random = lifts.target(log, 1 / choices, means[slot])
        return cls(lifts.earned(log), lifts.lift(log, random), log.notes, log, random, slots, attributes)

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
        percent = f" ({lift.percent.value:+,.0f}%)" if lift.percent else ""
        return (
            f"{self.headline}. It earned {self.figure(self.deployed.value)} a decision, a lift of "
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
        found = [curve for name in self._attributes.columns if len((curve := self._curve(name)).points) > 1]
        return sorted(found, key=lambda curve: curve.series[:, 2].min() - curve.series[:, 1].max())

    def over_time(self) -> pd.DataFrame:
        """The lift in each of up to twelve periods with equally many decisions."""
        times, lines = self.log.times, []
        assert times is not None
        edges = np.unique(np.quantile(times, np.linspace(0, 1, min(len(times) // _FEWEST, _PERIODS) + 1)))
        period = np.searchsorted(edges[1:-1], times, "right")
        for at in np.unique(period).tolist() if len(edges) > 1 else ():
            lift = lifts.lift(self.log, self._random, period == at)
            lines.append(
                (*pd.to_datetime(edges[at : at + 2], unit="D", utc=True), lift.value, *lift.interval)
            )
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
        leaders = list(self.items.head(_LEADING_ARMS).itertuples())
        curves = [(curve.attribute, _plotted(curve)) for curve in self.curves[:_SHOWN_CURVES]]
        timeline = None
        if len(periods := self.over_time()) > 1:
            edges = np.append(as_days(periods["start"]), as_days(periods["end"])[-1])
            series = periods[["value", "low", "high"]].to_numpy()
            timeline = embedded(plots.plot_periods(edges, series, True, f"Lift over {self.baseline}", True))
        write_page(path, "catalogue.html", found=self, leaders=leaders, curves=curves, timeline=timeline)

    def __str__(self) -> str:
        return self.verdict

    def _curve(self, name: str) -> Curve:
        column = self._attributes[name].iloc[self.log.arms].reset_index(drop=True)
        is_number = column.dtype == np.float64
        if not is_number:
            bins = column.where(column.isin(self._attributes[name].value_counts().index[:_BINS]))
        elif column.nunique() > _BINS:  # Bins of equally many arms.
            edges = np.unique(self._attributes[name].quantile(np.linspace(0, 1, _BINS + 1)))
            bins = pd.cut(column, edges.tolist(), labels=False, include_lowest=True)
        else:
            bins = column
        points, series = [], []
        for label, members in column.groupby(bins).indices.items():
            if len(members) >= _FEWEST:
                weights = np.zeros(len(column))
                weights[members] = (
                    self._random.weights[members] * len(column) / self._random.weights[members].sum()
                )
                mean = np.full(len(column), np.average(self.log.payoffs, weights=weights))
                found = intervals.value(self.log, Target(weights, mean, np.zeros(len(column))))
                series.append((found.value, *found.interval))
                points.append(
                    np.average(column.iloc[members], weights=weights[members]) if is_number else label
                )
        if is_number:
            return Curve(name, np.array(points), None, np.array(series))
        return Curve(name, np.arange(float(len(points))), tuple(map(str, points)), np.array(series))


def _plotted(curve: Curve) -> str:
    means, lows, highs = curve.series.T[..., None]
    axis = plots.Axis(curve.attribute, curve.points, curve.labels)
    return embedded(
        plots.plot_curves(means, lows, highs, axis, {0: ("drawn at random", COLOURS[0])}, "reward")
    )
