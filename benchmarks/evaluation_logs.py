"""Simulated logs with a known truth, for the benchmarks of `sacb evaluate`.

Each design takes a generator and the log's number, and draws its own sizes, names and spellings.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import qmc

import sacb

# Name: mean rewards of the arms at (u, v), and the standard deviation of the noise, or None for yes/no.
PROBLEMS = {
    "tied": (lambda u, v: [0.3 + 0.4 * v] * 3, None),
    "one best": (lambda u, v: [0.3 + 0.3 * v, 0.35 + 0.3 * v], None),
    "crossing": (lambda u, v: [0.3 + 0.4 * u, 0.7 - 0.4 * u, 0.4 + 0.15 * np.sin(6 * v)], None),
    "rough": (lambda u, v: [5 + 3 * np.sin(12 * u), 1 + 7 * (v > 0.6), 5.5 + 0 * u], 4.0),
    "rare": (lambda u, v: [0.02 + 0.08 * u, 0.1 - 0.08 * u], None),
}
POPULATION = qmc.Sobol(2, seed=0).random(2**16)
ROWS = 2000
RANDOMISED, STATED = {"randomised": True}, {"probability": "p"}


class Case(NamedTuple):
    """A log, how to evaluate it, and the truth: each arm's value, and what the logged decisions earn."""

    frame: pd.DataFrame
    options: dict[str, Any]
    values: np.ndarray
    deployed: float
    problem: str = "tied"
    means: np.ndarray | None = None  # Each arm's mean in each row, where the features can help.
    carries_over: bool = False


