"""What one greedy or slow caller does to another's latency, on a server whose memory and files are capped.

The greedy caller repeats its request for as long as the other is timed. Linux only, and all on loopback.
"""

import argparse
import http.client
import json
import multiprocessing
import re
import resource
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from serving import customer, port_of, start

import sacb

ARMS, DATA_BYTES, FILES = [f"item-{number}" for number in range(10_000)], 2**30, 1024
TOKEN = "Authorization: Bearer admin\r\n"
MEGABYTE = 2**20


def request(line, body=b"", headers=TOKEN, length=None):
    size = "" if "chunked" in headers else f"Content-Length: {length or len(body)}\r\n"
    return (
        f"{line} HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n{size}{headers}\r\n".encode() + body
    )


def post(path, **body):
    return request(f"POST {path}", json.dumps(body, separators=(",", ":")).encode())


def batch(eligible=lambda _: None, **more):
    rows = [{"context": customer(), "eligible": eligible(row)} for row in range(1000)]
    return post("/decide/batch", decisions=rows, **more)


# Each gives the bytes to send, and on how many connections, which are then left open if there are several.
CASES = {
    "nobody": lambda: (b"", 0),
    "1,100 silent connections": lambda: (b"", 1100),
    "100 unfinished bodies, no token": lambda: (
        request("GET /health", bytes(MEGABYTE), "", 4 * MEGABYTE),
        100,
    ),
    "100 unfinished bodies": lambda: (request("POST /decide", bytes(3 * MEGABYTE), length=4 * MEGABYTE), 100),
    "endless headers, no token": lambda: (request("GET /health", headers="X: x\r\n" * MEGABYTE), 1),
    "one-byte chunks, no token": lambda: (
        request("POST /decide", b"1\r\n \r\n" * MEGABYTE, "Transfer-Encoding: chunked\r\n"),
        1,
    ),
    "pipelined calls, no token": lambda: (request("GET /docs", headers="") * 600, 1),
    "/health, no token": lambda: (request("GET /health", headers=""), 1),
    "4 MB of empty lists": lambda: (post("/decide", context={}, eligible=[[]] * 1_300_000), 1),
    "4 MB of short names": lambda: (post("/decide", context={}, eligible=["ab"] * 800_000), 1),
    "4 MB of keys": lambda: (post("/decide", context=customer() | dict.fromkeys(range(350_000), 0)), 1),
    "20,000 keys": lambda: (post("/decide", context=customer() | dict.fromkeys(range(19_900), 0)), 1),
    "one row of 10,000 arms": lambda: (post("/decide", context=customer(), eligible=ARMS), 1),
    "one row of 50 slots": lambda: (post("/decide", context=customer(), slots=50), 1),
    "1,000 rows of 300 arms": lambda: (batch(lambda row: ARMS[9 * row : 9 * row + 300]), 1),
    "1,000 rows, one with eligible": lambda: (batch(lambda row: None if row else ARMS[:2]), 1),
    "1,000 rows of 50 slots": lambda: (batch(slots=50), 1),
    "/explain": lambda: (post("/explain", context=customer()), 1),
    "/status": lambda: (request("GET /status"), 1),
    "/report": lambda: (request("GET /report"), 1),
}


def offend(port, name, is_ready, status):
    data, connections = CASES[name]()
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    is_ready.set()
    held = []
    for _ in range(10_000 if connections == 1 else connections):
        held = [*held * (connections > 1), caller := socket.create_connection(("127.0.0.1", port))]
        with suppress(OSError):
            caller.sendall(data)
        with suppress(OSError, ValueError):
            if connections == 1:
                status.value = int(caller.recv(12)[9:])
    time.sleep(600)


def latencies(port, seconds):
    """Of a caller who decides among three arms, every 5 ms at most."""
    connection, times = http.client.HTTPConnection("127.0.0.1", port), []
    headers = {"Content-Type": "application/json", "Authorization": "Bearer admin"}
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        body, began = json.dumps({"context": customer(), "eligible": ARMS[:3]}), time.perf_counter()
        connection.request("POST", "/decide", body, headers)
        reply = connection.getresponse()
        assert reply.read() and reply.status == 200, reply.status
        times.append(time.perf_counter() - began)
        time.sleep(max(0.005 - times[-1], 0))
    return times


def wait_until_idle(server):
    """The last case may have left a call or a report running."""
    process = psutil.Process(server.pid)
    for _ in range(240):
        if process.cpu_percent(0.5) < 5 and len(process.children()) < 2:
            return


def trial(server, port, name):
    wait_until_idle(server)
    alone = np.quantile(latencies(port, 2), 0.99)
    is_ready, status = multiprocessing.Event(), multiprocessing.Value("i", lock=False)
    (offender := multiprocessing.Process(target=offend, args=(port, name, is_ready, status))).start()
    try:
        is_ready.wait(60)
        crowded = np.quantile(latencies(port, 4), 0.99)
    finally:
        offender.kill()
        offender.join()
    peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) / 1e3
    print(
        f"{name:32} {1e3 * alone:5.1f} ms, then {1e3 * crowded:6.1f}: {crowded / alone:4.1f} times. "
        f"Its status {status.value or '-':>3}, peak {peak:.0f} MB",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern for the cases' names")
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "s.db")
        with sacb.Bandit.create(store, ARMS, {"x": "number", "y": "number"}, silence="ignore") as bandit:
            made = bandit.decide([customer() for _ in range(10_000)], ARMS[:50])
            bandit.reward(made["id"], np.random.default_rng(0).random(len(made)) < 0.1)
        server, url = start(store, SACB_ADMIN_TOKEN="admin")
        subprocess.Popen(["cat"], stdin=server.stderr, stdout=subprocess.DEVNULL)
        try:
            resource.prlimit(server.pid, resource.RLIMIT_DATA, (DATA_BYTES,) * 2)
            resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (FILES,) * 2)
            for name in CASES:
                if re.search(parser.parse_args().only, name):
                    trial(server, port_of(url), name)
        finally:
            server.terminate()
            server.wait()
