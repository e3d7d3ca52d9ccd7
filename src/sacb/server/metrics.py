"""Counts and timings for Prometheus."""

import os
from collections.abc import Iterable
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from sacb.live import Bandit, deadlines
from sacb.live.errors import StoreError
from sacb.live.storage.new_file import is_running

# Where several workers keep their counts, so that each can report those of all.
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
# Each label is a series that is kept for ever, so further arms are counted under the empty one.
_MOST_ARMS = 100
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_LEARNING = {
    "unlearned_reports": "Reports that the model has yet to learn.",
    "lag_seconds": "How long the oldest of them has waited, or learning has been stalled.",
    "stalled": "1 while updates of the model fail or hang.",
}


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
        self._unlearned, self._lag, self._stalled = (
            Gauge(f"sacb_learning_{name}", text, registry=registry, multiprocess_mode="livemax")
            for name, text in _LEARNING.items()
        )

    def measure_learning(self, bandit: Bandit) -> None:
        try:
            with deadlines.within(1):
                progress = bandit.progress()
        except StoreError:  # Nothing can be learned, and the lag is not known.
            self._stalled.set(1)
            return
        self._unlearned.set(progress.unlearned)
        self._lag.set(progress.lag_seconds)
        self._stalled.set(progress.stalled is not None)

    def count_decisions(self, arms: Iterable[str]) -> None:
        for arm in arms:
            if arm not in self._arms and len(self._arms) < _MOST_ARMS:
                self._arms[arm] = self._decisions.labels(arm)
            (self._arms.get(arm) or self._decisions.labels("")).inc()

    def text(self) -> bytes:
        if SHARED_FOLDER not in os.environ:
            return generate_latest(self._registry)
        for gauges in Path(os.environ[SHARED_FOLDER]).glob("gauge_livemax_*.db"):
            if not is_running(int(gauges.stem.rpartition("_")[2])):  # A worker that died lags no more.
                gauges.unlink(missing_ok=True)
        MultiProcessCollector(shared := CollectorRegistry())  # type: ignore[no-untyped-call]
        return generate_latest(shared)
