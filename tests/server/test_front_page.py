"""The front page of a store, and how a server keeps it."""

import asyncio
import html
import re
import signal
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient
from helpers import OFFERS, Clock

import sacb
from sacb.evaluation.figures import TooFewRows
from sacb.evaluation.report import page
from sacb.live.learning.learner import Progress
from sacb.server import front, reporting
from sacb.server.access import Tokens
from sacb.server.app import create_app

BROWSER = {"Accept": "text/html,*/*"}
DAY = 86_400


def first_screen(bandit, stalls=()):
    try:
        found = sacb.evaluate(bandit)
    except TooFewRows as too_few:
        found = too_few
    answers = re.findall(r"<section.*?</section>", page.front_page(found, list(stalls)), re.DOTALL)
    return [" ".join(html.unescape(re.sub("<.*?>", " ", answer)).split()) for answer in answers]


def test_health_comes_first_with_the_date_and_what_is_waiting(tmp_path, quick_model, no_pictures):
    settings = {"wait": 3600, "silence": 0, "caps": {"a": 0.3}, "costs": {"b": 0.1}, "seed": 0}
    with sacb.Bandit.create(
        tmp_path / "s.db", ["a", "b"], {}, **settings, clock=(clock := Clock())
    ) as bandit:
        assert "No decision has been made yet" in first_screen(bandit)[0]
        bandit.decide([{}] * 20)
        health, earned = first_screen(bandit)
        assert health.startswith("Is it healthy? Yes. 20 decisions: 20 still waiting, and 0 settled.")
        assert "Too early to tell" in earned and "1 hour" in earned
        for _ in range(4):
            made = bandit.decide([{}] * 200)
            bandit.reward(made["id"][(made["arm"] == "a") | (made.index % 4 == 0)], 1)
            clock.now += DAY / 2
        health, earned, _ = first_screen(bandit)
        assert "Yes. 820 decisions: 0 still waiting, and 820 settled from 2001-09-09 to 2001-09-10" in health
        assert (
            "The cap of “a” is 30%. Without it, the bandit would use more" in health
            and "net of costs" in earned
        )
        assert "needs attention. Learning has stalled." in first_screen(bandit, ["Learning has stalled."])[0]
        bandit.decide([{}] * 300)
        clock.now += 2 * DAY
        health = first_screen(bandit)[0]
        assert (
            "It needs attention. No reward has been reported for the last 300 decisions, since 2001" in health
        )
        assert "300 still waiting" in health and "No decision has been made in the last day" in health


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    sacb.Bandit.create(path := tmp_path_factory.mktemp("front") / "s.db", **OFFERS).close()
    return path


@pytest.fixture
def maker(monkeypatch):
    """Stands in for the process that makes the page."""
    maker = SimpleNamespace(runs=0, is_held=False, fails=False)

    async def made(_, stalls):
        maker.runs += 1
        while maker.is_held:
            await asyncio.sleep(0.005)
        if maker.fails:
            raise ChildProcessError
        return f"copy {maker.runs}<!--served-->{stalls}".encode()

    monkeypatch.setattr(reporting, "page", made)
    return maker


def client_of(store, tokens=None):
    return TestClient(create_app(store, tokens or Tokens()), "http://localhost")


def test_the_page_opens_at_once_from_a_copy_that_shows_its_age(store, maker, monkeypatch):
    with client_of(store) as client:
        maker.is_held = True
        for waiting in [client.get(path, headers=BROWSER) for path in ("/", "/report") * 4]:
            assert (
                waiting.status_code == 202 and "being made" in waiting.text and "refresh" in waiting.headers
            )
        maker.is_held = False
        for kept in (client.get("/"), client.get("/report"), client.get("/", headers=BROWSER)):
            assert re.match(r'copy 1, \d+ seconds? ago. <a href="docs">', kept.text)
            assert "refresh" not in kept.headers
        monkeypatch.setattr(front, "FRESH_SECONDS", 0)
        monkeypatch.setattr(front, "_REST", 0)
        monkeypatch.setattr(sacb.Bandit, "progress", lambda _: Progress(7, 60, "no memory"))
        maker.is_held = True
        old = client.get("/")
        assert old.text.startswith("copy 1") and "A newer page is being made" in old.text
        maker.is_held = False
        assert re.match(r"copy [23].*Learning has stalled \(no memory", client.get("/report").text)
        maker.fails = True
        assert re.match(r"copy [23].*could not be made", client.get("/report").text)


def test_a_page_that_cannot_be_made_says_so_and_is_not_tried_at_every_call(store, maker):
    maker.fails = True
    with client_of(store) as client:
        assert [client.get("/").status_code for _ in range(3)] == [503] * 3 and maker.runs == 1


def test_stopping_the_server_ends_the_process_that_makes_the_page(store, monkeypatch):
    start, processes = asyncio.create_subprocess_exec, []

    async def watched(*command, **options):
        processes.append(await start(*command, **options))
        return processes[-1]

    monkeypatch.setattr(asyncio, "create_subprocess_exec", watched)
    with client_of(store) as client:
        while not processes:
            assert client.get("/", headers=BROWSER).status_code == 202
    assert processes[0].returncode == -signal.SIGKILL


def test_a_browser_is_asked_again_or_told(store, maker):
    with client_of(store, Tokens(b"decide", b"admin")) as client:
        for password in (None, ("", "wrong"), ("", "decide")):
            asked = client.get("/", headers=BROWSER, auth=password)
            assert asked.status_code == 401 and asked.headers["www-authenticate"].startswith("Basic")
            assert "SACB_ADMIN_TOKEN" in asked.text and maker.runs == 0
        assert client.get("/", auth=("", "admin")).text.startswith("copy 1")
    with client_of(store, Tokens(b"decide")) as client:
        told = client.get("/", headers=BROWSER, auth=("", "decide"))
        assert told.status_code == 403 and "Start it with SACB_ADMIN_TOKEN" in told.text
