"""What a launch relies on: the holdout's interval, limits, a shop's real inputs, `plan`, and their cost.

    python benchmarks/launch.py [holdout] [limits] [kills] [inputs] [embeddings] [plan] [speed] [--runs N]

With `--postgres ADDRESS`, `kills` and `speed` use new bandits in that database.
"""

import argparse
import multiprocessing
import secrets
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import sacb
from sacb.live import guardrails, holdout
from sacb.live.names import HOLDOUT_COLUMNS

DAY = 86_400
FOLDER = tempfile.TemporaryDirectory()


class Clock:
    now = 20_000.0 * DAY

    def __call__(self):
        return self.now


def place(postgres=None):
    name = f"b{secrets.token_hex(6)}"
    return f"{postgres}?bandit={name}" if postgres else str(Path(FOLDER.name, name))


def create(arms, features, seed, **settings):
    clock = Clock()
    return sacb.Bandit.create(
        place(), arms, features, silence="ignore", seed=seed, clock=clock, **settings
    ), clock


def over_holdout(log):
    """What `evaluate` gives as `holdout`, without its other figures."""
    return holdout.lift(*(log[name].to_numpy() for name in ("holdout_share", "holdout_hash", "reward")))


def shop_with_carry_over(seed, rates, shares, customers=1500):
    """Each day half of the customers visit. Returns the log, and the lift that its units had in truth.

    `rates` are those before a first coupon, and after it with and without one.
    """
    generator, had_coupon = np.random.default_rng(seed), np.zeros(customers, bool)
    bandit, clock = create(["coupon", "none"], {}, seed, holdout=shares[0])
    lifts = []
    with bandit:
        for share in shares:
            if share != bandit.settings["holdout"]:
                bandit.configure(holdout=share)
            units = np.flatnonzero(generator.random(customers) < 0.5)
            made = bandit.decide([{}] * len(units), unit=units)
            is_coupon = made["arm"].to_numpy() == "coupon"
            chances = np.where(had_coupon[units], np.where(is_coupon, *rates[1:]), rates[0])
            bandit.reward(made["id"], generator.random(len(units)) < chances)
            had_coupon[units[is_coupon]] = True
            lifts.append(chances - rates[0])
            clock.now += DAY
        log = bandit.log().assign(lift=np.concatenate(lifts))
    served = log[log["holdout_hash"] >= max(shares)]
    return log, served["lift"].sum() / served["unit"].nunique()


def holdouts(runs, _):
    for name, shares in {"a fifth": [0.2] * 8, "a half, then a fifth": [0.5] * 4 + [0.2] * 4}.items():
        covered = []
        for seed in range(runs or 200):
            log, truth = shop_with_carry_over(seed, (0.03, 0.036, 0.015), shares)
            low, high = over_holdout(log).interval
            covered.append(low <= truth <= high)
        print(f"Holdout of {name}: the interval covers in {np.mean(covered):.1%} of {len(covered)} runs")
    claims = []
    for seed in range(runs or 200):
        log, _ = shop_with_carry_over(seed, (0.03, 0.03, 0.03), [0.2] * 14, customers=800)
        looks = [over_holdout(log[log["time"] <= day]) for day in log["time"].unique()]
        claims.append(
            [any(getattr(one, key)[0] > 0 for one in looks) for key in ("anytime_interval", "interval")]
        )
    anytime, naive = np.mean(claims, axis=0)
    print(f"No lift, 14 daily looks: claimed in {anytime:.1%} of runs (by one-look intervals, {naive:.1%})")


