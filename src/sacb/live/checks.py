"""Checks a bandit's settings as callers give them, and converts them to JSON's types."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np

from sacb import arguments
from sacb.arguments import MAX_MAGNITUDE
from sacb.errors import InputError, argument
from sacb.live.names import (
    CATEGORY,
    IGNORE,
    KINDS,
    NUMBER,
    PROBABILITY_PREFIX,
    RESERVED,
    TAGS,
    TEXT,
    TIME,
    label,
    moment,
)
from sacb.policies.multiscale.policy import MAX_DIM
from sacb.spelling import name_key

_MAX_LIMITS = 100


def require_silence(silence: Any) -> None:
    if silence is None:
        raise InputError(f"say what a missing reward means: {silence_advice()}")


def silence_advice() -> str:
    return (
        f"{argument('wait')} with {argument('silence', 0)} if it is a failure, as when only purchases are "
        f"reported, or {argument('silence', IGNORE)} if every outcome is reported or silence says nothing"
    )


def seconds(name: str, given: Any) -> float | None:
    found = given.total_seconds() if isinstance(given, timedelta) else given
    return None if found is None else arguments.positive(f"{name}, in seconds,", found)


def optional_moment(name: str, given: Any) -> float | None:
    if given is None or isinstance(given, Real):
        return None if given is None else arguments.number(name, given, -1e12, 1e12)
    return moment(given, name)


def by_arm(name: str, given: Any, check: Callable[[str, Any], float]) -> dict[str, float]:
    if given is not None and not (isinstance(given, Mapping) and len(given) <= _MAX_LIMITS):
        raise InputError(f"{name} must be a dict from at most {_MAX_LIMITS} arms to numbers")
    return {label(arm): check(f"{name} for {label(arm)!r}", size) for arm, size in (given or {}).items()}


def arm_features(given: Any, attributes: Mapping[str, str]) -> dict[str, str]:
    """One that is also an attribute gets that one's spelling."""
    if not isinstance(given, Mapping) or not all(kind in (NUMBER, CATEGORY) for kind in given.values()):
        raise InputError(f"arm_features must be a dict from names to {NUMBER!r} or {CATEGORY!r}")
    spellings = {name_key(name): name for name in attributes}
    found = {spellings.get(name_key(label(name)), label(name)): kind for name, kind in given.items()}
    for name in (name for name in found if attributes.get(name, found[name]) != found[name]):
        raise InputError(
            f"the arm feature {name!r} is also an attribute, so it must be a {attributes[name]!r}"
        )
    return found


def names(name: str, given: Any) -> list[str]:
    if given is not None and not np.iterable(given):
        raise InputError(f"{name} must be a list of names, not {given!r}")
    return list(map(label, [given] if isinstance(given, str) else given or ()))


def features(given: Any) -> dict[str, str]:
    if not isinstance(given, Mapping) or len(given) > MAX_DIM:
        raise InputError(f"features must be a dict from at most {MAX_DIM:,} names to their kinds")
    taken = {"", *RESERVED}
    for name, kind in given.items():
        if kind not in KINDS:
            kinds = f"a {NUMBER!r} or a {CATEGORY!r}, or else {TAGS!r}, {TEXT!r} or a {TIME!r}"
            raise InputError(f"feature {name!r} must be {kinds}, not {kind!r}")
        if (key := name_key(label(name))) in taken or key.startswith(PROBABILITY_PREFIX):
            raise InputError(
                f"rename or leave out the feature {name!r}: names must differ from each other, "
                f"and from the history's columns {', '.join(RESERVED)}"
            )
        taken.add(key)
    return {label(name): kind for name, kind in given.items()}


def silence(given: Any, wait: Any, rewards: tuple[float, float] | None) -> float | str | None:
    if wait is not None:
        require_silence(given)
    if given is None or given == IGNORE:
        return given
    if wait is None:
        raise InputError(
            f"{argument('silence')} needs {argument('wait')} too: the time after which a reward is missing"
        )
    return arguments.number(f"silence, unless {IGNORE!r},", given, *(rewards or (-MAX_MAGNITUDE,)))


def bounds(given: Any, kinds: dict[str, str]) -> dict[str, tuple[float, float]]:
    if not isinstance(given, Mapping) or any(kinds.get(name) != NUMBER for name in given):
        raise InputError(f"bounds must be a dict from numeric features to (low, high), not {given!r}")
    return {
        name: arguments.interval(f"the bounds of {name!r}", pair, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        for name, pair in given.items()
    }


def limits(given: Mapping[str, Any]) -> dict[str, Any]:
    """From a setup's fields, those of its limits."""
    budget, period = given["budget"], seconds("period", given["period"])
    if (budget is None) != (period is None):
        raise InputError(f"give {argument('budget')} and {argument('period')} together")
    return {
        "caps": by_arm("caps", given["caps"], lambda name, share: arguments.number(name, share, 1e-9, 1.0)),
        "stock": by_arm("stock", given["stock"], lambda name, count: arguments.whole(name, count, 0, 10**15)),
        "budget": None if budget is None else arguments.number("budget", budget, 0.0, MAX_MAGNITUDE),
        "period": None if period is None else arguments.number("period, in seconds,", period, 1.0, 1e12),
        "period_start": optional_moment("period_start", given["period_start"]),
        "stock_until": optional_moment("stock_until", given["stock_until"]),
    }
