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
    columns = {generator.choice(["user_id", "customerID", "customer"]): who, "x": generator.random(ROWS)}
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


def split_changed(generator, number):
    spellings = ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%b %d, %Y", "%Y年%m月%d日", "%Y-%m-%d", None]
    rows, first, days = 4000, generator.choice([0.05, 0.1, 0.3]), generator.choice([10, 20, 60])
    day = np.sort(generator.integers(days, size=rows))
    # The split and the conversion both jump, or both rise steadily.
    progress = (day + 0.5) / days if number % 3 == 0 else day >= days / 2
    frame = pd.DataFrame({"x": generator.random(rows)})
    frame["arm"] = 1 * (generator.random(rows) < first + (0.5 - first) * progress)
    frame["reward"] = generator.random(rows) < 0.1 + 0.15 * progress
    if spelling := spellings[number % len(spellings)]:
        dates = pd.Series((pd.Timestamp("2025-01-20") + pd.to_timedelta(day, "D")).strftime(spelling))
        frame[generator.choice(["date", "Datum"])] = dates.mask(generator.random(rows) < 0.001)
        frame = frame.sample(frac=1, random_state=number) if number % 2 else frame
    return tied(frame, RANDOMISED, 0.175)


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


DESIGNS = {
    "uniform": partial(on_problem, partial(fixed, [1, 1, 1])),
    "unequal": partial(on_problem, partial(fixed, [6, 1, 2])),
    "by-feature": partial(on_problem, by_feature),
    "bandit": partial(on_problem, partial(by_bandit, 0.01)),
    "no-floor": partial(on_problem, partial(by_bandit, 0.0)),
    "drifting": drifting,
    "few-stores": few_stores,
    "returning-customers": returning_customers,
    "split-changed": split_changed,
    "hidden-driver": hidden_driver,
    "arm-typed-two-ways": arm_typed_two_ways,
    "grouped-with-weight": partial(grouped, is_named=True),
    "downsampled": downsampled,
    # These four are not what they claim to be, so a refusal is right.
    "visits-without-ids": visits_without_ids,
    "chance-of-treatment": chance_of_treatment,
    "recorded-afterwards": recorded_afterwards,
    "grouped": grouped,
}