def limited_shop(seed, settings, batch, days=10, daily=2000):
    """The share of the best gain within the limit in the last three days, and the most coupons in a day.

    A coupon raises the chance of a sale from 10% by 0.4 x, and the best fifth gain 0.072 for each decision.
    """
    generator = np.random.default_rng(seed)
    bandit, clock = create(["coupon", "none"], {"x": "number", "z": "number"}, seed, **settings)
    cost = settings.get("costs", {}).get("coupon", 0.0)
    gains = np.zeros(days)
    counts = np.zeros(days)
    start = clock.now
    # Traffic is four times as heavy in the second half of each day.
    hours = np.interp(np.arange(0, daily, batch) / daily, [0, 0.2, 1], [0, 0.5, 1])
    with bandit:
        for day in range(days):
            for hour in hours:
                clock.now = start + (day + hour) * DAY
                x, z = generator.random((2, batch))
                made = bandit.decide({"x": np.sort(x), "z": z})
                gain = 0.4 * np.sort(x) * (is_coupon := made["arm"].to_numpy() == "coupon")
                bandit.reward(made["id"], generator.random(batch) < 0.1 + gain)
                gains[day] += gain.sum() - cost * is_coupon.sum()
                counts[day] += is_coupon.sum()
    return gains[-3:].mean() / daily / (0.072 - 0.2 * cost), counts.max() / daily, counts.mean() / daily


def limits(runs, _):
    budget = {"costs": {"coupon": 0.05}, "budget": 20, "period": DAY}
    stock = {"stock": {"coupon": 4000}, "stock_until": Clock.now + 10 * DAY}
    for name, settings in {"cap": {"caps": {"coupon": 0.2}}, "budget": budget, "stock": stock}.items():
        for batch in (20, 2000):
            earned, most, mean = np.array(
                [limited_shop(seed, settings, batch) for seed in range(runs or 4)]
            ).T
            print(
                f"{name}, batches of {batch}: {earned.mean():.1%} of the best gain "
                f"(worst {earned.min():.1%}). Coupons: {mean.max():.1%} at most in all, "
                f"and {most.max():.1%} on one day"
            )


def replica(where, seed, answers):
    generator = np.random.default_rng(seed)
    with sacb.Bandit.open(where) as bandit, Path(answers).open("ab", buffering=0) as file:
        for _ in range(2000):
            units = generator.integers(20_000, size=generator.choice([1, 10, 100]))
            made = bandit.decide([{}] * len(units), unit=units)
            file.write("".join(f"{unit},{id}\n" for unit, id in zip(units, made["id"], strict=True)).encode())
            bandit.reward(made["id"], 1 + 9 * (made["arm"] != "none"), event="order")


def kills(runs, postgres):
    """The periods are two seconds long, so that the budget runs out many times."""
    settings = {"costs": {"coupon": 1}, "budget": 50, "period": 2, "stock": {"gift": 300}, "sticky": DAY}
    where, answers, generator = place(postgres), place(), np.random.default_rng(0)
    with sacb.Bandit.create(where, ["coupon", "gift", "none"], {}, silence="ignore", **settings) as bandit:
        bandit.reward(bandit.decide([{}] * 300)["id"], generator.random(300))  # So that no replica compiles.

        def started():
            arguments = where, generator.integers(2**32), answers
            (process := multiprocessing.get_context("fork").Process(target=replica, args=arguments)).start()
            return process

        replicas = [started() for _ in range(3)]
        for turn in range((count := runs or 40) + 3):
            time.sleep(generator.uniform(0, 0.8))
            (victim := replicas.pop(generator.integers(len(replicas)))).kill()
            victim.join()
            replicas += [started()] if turn < count else []
        history = bandit.history()
    seen = pd.read_csv(answers, names=["unit", "id"])
    spent = history.groupby(history["time"].dt.floor("2s"))["cost"].sum()
    print(
        f"{count} kills, {len(seen):,} answers, {len(history):,} decisions. The most spent in "
        f"{len(spent)} periods is {spent.max():g} of 50, {(history['arm'] == 'gift').sum()} gifts of 300, "
        f"{(seen.groupby('unit')['id'].nunique() > 1).sum()} units with two offers, "
        f"and {(~seen['id'].isin(history['id'])).sum()} answers lost"
    )


