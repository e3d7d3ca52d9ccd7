"""An evaluation as JSON's types and as frames."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from sacb.evaluation.intervals import Estimate
from sacb.evaluation.result import DEPLOYED, EVEN, LEARNED, Result


def to_dict(found: Result, verdict: str) -> dict[str, Any]:
    def each(estimates: dict[str, Any]) -> dict[str, Any]:
        return {name: asdict(estimate) for name, estimate in estimates.items()}

    log = found.log
    return finite(
        {
            "verdict": verdict,
            "rows": len(np.unique(log.positions)),
            "decisions": log.decisions,
            "mean_reward": float(np.average(log.rewards, weights=log.weights)),
            "minimise": log.minimise,
            "deployed": asdict(found.deployed),
            "lifts": each(found.lifts),
            "lifts_where_offered": each(found.lifts_where_offered),
            "even_lift": asdict(found.even_lift),
            "has_lift": found.has_lift,
            "control": found.control,
            "arms": {
                name: asdict(found.arms[name])
                if name in found.arms
                else {"value": None, "interval": None, "rows": rows}
                for name, rows in log.counts_by_name.items()
            },
            "best_arm": found.best_arm,
            "has_best_arm": found.has_best_arm,
            "leads": each(found.leads),
            "learned": asdict(found.learned),
            "gain": asdict(found.gain),
            "has_gain": found.has_gain,
            "more_decisions": found.more_decisions,
            "segments": [asdict(segment) for segment in found.segments],
            "replays": each(found.replays),
            "unestimated": found.unestimated,
            "features": found.features,
            "left_out": found.left_out,
            "notes": found.notes,
        }
    )


def summary(found: Result) -> pd.DataFrame:
    listed: list[tuple[str, str, Estimate]] = [("arm", *item) for item in found.arms.items()]
    listed += [("rule", LEARNED, found.learned), ("gain", LEARNED, found.gain)]
    listed += [("replay", *item) for item in found.replays.items()]
    listed += [("deployed", DEPLOYED, found.deployed), ("lift", EVEN, found.even_lift)]
    listed += [("lift", *item) for item in found.lifts.items()]
    listed += [("lift where offered", *item) for item in found.lifts_where_offered.items()]
    listed += [("lead", *item) for item in found.leads.items()]
    frame = pd.DataFrame(vars(estimate) | _cells(kind, name, estimate) for kind, name, estimate in listed)
    first = ["kind", "name", "value", "low", "high", "rows", "effective_rows", "overlap"]
    return frame[[*first, "anytime_low", "anytime_high", "percent"]]


def over_time(found: Result) -> pd.DataFrame:
    lines = []
    for period in found.periods:
        listed = [("deployed", DEPLOYED, period.deployed), ("lift", EVEN, period.even_lift)]
        listed += [("lift", *item) for item in period.lifts.items()]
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


def _cells(kind: str, name: str, estimate: Estimate) -> dict[str, Any]:
    ends = ("low", "high", "anytime_low", "anytime_high"), (*estimate.interval, *estimate.anytime_interval)
    percent = getattr(estimate, "percent", None)
    cells = {"kind": kind, "name": name, "value": estimate.value} | dict(zip(*ends, strict=True))
    return cells | {"percent": percent.value if percent else np.nan}


def finite(value: Any) -> Any:
    """JSON has no infinity, which is the end of a per cent's interval if its base may be 0."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(finite, value))
    return None if isinstance(value, float) and math.isinf(value) else value
