"""A year of one shop with all its mishaps, beside the bare policy with instant rewards and none.

Each earns something over random choice, and the figure is the ratio of the two.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

import sacb

HOUR, DAY = 3600, 86_400
START, DAYS, BATCHES, VISITORS = 1.8e9, 365, 8, 125
ARMS = ["coupon", "shipping", "none"]
FEATURES = {"age": "number", "basket": "number", "channel": "category"}
# The median hours from an offer to its purchase. The logarithm has a standard deviation of 1.
DELAYS = np.array([3, 30, 8])
WAIT = 7 * DAY
FLIP, NEW_CHANNEL, DEAD_FEED, BACKUP, RESTORE = 150, 220, range(270, 277), 320, 321
# On these days the clock is out by so much for three batches.
WRONG_CLOCKS = {60: 400 * DAY, 110: -30 * DAY}
RESTART_DAYS = 10


def visitors(generator, day):
    channels = ["app", "web", "kiosk"][: 2 + (day >= NEW_CHANNEL)]
    return pd.DataFrame(
        {
            "age": generator.uniform(18, 80, VISITORS),
            "basket": generator.lognormal(4, 0.6, VISITORS),
            "channel": generator.choice(channels, VISITORS),
        }
    )


def chances_of_buying(people, day):
    """The season moves both the demand and the ages that like a coupon. At the flip, two offers swap."""
    season = 2 * np.pi * day / DAYS
    coupon = 0.09 + 0.06 * np.sin(people["age"] / 12 + season)
    shipping = 0.05 + 0.09 * (people["basket"] > 60)
    none = 0.07 + 0.13 * (people["channel"] == "kiosk")
    offers = [coupon, shipping] if day < FLIP else [shipping, coupon]
    return np.column_stack([*offers, none]) * (1 + 0.25 * np.sin(2 * season))


def batches(seed):
    generator = np.random.default_rng(seed)
    for step in range(DAYS * BATCHES):
        people = visitors(generator, step // BATCHES)
        chances = chances_of_buying(people, step // BATCHES)
        buys = generator.random((VISITORS, 1)) < chances
        delays = HOUR * DELAYS * generator.lognormal(0, 1, (VISITORS, 1))
        yield step, people, chances, buys, delays


def gain(chances, arms):
    return (chances[np.arange(len(arms)), arms] - chances.mean(axis=1)).sum()


def bare_gains(seed):
    policy, gains = sacb.Multiscale(len(ARMS), len(FEATURES), seed=seed), []
    for _, people, chances, buys, _ in batches(seed):
        arms = policy.choose(people)
        policy.learn(people, arms, buys[np.arange(VISITORS), arms])
        gains.append(gain(chances, arms))
    return np.array(gains)


def live_gains(seed, folder):
    store, backup, now = folder / "shop.db", folder / "backup.db", START
    bandit = sacb.Bandit.create(store, ARMS, FEATURES, wait=WAIT, silence=0, seed=seed, clock=lambda: now)
    due, gains, lost = defaultdict(list), [], set()
    for step, people, chances, buys, delays in batches(seed):
        day, batch = divmod(step, BATCHES)
        now = START + step * DAY / BATCHES + WRONG_CLOCKS.get(day, 0) * (batch < 3)
        if batch == 0 and day % RESTART_DAYS == 0:
            bandit.close()
            bandit = sacb.Bandit.open(store, clock=lambda: now)  # noqa: B023  It is to follow the time.
        if (day, batch) == (BACKUP, 0):
            bandit.back_up(backup)
        if (day, batch) == (RESTORE, 0):
            sacb.restore(backup, store)
        purchases = [id for id in due.pop(step, []) if day < RESTORE or id not in lost]
        if day not in DEAD_FEED:
            bandit.reward(purchases, 1, skip_expired=True)
        offers = bandit.decide(people)
        arms = offers["arm"].map(ARMS.index).to_numpy()
        gains.append(gain(chances, arms))
        if BACKUP <= day < RESTORE:
            lost.update(offers["id"])
        for row in np.flatnonzero(buys[np.arange(VISITORS), arms]):
            due[step + 1 + int(delays[row, arms[row]] * BATCHES / DAY)].append(offers["id"][row])
    bandit.close()
    return np.array(gains)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    for seed in parser.parse_args().seeds:
        with tempfile.TemporaryDirectory() as folder:
            live, bare = live_gains(seed, Path(folder)), bare_gains(seed)
        months = np.divide(*([part.sum() for part in np.array_split(gains, 12)] for gains in (live, bare)))
        share = live.sum() / bare.sum()
        print(f"seed {seed}: {live.sum():,.0f} more purchases against {bare.sum():,.0f}, {share:.1%}")
        print("  by month:", *(f"{month:.0%}" for month in months), flush=True)
