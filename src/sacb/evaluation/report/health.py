"""Whether a store is healthy, and what it holds, in words."""

from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from sacb.evaluation.logs.log import Log
from sacb.live.names import BUDGET, IGNORE

_LISTED_LIMITS = 3


class Health(NamedTuple):
    """`alerts` call for action, and `facts` do not."""

    headline: str
    alerts: list[str]
    facts: list[str]


def of_store(log: Log, status: dict[str, Any], stalls: list[str]) -> Health:
    """`stalls` are a server's warnings on its own learning, which another process's `status` lacks."""
    alerts = [*([] if status["learning"]["stalled"] else stalls), *status["warnings"]]
    limits = status["limits"]
    if BUDGET in limits and not limits[BUDGET]["left"]:
        alerts.append("This period's budget is spent.")
    if status["decisions"] and not status["last_day"]["decisions"]:
        alerts.append("No decision has been made in the last day.")
    tightest = sorted(limits, key=lambda name: -limits[name]["price"])[:_LISTED_LIMITS]
    facts = [_counts(log, status), *(_limit(name, limits[name]) for name in tightest)]
    facts += [f"There are {len(limits):,} limits in all."] * (len(limits) > _LISTED_LIMITS)
    headline = "It needs attention." if alerts else "Yes." if status["decisions"] else "Yes, and it is new."
    return Health(headline, alerts, facts)


def period(log: Log) -> str:
    """Such as " from 2026-03-01 to 2026-03-14", if the rows have dates."""
    if log.times is None or not log.is_dated or np.isnan(log.times).all():
        return ""
    first, last = (np.datetime64(int(end(log.times) // 1), "D") for end in (np.nanmin, np.nanmax))
    return f" on {first}" if first == last else f" from {first} to {last}"


def duration(seconds: float) -> str:
    """In the largest unit of which there are two or more, so that rounding hides little."""
    for unit in ("days", "hours", "minutes", "seconds"):
        if (count := seconds / timedelta(**{unit: 1}).total_seconds()) >= 2 or count == 1:
            break
    return f"{round(count, 1) if count < 10 else round(count):,g} {unit[:-1] if count == 1 else unit}"


def _counts(log: Log, status: dict[str, Any]) -> str:
    if not (made := status["decisions"]):
        return "No decision has been made yet."
    unanswered = status["silent"] * (status["settings"]["silence"] == IGNORE)
    left_out = {"lost in an outage": status["lost"], "void": status["void"], "unanswered": unanswered}
    waiting = made - status["settled"] - sum(left_out.values())
    parts = [f"{waiting:,} still waiting", *(f"{count:,} {why}" for why, count in left_out.items() if count)]
    what = f"decision{'s' * (made > 1)}" if log.slots is None else "slots filled"
    return f"{made:,} {what}: {', '.join(parts)}, and {status['settled']:,} settled{period(log)}."


def _limit(name: str, one: dict[str, float]) -> str:
    kind, _, arm = name.partition(":")
    subject = f"The {kind} of “{arm}”" if arm else "This period's budget"
    left, size = one.get("left"), one["limit"]
    state = f"is {100 * size:g}%" if left is None else f"has {left:,.0f} of {size:,.0f} left"
    # A limit has a price above 0 while the bandit would use more than it allows.
    return f"{subject} {state}.{' Without it, the bandit would use more.' * (one['price'] > 0)}"
