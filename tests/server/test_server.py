import csv
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import httpx
import pytest
import schemathesis
from fastapi.testclient import TestClient
from helpers import CUSTOMER, OFFERS, ROOT, Clock, serve
from hypothesis import HealthCheck, given, settings
from postgres import PASSWORD, free_port
from prometheus_client.parser import text_string_to_metric_families
from schemathesis.specs.openapi import checks
from servers import serving, start

import sacb
from sacb.server import running
from sacb.server.access import Tokens
from sacb.server.app import create_app

ARMS = ["<script>alert(1)</script>", 'a"b\\\n}', "none"]
DECIDING, ADMIN = {"Authorization": "Bearer decide"}, {"Authorization": "Bearer admin"}


def client_of(store, tokens=None):
    return TestClient(create_app(store, tokens or Tokens()), "http://localhost:8000")


def new_store(folder):
    settings = OFFERS | {"arms": ARMS, "rewards": (0, 100), "wait": 3600}
    with sacb.Bandit.create(folder / "s.db", **settings, clock=Clock()) as bandit:
        bandit.decide(CUSTOMER, id="old")
    return folder / "s.db"


@pytest.fixture
def store(tmp_path):
    return new_store(tmp_path)


@pytest.fixture(scope="module")
def refusing(tmp_path_factory):
    """One client for the tests whose calls change nothing."""
    with client_of(new_store(tmp_path_factory.mktemp("refusing"))) as client:
        client.post("/decide", json={"context": CUSTOMER, "id": "new"})
        client.post("/reward", json={"id": "new", "reward": 1})
        yield client


@pytest.fixture
def client(store):
    with client_of(store) as client:
        yield client


def test_a_holdout_sticky_offers_and_metrics(client):
    assert "holdout" not in client.post("/decide", json={"context": CUSTOMER}).json()
    assert (
        client.post("/configure", json={"holdout": 0.5, "sticky": 60}).json()["settings"]["control"] == "none"
    )
    rows = [{"context": CUSTOMER, "unit": unit} for unit in range(30)]
    made = client.post("/decide/batch", json={"decisions": rows}).json()["decisions"]
    assert {one["holdout"] for one in made} == {True, False}
    assert [client.post("/decide", json=row).json() for row in rows] == made
    left = [{"id": one["id"], "reward": -1, "metric": "left"} for one in made]
    assert client.post("/reward", json=left[0]).json() == {"count": 1}
    assert client.post("/reward/batch", json={"rewards": left}).json() == {"count": 29}
    assert client.get("/status").json()["metrics"]["left"]["over"] == "the holdout"


def test_tags_candidates_limits_and_what_is_new(tmp_path):
    sacb.Bandit.create(
        tmp_path / "s.db", ["a", "b"], {"tags": "tags"}, silence="ignore", arm_features={"x": "number"}
    ).close()
    question = {"context": {"tags": ["sale", 7]}, "eligible": {"a": {"x": 1}, "b": {"x": 2}}}
    with client_of(tmp_path / "s.db") as client:
        assert client.post("/configure", json={"stock": {"a": 0}}).status_code == 200
        answers = client.post("/explain/batch", json={"questions": [question] * 2}).json()["answers"]
        assert [[arm["probability"] for arm in one["arms"]] for one in answers] == [[0, 1]] * 2
        assert client.post("/decide", json=question).json()["arm"] == "b"
        [row] = csv.DictReader(client.post("/history", json={"since": 0}).text.splitlines())
        assert (row["tags"], row["attribute:x"]) == ('["sale","7"]', "2.0")
        client.post("/decide/batch", json={"decisions": [question, {"context": {"tags": []}}]})
        assert len(client.post("/history", json={"since": row["cursor"]}).text.splitlines()) == 1 + 2