def visitors(generator, count, noise):
    """Contexts, candidates, and each arm's chance of a sale."""
    sale, hours = generator.random(count) < 0.3, generator.uniform(0, 24, count)
    affinity, seconds = generator.random((count, 3)), generator.integers(28, size=count) * DAY + hours * 3600
    contexts = pd.DataFrame({"seen_at": pd.to_datetime(Clock.now + seconds.round(), unit="s")})
    tags, words = (
        generator.zipf(1.3, (count, size * noise)) % limit for size, limit in ((3, 200), (5, 2000))
    )
    contexts["tags"] = [
        ["sale"] * own + [f"t{tag}" for tag in more] for own, more in zip(sale.tolist(), tags, strict=True)
    ]
    contexts["query"] = [" ".join(f"w{word}" for word in own) for own in words]
    means = 0.1 + 0.2 * affinity + 0.2 * np.column_stack([sale, hours >= 18, np.full(count, 0.4)])
    return (
        contexts,
        [{arm: {"affinity": one} for arm, one in zip("abc", own, strict=True)} for own in affinity.tolist()],
        means,
    )


def rich_shop(seed, noise, total=15_000, batch=100):
    """The regret, and the share of the possible gain over random choice: in all, and in the last fifth."""
    kinds = {"tags": "tags", "query": "text", "seen_at": "time"}
    bandit, _ = create(list("abc"), kinds, seed, arm_features={"affinity": "number"})
    generator = np.random.default_rng(seed)
    (contexts, candidates, means), chosen = visitors(generator, total, noise), []
    sales = np.random.default_rng([seed, 1]).random(means.shape) < means
    with bandit:
        for rows in np.arange(total).reshape(-1, batch):
            made = bandit.decide(contexts.iloc[rows], [candidates[row] for row in rows])
            chosen += (arms := ["abc".index(arm) for arm in made["arm"]])
            bandit.reward(made["id"], sales[rows, arms])
    regret = means.max(axis=1) - means[np.arange(total), chosen]
    possible = means.max(axis=1) - means.mean(axis=1)
    return regret.sum(), *(1 - regret[late:].sum() / possible[late:].sum() for late in (0, -total // 5))


def inputs(runs, _):
    found = [np.array([rich_shop(seed, noise) for seed in range(runs or 10)]).T for noise in (0, 1)]
    for name, (regret, whole, late) in zip(("Without noise", "With noise"), found, strict=True):
        print(
            f"{name}: regret {regret.mean():.0f}. {whole.mean():.1%} of the possible gain in all "
            f"(worst {whole.min():.1%}), and {late.mean():.1%} in the last fifth (worst {late.min():.1%})"
        )
    print(f"Noise costs {found[1][0].mean() / found[0][0].mean() - 1:+.1%} regret")


def embeddings(runs, _, total=30_000, batch=200, items=200, dim=64):
    """A click's log odds rise with the product of the customer's embedding and the item's."""
    earned = []
    for seed in range(runs or 3):
        generator, names = np.random.default_rng(seed), [f"e{axis}" for axis in range(dim)]
        described = pd.DataFrame(generator.normal(size=(items, dim)), columns=names)
        bandit, _ = create(list(range(items)), dict.fromkeys(names, "number"), seed, attributes=described)
        users = pd.DataFrame(generator.normal(size=(total, dim)), columns=names)
        means, chosen = 1 / (1 + np.exp(3.1 - 0.7 * users.to_numpy() @ described.to_numpy().T / dim**0.5)), []
        with bandit:
            for rows in np.arange(total).reshape(-1, batch):
                made = bandit.decide(users.iloc[rows])
                chosen += (arms := list(map(int, made["arm"])))
                bandit.reward(made["id"], generator.random(batch) < means[rows, arms])
        earned.append([means[np.arange(total), chosen].mean(), means.mean(), means.max(axis=1).mean()])
    bandit, random, best = np.mean(earned, axis=0)
    print(
        f"Embeddings: {bandit:.3f} (worst {np.min(earned, axis=0)[0]:.3f}), "
        f"random choice {random:.3f}, the best {best:.3f}"
    )


def days_to_proof(seed, rate, traffic, lift, arms, **settings):
    generator, days = np.random.default_rng(seed), 0
    bandit, _ = create(["none", *range(1, arms)], {}, seed, **settings)
    with bandit:
        parts, cursor = [], 0
        while days < 200:
            for first in range(days * traffic, (days + 1) * traffic, traffic // 2):
                made = bandit.decide([{}] * (traffic // 2), unit=range(first, first + traffic // 2))
                bandit.reward(
                    made["id"], generator.random(len(made)) < rate * (1 + lift * (made["arm"] == "1"))
                )
            parts.append(bandit.log(since=cursor))
            log, cursor, days = pd.concat(parts), parts[-1].attrs["cursor"], days + 1
            # A metric's lift is over the holdout, or else over the control, just as a plan's is.
            rows = log.filter(regex=f"^(id|arm|probability|{'|'.join(HOLDOUT_COLUMNS)})").assign(
                **{"metric:sale": log["reward"]}
            )
            if guardrails.lifts(rows, "none").lifts["sale"].anytime_interval[0] > 0:
                break
    return days


def plans(runs, _):
    for case in (
        {"rate": 0.05, "traffic": 2000, "lift": 0.4, "arms": 2, "holdout": 0.1},
        {"rate": 0.2, "traffic": 600, "lift": 0.25, "arms": 4, "holdout": 0.3},
        {"rate": 0.1, "traffic": 1000, "lift": 0.3, "arms": 2, "floor": 0.1},
        {"rate": 0.3, "traffic": 1000, "lift": 0.25, "arms": 3},
    ):
        days, planned = [days_to_proof(seed, **case) for seed in range(runs or 60)], sacb.plan(**case)
        median, likely = np.quantile(days, [0.5, 0.8])
        print(
            f"{case}: planned {planned.days} and {planned.likely_days} days, "
            f"simulated {median:g} and {likely:.0f}"
        )


def speed(runs, postgres):
    """Both bandits have three features and have learned from 3,000 rewards. Their calls alternate."""
    generator, count = np.random.default_rng(0), runs or 2000
    contexts, candidates, means = visitors(generator, 3000 + count, 1)
    contexts["seen_at"] = contexts["seen_at"].astype(str)
    plain = pd.DataFrame({"sale": contexts["tags"].str[0], "x": means[:, 1], "y": means[:, 2]})
    settings = {
        "holdout": 0.1,
        "control": "c",
        "sticky": DAY,
        "caps": {"a": 0.3},
        "arm_features": {"affinity": "number"},
    }
    settings |= {"costs": {"b": 0.01}, "budget": 1e4, "period": DAY, "stock": {"b": 10**6}}
    cases = [
        ({"sale": "category", "x": "number", "y": "number"}, {}, plain, [None] * len(plain)),
        ({"tags": "tags", "query": "text", "seen_at": "time"}, settings, contexts, candidates),
    ]
    calls = []
    for kinds, own, rows, eligible in cases:
        bandit = sacb.Bandit.create(place(postgres), list("abc"), kinds, silence="ignore", **own)
        made = bandit.decide(rows[:3000], (own and eligible[:3000]) or None, unit=range(3000))
        bandit.reward(
            made["id"], generator.random(3000) < means[np.arange(3000), made["arm"].map("abc".index)]
        )
        calls.append((bandit, rows.to_dict("records"), eligible))
    for size, name in ((1, "One decision"), (500, "A batch of 500")):
        seconds = np.zeros((max(count // size, 20), 2, 2))
        for turn, which in np.ndindex(seconds.shape[:2]):
            bandit, rows, eligible = calls[which]
            some = 3000 + turn if size == 1 else slice(100 * turn, 100 * turn + size)
            units = f"u{turn}" if size == 1 else [f"{turn}-{row}" for row in range(size)]
            start = np.array([time.perf_counter(), time.thread_time()])
            bandit.decide(rows[some], eligible[some] if which else None, unit=units)
            seconds[turn, which] = [time.perf_counter(), time.thread_time()] - start
        for kind, (bare, whole) in zip(("elapsed", "CPU"), 1e3 * np.median(seconds, axis=0).T, strict=True):
            print(
                f"{name}, {kind}: {bare:.2f} ms plain, {whole:.2f} ms with all on, {whole / bare:.2f} times"
            )


if __name__ == "__main__":
    parts = {"holdout": holdouts, "limits": limits, "kills": kills, "inputs": inputs}
    parts |= {"embeddings": embeddings, "plan": plans, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--runs", type=int)
    parser.add_argument("--postgres")
    options = parser.parse_args()
    for part in options.parts or parts:
        parts[part](options.runs, options.postgres)
