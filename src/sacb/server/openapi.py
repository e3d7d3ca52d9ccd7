"""The OpenAPI document, with this bandit's own arms and features."""

import json
from typing import Any

from fastapi import FastAPI

from sacb.live import Bandit
from sacb.live.names import CATEGORY, NUMBER, TAGS, TEXT, TIME

PREFIX = "#/components/schemas/"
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
        return {"$ref": PREFIX + schema["x-bandit"]} if "x-bandit" in schema else schema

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