def draw(chances, generator):
    return (generator.random((len(chances), 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)


def play(x, rewards, floors, batch, generator):
    """Multiscale's probabilities and arms in each row, if it learns after each batch."""
    count = rewards.shape[1]
    policy, parts = sacb.Multiscale(count, x.shape[1], floor=floors / count), []
    for rows in np.split(np.arange(len(x)), range(batch, len(x), batch)):
        arms = draw(chances := policy.probabilities(x[rows]), generator)
        policy.learn(x[rows], arms, rewards[rows, arms])
        parts.append((chances, arms))
    return map(np.concatenate, zip(*parts, strict=True))


def as_logged(features, arms, rewards, chances):
    rows = np.arange(len(arms))
    return pd.DataFrame(features | {"arm": arms, "reward": rewards[rows, arms], "p": chances[rows, arms]})


def as_stored(features, arms, rewards, chances):
    """With every arm's probability, as a store keeps them."""
    every = {f"probability:{arm}": column for arm, column in enumerate(chances.T)}
    return as_logged(features | every, arms, rewards, chances)


def fixed(shares, x, rewards, generator):
    shares = np.array(shares[: rewards.shape[1]])
    chances = np.broadcast_to(shares / shares.sum(), rewards.shape)
    return chances, draw(chances, generator)


def by_feature(x, rewards, generator):
    chances = np.exp(2.5 * np.outer(x[:, 0] - 0.3, np.linspace(-1, 1, rewards.shape[1])))
    chances /= chances.sum(axis=1, keepdims=True)
    return chances, draw(chances, generator)


def by_bandit(floors, x, rewards, generator):
    return play(x, rewards, floors, 20, generator)


def on_problem(assign, generator, number, problem=None):
    problem = problem or list(PROBLEMS)[number % len(PROBLEMS)]
    payoffs, noise = PROBLEMS[problem]
    x = generator.random((ROWS, 2))
    means, everywhere = (np.column_stack(payoffs(*points.T)) for points in (x, POPULATION))
    rewards = generator.normal(means, noise) if noise else 1.0 * (generator.random(means.shape) < means)
    chances, arms = assign(x, rewards, generator)
    frame = as_logged({"u": x[:, 0], "v": x[:, 1]}, arms, rewards, chances)
    # The shortfall from the best is averaged over the log's rows, where it is far steadier than the value.
    deployed = everywhere.max(axis=1).mean() - (means.max(axis=1) - (means * chances).sum(axis=1)).mean()
    return Case(frame, STATED, everywhere.mean(axis=0), deployed, problem, means)


def tied(frame, options, value, arms=2):
    return Case(pd.DataFrame(frame), options, np.full(arms, value), value)


def few_stores(generator, number):
    stores, name = generator.choice([8, 12, 20, 30, 60]), generator.choice(["store_id", "city", "branch"])
    store = generator.choice(stores, ROWS, p=generator.dirichlet(np.full(stores, 4.0)))
    reward = generator.normal(0, 0.5, stores)[store] + generator.normal(size=ROWS)
    columns = {name: store if number % 2 else [f"no. {one}x" for one in store], "x": generator.random(ROWS)}
    return tied(columns | {"arm": generator.permutation(stores)[store] % 2, "reward": reward}, RANDOMISED, 0)


def returning_customers(generator, number):
    customers = generator.choice([10, 25, 60, 400])
    who = generator.integers(customers, size=ROWS)
    # Without a telling name, ten customers cannot be told from ten regions.
    name = generator.choice(["user_id", "customerID", "Kunde", "c3"][: 2 if customers == 10 else 4])
    columns = {name: who if number % 2 else [f"k{one}" for one in who], "x": generator.random(ROWS)}
    reward = generator.normal(size=customers)[who] + generator.normal(0, 0.5, ROWS)
    return tied(columns | {"arm": generator.integers(2, size=ROWS), "reward": reward}, RANDOMISED, 0)


def visits_without_ids(generator, number):
    customers = generator.choice([100, 400, 1000, 3000])
    who = generator.integers(customers, size=generator.choice([1, 2, 4]) * customers)
    jitter = generator.choice([0.001, 0.005, 0.02])
    columns = {f"x{j}": generator.normal(generator.random(customers)[who], jitter) for j in range(3)}
    reward = generator.normal(generator.normal(size=customers)[who], 0.5)
    return tied(
        columns | {"arm": generator.integers(2, size=customers)[who], "reward": reward}, RANDOMISED, 0
    )


def split_changed(generator, number, is_stated=True):
    spellings = ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%b %d, %Y", "%Y年%m月%d日", "%Y-%m-%d", None]
    spellings, name = spellings[: -1 if is_stated else None], generator.choice(["date", "Datum"])
    rows, first, days = 4000, generator.choice([0.05, 0.1, 0.3]), generator.choice([10, 20, 60])
    day = np.sort(generator.integers(days, size=rows))
    # The split and the conversion both jump, or both rise steadily.
    progress = (day + 0.5) / days if number % 3 == 0 else day >= days / 2
    frame = pd.DataFrame({"x": generator.random(rows)})
    frame["arm"] = 1 * (generator.random(rows) < first + (0.5 - first) * progress)
    frame["reward"] = generator.random(rows) < 0.1 + 0.15 * progress
    if spelling := spellings[number % len(spellings)]:
        dates = pd.Series((pd.Timestamp("2025-01-20") + pd.to_timedelta(day, "D")).strftime(spelling))
        frame[name] = dates.mask(generator.random(rows) < 0.001)
        frame = frame.sample(frac=1, random_state=number) if number % 2 else frame
    return tied(frame, RANDOMISED | ({"strata": name} if is_stated else {}), 0.175)


def hidden_driver(generator, number):
    rows, low = generator.choice([2000, 10_000]), generator.choice([0.05, 0.01, 0.001])
    is_keen, age = generator.random(rows) < 0.5, generator.integers(18, 80, rows)
    second = np.where(is_keen == (age > 48), 1 - low, low)
    chances = np.column_stack([1 - second, second])
    rewards = 1.0 * (generator.random((rows, 2)) < 0.2 + 0.4 * is_keen[:, None])
    return tied(as_logged({"age": age}, draw(chances, generator), rewards, chances), STATED, 0.4)


def chance_of_treatment(generator, number):
    rows, (low, span) = generator.choice([4000, 20_000]), [(0.3, 0.4), (0.1, 0.3), (0.4, 0.2)][number % 3]
    score = generator.random(rows)
    columns = {"x": generator.random(rows), "p": low + span * score, "reward": generator.normal(4 * score)}
    return tied(columns | {"arm": 1 * (generator.random(rows) < columns["p"])}, STATED, 2)


def recorded_afterwards(generator, number):
    rows, rate = generator.choice([4000, 20_000]), generator.choice([0.01, 0.03, 0.2])
    age = generator.integers(18, 80, rows)
    chances = np.where(age[:, None] < 50, [0.4, 0.6], [0.6, 0.4])
    frame = as_logged({"age": age}, draw(chances, generator), generator.random((rows, 2)) < rate, chances)
    frame["redeemed"] = frame["arm"] * frame["reward"] * generator.integers(2, size=rows)
    return tied(frame, STATED, rate)


def opened_afterwards(generator, number):
    """The second arm's e-mail is opened more often, and whoever opens it buys more. Both are logged."""
    rows, rise = generator.choice([1000, 4000, 10_000]), generator.choice([0.03, 0.06, 0.1])
    arms = generator.integers(2, size=rows)
    opened = generator.random(rows) < 0.3 + rise * arms
    columns = {"x": generator.random(rows), "opened": opened, "arm": arms}
    frame = pd.DataFrame(columns | {"reward": generator.random(rows) < 0.05 + 0.25 * opened})
    values = 0.05 + 0.25 * np.array([0.3, 0.3 + rise])
    return Case(frame, RANDOMISED, values, values.mean(), "one best")


def households(generator, number):
    """Households were randomised, and have no id. Their members are in neighbouring rows, and act alike."""
    count, size = generator.choice([600, 3000]), generator.choice([1.3, 1.6, 1.9])
    home = np.repeat(np.arange(count), 1 + generator.poisson(size - 1, count))
    arms = generator.choice(3, count, p=[[1 / 3] * 3, [0.7, 0.15, 0.15]][number % 2])
    bought = generator.random(len(home)) < generator.beta(0.15, 0.35, count)[home]
    return tied({"x": generator.random(len(home)), "arm": arms[home], "reward": bought}, RANDOMISED, 0.3, 3)


def grouped(generator, number, is_named=False):
    rows, name = generator.choice([4000, 40_000]), generator.choice(["count", "n", "visits", "Anzahl"])
    segment = generator.choice(list("abcdefghijklmnopqrst"[: generator.choice([4, 10, 20])]), rows)
    frame = pd.DataFrame({"segment": segment, "arm": generator.integers(2, size=rows)})
    frame = frame.assign(reward=1 * (generator.random(rows) < 0.1)).value_counts().rename(name).reset_index()
    return tied(frame, RANDOMISED | ({"weight": name} if is_named else {}), 0.1)


def downsampled(generator, number):
    rows, one_in = 12_000, generator.choice([5, 10])
    frame = pd.DataFrame({"x": generator.random(rows).round(number % 3 + 1)})
    frame = frame.assign(
        arm=generator.integers(2, size=rows), reward=generator.random(rows) < 0.2 * frame["x"]
    )
    frame = frame[frame["reward"] | (generator.random(rows) < 1 / one_in)]
    return tied(frame.assign(w=np.where(frame["reward"], 1, one_in)), RANDOMISED | {"weight": "w"}, 0.1)


def arm_typed_two_ways(generator, number):
    names = ["coupon", generator.choice(["Coupon", "coupon.", "ｃｏｕｐｏｎ"]), "none"]
    columns = {"x": generator.random(1000), "arm": generator.choice(names, 1000, p=[0.4, 0.1, 0.5])}
    return tied(columns | {"reward": generator.random(1000)}, RANDOMISED, 0.5)


def drifting(generator, number):
    """The features are useless, and the best arm flips, fades, or stays while all rewards rise."""
    rows = 3000
    t, x = np.arange(rows)[:, None] / rows, generator.random((rows, 2))
    means = [
        np.where(t < generator.uniform(0.3, 0.7), [0.6, 0.3], [0.3, 0.6]),
        0.45 + (0.5 - t) * [0.4, -0.4],
        0.2 + 0.4 * t * [1, 1, 1],
    ][number % 3]
    rewards = 1.0 * (generator.random(means.shape) < means)
    chances, arms = play(x, rewards, 0.05, 50, generator)
    frame = as_stored({"u": x[:, 0], "v": x[:, 1]}, arms, rewards, chances)
    return Case(frame, STATED, means.mean(axis=0), (means * chances).sum(axis=1).mean())


def pooled_campaigns(generator, number, is_stated=True):
    """Each campaign had its own split and its own rate, and the second arm adds 0.02."""
    rows, name = 6000, generator.choice(["campaign_id", "Kampagne", "wave"])
    which = generator.integers(generator.choice([2, 4, 12, 60, 300]), size=rows)
    arms = 1 * (generator.random(rows) < np.where(which % 2, 0.5, 0.2))
    bought = generator.random(rows) < np.where(which % 2, 0.04, 0.2) + 0.02 * arms
    columns = {name: which + 100 if number % 2 else [f"c{one}" for one in which], "x": generator.random(rows)}
    options = RANDOMISED | ({"strata": name} if is_stated else {})
    frame = pd.DataFrame(columns | {"arm": arms, "reward": bought})
    return Case(frame, options, np.array([0.12, 0.14]), 0.127, "one best")


def targeted(generator, number):
    """The split went by a number that also drives the reward, and only that number is in the log."""
    score = generator.random(4000)
    second = [0.2 + 0.6 * score, np.where(score < 0.3, 0.1, 0.5)][number % 2]
    columns = {"score": score, "arm": 1 * (generator.random(4000) < second)}
    return tied(columns | {"reward": generator.normal(4 * score)}, RANDOMISED | {"strata": "score"}, 2)


def daily_totals(generator, number):
    """A line for each day and arm, whose reward is the clicks or their rate."""
    days, sizes = generator.choice([1, 7, 28]), np.array([(9000, 1000), (500, 500), (300, 2000)][number % 3])
    shown = generator.poisson(np.tile(sizes, days))
    clicks = generator.binomial(shown, np.tile([0.02, 0.03], days))
    dates = pd.date_range("2026-03-01", periods=days).repeat(2).strftime("%Y-%m-%d")
    reward, other = (clicks, (clicks / shown).round(4)) if number % 2 else (clicks / shown, clicks)
    columns = {"date": dates, "arm": [0, 1] * days, "shown": shown, "reward": reward}
    frame = pd.DataFrame(columns | {generator.choice(["clicks", "ctr", "user_id"]): other})
    values = np.array([0.02, 0.03])
    return Case(frame, RANDOMISED | {"weight": "shown"}, values, values @ sizes / sizes.sum(), "one best")


def more_visits(generator, number):
    """Users were randomised, and the second arm brings more visits, fewer orders in each, and more in all."""
    users, name = generator.choice([300, 2000]), generator.choice(["user_id", "Kunde"])
    arms = generator.integers(2, size=users)
    who = generator.permutation(np.repeat(np.arange(users), 1 + generator.poisson(1 + arms)))
    bought = generator.random(len(who)) < np.where(arms[who], 0.08, 0.1)
    frame = pd.DataFrame({name: who, "x": generator.random(len(who)), "arm": arms[who], "reward": bought})
    return Case(
        frame, RANDOMISED | ({"unit": name} if number % 2 else {}), np.array([0.2, 0.24]), 0.22, "one best"
    )


def spoiled_customers(generator, number):
    """Customers convert 3% until they have had a coupon, then 3.6% with one and 1.5% without."""
    shape, share = (4000, 8), generator.choice([0.2, 0.5])
    arms = 1 * (generator.random(shape) < share)
    had = np.cumsum(arms, axis=1) > arms
    means = np.where(had[..., None], [0.015, 0.036], 0.03)
    bought = generator.random(shape) < np.where(arms, means[..., 1], means[..., 0])
    columns = {"user_id": np.tile(np.arange(shape[0]), shape[1]), "arm": arms.T.ravel()}
    values = means.mean(axis=(0, 1))
    frame = pd.DataFrame(columns | {"reward": bought.T.ravel()})
    return Case(frame, RANDOMISED, values, values @ [1 - share, share], "one best", carries_over=True)


def many_arms(generator, number):
    """An outside log, whose probabilities are equal, or depend on a feature."""
    count, rows = generator.choice([201, 1000]), 20_000
    values, is_mobile = np.linspace(0.1, 0.3, count), generator.random(rows) < 0.5
    tilted = np.linspace(0.5, 1.5, count) / count if number % 2 else np.full(count, 1 / count)
    arms = np.where(is_mobile, generator.choice(count, rows, p=tilted), generator.integers(count, size=rows))
    columns = {"mobile": is_mobile, "arm": arms, "p": np.where(is_mobile, tilted[arms], 1 / count)}
    frame = pd.DataFrame(columns | {"reward": generator.random(rows) < values[arms]})
    return Case(frame, STATED, values, (values @ tilted + values.mean()) / 2, "one best")


def slates(generator, number, is_shared=False):
    """Pages as a store draws them. Each slot earns its own clicks, or they share one whatever they show."""
    pages, slots = 4000, 3
    count = generator.choice([10, 40])
    floor = generator.choice([0.05, 0.2])
    challenged = generator.choice([0.05, 0.3, 0.6])
    appeal, seen = np.linspace(0.3, 0.05, count), np.array([1, 0.6, 0.3])
    shares = np.append(np.zeros(slots), 0.9 ** np.arange(count - slots))
    shares *= challenged / shares.sum()
    points = (generator.random((pages, 1)) + np.arange(slots) / slots) % 1
    shown = np.where(points < challenged, np.cumsum(shares).searchsorted(points), np.arange(slots))
    is_random = generator.random((pages, 1)) < floor
    shown = np.where(is_random, generator.random((pages, count)).argsort(axis=1)[:, :slots], shown)
    chances = floor / count + (1 - floor) * (shares + (1 - challenged) * np.eye(slots, count))
    clicks, values = generator.random(shown.shape) < appeal[shown] * seen, appeal * seen.mean()
    deployed = (chances @ appeal) @ seen / slots
    if is_shared:
        winners = (appeal[shown] ** 3 / generator.exponential(size=shown.shape)).argmax(axis=1, keepdims=True)
        clicks = (np.arange(slots) == winners) & (generator.random((pages, 1)) < 0.4)
        values, deployed = np.full(count, 0.4 / slots), 0.4 / slots
    slot = np.tile(np.arange(slots), pages)
    columns = {"id": [f"p{row // slots}:{row % slots + 1}" for row in range(len(slot))], "slot": slot + 1}
    columns |= {"arm": shown.ravel(), "probability": chances[slot, shown.ravel()], "choices": count}
    if number % 2:  # Older stores do not say which pages were random.
        columns["is_random"] = is_random.repeat(slots)
    return Case(pd.DataFrame(columns | {"reward": clicks.ravel()}), {}, values, deployed)


DESIGNS = {
    "uniform": partial(on_problem, partial(fixed, [1, 1, 1])),
    "unequal": partial(on_problem, partial(fixed, [6, 1, 2])),
    "by-feature": partial(on_problem, by_feature),
    "bandit": partial(on_problem, partial(by_bandit, 0.01)),
    "no-floor": partial(on_problem, partial(by_bandit, 0.0)),
    "drifting": drifting,
    "few-stores": few_stores,
    "returning-customers": returning_customers,
    "households": households,
    "split-changed": split_changed,
    "hidden-driver": hidden_driver,
    "arm-typed-two-ways": arm_typed_two_ways,
    "grouped-with-weight": partial(grouped, is_named=True),
    "downsampled": downsampled,
    "pooled-campaigns": pooled_campaigns,
    "targeted": targeted,
    "daily-totals": daily_totals,
    "more-visits": more_visits,
    "spoiled-customers": spoiled_customers,
    "many-arms": many_arms,
    "slates": slates,
    "one-click-a-page": partial(slates, is_shared=True),
    # These are not what they claim to be, so a refusal is right.
    "campaigns-without-strata": partial(pooled_campaigns, is_stated=False),
    "split-without-strata": partial(split_changed, is_stated=False),
    "visits-without-ids": visits_without_ids,
    "chance-of-treatment": chance_of_treatment,
    "recorded-afterwards": recorded_afterwards,
    "opened-afterwards": opened_afterwards,
    "grouped": grouped,
}