def test_a_late_reward_is_taken_if_it_says_that_it_happened_in_time(client):
    late = {"id": "old", "reward": 1, "event": "first", "time": Clock().now + 60}
    assert client.post("/reward", json=late).json() == {"count": 1}
    batch = {"rewards": [late | {"event": "second", "time": "2001-09-09T02:00:00Z"}]}
    assert client.post("/reward/batch", json=batch).json() == {"count": 1}


def test_every_route_on_each_database(where):
    sacb.Bandit.create(where, **OFFERS).close()
    with client_of(where) as client:

        def post(path, **body):
            reply = client.post(path, json=body)
            assert reply.status_code == 200, reply.text
            return reply.json()

        first = post("/decide", context=CUSTOMER, id=7, unit="c1", eligible=["none"])
        assert (
            first
            == {"id": "7", "arm": "none", "probability": 1}
            == post("/decide", context=CUSTOMER, id="7", unit="c1")
        )
        assert [post("/reward", id=7, reward=2, event="a")["count"] for _ in range(2)] == [1, 0]
        rows = [
            {"context": CUSTOMER, "eligible": ["coupon"]},
            {"context": {"Age": None, "channel": 3}, "unit": 5},
        ]
        made = post("/decide/batch", decisions=rows)["decisions"]
        assert (
            made[0]["arm"] == "coupon"
            and made[1]["probability"] < 1
            and post("/decide/batch", decisions=[]) == {"decisions": []}
        )
        assert post("/reward/batch", rewards=[{"id": row["id"], "reward": 1} for row in made]) == {"count": 2}
        assert (
            post("/correct", rewards=[{"id": 7, "reward": 9}])
            == post("/void", ids=[made[0]["id"]])
            == {"count": 1}
        )
        assert post("/explain/decision", id=7)["arms"][2] == {
            "arm": "none",
            "probability": 1,
            "estimate": 0,
            "sd": None,
        }
        post("/add-arm", name="bundle", cost=2), post("/retire-arm", name="none")
        post("/add-feature", name="basket", kind="number")
        assert (
            post("/configure", floor=0.2)["settings"] | {"floor": 0.2, "costs": {"bundle": 2}}
            == client.get("/status").json()["settings"]
        )
        assert sum(arm["probability"] for arm in post("/explain", context=CUSTOMER)["arms"]) == pytest.approx(
            1
        )
        assert (post("/erase", units=[5]), post("/prune", before="2001-01-01")) == (
            {"count": 1},
            {"count": 0},
        )
        schemas = client.get("/openapi.json").json()["components"]["schemas"]
        assert schemas["Arm"]["examples"] == ["coupon", "shipping", "bundle"]
        assert (schemas["Context"]["required"], len(schemas["Context"]["properties"])) == (
            ["age", "channel"],
            3,
        )
    assert sacb.Bandit.open(where).history()["reward"].fillna(-1).tolist() == [9, -1]


