"""The server's speed, safety and memory. All traffic is on loopback, and needs PostgreSQL's programs."""

import argparse
import asyncio
import itertools
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import uvloop

import sacb

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from postgres import Postgres, free_port, wait_for_port
from servers import start

ARMS, FEATURES, CLIENTS = ["a", "b", "c"], {"x": "number", "y": "number"}, 8


class Client:
    """One connection, with so little work that the server's is what is measured."""

    def __init__(self, port):
        self.port, self.streams = port, None

    async def post(self, path, body):
        text = json.dumps(body)
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
        try:
            reader, writer = self.streams = self.streams or await asyncio.open_connection(
                "127.0.0.1", self.port
            )
            writer.write(f"{head}\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode())
            head = await reader.readuntil(b"\r\n\r\n")
            length = int(re.search(rb"content-length: (\d+)", head)[1])
            return int(head[9:12]), json.loads(await reader.readexactly(length))
        except (OSError, EOFError):
            self.streams = None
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
                # In turns, so that both see the same machine.
                turns = [
                    [uvloop.run(load(p, 3000, p != port)) for p in (port, port_of(url))] for _ in range(5)
                ]
            finally:
                for server in (bare, ours):
                    server.terminate()
                    server.wait()
            (bare_rate, bare_tail), (rate, tail) = np.median(turns, axis=0)
            print(
                f"{name}: {rate:,.0f} a second, {rate / bare_rate:.0%} of the bare route's {bare_rate:,.0f}"
            )
            print(
                f"  99th percentile {1e3 * tail:.1f} ms, {tail / bare_tail:.1f} times the bare route's",
                flush=True,
            )


async def shop(ports, count, said):
    """Each call is retried on the next server until it is answered. Returns the regret."""
    left, regret = iter(range(count)), 0.0

    async def visit(clients):
        nonlocal regret

        async def call(path, body):
            for client in itertools.islice(clients, 5000):
                status, reply = await client.post(path, body)
                if status != 503:
                    assert status == 200, reply
                    return reply
                await asyncio.sleep(0.02)
            raise TimeoutError

        for number in left:
            context = customer()
            decision = await call("/decide", {"context": context, "id": number})
            own = chances(context)[ARMS.index(decision["arm"])]
            regret += max(chances(context)) - own
            reward = int(random.random() < own)
            await call("/reward", {"id": number, "reward": reward, "event": "order"})
            said[str(number)] = decision["arm"], reward

    await asyncio.gather(*(visit(itertools.cycle([Client(port) for port in ports])) for _ in range(CLIENTS)))
    return regret


def alone(path, count):
    """The regret of one process, with as many decisions in flight."""
    regret = 0.0
    with sacb.Bandit.open(create(path)) as bandit:
        for _ in range(count // CLIENTS):
            contexts = [customer() for _ in range(CLIENTS)]
            decisions, truth = bandit.decide(contexts), np.array([chances(context) for context in contexts])
            own = truth[range(CLIENTS), decisions["arm"].map(ARMS.index)]
            regret += (truth.max(axis=1) - own).sum()
            bandit.reward(decisions["id"], [int(random.random() < chance) for chance in own])
    return regret


def replicas(folder, count=50_000):
    with Postgres(flush=True) as postgres:
        address, ports, said, mishaps = create(postgres.address()), [free_port() for _ in range(3)], {}, 0
        servers = [start(address, "--port", port)[0] for port in ports]

        def mishap(number):
            if number % 3 == 2:
                postgres.stop()
                postgres.start()
            else:
                servers[turn := random.randrange(3)].kill()
                servers[turn].wait()
                servers[turn] = start(address, "--port", ports[turn])[0]

        async def run():
            nonlocal mishaps
            visits = asyncio.create_task(shop(ports, count, said))
            while not (await asyncio.wait([visits], timeout=0.2))[0]:
                if len(said) > (mishaps + 1) * count / 10:
                    await asyncio.to_thread(mishap, mishaps)
                    mishaps += 1
            return visits.result()

        try:
            regret = uvloop.run(run())
            learned = [
                json.load(urlopen(f"http://127.0.0.1:{port}/status"))["learned"].split()[0] for port in ports
            ]
        finally:
            for server in servers:
                server.kill()
                server.wait()
        rows = sacb.Bandit.open(address).history()
    stored = dict(zip(rows["id"], zip(rows["arm"], rows["reward"], strict=True), strict=True))
    wrong = sum(stored.get(id) != answer for id, answer in said.items()) + len(rows) - len(said)
    print(f"{len(said):,} decisions through {mishaps} kills and restarts: {wrong} lost or doubled")
    single = alone(folder / "alone.db", count)
    print(f"  the replicas learned {', '.join(learned)} rewards")
    print(f"  regret {regret:.0f}, {regret / single:.2f} times one process's")


def memory(folder, count=10**6):
    server, url = start(create(folder / "s.db"))
    try:
        for part in range(1, 11):
            uvloop.run(load(port_of(url), count // 10, True))
            resident = int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1])
            print(f"{part * count // 10:,} requests: {resident / 1e3:.0f} MB", flush=True)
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
    parts = {part.__name__: part for part in (speed, replicas, memory, start_up)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(parts), choices=list(parts))
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
