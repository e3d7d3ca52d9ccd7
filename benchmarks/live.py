"""A live bandit's safety, regret and cost. Set TMPDIR to choose the disk that the stores are on."""

import argparse
import math
import multiprocessing
import os
import random
import secrets
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

import sacb
from sacb.live.storage import migration
from sacb.live.storage.sqlite import SQLiteStore

FORKED = multiprocessing.get_context("fork")
ARMS, FEATURES = ["a", "b", "c"], {"age": "number", "basket": "number", "channel": "category"}
CUSTOMER = {"age": 41.0, "basket": 62.5, "channel": "app"}
PHASES = ("deciding or rewarding", "refitting", "migrating", "backing up")
HORIZON, SEEDS, DELAY = 20_000, range(100, 105), 200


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


def create(path):
    return sacb.Bandit.create(path, ARMS, FEATURES, silence="ignore")


def serve(path, said=None, stop=math.inf):
    """Decides and rewards until `stop`, and writes each call that returned to the file `said`."""
    with sacb.Bandit.open(path) as bandit:
        while time.monotonic() < stop:
            id = bandit.decide(CUSTOMER | {"age": random.uniform(18, 80)}).id
            os.write(said, f"{os.getpid()}:{id}:0 ".encode())
            for event in (1, 2):
                bandit.reward(id, 1, event=event)
                os.write(said, f"{os.getpid()}:{id}:{event} ".encode())


def back_up(path, said):
    for _ in range(100):
        sacb.live.back_up(path, path.with_name(f"{secrets.token_hex(4)}.backup"))


def old_store(path, count):
    """A store of format 1, in which every decision has a reward of 2."""
    shutil.copy(Path(__file__).parent.parent / "tests" / "fixtures" / "store-1.db", path)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE setup SET json = json_set(json, '$.wait', null, '$.silence', 'ignore')")
        db.executescript("DELETE FROM decisions WHERE number > 1; DELETE FROM rewards; DELETE FROM past")
        copy = "INSERT INTO decisions SELECT ?1, ?1, time, arm, 1, outlook, x0, x1 FROM decisions LIMIT 1"
        db.executemany(copy, [(number,) for number in range(2, count + 1)])
        db.execute("INSERT INTO rewards SELECT number, number, time, 2, 2 FROM decisions")


def run_watched(job, path, said, phase):
    """Keeps in `phase` what the process is doing, so that the kills can be told apart."""

    def watch(owner, name, number):
        def watched(*arguments):
            before, phase.value = phase.value, number
            result = original(*arguments)
            phase.value = before
            return result

        original = getattr(owner, name)
        setattr(owner, name, watched)

    watch(sacb.Multiscale, "_refit", PHASES.index("refitting"))
    watch(migration, "migrate", PHASES.index("migrating"))
    watch(SQLiteStore, "back_up", PHASES.index("backing up"))
    random.seed()
    job(path, said)


def kills(folder):
    """On each of 50 stores, two processes write and one backs up. They are killed 20 times in all."""
    create(folder / "first.db").close()  # Children inherit the loaded kernels.
    counts, old_rows = Counter(), 600
    for store in range(50):
        (own := folder / str(store)).mkdir()
        old_store(path := own / "store.db", old_rows)
        said = os.open(own / "said", os.O_CREAT | os.O_WRONLY | os.O_APPEND)

        def start(job, path=path, said=said):
            phase = FORKED.RawValue("b", 0)
            (child := FORKED.Process(target=run_watched, args=(job, path, said, phase))).start()
            return job, child, phase

        running = [start(job) for job in (serve, serve, back_up)]
        for kill in range(20):
            time.sleep(random.uniform(0, 0.03 if kill < 4 else 0.15))
            job, child, phase = running.pop(random.randrange(len(running)))
            child.kill()
            child.join()
            counts.update([PHASES[phase.value]] + ["failed"] * (child.exitcode == 1))
            running += [start(job)] if kill < 17 else []
        os.close(said)
        calls = [word.split(":")[1:] for word in (own / "said").read_text().split()]
        with sacb.Bandit.open(path) as bandit:
            rewards, status = bandit.history().set_index("id")["reward"].fillna(0), bandit.status()
        counts["acknowledged"] += len(calls)
        counts["lost"] += sum(rewards.get(id, -1) < int(events) for id, events in calls)
        counts["lost"] += old_rows - (rewards[:old_rows] == 2).sum()
        counts["doubled"] += (rewards > 2).sum() + rewards.index.duplicated().sum()
        counts["mislearned"] += not status["learned"].startswith(f"{status['rewarded']:,} rewards")
        for backup in list(own.glob("*.backup"))[:3]:
            counts["bad backups"] += sacb.Bandit.open(backup).status()["decisions"] < old_rows
        shutil.rmtree(own)
    print("1,000 kills:", ", ".join(f"{name} {count:,}" for name, count in counts.items()))


