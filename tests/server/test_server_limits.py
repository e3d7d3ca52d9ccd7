"""Callers that are slow, greedy or gone, on real sockets."""

import asyncio
import json
import re
import socket
import sqlite3
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPResponse
from types import SimpleNamespace

import pytest
import uvicorn
from helpers import CUSTOMER, OFFERS

import sacb
from sacb.live import drawing
from sacb.live.learning.model import Model
from sacb.server import connection, gate, reporting
from sacb.server.access import Tokens
from sacb.server.app import create_app

DECISION = json.dumps({"context": CUSTOMER}).encode()
TOKEN = "Authorization: Bearer admin"
UPGRADE = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk")


def head(line, *headers):
    return "\r\n".join(
        [f"{line} HTTP/1.1", "Host: a", "Content-Type: application/json", *headers, "", ""]
    ).encode()


def post(path="/decide", body=DECISION, headers=()):
    return head(f"POST {path}", TOKEN, f"Content-Length: {len(body)}", *headers) + body


def chunked(size, body):
    parts = [body[start : start + size] for start in range(0, len(body), size)]
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in [*parts, b""])
    return head("POST /decide", TOKEN, "Transfer-Encoding: chunked") + chunks


def answer(caller):
    (reply := HTTPResponse(caller)).begin()
    return SimpleNamespace(status=reply.status, headers=reply.headers, body=reply.read())


def code(caller):
    return json.loads(answer(caller).body).get("code")


def is_closed(caller):
    with suppress(ConnectionError):
        while caller.recv(2**16):
            pass
    return True


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """It runs in a thread, so that its limits can be patched."""
    store, report = tmp_path_factory.mktemp("limits") / "s.db", SimpleNamespace(make=None)
    sacb.Bandit.create(store, **OFFERS).close()
    with pytest.MonkeyPatch.context() as patch, socket.create_server(("127.0.0.1", 0)) as listener:
        patch.setattr(reporting, "page", lambda *_: asyncio.to_thread(report.make))
        app = create_app(store, Tokens(b"decide", b"admin"))
        server = uvicorn.Server(uvicorn.Config(app, http=connection.Connection, ws="none", log_config=None))
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        yield SimpleNamespace(store=store, address=listener.getsockname(), report=report, server=server)
        server.should_exit = True
        thread.join()


@pytest.fixture
def send(served):
    """Opens a connection and sends some bytes on it."""
    with ExitStack() as stack:

        def opened(data=b""):
            caller = stack.enter_context(socket.create_connection(served.address, timeout=8))
            with suppress(ConnectionError):
                caller.sendall(data)
            return caller

        yield opened
    while served.server.server_state.connections or served.server.server_state.tasks:
        time.sleep(0.01)


