"""Every request on /docs runs as it is shown, and OpenFeature's own providers are served."""

import html
import os
import re
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager
from unittest.mock import AsyncMock

import httpx
import pytest
import uvicorn
from fastapi.testclient import TestClient
from helpers import CUSTOMER, OFFERS, ROOT
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext

import sacb
from sacb.server import ofrep, replies, reporting
from sacb.server.access import Tokens
from sacb.server.app import create_app

CLIENTS = ROOT / "tests" / "clients"
FLAG = "/ofrep/v1/evaluate/flags/offers"
AWKWARD = {
    "arms": ["it's $(false)", '<b>"x"\\', "none", "四"],
    "features": {"a'ge": "number", "`店`": "category", "tags": "tags", "query": "text", "seen": "time"},
    "attributes": {"price": [1, 2, 3, 4]},
    "arm_features": {"affinity": "number"},
    "rewards": (5, 9),
    "wait": 5400,
    "silence": 5,
    "holdout": 0.1,
    "sticky": 3600,
}


@contextmanager
def served(store, tokens):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(create_app(store, tokens), ws="none", log_config=None))
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def fetched(url):
    return httpx.get(url, headers={"Authorization": "Bearer secret-1"}, verify=False, timeout=60)


def blocks(page, language):
    return [html.unescape(one) for one in re.findall(f'<pre class="{language}">(.*?)</pre>', page, re.DOTALL)]


def require(is_there, what):
    if not is_there:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(autouse=True)
def tokens(monkeypatch):
    monkeypatch.setenv("SACB_TOKEN", "secret-1")
    monkeypatch.setenv("SACB_ADMIN_TOKEN", "secret-2")
    return Tokens.from_environment()


@pytest.mark.parametrize(("settings", "has_tokens"), [(OFFERS, False), (AWKWARD, True)])
def test_every_request_on_the_page_runs_as_it_is_shown(tmp_path, monkeypatch, tokens, settings, has_tokens):
    require(shutil.which("curl"), "curl")
    monkeypatch.setattr(reporting, "page", AsyncMock(return_value=b"page"))
    with sacb.Bandit.create(store := tmp_path / "my offers.db", **settings) as bandit:
        before = bandit.arms, bandit.settings
    with served(store, tokens if has_tokens else Tokens()) as url:
        page, paths = fetched(f"{url}/docs").text, fetched(f"{url}/openapi.json").json()["paths"]
        commands = blocks(page, "sh")
        # A bandit that is not sticky gets the remedy in place of OpenFeature's request.
        assert len(commands) == len(paths) - ("sticky" not in settings)
        for command in commands:
            run = subprocess.run(["bash", "-c", command], capture_output=True, text=True, timeout=100)
            assert run.returncode == 0, command + run.stdout
    assert "secret-" not in page and "<b>" not in page
    assert ("within 2.5 hours" in page and "counts as 5" in page) == has_tokens
    assert ("report failures too" in page and "--sticky 1h" in page) != has_tokens
    assert all(f"{status} <code>{code}<" in page for status, code in replies._ERRORS.values())
    with sacb.Bandit.open(store) as bandit:
        assert (bandit.arms, bandit.settings) == before and bandit.history().empty


@pytest.mark.parametrize("language", ["python", "javascript"])
def test_openfeatures_provider_gets_a_decision_and_its_reward_arrives(tmp_path, tokens, capfd, language):
    require(language == "python" or (CLIENTS / "node_modules").exists(), "npm install --prefix tests/clients")
    sacb.Bandit.create(store := tmp_path / "my offers.db", **AWKWARD).close()
    with served(store, tokens) as url:
        (program,) = blocks(fetched(f"{url}/docs").text, language)
        for _ in range(2):
            if language == "python":
                exec(program, {})
            else:
                subprocess.run(
                    ["node", "--input-type=module"], input=program.encode(), cwd=CLIENTS, check=True
                )
    with sacb.Bandit.open(store) as bandit:
        ((arm, unit, reward),) = bandit.history()[["arm", "unit", "reward"]].to_numpy()
    assert (unit, reward) == ("example-customer", 5) and capfd.readouterr().out == f"{arm} \n" * 2


def test_a_provider_is_told_why_it_gets_its_default(tmp_path):
    def ask(key="offers", unit="c", features=CUSTOMER):
        flag = api.get_client().get_string_details(key, "default", EvaluationContext(unit, features))
        return f"{flag.value} {flag.error_code and flag.error_code.value} {flag.error_message}"

    with (
        sacb.Bandit.create(store := tmp_path / "offers.db", **OFFERS) as bandit,
        served(store, Tokens()) as url,
    ):
        api.set_provider_and_wait(OFREPProvider(url, timeout=60))
        assert re.match("default GENERAL .*sacb change STORE --sticky", ask())
        bandit.configure(sticky=60)
        assert re.match("default FLAG_NOT_FOUND .*'offers'", ask(key="other"))
        assert ask(unit=None).startswith("default TARGETING_KEY_MISSING")
        for features in ({"channel": "app"}, CUSTOMER | {"age": "old"}, CUSTOMER | {"age": {"years": 4}}):
            assert re.match("default INVALID_CONTEXT .*age", ask(features=features))
        assert bandit.history().empty
        answer = ask(features={"Age": 41, "channel": None, "device": {"os": ["a", {}]}})
        assert answer == f"{bandit.history()['arm'].item()} None None"


def test_the_replies_have_the_protocols_form(tmp_path):
    sacb.Bandit.create(store := tmp_path / "offers.db", **OFFERS, sticky=60).close()
    with TestClient(create_app(store, Tokens()), "http://localhost") as client:
        flag = client.post(FLAG, json={"context": {"targetingKey": "c", **CUSTOMER}}).json()
        same = client.post("/decide", json={"context": CUSTOMER, "unit": "c"}).json()
        arm = same.pop("arm")
        assert flag == {"key": "offers", "value": arm, "variant": arm, "reason": "SPLIT", "metadata": same}
        for body, code in (
            ("{", "PARSE_ERROR"),
            ('{"context": 1}', "INVALID_CONTEXT"),
            ("{}", "TARGETING_KEY"),
        ):
            refused = client.post(FLAG, content=body, headers={"Content-Type": "application/json"})
            assert refused.status_code == 400 and refused.json()["key"] == "offers"
            assert refused.json()["errorCode"].startswith(code) and refused.json()["errorDetails"]
    assert ofrep.key_of("postgresql://shop@db/all?bandit=prices") == "prices"
