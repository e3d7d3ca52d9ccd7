"""The lift of each metric, which is an outcome other than the reward."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sacb.inference import intervals
from sacb.inference.intervals import Lift, Target
from sacb.inference.outcomes import Outcomes
from sacb.live import holdout
from sacb.live.names import METRIC_PREFIX, PROBABILITY_PREFIX, prefixed


class Guardrails(NamedTuple):
    """Each metric's lift over a `rival`, which is given in words, for each unit or each decision."""

    lifts: dict[str, Lift]
    rival: str = ""
    per: str = "decision"

    def worse(self, higher_is_better: tuple[str, ...]) -> list[str]:
        """A sentence for each metric that is proved worse, however often it was looked at."""
        found = []
        for name, lift in self.lifts.items():
            harm = lift.mapped(-1.0 if name in higher_is_better else 1.0)
            if harm.anytime_interval[0] > 0:
                direction = "higher" if lift.value > 0 else "lower"
                change = f"{abs(lift.value):.3g} {direction} for each {self.per}"
                found.append(f"The metric {name!r} is proved worse: it is {change} than with {self.rival}.")
        return found


def lifts(frame: pd.DataFrame, control: str | None) -> Guardrails:
    """Over the holdout while there is one, or else over the control, or else over an even split.

    The frame is like that of `Bandit.metrics`.
    """
    names = prefixed(METRIC_PREFIX, frame.columns)
    if names and "holdout" in frame:
        shares, hashes = (frame[name].to_numpy(np.float64) for name in ("holdout_share", "holdout_hash"))
        found = {name: holdout.lift(shares, hashes, frame[own].to_numpy()) for name, own in names.items()}
        by_unit = {name: lift for name, lift in found.items() if lift}
        if by_unit and not np.isnan(shares[~np.isnan(hashes)][-1]):
            return Guardrails(by_unit, "the holdout", "unit")
        frame = frame[frame["holdout"] == 0]
    if not names or not len(frame):
        return Guardrails({})
    if (chances := frame.get(f"{PROBABILITY_PREFIX}{control}")) is not None and chances.any():
        frame, rival = frame[chances > 0], f"always giving {control!r}"
        weights = (frame["arm"] == control) / frame["probability"]
    else:
        choices = frame.get("choices", (frame.filter(regex=f"^{PROBABILITY_PREFIX}") > 0).sum(axis=1))
        weights, rival = 1 / (choices * frame["probability"]), "an even split"
    # The slots of a page belong together, as do all the decisions of a unit.
    pages = frame["id"].str.replace(r":\d+$", "", regex=True) if "slot" in frame else frame["id"]
    units = pd.factorize(frame["unit"].fillna(pages) if "unit" in frame else pages)[0]

    def lift(column: str) -> Lift:
        rows = Outcomes(rewards=frame[column].to_numpy(), weights=np.ones(len(frame)), units=units)
        other = intervals.by_means(rows, weights.to_numpy(np.float64), 0 * units)
        return intervals.lift(rows, Target(rows.weights, other.predictions, other.unreachable), other)

    return Guardrails({name: lift(column) for name, column in names.items()}, rival)
