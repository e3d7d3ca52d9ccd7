"""What `evaluate` returns: a result with its words, frames and page. Frames load pandas only when asked."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from sacb.evaluation.report.phrases import DEPLOYED, LEARNED, OWN_RULE
from sacb.evaluation.report.wording import Wording
from sacb.evaluation.result import Result
from sacb.files import StrPath
from sacb.inference.intervals import Estimate

if TYPE_CHECKING:
    from pandas import DataFrame

_PLAIN = "verdict per has_lift carries_over control best_arm has_best_arm has_gain more_decisions unestimated"


class Evaluation(Result):
    """Printing it gives the verdict."""

    @property
    def verdict(self) -> str:
        return Wording(self).verdict

    @property
    def notes(self) -> list[str]:
        """What else a reader should know before relying on the figures."""
        return Wording(self).notes()

    def findings(self) -> list[str]:
        """Sentences on the replays, on what a proof would take, and on what has no estimate."""
        return Wording(self).findings()

    @property
    def items(self) -> "DataFrame":
        """Each arm that was given, from the one that earned most. Arms serve different people and slots."""
        return _frame(self.log.earnings, columns=["arm", "decisions", "total", "mean"]).set_index("arm")

    def to_dict(self) -> dict[str, Any]:
        """The result in JSON's types."""

        def each(estimates: Mapping[str, Any]) -> dict[str, Any]:
            return {name: asdict(one) for name, one in self._of_leading(estimates).items()}

        log, rule = self.log, self.rule
        counts = zip(log.arm_names, log.counts.tolist(), strict=True)
        blanks = {
            name: {"value": None, "interval": None, "rows": rows}
            for name, rows in counts
            if name not in self.arms
        }
        found = {name: getattr(self, name) for name in (*_PLAIN.split(), "features", "left_out", "notes")}
        found |= {name: asdict(getattr(self, name)) for name in ("deployed", "even_lift", "learned", "gain")}
        found |= {name: each(getattr(self, name)) for name in ("lifts", "lifts_where_offered", "leads")}
        found |= {
            "rows": len(np.unique(log.positions)),
            "decisions": log.decisions,
            "mean_reward": float(np.average(log.rewards, weights=log.weights)),
            "minimise": log.minimise,
            "arms": each(self.arms) | blanks,
            "rule": rule and vars(rule) | {"lift": asdict(rule.lift), "lifts": each(rule.lifts)},
            "holdout": self.holdout and asdict(self.holdout),
            "metrics": {name: asdict(lift) for name, lift in self.metrics.items()},
            "segments": [asdict(segment) for segment in self.segments],
            "slots": [asdict(estimate) for estimate in self.slots.values()],
            "items": self.items.to_dict("index"),
            "replays": {name: asdict(replay) for name, replay in self.replays.items()},
        }
        return _finite(found)

    def summary(self) -> "DataFrame":
        """One row for each value, gain, lift, and lead of the best arm over another."""
        rule, own = self.rule, self._of_leading
        kinds: dict[str, Mapping[Any, Estimate]] = {
            "arm": own(self.arms),
            "rule": {LEARNED: self.learned, OWN_RULE: rule} if rule else {LEARNED: self.learned},
            "rule's lift": {DEPLOYED: rule.lift, **own(rule.lifts)} if rule else {},
            "gain": {LEARNED: self.gain},
            "replay": self.replays,
            "deployed": {DEPLOYED: self.deployed},
            "lift": {Wording(self).random: self.even_lift, **own(self.lifts)},
            "lift where offered": own(self.lifts_where_offered),
            "lead": own(self.leads),
            "slot": self.slots,
            "lift by unit": {"holdout": self.holdout} if self.holdout else {},
            "metric": self.metrics,
        }
        lines = [vars(one) | _cells(kind, name, one) for kind in kinds for name, one in kinds[kind].items()]
        first = ["kind", "name", "value", "low", "high", "rows", "effective_rows", "overlap"]
        return _frame(lines, columns=[*first, "anytime_low", "anytime_high", "percent"])

    def over_time(self) -> "DataFrame":
        """What the logged decisions earned in each period, and each lift there."""
        import pandas as pd

        words, lines = Wording(self), []
        names = self.leading if words.compares_arms else [self.control] if self.control else []
        for period in self.periods:
            listed = [("deployed", DEPLOYED, period.deployed), ("lift", words.random, period.even_lift)]
            listed += [("lift", name, period.lifts[name]) for name in names]
            edges = [period.start, period.end]
            start, end = (
                pd.to_datetime(edges, unit="D", utc=True).round("ms")
                if self.log.is_dated
                else map(int, edges)
            )
            lines += [
                {"start": start, "end": end, "decisions": period.decisions} | _cells(*line) for line in listed
            ]
        return _frame(lines).drop(columns=["anytime_low", "anytime_high"])

    def recommendations(self) -> "DataFrame":
        """Each row's recommended arm and its segment, in the log's own order."""
        log, (arms, segments) = self.log, self.recommended()
        rows, names = np.unique(log.positions, return_index=True)[1], np.array(log.arm_names, dtype=object)
        described = np.array([(segment.description, segment.arm) for segment in self.segments], dtype=object)
        columns = {
            "id" if log.is_from_store else "row": log.labels[rows],
            "given": names[log.arms[rows]],
            "recommended": names[arms[rows]],
            "segment": described[segments[rows], 0],
            "segment_arm": described[segments[rows], 1],
        }
        return _frame(columns, index=log.positions[rows])

    def report(self, path: StrPath) -> None:
        """Write one self-contained HTML page."""
        from sacb.evaluation.report.page import write_report  # This loads Matplotlib.

        write_report(self, path)

    def __repr__(self) -> str:
        return self.verdict

    def _of_leading(self, estimates: Mapping[str, Estimate]) -> dict[str, Estimate]:
        return {name: estimates[name] for name in estimates if name in self.leading}


def _frame(data: Any, **labels: Any) -> "DataFrame":
    import pandas as pd

    return pd.DataFrame(data, **labels)


def _cells(kind: str, name: object, estimate: Estimate) -> dict[str, Any]:
    ends = ("low", "high", "anytime_low", "anytime_high"), (*estimate.interval, *estimate.anytime_interval)
    percent = getattr(estimate, "percent", None)
    cells = {"kind": kind, "name": str(name), "value": estimate.value} | dict(zip(*ends, strict=True))
    return cells | {"percent": percent.value if percent else np.nan}


def _finite(value: Any) -> Any:
    """JSON has no infinity, which is the end of a per cent's interval if its base may be 0."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_finite, value))
    return None if isinstance(value, float) and math.isinf(value) else value
