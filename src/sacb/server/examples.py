"""A request to copy for each route, made of this bandit's own arms and features.

They work in the order of the page. Those that change the bandit touch only what an earlier one added.
"""

from collections.abc import Mapping
from typing import Any

from sacb.live import Bandit
from sacb.live.names import CATEGORY, NUMBER, TAGS, TEXT, TIME

UNIT = "example-customer"
_VALUES = {NUMBER: 1, CATEGORY: "example", TAGS: ["example"], TEXT: "some words", TIME: "2026-03-01T18:10:00"}


def _cells(kinds: Mapping[str, str]) -> dict[str, Any]:
    return {name: _VALUES[kind] for name, kind in kinds.items()}


def bodies(bandit: Bandit) -> dict[str, dict[str, Any]]:
    """By path."""
    settings, context, arms = bandit.settings, _cells(bandit.features), bandit.arms[:3]
    eligible = dict.fromkeys(arms, _cells(bandit.arm_features)) if bandit.arm_features else arms
    low, high = settings["rewards"] or (1, 1)
    first, second = ({"id": f"example-{number}", "reward": min(max(1, low), high)} for number in (1, 2))
    attributes = {"attributes": _cells(kinds)} if (kinds := bandit.attribute_kinds) else {}
    # A sticky bandit would give one unit the same decision twice.
    other = {"context": context, "eligible": eligible, "id": second["id"], "unit": f"{UNIT}-2"}
    return {
        "/decide": {"context": context, "id": first["id"], "unit": f"{UNIT}-1"},
        "/reward": first,
        "/decide/batch": {"decisions": [other]},
        "/reward/batch": {"rewards": [second | {"event": "order-1"}]},
        "/explain": {"context": context},
        "/explain/batch": {"questions": [{"context": context, "eligible": eligible}]},
        "/ofrep/v1/evaluate/flags/{key}": {"context": {"targetingKey": UNIT, **context}},
        "/explain/decision": {"id": first["id"]},
        "/history": {"since": 0},
        "/correct": {"rewards": [first]},
        "/void": {"ids": [first["id"], second["id"]]},
        "/add-arm": {"name": "example-arm", **attributes},
        "/update-arms": {"arms": [{"name": "example-arm", "cost": 0, **attributes}]},
        "/retire-arm": {"name": "example-arm"},
        "/add-feature": {"name": "example_feature", "kind": CATEGORY},
        "/configure": {"holdout": settings["holdout"]},
        "/erase": {"units": [UNIT, f"{UNIT}-1", f"{UNIT}-2"]},
        "/prune": {"before": "2000-01-01"},
    }
