"""An evaluation as JSON's types and as frames."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from sacb.evaluation.estimators.intervals import Estimate
from sacb.evaluation.report.phrases import DEPLOYED, LEARNED, OWN_RULE
from sacb.evaluation.report.wording import Wording
from sacb.evaluation.result import Result


def to_dict(found: Result) -> dict[str, Any]:
    def each(estimates: Mapping[str, Any]) -> dict[str, Any]:
        return {name: asdict(estimate) for name, estimate in _leading(found, estimates)}

    log, words, rule, arms = found.log, Wording(found), found.rule, each(found.arms)
    counts = dict(zip(log.arm_names, log.counts.tolist(), strict=True))
    return _finite(
        {
            "verdict": words.verdict,
            "rows": len(np.unique(log.positions)),
            "decisions": log.decisions,
            "per": log.per,
            "mean_reward": float(np.average(log.rewards, weights=log.weights)),
            "minimise": log.minimise,
            "deployed": asdict(found.deployed),
            "lifts": each(found.lifts),
            "lifts_where_offered": each(found.lifts_where_offered),
            "even_lift": asdict(found.even_lift),
            "has_lift": found.has_lift,
            "carries_over": log.carried_over_by is not None,
            "rule": rule and vars(rule) | {"lift": asdict(rule.lift), "lifts": each(rule.lifts)},
            "control": found.control,
            "arms": {
                name: arms.get(name, {"value": None, "interval": None, "rows": rows})
                for name, rows in counts.items()
                if name in arms or name not in found.arms
            },
            "best_arm": found.best_arm,
            "has_best_arm": found.has_best_arm,
            "leads": each(found.leads),
            "learned": asdict(found.learned),
            "gain": asdict(found.gain),
            "has_gain": found.has_gain,
            "more_decisions": found.more_decisions,
            "segments": [asdict(segment) for segment in found.segments],
            "slots": [asdict(estimate) for estimate in found.slots.values()],
            "items": items(found).to_dict("index"),
            "replays": {name: asdict(replay) for name, replay in found.replays.items()},
            "unestimated": found.unestimated,
            "features": log.listed_features,
            "left_out": log.left_out,
            "notes": words.notes(),
        }
    )


def summary(found: Result) -> pd.DataFrame:
    def each(kind: str, estimates: Mapping[str, Any]) -> list[tuple[str, str, Estimate]]:
        return [(kind, *item) for item in _leading(found, estimates)]

    listed = [*each("arm", found.arms), ("rule", LEARNED, found.learned), ("gain", LEARNED, found.gain)]
    if rule := found.rule:
        listed += [
            ("rule", OWN_RULE, rule),
            ("rule's lift", DEPLOYED, rule.lift),
            *each("rule's lift", rule.lifts),
        ]
    listed += [("replay", *item) for item in found.replays.items()]
    listed += [("deployed", DEPLOYED, found.deployed), ("lift", Wording(found).random, found.even_lift)]
    listed += [*each("lift", found.lifts), *each("lift where offered", found.lifts_where_offered)]
    listed += [*each("lead", found.leads), *(("slot", str(slot), one) for slot, one in found.slots.items())]
    frame = pd.DataFrame(vars(estimate) | _cells(kind, name, estimate) for kind, name, estimate in listed)
    first = ["kind", "name", "value", "low", "high", "rows", "effective_rows", "overlap"]
    return frame[[*first, "anytime_low", "anytime_high", "percent"]]


def items(found: Result) -> pd.DataFrame:
    return pd.DataFrame(found.earnings, columns=["arm", "decisions", "total", "mean"]).set_index("arm")


def over_time(found: Result) -> pd.DataFrame:
    words, lines = Wording(found), []
    names = found.leading if words.compares_arms else [found.control] if found.control else []
    for period in found.periods:
        listed = [("deployed", DEPLOYED, period.deployed), ("lift", words.random, period.even_lift)]
        listed += [("lift", name, period.lifts[name]) for name in names]
        when = {"start": period.start, "end": period.end, "decisions": period.decisions}
        lines += [when | _cells(*line) for line in listed]
    frame = pd.DataFrame(lines).drop(columns=["anytime_low", "anytime_high"])
    for edge in ("start", "end"):
        moments = frame[edge]
        frame[edge] = (
            pd.to_datetime(moments, unit="D", utc=True).dt.round("ms")
            if found.log.is_dated
            else moments.astype(int)
        )
    return frame


def recommendations(found: Result) -> pd.DataFrame:
    log, (arms, segments) = found.log, found.recommended()
    rows, names = np.unique(log.positions, return_index=True)[1], np.array(log.arm_names, dtype=object)
    described = np.array([(segment.description, segment.arm) for segment in found.segments], dtype=object)
    columns = {
        "id" if log.is_from_store else "row": log.labels[rows],
        "given": names[log.arms[rows]],
        "recommended": names[arms[rows]],
        "segment": described[segments[rows], 0],
        "segment_arm": described[segments[rows], 1],
    }
    return pd.DataFrame(columns, index=log.positions[rows])


def _leading(found: Result, estimates: Mapping[str, Estimate]) -> Iterable[tuple[str, Estimate]]:
    """Of a catalogue's arms, only the leading ones."""
    leading = set(found.leading)
    return ((name, estimates[name]) for name in estimates if name in leading)


def _cells(kind: str, name: str, estimate: Estimate) -> dict[str, Any]:
    ends = ("low", "high", "anytime_low", "anytime_high"), (*estimate.interval, *estimate.anytime_interval)
    percent = getattr(estimate, "percent", None)
    cells = {"kind": kind, "name": name, "value": estimate.value} | dict(zip(*ends, strict=True))
    return cells | {"percent": percent.value if percent else np.nan}


def _finite(value: Any) -> Any:
    """JSON has no infinity, which is the end of a per cent's interval if its base may be 0."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_finite, value))
    return None if isinstance(value, float) and math.isinf(value) else value
