"""Three replicas and a streaming standby, through kills, freezes, a long dump, upkeep and a failover.

All traffic is on loopback. It needs PostgreSQL's programs.
"""

import argparse
import asyncio
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import httpx
import numpy as np
import uvloop
from serving import ARMS, FEATURES, Client, chances, customer, start

import sacb
from sacb.server.routing import SHORT_SECONDS

# isort: split
from postgres import Postgres, free_port, program

CLIENTS, ERASED_VISITS, DAY = 24, 100, 86_400
FREEZE_SECONDS, FROZEN = SHORT_SECONDS + 3, "to the frozen replica"
# Traffic is paced, so that it outlasts the mishaps on any machine.
SHORTEST_DAY_SECONDS = 280
PLACES = [{"x": x, "y": 0.5} for x in np.linspace(0.05, 0.95, 10)]


class Shop:
    """Each call is made again on the next replica until it is answered."""

    def __init__(self, ports, count):
        self.ports, self.left, self.visits, self.frozen_port = ports, iter(range(count)), 0, None
        self.pace = CLIENTS * SHORTEST_DAY_SECONDS / count
        # What was acknowledged and when, by id, and each attempt's start, duration and outcome.
        self.arms, self.rewards, self.attempts = {}, {}, []

    async def run(self):
        await asyncio.gather(*map(self.visit, range(CLIENTS)))

    async def visit(self, place):
        home = [Client(port) for port in np.roll(self.ports, place).tolist()]
        for turn, number in enumerate(self.left):
            if turn % 50 == 0:  # A replica that is back gets its callers again.
                clients = home.copy()
            id, context, began = str(number), customer(), time.monotonic()
            _, made = await self.call(clients, "/decide", {"context": context, "id": id, "unit": id})
            self.arms[id] = made["arm"], time.monotonic()
            reward = int(random.random() < chances(context)[ARMS.index(made["arm"])])
            status, _ = await self.call(clients, "/reward", {"id": id, "reward": reward, "event": "order"})
            if status == 200:
                self.rewards[id] = reward, time.monotonic()
            self.visits += 1
            await asyncio.sleep(began + self.pace - time.monotonic())

    async def call(self, clients, path, body):
        for _ in range(2000):
            client = clients[0]
            began, was_frozen = time.monotonic(), client.port == self.frozen_port
            try:
                status, reply = await asyncio.wait_for(client.post(path, body), SHORT_SECONDS + 1)
                outcome = "no connection" if reply is None else reply.get("code", "answered")
            except TimeoutError:
                client.hang_up()
                status, outcome = 503, "no reply"
            is_frozen = was_frozen or client.port == self.frozen_port
            self.attempts.append((began, time.monotonic() - began, FROZEN if is_frozen else outcome))
            if status != 503:
                assert status == 200 or outcome == "unknown_id", reply
                return status, reply
            clients.append(clients.pop(0))
            await asyncio.sleep(0.05)
        raise TimeoutError

    def seconds(self, start, end):
        """How long the calls took that were answered, and began in this period."""
        return [took for at, took, outcome in self.attempts if start <= at <= end and outcome == "answered"]


def stored(database):
    """Each visit's arm, and each one's rewards, straight from the tables."""
    rows = database.sql(
        "SELECT id, a.name, array_remove(array_agg(amount), NULL) FROM sacb_default.decisions d "
        "JOIN sacb_default.arms a ON a.number = arm LEFT JOIN sacb_default.reports ON decision = d.number "
        "GROUP BY id, a.name"
    )
    return {id: arm for id, arm, _ in rows}, {id: amounts for id, _, amounts in rows if amounts}


