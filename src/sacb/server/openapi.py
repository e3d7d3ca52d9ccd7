"""The OpenAPI document, with this bandit's own arms and features, and a page that shows it."""

import json
from typing import Any

from fastapi import FastAPI

from sacb.live import Bandit
from sacb.live.names import CATEGORY, NUMBER, TAGS, TEXT, TIME
from sacb.plots import page as pages
from sacb.server.bodies import MAX_BATCH, MAX_BODY_BYTES

_PREFIX = "#/components/schemas/"
_MOST_ARMS_SHOWN = 100
_FEATURES = {
    NUMBER: {"type": ["number", "null"]},
    CATEGORY: {"type": ["string", "number", "boolean", "null"]},
    TAGS: {"type": ["array", "null"], "items": {"type": "string"}},
    TEXT: {"type": ["string", "null"]},
    TIME: {"type": ["string", "number", "null"], "description": "ISO text, or seconds since 1970."},
}


def document(app: FastAPI, bandit: Bandit, needs_token: bool) -> dict[str, Any]:
    """Made for each request, since arms and features may have changed."""

    def linked(schema: dict[str, Any]) -> dict[str, Any]:
        return {"$ref": _PREFIX + schema["x-bandit"]} if "x-bandit" in schema else schema

    found = json.loads(json.dumps(app.openapi()), object_hook=linked)
    features, optional = bandit.features, bandit.optional_features
    found["components"]["schemas"] |= {
        # Not a closed list, so that a generated client can name an arm that is added later.
        "Arm": {"type": "string", "description": "An arm's name.", "examples": bandit.arms},
        "Context": {
            "type": "object",
            "description": "The features by name, with null for a missing value. Other keys are ignored.",
            "properties": {name: _FEATURES[kind] for name, kind in features.items()},
            "required": [name for name in features if name not in optional],
            "additionalProperties": {"type": ["string", "number", "boolean", "null"]},
        },
    }
    for operation in (operation for methods in found["paths"].values() for operation in methods.values()):
        refusal = operation["responses"]["default"]  # FastAPI gives it the type of the route's own reply.
        refusal["content"] = {"application/json": refusal["content"].popitem()[1]}
    if needs_token:
        found["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        found["security"] = [{"token": []}]
        found["paths"]["/health"]["get"]["security"] = []
    return found


def page(document: dict[str, Any]) -> str:
    schemas = document["components"]["schemas"]
    routes = [
        {
            "call": f"{method.upper()} {path}",
            "access": operation["tags"][0],
            "description": operation["description"],
            "takes": _type_in(operation.get("requestBody", {})),
            "gives": _type_in(operation["responses"]["200"]),
        }
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    ]
    objects = {
        name: [
            (key, _type(field), key in schema.get("required", ()), field.get("description", ""))
            for key, field in schema["properties"].items()
        ]
        for name, schema in schemas.items()
        if "properties" in schema
    }
    arms = schemas["Arm"]["examples"]
    limits = {"max_batch": MAX_BATCH, "max_megabytes": MAX_BODY_BYTES // 2**20}
    shown = {"arms": arms[:_MOST_ARMS_SHOWN], "more_arms": len(arms[_MOST_ARMS_SHOWN:])}
    return pages.render("api.html", routes=routes, objects=objects, **shown, **limits)


def _type_in(message: dict[str, Any]) -> str:
    return ", ".join(
        _type(content["schema"]) if kind == "application/json" else kind
        for kind, content in message.get("content", {}).items()
    )


def _type(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        return schema["$ref"].removeprefix(_PREFIX)
    if "anyOf" in schema:
        return " or ".join(map(_type, schema["anyOf"]))
    if "enum" in schema or "const" in schema:
        return " or ".join(map(json.dumps, schema.get("enum") or [schema["const"]]))
    if schema.get("type") == "array":
        return f"list of {_type(schema['items'])}"
    kind = schema.get("type", "any")
    return kind if isinstance(kind, str) else " or ".join(kind)
