"""A year of one shop with all its mishaps, beside the bare policy with instant rewards and none.

Each keeps more purchases than random choice would, and the figure is the ratio of the two gains. Purchases
and returns are uploaded each night with their times, in pieces. The bare policy is told at once what is kept.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import sacb

HOUR, DAY = 3600, 86_400
START, DAYS, BATCHES, VISITORS = 1.8e9, 365, 8, 125
ARMS = ["coupon", "shipping", "none"]
FEATURES = {"age": "number", "basket": "number", "channel": "category"}
# The median hours from an offer to its purchase. The logarithm has a standard deviation of 1.
DELAYS = np.array([3, 30, 8])
WAIT = 7 * DAY
# The share of each offer's purchases that is returned, between one and two weeks later.
RETURNS = np.array([0.3, 0.1, 0.05])
WEEKEND_BOOST, UPLOAD_ROWS = 1.5, 50
FLIP, NEW_CHANNEL, DEAD_FEED, BACKUP, RESTORE = 150, 220, range(270, 277), 320, 321
# On these days the clock is out by so much for three batches.
WRONG_CLOCKS = {60: 400 * DAY, 110: -30 * DAY}
RESTART_DAYS = 10


def visitors(generator, day):
    channels = ["app", "web", "kiosk"][: 2 + (day >= NEW_CHANNEL)]
    return {
        "age": generator.uniform(18, 80, VISITORS),
        "basket": generator.lognormal(4, 0.6, VISITORS),
        "channel": generator.choice(channels, VISITORS),
    }


def prices(seed, day):
    """They change every day, about 1."""
    return np.random.default_rng([seed, day]).uniform(0.7, 1.3, len(ARMS))


def chances_of_buying(people, day, prices):
    """The season moves both the demand and the ages that like a coupon. At the flip, two offers swap."""
    season, (age, basket, channel) = 2 * np.pi * day / DAYS, people.values()
    coupon = 0.09 + 0.06 * np.sin(age / 12 + season)
    shipping = 0.05 + 0.09 * (basket > 60)
    none = 0.07 + 0.13 * (channel == "kiosk")
    offers = [coupon, shipping] if day < FLIP else [shipping, coupon]
    demand = (1 + 0.25 * np.sin(2 * season)) * (WEEKEND_BOOST if day % 7 >= 5 else 1)
    return np.column_stack([*offers, none]) * demand / prices


def batches(seed):
    """Each step's visitors, their chances of keeping a purchase, and what they would do under each offer."""
    generator = np.random.default_rng(seed)
    for step in range(DAYS * BATCHES):
        people = visitors(generator, day := step // BATCHES)
        chances = chances_of_buying(people, day, prices(seed, day))
        buys = generator.random((VISITORS, 1)) < chances
        returns = buys & (generator.random((VISITORS, 1)) < RETURNS)
        delays = HOUR * DELAYS * generator.lognormal(0, 1, (VISITORS, 1))
        lags = delays + DAY * generator.uniform(7, 14, (VISITORS, 1))
        yield step, people, chances * (1 - RETURNS), (buys, returns, delays, lags)


def gain(chances, arms):
    return (chances[np.arange(len(arms)), arms] - chances.mean(axis=1)).sum()


def bare_gains(seed):
    policy = sacb.Multiscale(len(ARMS), len(FEATURES), attributes={"price": prices(seed, 0)}, seed=seed)
    gains = []
    for step, people, chances, (buys, returns, _, _) in batches(seed):
        policy.set_attributes(range(len(ARMS)), {"price": prices(seed, step // BATCHES)})
        arms = policy.choose(people)
        policy.learn(people, arms, (buys & ~returns)[np.arange(VISITORS), arms])
        gains.append(gain(chances, arms))
    return np.array(gains)


def upload(bandit, events):
    """Purchases that came too late are skipped, and so are the returns of those and of any that were lost."""
    for start in range(0, len(events), UPLOAD_ROWS):
        times, ids, amounts = zip(*events[start : start + UPLOAD_ROWS], strict=True)
        bandit.reward(ids, amounts, event=amounts, time=times, skip_expired=True)


def live_gains(seed, folder):
    store, backup, now = folder / "shop.db", folder / "backup.db", START
    settings = {"wait": WAIT, "silence": 0, "attributes": {"price": prices(seed, 0)}, "seed": seed}
    bandit = sacb.Bandit.create(store, ARMS, FEATURES, clock=lambda: now, **settings)
    due, gains, lost = [], [], set()
    for step, people, chances, outcomes in batches(seed):
        day, batch = divmod(step, BATCHES)
        time = START + step * DAY / BATCHES
        now = time + WRONG_CLOCKS.get(day, 0) * (1 <= batch <= 3)
        if batch == 0:
            if day % RESTART_DAYS == 0:
                bandit.close()
                bandit = sacb.Bandit.open(store, clock=lambda: now)  # noqa: B023  It is to follow the time.
            if day == BACKUP:
                bandit.back_up(backup)
            if day == RESTORE:
                sacb.restore(backup, store)
            if day not in DEAD_FEED:
                upload(bandit, [event for event in due if event[0] <= time and event[1] not in lost])
            due = [event for event in due if event[0] > time]
            bandit.update_arms(ARMS, {"price": prices(seed, day)})
        offers = bandit.decide(people)
        arms, ids = offers["arm"].map(ARMS.index).to_numpy(), offers["id"].to_numpy()
        gains.append(gain(chances, arms))
        if BACKUP <= day < RESTORE:
            lost.update(ids)
        buys, returns, delays, lags = (part[np.arange(VISITORS), arms] for part in outcomes)
        due += [(time + delays[row], ids[row], 1) for row in np.flatnonzero(buys)]
        due += [(time + lags[row], ids[row], -1) for row in np.flatnonzero(returns)]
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
        print(f"seed {seed}: {live.sum():,.0f} more purchases kept against {bare.sum():,.0f}, {share:.1%}")
        print("  by month:", *(f"{month:.0%}" for month in months), flush=True)
