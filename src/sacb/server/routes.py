"""Each route is one call on the bandit. A route's docstring is its description in the OpenAPI document."""

import asyncio
import io
from collections import defaultdict
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import orjson
from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from sacb.errors import InputError
from sacb.live import Bandit
from sacb.live.errors import RowError
from sacb.server import bodies
from sacb.server.grouping import Grouper, shared
from sacb.server.metrics import Metrics
from sacb.server.replies import reply
from sacb.server.routing import ADMIN, DEADLINE, DECIDING, LONG_SECONDS, NEEDS_CALLER, PUBLIC, new_router

if TYPE_CHECKING:
    from pandas import DataFrame

# /health needs no token and takes the store's lock. A pause between probes leaves the lock to decisions.
_PING_PAUSE_SECONDS = 0.05
_MOST_SCORES = 100_000


def public(bandit: Bandit) -> APIRouter:
    router = new_router(PUBLIC)
    pings = shared(bandit.ping, pause=_PING_PAUSE_SECONDS)

    @router.get("/health", response_model=bodies.Health, openapi_extra={DEADLINE: 2})
    async def health() -> Response:
        """Answers once the model is loaded, and for as long as the store would promptly take a decision."""
        await pings.make(None)
        return reply({"status": "ok"})

    return router


def deciding(bandit: Bandit, metrics: Metrics) -> APIRouter:
    router = new_router(DECIDING)
    deciders = defaultdict[int, Grouper[Any]](lambda: Grouper(bandit.decide_each))
    rewarder = Grouper(bandit.reward_each)
    statuses = shared(bandit.status)

    def answers(decisions: list[dict[str, Any]], slots: int | None) -> list[dict[str, Any]]:
        metrics.count_decisions(decision["arm"] for decision in decisions)
        if slots is None:
            return decisions
        # Each slate begins with its slot 1.
        starts = [at for at, decision in enumerate(decisions) if decision["id"].endswith(":1")]
        return [
            decisions[at] | {"slots": decisions[at:end]} for at, end in pairwise([*starts, len(decisions)])
        ]

    @router.post("/decide", response_model=bodies.Answer, openapi_extra={NEEDS_CALLER: True})
    async def decide(body: bodies.DecideOne) -> Response:
        """Choose an arm for one context, or one for each of its slots."""
        # Calls of a like size form a group, so that a small one never waits for a large one.
        size = (body.slots or 1) * max(len(body.eligible or ()) // 100, 1)
        made = await deciders[size.bit_length() // 2].make(vars(body))
        return reply(answers([one._asdict() for one in (made if body.slots else [made])], body.slots)[0])

    @router.post("/reward", response_model=bodies.Count)
    async def reward(body: bodies.Reward) -> Response:
        """Record a decision's reward. Sending it again is harmless."""
        metrics.rewards.inc(count := await rewarder.make(vars(body)))
        return reply({"count": count})

    @router.post("/decide/batch", response_model=bodies.Answers, openapi_extra={NEEDS_CALLER: True})
    def decide_batch(body: bodies.DecideBatch) -> Response:
        """Choose an arm for each context. One bad row refuses them all."""
        contexts, units = _columns(body.decisions, "context", "unit")
        eligible, ids = map(_unless_empty, _columns(body.decisions, "eligible", "id"))
        made = bandit.decide(contexts, eligible, id=ids, unit=units, slots=body.slots)
        rows = made.drop(columns="slot", errors="ignore").to_dict("records")
        return reply({"decisions": answers(rows, body.slots)})

    @router.post("/reward/batch", response_model=bodies.Count)
    def reward_batch(body: bodies.RewardBatch) -> Response:
        """Record many rewards. One bad row refuses them all."""
        names = list(bodies.Reward.model_fields)
        columns: dict[str, Any] = dict(zip(names, _columns(body.rewards, *names), strict=True))
        count = bandit.reward(**columns, skip_expired=body.skip_expired, skip_unknown=body.skip_unknown)
        metrics.rewards.inc(count)
        return reply({"count": count})

    @router.post("/explain", response_model=bodies.Explanation)
    def explain(body: bodies.Question) -> Response:
        """Each arm's probability and estimate for a context, as they are now. Nothing is recorded."""
        return _scores({"arms": _arms(bandit.explain(body.context, body.eligible))})

    @router.post("/explain/batch", response_model=bodies.Explanations)
    def explain_batch(body: bodies.Questions) -> Response:
        """The same for many contexts."""
        contexts, eligible = _columns(body.questions, "context", "eligible")
        if len(contexts) * len(bandit.arms) > _MOST_SCORES:
            raise InputError(f"ask for at most {_MOST_SCORES:,} scores at once: contexts times arms in use")
        arms = _arms(bandit.explain(contexts, _unless_empty(eligible)).droplevel(0))
        size = max(len(arms) // max(len(contexts), 1), 1)
        return _scores({"answers": [{"arms": arms[at : at + size]} for at in range(0, len(arms), size)]})

    @router.get("/status", response_model=dict[str, Any], openapi_extra={DEADLINE: LONG_SECONDS})
    async def status() -> Response:
        """The settings, the counts, what has been learned, and any warnings. It reads the whole store."""
        return reply(await statuses.make(None))

    @router.get("/metrics", response_class=PlainTextResponse)
    async def prometheus() -> Response:
        """This server's counts and timings, and how far its learning lags, for Prometheus."""
        # Not on the routes' own threads, which an outage may have used up.
        await asyncio.to_thread(metrics.measure_learning, bandit)
        return Response(metrics.text(), media_type="text/plain; version=0.0.4")

    return router


def admin(bandit: Bandit) -> APIRouter:
    router = new_router(ADMIN)

    def described() -> Response:
        return reply({"arms": bandit.arms, "features": bandit.features, "settings": bandit.settings})

    @router.post("/explain/decision", response_model=bodies.Explanation)
    def explain_decision(body: bodies.Identified) -> Response:
        """Each arm's probability and estimate as they were when a decision was drawn."""
        return _scores({"arms": _arms(bandit.explain(body.id))})

    @router.post("/history", response_class=PlainTextResponse, openapi_extra={DEADLINE: LONG_SECONDS})
    def history(body: bodies.Since) -> Response:
        """The decisions that are new or have changed, as CSV. The last column is the next call's cursor.

        If `replaces_since` has a time, rows may have been erased: delete yours from that time on first.
        """
        from sacb.tables.writing import write_csv  # This loads the table libraries.

        write_csv(bandit.history(body.since), file := io.BytesIO())
        return PlainTextResponse(file.getvalue())

    @router.post("/correct", response_model=bodies.Count)
    def correct(body: bodies.Corrections) -> Response:
        """Overwrite decisions' whole rewards, even after the wait."""
        return reply({"count": bandit.correct(*_columns(body.rewards, "id", "reward"), metric=body.metric)})

    @router.post("/void", response_model=bodies.Count)
    def void(body: bodies.Voids) -> Response:
        """Leave decisions out of learning and evaluation."""
        return reply({"count": bandit.void(body.ids)})

    @router.post("/add-arm", response_model=bodies.Description)
    def add_arm(body: bodies.NewArm) -> Response:
        """Add a new arm, or bring back a retired one."""
        bandit.add_arm(str(body.name), cost=body.cost, attributes=body.attributes)
        return described()

    @router.post("/update-arms", response_model=bodies.Description)
    def update_arms(body: bodies.ArmUpdates) -> Response:
        """Put these arms in use, whether they are new, retired or in use already."""
        names, rows = _columns(body.arms, "name", "attributes")
        if None in rows and any(rows):
            raise RowError("give the attributes of all arms, or of none", rows.index(None))
        costs = {str(arm.name): arm.cost for arm in body.arms if arm.cost is not None}
        bandit.update_arms(names, rows if any(rows) else None, costs=costs, retire_others=body.retire_others)
        return described()

    @router.post("/retire-arm", response_model=bodies.Description)
    def retire_arm(body: bodies.OldArm) -> Response:
        """Stop offering an arm, or a list of them."""
        bandit.retire_arm(body.name)
        return described()

    @router.post("/add-feature", response_model=bodies.Description)
    def add_feature(body: bodies.NewFeature) -> Response:
        """Add a feature, which a context may leave out."""
        bandit.add_feature(str(body.name), body.kind)
        return described()

    @router.post("/configure", response_model=bodies.Description)
    def configure(body: bodies.Settings) -> Response:
        """Change the settings that are given."""
        bandit.configure(**body.model_dump(exclude_unset=True))
        return described()

    @router.post("/erase", response_model=bodies.Erased)
    def erase(body: bodies.Erasure) -> Response:
        """Remove all rows of some units from the store and the model."""
        count, remains = bandit.erasure(body.units, rewrite=body.rewrite)
        return reply({"count": count, "remains": remains} if remains else {"count": count})

    @router.post("/prune", response_model=bodies.Count)
    def prune(body: bodies.Pruning) -> Response:
        """Drop the decisions from before a date."""
        return reply({"count": bandit.prune(body.before)})

    return router


def _columns(rows: list[Any], *names: str) -> list[list[Any]]:
    return [[getattr(row, name) for row in rows] for name in names]


def _unless_empty(column: list[Any]) -> list[Any] | None:
    return column if any(cell is not None for cell in column) else None


def _arms(table: "DataFrame") -> list[dict[Any, Any]]:
    return [{"arm": arm, **stats} for arm, stats in zip(table.index, table.to_dict("records"), strict=True)]


def _scores(content: dict[str, Any]) -> Response:
    """orjson writes null for what is not known yet. Python's encoder would hold up other calls for long."""
    return Response(orjson.dumps(content), media_type="application/json")
