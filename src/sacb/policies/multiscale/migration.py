"""Reads what a Multiscale saved in format 1 or 2 had learned. The model is then fitted again from its rows."""

from typing import Any, NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.policies.multiscale import change, likelihood
from sacb.policies.multiscale.history import History, new_rows
from sacb.policies.multiscale.refitting import Refitter


class Learned(NamedTuple):
    history: History
    steps: int
    clock: float
    pulls: Ints
    values: Floats  # Of rewards. There are as many as tell their kind.
    refitter: Refitter


def read(saved: dict[str, Any]) -> Learned:
    return _format_2(saved) if "refitter" in saved else _format_1(saved)


def _format_1(saved: dict[str, Any]) -> Learned:
    """Each sample is [context, arm, reward]. The first ones are merged, and have `masses`."""
    steps, kept, masses = int(saved["log"]["steps"][0]), saved["log"]["kept"][0], saved["masses"]
    samples, weights = saved["samples"][:kept], np.concatenate([masses, np.ones(kept - len(masses))])
    rows = new_rows(samples[:, -2], samples[:, -1], weights, np.cumsum(weights))
    rows["merged"][: len(masses)] = True
    values = np.append(saved["extremes"], rows["reward"][len(masses) :]) if steps else np.zeros(0)
    refitter = Refitter(steps=steps, interval=float(steps))
    return Learned(History(samples[:, :-2].copy(), rows), steps, steps, saved["pulls"], values, refitter)


def _format_2(saved: dict[str, Any]) -> Learned:
    """In a catalogue, each context is [features, attributes, arm]."""
    progress, kind, refitter = saved["progress"][0], saved["likelihood"][0], saved["refitter"]
    contexts, old = saved["contexts"][: progress["kept"]], saved["rows"][: progress["kept"]]
    contexts, arms = (contexts[:, :-1], contexts[:, -1]) if "attributes" in saved else (contexts, old["arm"])
    rows = new_rows(arms, old["reward"], old["weight"], old["time"])
    rows["merged"], rows["arrival"] = old["merged"], old["arrival"]
    rows["discount"] = np.where(old["merged"], 1.0, np.minimum(old["weight"], 1.0))
    history = _with_category_effects(History(contexts.copy(), rows), refitter["level_totals"])
    values = [kind["failure"], kind["success"]][: kind["distinct"]]
    if kind["distinct"] == likelihood.MANY:
        values += [(kind["failure"] + kind["success"]) / 2, *old["reward"][old["merged"] == 0]]
    discounts = refitter["changes"]["discounts"]
    changes = change.Changes(refitter["changes"]["times"], discounts[:, np.arange(change.GROUPS) % discounts.shape[1]])
    kept = {name: refitter[name] for name in ("steps", "interval", "changes_found", "novel_since", "is_balanced")}
    pulls = saved["arm_stats"]["pulls"]
    return Learned(history, progress["steps"], progress["clock"], pulls, np.array(values), Refitter(changes, **kept))


def _with_category_effects(history: History, totals: dict[str, Array]) -> History:
    """Merged rows were net of their categories' effects, whose totals were kept by feature, code and arm.

    Each total becomes a row, in the context of one of its arm's merged rows, and takes over some of their weight.
    """
    features, generator = np.unique(totals["features"]), np.random.default_rng(0)
    parts = [history.take(history.rows["merged"] == 0)]
    for arm in np.unique(history.rows["arm"][history.rows["merged"] == 1]):
        merged = history.take((history.rows["merged"] == 1) & (history.rows["arm"] == arm))
        own = {name: column[(totals["arms"] == arm) & (totals["weights"] > 0)] for name, column in totals.items()}
        whole, count = merged.rows["weight"].sum(), len(own["codes"])
        added = merged.take(generator.choice(len(merged.rows), count, p=merged.rows["weight"] / whole))
        added.contexts[np.arange(count), own["features"]] = own["codes"]
        added.rows["weight"] = own["weights"] / (len(features) + 1)
        merged.rows["weight"] *= max(1 - added.rows["weight"].sum() / whole, 1 / (len(features) + 1))
        merged = merged.joined(added)
        for feature in features:
            is_own = own["features"] == feature
            effects = dict(zip(own["codes"][is_own], (own["sums"] / own["weights"])[is_own], strict=True))
            merged.rows["reward"] += [effects.get(code, 0.0) for code in merged.contexts[:, feature]]
        parts.append(merged)
    return parts[0].joined(*parts[1:])
