"""Counts and timings for Prometheus."""

import os
from collections import Counter as Tally
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

# Where several workers keep their counts, so that each can report those of all.
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
# Each label is a series that is kept for ever, so further arms are counted under the empty one.
_MOST_ARMS = 100
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self.requests = Histogram(
            "sacb_request_seconds",
            "Time to answer.",
            ["route", "status"],
            registry=registry,
            buckets=_SECONDS,
        )
        self.rewards = Counter("sacb_rewards", "New rewards and events.", registry=registry)
        self._decisions = Counter(
            "sacb_decisions", "Decisions returned, retries too.", ["arm"], registry=registry
        )
        self._arms: dict[str, Counter] = {}

    def count_decisions(self, arms: Iterable[str]) -> None:
        for arm, count in Tally(arms).items():
            if arm not in self._arms and len(self._arms) < _MOST_ARMS:
                self._arms[arm] = self._decisions.labels(arm)
            (self._arms.get(arm) or self._decisions.labels("")).inc(count)

    def text(self) -> bytes:
        if SHARED_FOLDER not in os.environ:
            return generate_latest(self._registry)
        MultiProcessCollector(shared := CollectorRegistry())  # type: ignore[no-untyped-call]
        return generate_latest(shared)
