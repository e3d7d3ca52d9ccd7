"""How often a live bandit reports a change of payoffs while the rates are constant.

Each run draws a wait, a batch size, two rates, each arm's delays, and the way in which rewards are reported.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import sacb

HOUR, DAY = 3600, 86_400
WAITS, BATCHES = (HOUR, DAY, 7 * DAY, 30 * DAY), (1, 10, 100, 1000, 10_000)
# Whether rewards have their times, the steps between uploads, and the calls that an upload takes.
FEEDS = {
    "at once": (False, 1, 1),
    "uploads": (False, 4, 1),
    "with times": (True, 4, 1),
    "in pieces": (True, 4, 5),
}


def run(store, seed):
    """The run's description, whether it reported a change, and the leader's estimate over its true rate."""
    generator, now = np.random.default_rng(seed), 1.8e9
    wait, batch, feed = WAITS[seed % 4], BATCHES[seed % 5], list(FEEDS)[seed // 20 % 4]
    (has_times, every, calls), steps = FEEDS[feed], {1: 600, 10: 200, 100: 60, 1000: 16, 10_000: 8}[batch]
    rates = generator.choice([0.03, 0.15, 0.5]) * np.array([1, 0.7])
    medians, pause = wait * 10 ** generator.uniform(-3, -1, 2), wait * 10 ** generator.uniform(-2.5, -1.2)
    ids, times = np.zeros(0, object), np.zeros(0)
    with sacb.Bandit.create(
        store, ["a", "b"], {}, wait=wait, silence=0, seed=seed, clock=lambda: now
    ) as bandit:
        for step in range(1, steps + 1):
            made = bandit.decide([{}] * batch)
            arms = (made["arm"] == "b").to_numpy(int)
            buys = generator.random(batch) < rates[arms]
            delays = np.minimum(medians[arms] * generator.lognormal(0, 1, batch), wait / 2)
            ids, times = np.append(ids, made["id"][buys]), np.append(times, now + delays[buys])
            now += pause * generator.uniform(0.5, 1.5)
            if step % every == 0:
                is_due = times <= now
                for rows in np.array_split(np.flatnonzero(is_due), calls):
                    bandit.reward(ids[rows], 1, time=times[rows] if has_times else None)
                    now += pause / 100
                ids, times = ids[~is_due], times[~is_due]
        has_changed = "last changed" in bandit.status()["learned"]
        estimate = bandit.explain({})["estimate"]["a"]
    described = f"wait {wait / HOUR:g} h, batches of {batch:,}, {feed}, rate {rates[0]:g}"
    return described, has_changed, estimate / rates[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=1000, help="The first seed.")
    parser.add_argument("--runs", type=int, default=80, help="Every 80 cover all waits, batches and feeds.")
    given, found = parser.parse_args(), []
    for seed in range(given.first, given.first + given.runs):
        with tempfile.TemporaryDirectory() as folder:
            described, *figures = run(Path(folder, "store"), seed)
        print(f"{seed}: {described}: {figures[1]:.2f} of the rate{', a change' * figures[0]}", flush=True)
        found.append(figures)
    alarms, ratios = np.transpose(found)
    print(
        f"{alarms.sum():.0f} of {len(alarms)} runs report a change. Median estimate: {np.median(ratios):.2f}"
    )
