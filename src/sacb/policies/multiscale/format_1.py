"""Opens a Multiscale saved in format 1. The model is fitted again, from the rewards that it kept."""

from typing import Any

import numpy as np

from sacb.policies.multiscale import likelihood
from sacb.policies.multiscale.history import ROW, History
from sacb.policies.multiscale.online import MultiscaleState


def restore(saved: dict[str, Any], fresh: MultiscaleState) -> History:
    """Write the counts into a fresh state, and return the rewards, of which the first were merged ones."""
    steps, kept, masses = saved["log"]["steps"][0], saved["log"]["kept"][0], saved["masses"]
    samples, rows = saved["samples"][:kept], np.zeros(kept, dtype=ROW)
    rows["arm"], rows["reward"] = samples[:, -2], samples[:, -1]
    rows["weight"] = np.concatenate([masses, np.ones(kept - len(masses))])
    rows["time"] = np.cumsum(rows["weight"])
    fresh.progress["steps"] = fresh.progress["clock"] = fresh.arm_stats["played"] = steps
    fresh.arm_stats["pulls"] = saved["pulls"]
    for reward in np.unique([*saved["extremes"], *rows["reward"][len(masses) :]])[: likelihood.MANY]:
        likelihood.note_value(fresh.likelihood[0], reward)
    return History(samples[:, :-2].copy(), rows)
