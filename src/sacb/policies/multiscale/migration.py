"""Reads what a Multiscale saved in format 1 or 2 had learned. Its rows are then fitted again."""

from typing import Any, NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.policies.multiscale import change, likelihood, partition
from sacb.policies.multiscale.history import History, new_rows
from sacb.policies.multiscale.levels.categories import Totals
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
    history = History(contexts.copy(), rows)
    values = [kind["failure"], kind["success"]][: kind["distinct"]]
    if kind["distinct"] == likelihood.MANY:
        values += [(kind["failure"] + kind["success"]) / 2, *old["reward"][old["merged"] == 0]]
    discounts = refitter["changes"]["discounts"]
    is_change, columns = (discounts < 1).any(axis=1), np.arange(partition.GROUPS) % discounts.shape[1]
    changes = change.Changes(refitter["changes"]["times"][is_change], discounts[is_change][:, columns])
    kept = {
        name: refitter[name] for name in ("steps", "interval", "changes_found", "novel_since", "is_balanced")
    }
    pulls = saved["arm_stats"]["pulls"]
    return Learned(
        history,
        progress["steps"],
        progress["clock"],
        pulls,
        np.array(values),
        Refitter(changes, totals=_totals(refitter["level_totals"], rows, len(pulls)), **kept),
    )


def _totals(old: dict[str, Array], rows: Array, arms: int) -> Totals:
    """They were sums of residuals, which are now taken about the mean of each arm's merged rows."""
    merged = rows[(rows["merged"] == 1) & (rows["arm"] >= 0)]
    sums, weights = (
        np.bincount(merged["arm"], merged["weight"] * part, arms) for part in (merged["reward"], 1)
    )
    expected = (sums / np.maximum(weights, 1e-100))[old["arms"]]
    rewards = expected + old["sums"] / np.maximum(old["weights"], 1e-100)
    return Totals.none().added(
        Totals(old["features"], old["codes"], old["arms"], old["weights"], rewards, expected)
    )