class Day:
    def __init__(self, stack, count):
        self.primary = stack.enter_context(Postgres(flush=True))
        self.standby = stack.enter_context(Postgres(flush=True, primary=self.primary))
        self.address = self.primary.address(f"{self.primary.port},127.0.0.1:{self.standby.port}")
        past = time.time() - 30 * DAY
        with sacb.Bandit.create(self.address, ARMS, FEATURES, silence="ignore", clock=lambda: past) as old:
            old.decide([customer() for _ in range(count)])
        self.stack, self.count, self.ports = stack, count, [free_port() for _ in range(3)]
        self.servers, self.shop = [self.launch(port) for port in self.ports], Shop(self.ports, count)
        self.is_over, self.periods = False, []

    def launch(self, port):
        server, _ = start(self.address, "--port", port)
        drain = subprocess.Popen(["cat"], stdin=server.stderr, stdout=subprocess.DEVNULL)
        for end in (drain.wait, server.wait, server.kill):
            self.stack.callback(end)
        return server

    def ask(self, replica, path, body=None):
        url = f"http://127.0.0.1:{self.ports[replica]}{path}"
        return httpx.request("POST" if body else "GET", url, json=body, timeout=600).raise_for_status().json()

    def kill(self):
        self.servers[turn := random.randrange(3)].kill()
        self.servers[turn].wait()
        self.servers[turn] = self.launch(self.ports[turn])

    def freeze_replica(self):
        self.shop.frozen_port = self.ports[2]
        self.servers[2].send_signal(signal.SIGSTOP)
        time.sleep(FREEZE_SECONDS)
        self.servers[2].send_signal(signal.SIGCONT)
        time.sleep(1)
        self.shop.frozen_port = None

    def freeze_database(self):
        with self.primary.frozen():
            time.sleep(FREEZE_SECONDS)

    def begin_dump(self):
        """Nobody reads its output, so it keeps its snapshot and its locks."""
        self.dump = subprocess.Popen([program("pg_dump"), self.primary.address()], stdout=subprocess.PIPE)
        self.stack.callback(self.dump.kill)
        self.dump_began = time.monotonic()

    def end_dump(self):
        assert self.dump.poll() is None
        self.dump.kill()
        took = self.shop.seconds(self.dump_began, time.monotonic())
        first, last = (1e3 * np.median(part) for part in np.array_split(took, 10)[::9])
        return f"the median call took {first:.0f} ms in its first tenth, and {last:.0f} ms in its last"

    def erase(self):
        found = self.ask(0, "/erase", {"units": list(range(ERASED_VISITS))})
        return f"{found['count']} rows, and {'copies may' if 'remains' in found else 'no copies'} remain"

    def prune(self):
        before = datetime.fromtimestamp(time.time() - DAY, UTC).isoformat()
        return f"{self.ask(1, '/prune', {'before': before})['count']:,} rows"

    def fail_over(self):
        """The standby misses the last seconds' commits, which every replica has had time to read."""
        self.standby.stop("fast")
        time.sleep(2)
        self.primary.stop()
        self.failed_at = time.monotonic()
        self.standby.start()
        self.inherited = stored(self.standby)
        self.standby.promote()

    def mishaps(self):
        plan = [self.begin_dump, self.kill, self.freeze_replica, self.kill, self.erase, self.freeze_database]
        plan += [self.kill, self.end_dump, self.erase, self.prune, self.fail_over, self.kill]
        for place, mishap in enumerate(plan, 1):
            while self.shop.visits < place * self.count / (len(plan) + 2):
                if self.is_over:
                    return
                time.sleep(0.05)
            began, note = time.monotonic(), mishap()
            self.periods.append((mishap.__name__, began, time.monotonic(), note or ""))
            assert self.shop.visits < self.count, "the traffic ended too soon"

    def audit_calls(self):
        for name, began, ended, note in self.periods:
            took = self.shop.seconds(began, ended + 1)
            print(f"{name}, {ended - began:.0f} s: {len(took):,} answers, within {max(took):.2f} s. {note}")
        attempts = self.shop.attempts
        print(f"{len(attempts):,} calls: {dict(Counter(outcome for *_, outcome in attempts))}")
        longest = max(took for _, took, outcome in attempts if outcome != FROZEN)
        print(f"  the longest took {longest:.2f} s, and the deadline is {SHORT_SECONDS} s")

    def audit_rows(self):
        """Only what was acknowledged before the failover, and never reached the standby, may be missing."""
        erased, final = set(map(str, range(ERASED_VISITS))), stored(self.standby)
        rewards = {id: ([reward], at) for id, (reward, at) in self.shop.rewards.items()}
        for name, said, inherited, rows in zip(
            ("decisions", "rewards"), (self.shop.arms, rewards), self.inherited, final, strict=True
        ):
            said = {id: answer for id, answer in said.items() if id not in erased}
            due = {id: value for id, (value, at) in said.items() if at > self.failed_at or id in inherited}
            wrong = sum(rows.get(id) != value for id, value in [*due.items(), *inherited.items()])
            unseen, gone = len(rows.keys() - said.keys()), len(said) - len(due)
            print(f"{len(rows):,} {name} stored: {wrong} lost, changed or doubled, {unseen} unacknowledged")
            print(f"  {gone} more went with the primary")

    def audit_models(self, folder):
        sacb.copy(self.address, folder / "afresh.db")
        with sacb.Bandit.open(folder / "afresh.db") as afresh:
            tables = [afresh.explain(place) for place in PLACES]
            print(f"a model built afresh has {afresh.status()['learned'].split()[0]} rewards")
        for replica in range(3):
            learned = self.ask(replica, "/status")["learned"].split()[0]
            found = [self.ask(replica, "/explain", {"context": place})["arms"] for place in PLACES]
            gaps = [
                abs([arm["estimate"] for arm in arms] - table["estimate"]) / table["sd"]
                for arms, table in zip(found, tables, strict=True)
            ]
            print(f"  a replica has {learned}, off by {np.mean(gaps):.2f} sd, and {np.max(gaps):.2f} at most")


async def live_through(day):
    try:
        await asyncio.gather(day.shop.run(), asyncio.to_thread(day.mishaps))
    finally:
        day.is_over = True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=50_000)
    with ExitStack() as stack:
        day = Day(stack, parser.parse_args().decisions)
        uvloop.run(live_through(day))
        day.audit_calls()
        day.audit_rows()
        day.audit_models(Path(stack.enter_context(tempfile.TemporaryDirectory())))
