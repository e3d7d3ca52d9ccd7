"""The server's speed and memory. All traffic is on loopback, and needs PostgreSQL's programs."""

import argparse
import asyncio
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import uvloop

import sacb

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from postgres import Postgres, free_port, wait_for_port
from servers import start

ARMS, FEATURES, CLIENTS = ["a", "b", "c"], {"x": "number", "y": "number"}, 8


class Client:
    """One connection, with so little work that the server's is what is measured."""

    def __init__(self, port, token=""):
        self.port, self.streams = port, None
        self.headers = f"Host: localhost\r\nContent-Type: application/json\r\nAuthorization: Bearer {token}"

    def hang_up(self):
        if self.streams:
            self.streams[1].close()
        self.streams = None

    async def post(self, path, body):
        text = json.dumps(body)
        head = f"POST {path} HTTP/1.1\r\n{self.headers}"
        try:
            reader, writer = self.streams = self.streams or await asyncio.open_connection(
                "127.0.0.1", self.port
            )
            writer.write(f"{head}\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode())
            head = await reader.readuntil(b"\r\n\r\n")
            length = int(re.search(rb"content-length: (\d+)", head)[1])
            return int(head[9:12]), json.loads(await reader.readexactly(length))
        except (OSError, EOFError):
            self.hang_up()
            return 503, None


def chances(context):
    return [0.5 + 0.2 * np.sin(2 * np.pi * (context["x"] + arm / 3)) for arm in range(3)]


def customer():
    return {"x": random.random(), "y": random.random()}


def create(where):
    sacb.Bandit.create(where, ARMS, FEATURES, silence="ignore").close()
    return where


def port_of(url):
    return int(url.rpartition(":")[2])


async def load(port, count, is_rewarded):
    """Requests a second, and the 99th percentile. Every decision is rewarded, in batches of 200."""
    times, rewards, left, feed = [], [], iter(range(count)), asyncio.Queue()

    async def decide(client):
        for _ in left:
            context, start = customer(), time.perf_counter()
            status, decision = await client.post("/decide", {"context": context})
            times.append(time.perf_counter() - start)
            assert status == 200, decision
            is_won = random.random() < chances(context)[ARMS.index(decision["arm"])]
            rewards.append({"id": decision["id"], "reward": int(is_won)})
            if len(rewards) == 200:
                feed.put_nowait(rewards.copy())
                rewards.clear()

    async def reward(client):
        while batch := await feed.get():
            assert not is_rewarded or (await client.post("/reward/batch", {"rewards": batch}))[0] == 200

    start, feeding = time.perf_counter(), asyncio.create_task(reward(Client(port)))
    await asyncio.gather(*(decide(Client(port)) for _ in range(CLIENTS)))
    feed.put_nowait(None)
    await feeding
    return count / (time.perf_counter() - start), np.quantile(times, 0.99)


def speed(folder):
    with Postgres(flush=True) as postgres:
        places = {"SQLite": (folder / "bare.db", folder / "s.db"), "PostgreSQL": (postgres.address(),) * 2}
        for name, (bare_place, place) in places.items():
            bare = subprocess.Popen(
                [
                    sys.executable,
                    Path(__file__).with_name("bare_route.py"),
                    bare_place,
                    str(port := free_port()),
                ]
            )
            ours, url = start(create(place))
            try:
                wait_for_port(port)
                # In short turns, so that both see the same machine.
                turns = [
                    [uvloop.run(load(p, 1000, p != port)) for p in (port, port_of(url))] for _ in range(15)
                ]
            finally:
                for server in (bare, ours):
                    server.terminate()
                    server.wait()
            (bare_rate, bare_tail), (rate, tail) = np.median(turns, axis=0)
            low, share, high = np.quantile([ours[0] / bare[0] for bare, ours in turns], [0.25, 0.5, 0.75])
            print(f"{name}: {rate:,.0f} a second, and the bare route {bare_rate:,.0f}")
            print(f"  {share:.0%} of its rate in the median turn, with quartiles {low:.0%} and {high:.0%}")
            print(
                f"  99th percentile {1e3 * tail:.1f} ms, {tail / bare_tail:.1f} times the bare route's",
                flush=True,
            )


async def longest_wait(port, path, body):
    """An admin's call's reply and seconds, and the longest that a decision took meanwhile."""
    began, client, longest = time.perf_counter(), Client(port), 0.0
    call = asyncio.create_task(Client(port).post(path, body))
    while not call.done():
        asked = time.perf_counter()
        assert (await client.post("/decide", {"context": customer()}))[0] == 200
        longest = max(longest, time.perf_counter() - asked)
        await asyncio.sleep(0.01)
    return call.result()[1], time.perf_counter() - began, longest


def fill(where, count):
    with sacb.Bandit.open(create(where), clock=lambda: 1e9) as bandit:
        for _ in range(count // 10_000):
            contexts = dict(zip(FEATURES, np.random.default_rng().random((2, 10_000)), strict=True))
            bandit.decide(contexts, unit=[random.randrange(count // 10) for _ in range(10_000)])
    return where


def upkeep(folder, count=300_000):
    calls = [{"units": [1]}, {"units": [2], "rewrite": True}, {"before": "2020-01-01"}]
    with Postgres(flush=True) as postgres:
        for name, place in {"SQLite": folder / "s.db", "PostgreSQL": postgres.address()}.items():
            server, url = start(fill(place, count))
            try:
                uvloop.run(load(port_of(url), 100, False))
                for body in calls:
                    path = "/erase" if "units" in body else "/prune"
                    reply, took, longest = uvloop.run(longest_wait(port_of(url), path, body))
                    print(f"{name}, {body}: {reply['count']:,} rows in {took:.1f} s")
                    print(f"  a decision took {longest:.2f} s at most", flush=True)
            finally:
                server.terminate()
                server.wait()


async def load_in_batches(port, count, size=500):
    client = Client(port)
    for _ in range(count // size):
        contexts = [customer() for _ in range(size)]
        _, made = await client.post("/decide/batch", {"decisions": [{"context": one} for one in contexts]})
        rewards = [
            {"id": one["id"], "reward": int(random.random() < chances(context)[ARMS.index(one["arm"])])}
            for one, context in zip(made["decisions"], contexts, strict=True)
        ]
        assert (await client.post("/reward/batch", {"rewards": rewards}))[0] == 200


def memory(folder, count=500_000):
    server, url = start(create(folder / "s.db"))
    try:
        for part in range(1, 11):
            uvloop.run(load_in_batches(port_of(url), count // 10))
            resident = int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1])
            print(f"{part * count // 10:,} decisions: {resident / 1e3:.0f} MB", flush=True)
    finally:
        server.terminate()
        server.wait()


def start_up(folder):
    """Run `sacb compile` first."""
    store, ratios = create(folder / "s.db"), []
    for _ in range(5):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", "import numba, pandas, fastapi, uvicorn"], check=True)
        imported = time.perf_counter()
        server, url = start(store)
        assert uvloop.run(Client(port_of(url)).post("/decide", {"context": customer()}))[0] == 200
        ratios.append((time.perf_counter() - imported, imported - began))
        server.terminate()
        server.wait()
    first, imports = np.median(ratios, axis=0)
    print(f"the first decision comes after {first:.1f} s, {first / imports:.1f} times the imports")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, upkeep, memory, start_up)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(parts), choices=list(parts))
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
