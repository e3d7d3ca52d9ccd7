"""How long the front page of a large store takes to make and to serve, and what that does to decisions."""

import argparse
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np
from serving import ARMS, FEATURES, chances, customer, start

import sacb

_BATCH = 50_000


def fill(store, decisions):
    generator = np.random.default_rng(0)
    with sacb.Bandit.create(store, ARMS, FEATURES, silence="ignore", seed=0) as bandit:
        for _ in range(decisions // _BATCH):
            contexts = {name: generator.random(_BATCH) for name in FEATURES}
            made = bandit.decide(contexts)
            means = np.choose(made["arm"].map(ARMS.index), chances(contexts))
            bandit.reward(made["id"], generator.random(_BATCH) < means)


def milliseconds(*calls):
    """Each call's median. They take turns, far enough apart that /health never waits out its pause."""
    times = np.zeros((50, len(calls)))
    for round, place in np.ndindex(times.shape):
        time.sleep(0.06)
        began = time.perf_counter()
        calls[place]().raise_for_status()
        times[round, place] = 1000 * (time.perf_counter() - began)
    return np.median(times, axis=0)


def measure(client):
    def decide():
        return client.post("/decide", json={"context": customer()})

    (alone,), began = milliseconds(decide), time.perf_counter()
    client.get("/", headers={"Accept": "text/html"})
    (meanwhile,) = milliseconds(decide)
    size = len(client.get("/").raise_for_status().content)
    print(f"Made in {time.perf_counter() - began:.0f} s, {size / 1000:.0f} kB")
    print(f"/decide: {alone:.1f} ms alone, {meanwhile:.1f} ms while the page is made")
    page, health = milliseconds(lambda: client.get("/"), lambda: client.get("/health"))
    print(f"/: {page:.1f} ms, /health: {health:.1f} ms, ratio {page / health:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=1_000_000)
    with tempfile.TemporaryDirectory() as folder:
        fill(store := Path(folder, "store.db"), parser.parse_args().decisions)
        process, url = start(store)
        with process, httpx.Client(base_url=url, timeout=700) as client:
            try:
                measure(client)
            finally:
                process.terminate()