@pytest.mark.parametrize(
    ("path", "body", "status", "code", "message"),
    [
        ("/decide", {"context": {"age": 41}}, 400, "bad_input", "no column 'channel'"),
        ("/decide", {"context": CUSTOMER, "elligible": []}, 400, "bad_input", "elligible"),
        ("/decide", {"context": {"age": [1, 2], "channel": ["a", "b"]}}, 400, "bad_input", "'age' must be"),
        ("/decide", {"context": CUSTOMER | {"channel": "\ud800"}}, 400, "bad_input", "(?i)unicode"),
        ("/decide", {"context": CUSTOMER | {"age": 10**400}}, 400, "bad_input", "finite"),
        ("/decide", {"context": CUSTOMER | {"age": 1}, "id": "new"}, 409, "reused_id", "another context"),
        ("/decide", '{"context": ', 400, "bad_input", "not JSON"),
        ("/decide", {"context": CUSTOMER | {"channel": "x" * 4097}}, 413, "too_large", "channel.*4096"),
        ("/decide", {"context": CUSTOMER, "eligible": ["none"] * 10_001}, 413, "too_large", "eligible"),
        ("/decide", {"context": CUSTOMER, "eligible": [[]] * 100_000}, 413, "too_large", "lists"),
        ("/decide", {"context": CUSTOMER} | dict.fromkeys(map(str, range(500))), 400, "bad_input", "Extra"),
        ("/decide", {"context": CUSTOMER, "eligible": ["a"] * 30_000}, 413, "too_large", "20,000 values"),
        ("/decide", {"context": dict.fromkeys(range(2001), 0)}, 413, "too_large", "context.*2000"),
        ("/decide", {"context": CUSTOMER | {"x" * 4097: 0}}, 413, "too_large", "context"),
        ("/decide", {"context": CUSTOMER, "unit": "a\0b"}, 400, "bad_input", "NUL"),
        ("/decide", "[" * 100_000, 400, "bad_input", "body"),
        ("/decide", " " * (4 * 2**20 + 1), 413, "too_large", "4,194,304 bytes"),
        ("/decide/batch", {"decisions": [{"context": CUSTOMER}] * 1001}, 413, "too_large", "1000"),
        (
            "/decide/batch",
            {"decisions": [{"context": CUSTOMER, "id": 1}, {"context": CUSTOMER}]},
            400,
            "bad_input",
            "an id",
        ),
        ("/reward", {"id": "nobody", "reward": 1}, 404, "unknown_id", "'nobody'"),
        ("/reward", {"id": "new", "reward": 2}, 409, "conflicting_reward", "has the reward 1.0"),
        ("/reward", {"id": "old", "reward": 1}, 410, "expired_id", "seconds after its decision"),
        ("/reward", {"id": "new", "reward": float("nan")}, 400, "reward_out_of_range", "nan"),
        ("/decied", {}, 404, "unknown_route", "Not Found"),
        ("/status", {}, 405, "wrong_method", "Not Allowed"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_has_its_status_and_code_and_changes_nothing(refusing, path, body, status, code, message):
    before, text = refusing.get("/status").json(), body if isinstance(body, str) else json.dumps(body)
    reply = refusing.post(path, content=text, headers={"Content-Type": "application/json"})
    assert (reply.status_code, reply.json()["code"]) == (status, code) and re.search(
        message, reply.json()["message"]
    )
    assert refusing.get("/status").json() == before


def test_a_body_with_no_stated_length_is_cut_off_too(refusing):
    reply = refusing.post(
        "/decide", content=iter([b" " * 2**20] * 5), headers={"Content-Type": "application/json"}
    )
    assert reply.status_code == 413


def test_an_outage_is_503_and_names_no_place(client, store):
    store.rename(moved := store.with_name("moved.db"))
    for reply in (client.post("/decide", json={"context": CUSTOMER}), client.get("/health")):
        assert (reply.status_code, reply.json()["code"]) == (503, "outage") and store.name not in reply.text
    moved.rename(store)
    assert client.get("/health").json() == {"status": "ok"}


def test_an_unforeseen_fault_is_500_and_is_told_only_to_the_log(refusing, monkeypatch, caplog):
    monkeypatch.setattr(sacb.Bandit, "void", lambda *_: 1 / 0)
    reply = refusing.post("/void", json={"ids": []})
    assert (reply.status_code, reply.json()["code"]) == (500, "internal")
    assert "division" in caplog.text and "division" not in reply.text


def test_health_notices_a_lock_that_is_held_for_long(client, store):
    with closing(sqlite3.connect(store, isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        reply = client.get("/health")
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
    assert client.get("/health").status_code == 200


def test_stalled_learning_shows_in_the_metrics_and_the_status(client, monkeypatch):
    def gauges():
        return {
            name: float(value)
            for name, value in re.findall(r"(?m)^sacb_learning_(\w+) (.+)", client.get("/metrics").text)
        }

    with monkeypatch.context() as patch:
        patch.setattr(sacb.Multiscale, "learn", lambda *_, **__: 1 / 0)
        id = client.post("/decide", json={"context": CUSTOMER}).json()["id"]
        assert client.post("/reward", json={"id": id, "reward": 1}).status_code == 200
        assert "Learning has stalled (ZeroDivisionError" in client.get("/status").json()["warning"]
        found = gauges()
        assert (found["stalled"], found["unlearned_reports"]) == (1, 1) and found["lag_seconds"] > 0
    assert client.get("/status").json()["learning"]["stalled"] is None and not any(gauges().values())


def test_it_serves_with_no_temporary_folder(command, store, monkeypatch):
    def none():
        raise FileNotFoundError("No usable temporary directory found")

    monkeypatch.setattr(tempfile, "gettempdir", none)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setenv(running._STORE, "")
    monkeypatch.setattr(running, "worker_app", lambda: create_app)
    monkeypatch.setattr(running.uvicorn, "Server", server := Mock())
    monkeypatch.setattr(running, "Multiprocess", server)
    monkeypatch.setattr(running.uvicorn.Config, "configure_logging", lambda _: None)
    assert [command("serve", store, "--port", 0, "--workers", count).status for count in (1, 2)] == [0, 0]
    assert server().run.call_count == 2


def test_the_token_that_decides_changes_nothing_and_reads_no_rows(store):
    with client_of(store, Tokens(b"decide", b"admin")) as client:
        paths = client.get("/openapi.json", headers=DECIDING).json()["paths"]
        pages = {"/", "/report"}

        def open_to(headers):
            calls = [
                (method, path) for path, methods in paths.items() for method in methods if path not in pages
            ]
            replies = {path: client.request(method, path, json={}, headers=headers) for method, path in calls}
            return {path for path, reply in replies.items() if reply.status_code not in (401, 403)}

        assert open_to({}) == open_to({"Authorization": "Bearer wrong"}) == {"/health"}
        deciding = {"/decide", "/decide/batch", "/reward", "/reward/batch", "/explain", "/status", "/metrics"}
        deciding |= {"/explain/batch", "/ofrep/v1/evaluate/flags/{key}"}
        assert open_to(DECIDING) == {"/health", *deciding} and open_to(ADMIN) == set(paths) - pages
        assert [client.get("/report", headers=headers).status_code for headers in ({}, DECIDING)] == [
            401,
            403,
        ]
        assert client.get("/docs", auth=("", "decide")).status_code == 200
        assert client.post("/decide", json={"context": CUSTOMER}, auth=("", "admin")).status_code == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://shop.example"},
        {"Origin": "http://localhost:3000"},
        {"Host": "rebound.example:8000"},
        {"Sec-Fetch-Site": "cross-site"},
        {"X-Forwarded-For": "203.0.113.7"},
        {"Forwarded": "for=203.0.113.7"},
        {"Content-Type": "text/plain"},
    ],
)
def test_without_a_token_no_web_page_or_proxy_can_call(refusing, headers):
    assert refusing.post("/decide", json={"context": CUSTOMER}, headers=headers).status_code in (403, 415)
    assert refusing.get("/status").json()["decisions"] == 2


@pytest.mark.parametrize(("token", "host"), [(None, "0.0.0.0"), (None, ""), ("", "127.0.0.1")])
def test_it_will_not_listen_elsewhere_without_a_token(command, monkeypatch, token, host):
    """The store is missing, so that nothing could listen even if this check failed."""
    if token is not None:
        monkeypatch.setenv("SACB_TOKEN", token)
    refused = command("serve", "absent.db", "--host", host)
    assert refused.status == 2 and "SACB_TOKEN" in refused.err


def test_arm_names_stay_text_in_the_pages_and_the_metrics(store):
    with sacb.Bandit.open(store) as bandit:
        serve(bandit, 8)
    with client_of(store) as client:
        for arm in ARMS:
            assert client.post("/decide", json={"context": CUSTOMER, "eligible": [arm]}).json()["arm"] == arm
        families = {
            family.name: family for family in text_string_to_metric_families(client.get("/metrics").text)
        }
        assert {
            sample.labels["arm"]: sample.value for sample in families["sacb_decisions"].samples
        } == dict.fromkeys(ARMS, 1)
        for page in (client.get("/docs").text, client.get("/report").text):
            assert (
                "&lt;script&gt;alert(1)" in page
                and "<script" not in page
                and not re.search(r'(src|href)="\w*:?//', page)
            )


def test_generated_requests_get_no_5xx_and_no_reply_outside_the_schema(store):
    with serving(store) as url:
        schema = schemathesis.openapi.from_url(f"{url}/openapi.json").exclude(path=["/", "/report"])
        wanted = [
            schemathesis.checks.not_a_server_error,
            checks.response_schema_conformance,
            checks.content_type_conformance,
        ]
        operations = [result.ok() for result in schema.get_all_operations()]
        for operation in operations:
            for mode in (
                schemathesis.GenerationMode if operation.body else [schemathesis.GenerationMode.POSITIVE]
            ):

                @settings(max_examples=6, suppress_health_check=list(HealthCheck))
                @given(operation.as_strategy(generation_mode=mode))
                def call(case):
                    case.call_and_validate(checks=wanted)

                call()
    assert len(operations) >= 17


def test_workers_share_a_store_and_sigterm_finishes_the_calls_in_flight(store):
    process, url = start(store, "--workers", 2, SACB_TOKEN="decide")
    client = httpx.Client(base_url=url, headers=DECIDING, timeout=100, verify=False)
    db = sqlite3.connect(store, isolation_level=None)
    with process, client, closing(db), ThreadPoolExecutor(6) as pool:
        try:

            def decide(context):
                return client.post("/decide", json={"context": context}).status_code

            assert list(pool.map(decide, [CUSTOMER, CUSTOMER, {}] * 10)) == [200, 200, 400] * 10
            counts = re.findall(r"(?m)^sacb_decisions_total.* ([\d.]+)$", client.get("/metrics").text)
            assert sum(map(float, counts)) == 20
            db.execute("BEGIN IMMEDIATE")
            held = [pool.submit(decide, CUSTOMER) for _ in range(6)]
            time.sleep(0.5)
        finally:
            process.send_signal(signal.SIGTERM)
        time.sleep(0.8)
        assert not any(call.done() for call in held)
        db.execute("ROLLBACK")
        assert [call.result() for call in held] == [200] * 6 and process.wait(60) == 0
    assert sacb.Bandit.open(store).status()["decisions"] == 27


def test_the_examples_of_the_docs_page_run(postgres, tmp_path):
    text = (ROOT / "docs" / "serving.md").read_text(encoding="utf-8")
    text = re.sub(r"postgresql://[^']+", address := postgres.new_address(), text)
    ports = {port: str(free_port()) for port in ("8000", "8001", "8002")}
    text = re.sub(
        r"(?<=--port )800\d|(?<=localhost:)800\d|(?<=127.0.0.1:)800\d(?=\")",
        lambda port: ports[port[0]],
        text,
    )
    (tmp_path / "client.mjs").write_text(re.search(r"```javascript\n(.*?)```", text, re.DOTALL)[1])
    blocks = re.findall(r"```bash\n(.*?)```", text, re.DOTALL)
    script = "\n".join(["set -e", "trap 'kill $(jobs -p); wait' EXIT", *blocks, "node client.mjs"])
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    if not (shutil.which("node") and shutil.which("curl")) and not os.environ.get("CI"):
        pytest.skip("Node.js and curl are not installed")
    run = subprocess.run(
        ["timeout", "200", "bash", "-c", script],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0 and PASSWORD not in run.stdout + run.stderr, run.stderr
    assert sacb.Bandit.open(address).history()["reward"].tolist() == [25, 12]
