"""The page at /docs: the OpenAPI document, this bandit's settings, and a request to copy for each route."""

import json
import shlex
from typing import Any
from urllib.parse import quote

from sacb.evaluation.report.health import duration
from sacb.live import Bandit
from sacb.live.setup import reward_window
from sacb.plots.page import render
from sacb.server import examples
from sacb.server.access import Tokens
from sacb.server.bodies import MAX_BATCH, MAX_BODY_BYTES
from sacb.server.ofrep import NOT_STICKY
from sacb.server.openapi import PREFIX
from sacb.server.routing import ADMIN, DECIDING

_MOST_ARMS_SHOWN = 100


def page(document: dict[str, Any], bandit: Bandit, key: str, url: str, tokens: Tokens) -> str:
    """`key` is the bandit's name as a flag. A token is shown only by the name of its variable."""
    bodies, settings, arms = examples.bodies(bandit), bandit.settings, bandit.arms
    variables = {DECIDING: "SACB_TOKEN" if tokens.deciding else "SACB_ADMIN_TOKEN", ADMIN: "SACB_ADMIN_TOKEN"}
    variables = variables if tokens else {}
    routes = [
        {
            "call": f"{method.upper()} {path}",
            "access": (access := operation["tags"][0]),
            "description": operation["description"],
            "takes": _type_in(operation.get("requestBody", {})),
            "gives": _type_in(operation["responses"]["200"]),
            "command": _curl(url + path.format(key=quote(key)), variables.get(access), bodies.get(path)),
        }
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    ]
    objects = {
        name: [
            (key, _type(field), key in schema.get("required", ()), field.get("description", ""))
            for key, field in schema["properties"].items()
        ]
        for name, schema in document["components"]["schemas"].items()
        if "properties" in schema
    }
    window = reward_window(settings["wait"], settings["sticky"])
    return render(
        "api.html",
        routes=routes,
        objects=objects,
        key=key,
        url=url,
        token=variables.get(DECIDING),
        has_admin=bool(tokens.admin),
        arms=arms[:_MOST_ARMS_SHOWN],
        more_arms=len(arms[_MOST_ARMS_SHOWN:]),
        features=bandit.features,
        settings=settings,
        wait=window and duration(window),
        sticky=settings["sticky"] and duration(settings["sticky"]),
        not_sticky=NOT_STICKY,
        unit=examples.UNIT,
        context=bodies["/explain"]["context"],
        reward=bodies["/reward"]["reward"],
        fallback=settings["control"] or arms[0],
        max_batch=MAX_BATCH,
        max_megabytes=MAX_BODY_BYTES // 2**20,
    )


def _curl(url: str, token: str | None, body: dict[str, Any] | None) -> str:
    lines = [f"curl --fail-with-body {shlex.quote(url)}"]
    lines += [f'-H "Authorization: Bearer ${token}"'] if token else []
    if body:
        lines += [
            "-H 'Content-Type: application/json'",
            f"-d {shlex.quote(json.dumps(body, ensure_ascii=False))}",
        ]
    return " \\\n  ".join(lines)


def _type_in(message: dict[str, Any]) -> str:
    return ", ".join(
        _type(content["schema"]) if kind == "application/json" else kind
        for kind, content in message.get("content", {}).items()
    )


def _type(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        return schema["$ref"].removeprefix(PREFIX)
    if "anyOf" in schema:
        return " or ".join(map(_type, schema["anyOf"]))
    if "enum" in schema or "const" in schema:
        return " or ".join(map(json.dumps, schema.get("enum") or [schema["const"]]))
    if schema.get("type") == "array":
        return f"list of {_type(schema['items'])}"
    kind = schema.get("type", "any")
    return kind if isinstance(kind, str) else " or ".join(kind)