def writers(folder):
    create(path := folder / "shared.db").close()
    said, stop = os.open(folder / "said", os.O_CREAT | os.O_WRONLY | os.O_APPEND), time.monotonic() + 10
    children = [FORKED.Process(target=serve, args=(path, said, stop)) for _ in range(4)]
    for step in ("start", "join"):
        for child in children:
            getattr(child, step)()
    calls = Counter(word.split(":")[0] for word in (folder / "said").read_text().split())
    least = min(calls[str(child.pid)] for child in children) / (calls.total() / 4)
    print(f"4 writers for 10 s: {calls.total():,} calls, and the fewest had {least:.0%} of an even share")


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
        settings = {"silence": "ignore"} | settings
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

    with create(folder / "cost.db") as bandit:
        grow(bandit, 200_000, generator)
        floor, one = np.median(
            [(seconds(insert), seconds(bandit.decide, CUSTOMER)) for _ in range(3000)], axis=0
        )
        row = statistics.median(seconds(bandit.decide, frame) for _ in range(5)) / len(frame)
        print(f"decide: {1e6 * one:.0f} µs with the policy, {one / floor:.2f} times a bare insert and commit")
        print(f"a batch of 10,000: {1e6 * row:.1f} µs a row, {one / row:.0f} times cheaper")
        (child := FORKED.Process(target=lambda: bandit.add_feature("new", "number"))).start()
        during = []
        while child.is_alive():
            during.append(seconds(bandit.decide, CUSTOMER))
        median, longest = 1e3 * statistics.median(during), 1e3 * max(during)
        print(f"during a rebuild of {sum(during):.1f} s: median {median:.2f} ms, longest {longest:.0f} ms")


BARE_INSERT = """
import sqlite3, sys, pandas
frame, db = pandas.read_csv(sys.argv[1]), sqlite3.connect(sys.argv[2])
db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE rows (a, b, c)")
with db:
    db.executemany("INSERT INTO rows VALUES (?, ?, ?)", frame.itertuples(index=False))
"""


def files(folder):
    """Each command on 200,000 rows, as a process of its own, by its CPU time."""

    def run(*arguments, out=os.devnull):
        before = os.times()
        with Path(out).open("w") as file:
            subprocess.run([sys.executable, *arguments], stdout=file, check=True, cwd=folder)
        return sum(os.times()[2:4]) - sum(before[2:4])

    generator, times = np.random.default_rng(0), defaultdict(list)
    customers(generator, 200_000).to_csv(folder / "people.csv", index=False)
    customers(generator, 1).to_csv(folder / "one.csv", index=False)
    for turn in range(3):
        create(store := folder / f"{turn}.db").close()
        times["bare"].append(run("-c", BARE_INSERT, "people.csv", f"bare-{turn}.db"))
        times["decide"].append(run("-m", "sacb", "decide", store, "people.csv", out=folder / "made.csv"))
        made = pd.read_csv(folder / "made.csv", usecols=["id"])
        made.assign(reward=1 * (generator.random(len(made)) < 0.3)).to_csv(
            folder / "rewards.csv", index=False
        )
        times["reward"].append(run("-m", "sacb", "reward", store, "rewards.csv"))
        times["export"].append(run("-m", "sacb", "export", store))
    times["the next decide, which learns them"].append(run("-m", "sacb", "decide", store, "one.csv"))
    bare = statistics.median(times.pop("bare"))
    print(f"pandas.read_csv and a bare insert: {bare:.2f} s")
    for name, own in times.items():
        print(f"{name}: {statistics.median(own) / bare:.1f} times")


def turnover(folder):
    """Among 5,000 arms in use, after few and after many have come and gone."""
    with sacb.Bandit.create(folder / "t.db", range(5000), {}, silence="ignore") as bandit:
        other = sacb.Bandit.open(folder / "t.db")
        for turn in range(1, 41):
            bandit.update_arms(names := range(5000 * turn, 5000 * turn + 5000), retire_others=True)
            if turn in (1, 40):
                other.explain({})
                pairs = [(seconds(bandit.retire_arm, name), seconds(other.decide, {})) for name in names[:9]]
                retiring, deciding = 1e3 * np.median(pairs, axis=0)
                print(f"{names.stop:,} arms: retire_arm {retiring:.0f} ms, another's decide {deciding:.0f}")


def growth(folder):
    generator = np.random.default_rng(0)
    paths = [folder / "1e5.db", folder / "1e6.db"]
    times = defaultdict(list)
    with create(paths[1]) as bandit:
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
            times["correct", path].append(seconds(bandit.correct, ids[step], 1 - step % 2))
            times["void", path].append(seconds(bandit.void, ids[step]))
            if step % 100 == 0:
                times["add_arm", path].append(seconds(bandit.add_arm, f"new {step}"))
                bandit.retire_arm(f"new {step}")
    for call in ("decide", "reward", "correct", "void", "add_arm", "open"):
        before, after = (1e3 * statistics.median(times[call, path]) for path in paths)
        print(
            f"{call}: {before:.2f} ms at 100,000 decisions, {after:.2f} ms at 1,000,000, {after / before:.2f}"
        )
    rebuild = seconds(large.add_feature, "new", "number")
    print(f"{paths[1].stat().st_size / 1e6:.0f} MB. A rebuild takes {rebuild:.1f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (kills, writers, regret, cost, files, turnover, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(parts), choices=list(parts))
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
