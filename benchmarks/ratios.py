"""Ratios of mean regrets, when not every policy has run on the same seeds."""

from statistics import fmean
from typing import NamedTuple


class Mean(NamedTuple):
    regret: float
    seeds: frozenset


class Row(NamedTuple):
    """One problem's results.

    Attributes:
        means: By policy. Multiscale's is over the seeds of the best peer.
        ratios: By policy, its regret over the best peer's. Empty until Multiscale has run on all the peers'
            seeds, since leaving a peer out would flatter it.
    """

    means: dict
    ratios: dict


def parse_seeds(text):
    """The seeds in a text such as "100-104 107"."""
    seeds = set()
    for span in text.split():
        first, _, last = span.partition("-")
        if int(last or first) < int(first):
            raise ValueError(f"{span} holds no seed")
        seeds.update(range(int(first), int(last or first) + 1))
    return frozenset(seeds)


def spell_seeds(seeds):
    """The inverse of `parse_seeds`."""
    firsts = sorted(seed for seed in seeds if seed - 1 not in seeds)
    lasts = sorted(seed for seed in seeds if seed + 1 not in seeds)
    return " ".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True))


def updated(record, runs):
    """Stored runs replace a recorded mean only if they include all its seeds."""
    record = dict(record)
    for (problem, policy), regrets in runs.items():
        known = record.get((problem, policy))
        if policy != "Multiscale" and (known is None or known.seeds <= regrets.keys()):
            record[problem, policy] = Mean(fmean(regrets.values()), frozenset(regrets))
    return record


def row_of(means, ours, peers):
    """Compare Multiscale's regrets by seed, `ours`, with each other policy's mean on that policy's seeds."""

    def our_mean(seeds):
        return Mean(fmean(ours[seed] for seed in seeds), frozenset(seeds))

    against = {
        policy: our_mean(mean.seeds).regret / mean.regret
        for policy, mean in means.items()
        if mean.seeds <= ours.keys()
    }
    peers = [policy for policy in means if policy in peers]
    if not peers or not set(peers) <= against.keys():
        return Row(means | ({"Multiscale": our_mean(ours)} if ours else {}), {})
    best = max(peers, key=against.get)
    # Two policies with different seeds are compared through Multiscale, which has the seeds of both.
    ratios = {"Multiscale": against[best]} | {policy: against[best] / against[policy] for policy in against}
    return Row(means | {"Multiscale": our_mean(means[best].seeds)}, ratios)
