"""A live bandit's safety, regret and cost. Set TMPDIR to choose the disk that the stores are on."""

import argparse
import multiprocessing
import os
import random
import sqlite3
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

import sacb

FORKED = multiprocessing.get_context("fork")
ARMS, FEATURES = ["a", "b", "c"], {"age": "number", "basket": "number", "channel": "category"}
CUSTOMER = {"age": 41.0, "basket": 62.5, "channel": "app"}
HORIZON, SEEDS, DELAY = 20_000, range(100, 110), 200


def seconds(call, *arguments):
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def customers(generator, count):
    columns = (
        generator.uniform(18, 80, count),
        generator.lognormal(4, 1, count),
        generator.choice(ARMS, count),
    )
    return pd.DataFrame(dict(zip(FEATURES, columns, strict=True)))


def grow(bandit, count, generator):
    """Adds decisions, and rewards half of them."""
    for _ in range(count // 10_000):
        frame = customers(generator, 10_000)
        decisions = bandit.decide(frame)
        chances = 0.3 + 0.2 * np.sin(frame["age"] / 8 + decisions["arm"].map(ARMS.index))
        bandit.reward(decisions["id"][::2], (generator.random(10_000) < chances)[::2])


def serve(path, count, pipe=None):
    with sacb.Bandit.open(path) as bandit:
        for step in range(count):
            id = bandit.decide(CUSTOMER | {"age": random.uniform(18, 80)}).id
            if pipe:
                os.write(pipe, f"{id}:- ".encode())
            bandit.reward(id, step % 3)
            if pipe:
                os.write(pipe, f"{id}:{step % 3} ".encode())


def kills(folder):
    sacb.Bandit.create(path := folder / "kills.db", ARMS, FEATURES).close()
    serve(path, 30)  # Children inherit the loaded kernels.
    said = []
    for _ in range(200):
        reader, writer = os.pipe()
        (child := FORKED.Process(target=serve, args=(path, 10**6, writer))).start()
        os.close(writer)
        time.sleep(random.uniform(0, 0.2))
        child.kill()
        child.join()
        with os.fdopen(reader) as pipe:
            said += [word.split(":") for word in pipe.read().split()]
    with sacb.Bandit.open(path) as bandit:
        history, status = bandit.history(), bandit.status()
    rewards = dict(zip(history["id"], history["reward"], strict=True))
    lost = sum(id not in rewards or (value != "-" and rewards[id] != int(value)) for id, value in said)
    print(f"200 kills: {len(said):,} calls acknowledged, {lost} lost, {len(history) - len(rewards)} doubled")
    print(f"  {status['rewarded']:,} rewards stored, and the model has {status['learned'].split()[0]}")


def processes(folder):
    sacb.Bandit.create(path := folder / "shared.db", ARMS, FEATURES).close()
    children = [FORKED.Process(target=serve, args=(path, 5000)) for _ in range(4)]
    elapsed = seconds(lambda: [child.start() for child in children] + [child.join() for child in children])
    with sacb.Bandit.open(path) as bandit:
        failed = sum(child.exitcode != 0 for child in children)
        print(f"4 processes: {bandit.status()['rewarded']:,} rewarded in {elapsed:.0f} s, {failed} failed")


def live_regret(path, problem, seed, delay, reported, **settings):
    """The regret of a bandit and of the bare policy on the same draws. The clock ticks once a decision."""
    generator, step, due = np.random.default_rng(seed), 0, defaultdict(list)
    x = problem.draw_contexts(generator, HORIZON)
    rewards = problem.draw_rewards(generator, means := problem.means(x))
    features, arms = dict.fromkeys("xy", "number"), []
    with sacb.Bandit.create(
        path, range(problem.arms), features, seed=seed, clock=lambda: step, **settings
    ) as bandit:
        for step in range(HORIZON):
            decision = bandit.decide(dict(zip(features, x[step].tolist(), strict=True)))
            arms.append(int(decision.arm))
            if reported(reward := rewards[step, arms[-1]]):
                due[step + delay(generator)].append((decision.id, reward))
            if step in due:
                bandit.reward(*zip(*due.pop(step), strict=True))
    path.unlink()
    bare = sacb.Multiscale(problem.arms, 2, seed=seed).play(x, rewards)
    return [(means.max(axis=1) - means[np.arange(HORIZON), chosen]).sum() for chosen in (arms, bare)]


def regret(folder):
    def mean(problem, delay, reported=lambda _: True, **settings):
        runs = [
            live_regret(folder / "r.db", sacb.problem(problem), s, delay, reported, **settings) for s in SEEDS
        ]
        return np.mean(runs, axis=0)

    def at_random(generator):
        return generator.integers(DELAY + 1)

    live, bare = mean("pricing", at_random)
    print(f"pricing: {live:,.0f} with delays, {bare:,.0f} for the bare policy, ratio {live / bare:.2f}")
    successes, _ = mean("clicks", at_random, bool, wait=DELAY, silence=0)
    everything, _ = mean("clicks", lambda _: DELAY)
    print(f"clicks: {successes:.0f} from successes, {everything:.0f} from all, {successes / everything:.2f}")


def cost(folder):
    generator, frame = np.random.default_rng(0), customers(np.random.default_rng(1), 10_000)
    bare = sqlite3.connect(folder / "bare.db")
    bare.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE rows (a, b, c)")

    def insert():
        with bare:
            bare.execute("INSERT INTO rows VALUES (?, ?, ?)", list(CUSTOMER.values()))

    with sacb.Bandit.create(folder / "cost.db", ARMS, FEATURES) as bandit:
        grow(bandit, 200_000, generator)
        floor, one = np.median(
            [(seconds(insert), seconds(bandit.decide, CUSTOMER)) for _ in range(3000)], axis=0
        )
        row = statistics.median(seconds(bandit.decide, frame) for _ in range(5)) / len(frame)
        print(f"decide: {1e6 * one:.0f} µs with the policy, {one / floor:.2f} times a bare insert and commit")
        print(f"a batch of 10,000: {1e6 * row:.1f} µs a row, {one / row:.0f} times cheaper")
        (child := FORKED.Process(target=lambda: bandit.add_arm("new"))).start()
        during = []
        while child.is_alive():
            during.append(seconds(bandit.decide, CUSTOMER))
        median, longest = 1e3 * statistics.median(during), 1e3 * max(during)
        print(f"during a rebuild of {sum(during):.1f} s: median {median:.2f} ms, longest {longest:.0f} ms")


def growth(folder):
    generator, paths, times = (
        np.random.default_rng(0),
        [folder / "1e5.db", folder / "1e6.db"],
        defaultdict(list),
    )
    with sacb.Bandit.create(paths[1], ARMS, FEATURES) as bandit:
        grow(bandit, 100_000, generator)
        bandit.back_up(paths[0])
        grow(bandit, 900_000, generator)
    for _ in range(7):
        for path in paths:
            times["open", path].append(seconds(lambda path=path: sacb.Bandit.open(path).close()))
    small, large = map(sacb.Bandit.open, paths)
    pending = [list(b.history().query("status == 'pending'")["id"].sample(1000)) for b in (small, large)]
    for step in range(1000):
        for bandit, path, ids in zip((small, large), paths, pending, strict=True):
            times["decide", path].append(seconds(bandit.decide, CUSTOMER))
            times["reward", path].append(seconds(bandit.reward, ids[step], step % 2))
    for call in ("decide", "reward", "open"):
        before, after = (1e3 * statistics.median(times[call, path]) for path in paths)
        print(
            f"{call}: {before:.2f} ms at 100,000 decisions, {after:.2f} ms at 1,000,000, {after / before:.2f}"
        )
    print(f"{paths[1].stat().st_size / 1e6:.0f} MB. A rebuild takes {seconds(large.add_arm, 'new'):.1f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (kills, processes, regret, cost, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(parts), choices=list(parts))
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