@contextmanager
def locked(store):
    with closing(sqlite3.connect(store, isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield db


def count(store, table):
    with closing(sqlite3.connect(store)) as db:
        return db.execute(f"SELECT count(1) FROM {table}").fetchone()[0]


def test_an_offer_to_upgrade_is_ignored_and_the_connection_is_kept(send):
    caller = send(post(headers=UPGRADE))
    assert answer(caller).status == 200
    caller.sendall(post(headers=UPGRADE))
    assert answer(caller).status == 200


@pytest.mark.parametrize("size", [1, 7, 10**6])
def test_pipelined_requests_are_answered_in_order_however_they_are_cut(send, size):
    bodies = [json.dumps({"context": CUSTOMER, "id": f"{size}-{n}"}).encode() for n in range(4)]
    data = chunked(9, bodies[0] + b"\r\n\r\n") + post(body=bodies[1], headers=UPGRADE) + b"\r\n"
    data += chunked(99, bodies[2]) + post(body=bodies[3], headers=["Connection: close"])
    (caller := send()).setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for start in range(0, len(data), size):
        caller.sendall(data[start : start + size])
        time.sleep(0.0002)
    with caller.makefile("rb") as replies:
        assert re.findall(rb'"id": "\d+-(\d)"', replies.read()) == [b"0", b"1", b"2", b"3"]


def test_little_may_be_sent_ahead_of_a_reply(send, served):
    with locked(served.store):
        assert code(send(post() * 1000)) == "bad_input"


def test_headers_and_chunks_are_limited(send):
    for fine in (
        post(headers=["X: " + "x" * 15_000]),
        chunked(1, DECISION),
        chunked(1024, DECISION.ljust(2**20)),
    ):
        assert answer(send(fine)).status == 200
    for refused in (
        post(headers=["X: x"] * 8000),
        chunked(1, DECISION.ljust(1000)),
        chunked(1024, DECISION + b"\r\n\r\n" * 2000),
        chunked(1024, DECISION)[:-2] + b"Trailer: " + b"x" * 9000,
        b"nonsense\r\n\r\n",
        b"\r\n" * 9,
    ):
        caller = send(refused)
        assert code(caller) == "bad_input" and is_closed(caller)


def test_a_bad_request_after_a_good_one_is_refused_too(send):
    caller = send(post())
    assert answer(caller).status == 200
    caller.sendall(b"nonsense\r\n\r\n")
    assert code(caller) == "bad_input"


def test_no_body_is_awaited_before_the_token_is_checked(send):
    assert answer(send(head("POST /decide", "Content-Length: 4000000"))).status == 401
    assert answer(send(head("GET /health", "Content-Length: 4000000"))).status == 200


def test_a_caller_who_dawdles_is_cut_off_but_one_who_rests_between_calls_is_not(send, monkeypatch):
    monkeypatch.setattr(connection, "TRANSFER_SECONDS", 0.3)
    resting = send(post())
    assert answer(resting).status == 200
    dawdlers = [send(part) for part in (b"", post()[:20], post()[:-1], post() + post()[:20])]
    refused = send(head("POST /decide", "Content-Length: 99"))
    assert [code(caller) for caller in dawdlers[:3]] == ["too_slow"] * 3
    assert all(map(is_closed, [*dawdlers, refused]))
    resting.sendall(post())
    assert answer(resting).status == 200 and connection.KEEP_ALIVE_SECONDS > 600


def test_a_caller_who_reads_no_replies_is_cut_off(send, served, monkeypatch):
    monkeypatch.setattr(connection, "TRANSFER_SECONDS", 0.1)
    served.report.make = lambda: b"x" * 2**24
    caller = send(head("GET /report", TOKEN))
    assert caller.recv(1)
    time.sleep(0.5)
    assert not served.server.server_state.connections


def test_silent_connections_make_room_and_displace_no_regular_caller(send, monkeypatch):
    monkeypatch.setattr(connection, "MAX_CONNECTIONS", 10)
    regular = send(post())
    assert answer(regular).status == 200
    silent = [send() for _ in range(30)]
    assert answer(send(post())).status == 200 and code(silent[0]) == "overloaded"
    regular.sendall(post())
    assert answer(regular).status == 200


def test_an_overloaded_server_refuses_at_once(send, served, monkeypatch):
    monkeypatch.setattr(gate, "MAX_CALLS", 4)
    monkeypatch.setattr(gate, "MAX_HELD_BYTES", 150_000)
    with locked(served.store):
        held = [send(post(body=DECISION.ljust(100_000)))]
        time.sleep(0.1)
        assert code(send(post(body=DECISION.ljust(100_000)))) == "overloaded"
        held += [send(post()) for _ in range(3)]
        time.sleep(0.1)
        refused = answer(send(post()))
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
    assert [answer(caller).status for caller in held] == [200] * 4
    assert answer(send(post(body=DECISION.ljust(100_000)))).status == 200


def test_a_caller_who_has_left_gets_no_decision_stored_but_its_reward_counts(send, served):
    id = json.loads(answer(send(post())).body)["id"]
    before, reward = count(served.store, "decisions"), json.dumps({"id": id, "reward": 1}).encode()
    with locked(served.store):
        leavers = [send(post(headers=UPGRADE)[:-9]), send(post("/reward", reward))]
        time.sleep(0.05)
        leavers[0].sendall(DECISION[-9:])
        leavers += [send(post()), send(post("/decide/batch", b'{"decisions": [%s]}' % DECISION))]
        stayer = send(post())
        time.sleep(0.2)
        for caller in leavers:
            caller.close()
        time.sleep(0.1)
    assert answer(stayer).status == 200
    while served.server.server_state.tasks:
        time.sleep(0.01)
    assert (count(served.store, "decisions"), count(served.store, "reports")) == (before + 1, 1)


def test_a_large_call_holds_up_no_small_one(send, monkeypatch):
    scores, is_scoring, may_finish = Model.scores, threading.Event(), threading.Event()

    def slow(model, contexts, arms, allowed, slots, *more):
        if slots > 1:
            is_scoring.set(), may_finish.wait(20)
        return scores(model, contexts, arms, allowed, slots, *more)

    monkeypatch.setattr(Model, "scores", slow)
    monkeypatch.setattr(drawing, "_MAX_SHARED_CELLS", 8)
    large = send(post(body=json.dumps({"context": CUSTOMER, "slots": 3}).encode()))
    try:
        assert is_scoring.wait(8) and answer(send(post())).status == 200
    finally:
        may_finish.set()
    assert len(json.loads(answer(large).body)["slots"]) == 3
