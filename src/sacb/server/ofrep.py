"""OpenFeature's remote evaluation protocol: the bandit is one flag, and its value is the arm."""

from pathlib import Path
from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, ConfigDict, Field
from starlette.types import Scope

from sacb.errors import InputError
from sacb.files import StrPath
from sacb.live import Bandit
from sacb.live.errors import StoreError
from sacb.live.storage.address import Address, is_address
from sacb.server import bodies
from sacb.server.grouping import Grouper
from sacb.server.metrics import Metrics
from sacb.server.replies import MAX_MESSAGE_LENGTH, NotJSONError, reply
from sacb.server.routing import DECIDING, NEEDS_CALLER, Route, new_router, validated
from sacb.spelling import name_key

_UNIT = "targetingKey"
NOT_STICKY = (
    "OpenFeature's clients ask many times for one page, and each would count as a decision. "
    'Make the bandit sticky first: sacb change STORE --sticky 1h, or POST /configure {"sticky": 3600}'
)


class FlagQuestion(BaseModel):
    model_config = ConfigDict(strict=True)
    context: dict[str, Any] = Field(
        {}, max_length=bodies.MAX_KEYS, description=f"The features, and the unit as {_UNIT}."
    )


class Flag(BaseModel):
    key: str
    value: str = Field(description="The arm, as is the variant.")
    variant: str
    reason: str
    metadata: dict[str, str | float | bool] = Field(description="A Decision's id, probability and holdout.")


class FlagError(BaseModel):
    key: str
    errorCode: str
    errorDetails: str


class _Refusal(Exception):
    """Its arguments are OpenFeature's code for it, and the details."""


class _FlagRoute(Route):
    """Clients read a 400 or a 404 only in the protocol's own form."""

    async def answer(self, scope: Scope, body: bytes) -> Response:
        try:
            return await super().answer(scope, body)
        except StoreError:
            raise
        except _Refusal as error:
            code, details = error.args
        except InputError as error:
            code = "PARSE_ERROR" if isinstance(error, NotJSONError) else "INVALID_CONTEXT"
            details = str(error)
        refused = {"errorCode": code, "errorDetails": details[:MAX_MESSAGE_LENGTH]}
        return reply(self.path_parameters(scope) | refused, 404 if code == "FLAG_NOT_FOUND" else 400)


def key_of(store: StrPath) -> str:
    return Address.parse(str(store)).bandit if is_address(store) else Path(store).stem


def router(bandit: Bandit, own_key: str, metrics: Metrics) -> APIRouter:
    router = new_router(DECIDING, _FlagRoute)

    def decide_each(contexts: list[dict[str, Any]]) -> list[Any]:
        if not bandit.settings["sticky"]:
            raise _Refusal("GENERAL", NOT_STICKY)
        features = set(map(name_key, bandit.features))
        calls = [_call(context, features) for context in contexts]
        made = iter(bandit.decide_each([call for call in calls if isinstance(call, dict)]))
        return [next(made) if isinstance(call, dict) else call for call in calls]

    decider = Grouper(decide_each)

    @router.post(
        "/ofrep/v1/evaluate/flags/{key:path}",
        response_model=Flag,
        responses={status: {"model": FlagError} for status in (400, 404)},
        openapi_extra={NEEDS_CALLER: True},
    )
    async def evaluate_flag(key: str, body: FlagQuestion) -> Response:
        """Choose an arm for one of OpenFeature's clients. The bandit must be sticky."""
        if key != own_key:
            raise _Refusal("FLAG_NOT_FOUND", f"this server's only flag is {own_key!r}")
        if not str(body.context.get(_UNIT) or "").strip():
            raise _Refusal("TARGETING_KEY_MISSING", f"give the unit, such as a customer's id, as {_UNIT}")
        decision = (await decider.make(body.context))._asdict()
        metrics.count_decisions([arm := decision.pop("arm")])
        return reply({"key": key, "value": arm, "variant": arm, "reason": "SPLIT", "metadata": decision})

    return router


def _call(context: dict[str, Any], features: set[str]) -> dict[str, Any] | InputError:
    """An application shares one context among all its flags, so its other keys may hold anything."""
    own = {name: value for name, value in context.items() if name_key(name) in features}
    try:
        return vars(validated(bodies.Decide, {"context": own, "unit": context[_UNIT]}))
    except InputError as error:
        return error
