"""Runs policies on common random numbers, one run to a task, on all cores.

Workers are threads: kernels and NumPy release the GIL, and users' functions need no pickling.
"""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from sacb import arguments
from sacb.arrays import Floats, Ints
from sacb.compiling import cpu_seconds, kernel
from sacb.errors import InputError
from sacb.experiments import batches, slates
from sacb.experiments.batches import Batch, Rows, Schedule
from sacb.experiments.factories import Log, PolicyFactory, learn_source, play
from sacb.experiments.results import Results, Run
from sacb.policies import Policy

# Rows drawn at a time: few enough to stay in the processor's cache. Changing it changes every seed's draws.
CHUNK = 16_384
MAX_RUNS = 100_000
_CHECKPOINTS = 100
Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Environment:
    """A simulated problem or a labelled table. `draw` yields the `horizon` rows of one run, in chunks."""

    name: str
    arms: int
    dim: int
    horizon: int
    draw: Callable[[np.random.SeedSequence], Iterator[Rows]]
    to_cube: Callable[[Floats], Floats] | None = None
    categories: tuple[int, ...] = ()
    # The arms' attributes in the run with this seed.
    attributes: Callable[[np.random.SeedSequence], Any] | None = None
    # The chance that each slot is seen, if there are slots.
    seen: tuple[float, ...] = ()
    # The rows that policies learn before the run with this seed.
    source: Callable[[np.random.SeedSequence], Log] | None = None

    @cached_property
    def checkpoints(self) -> Ints:
        return np.unique(np.geomspace(1, self.horizon, _CHECKPOINTS).round().astype(np.int64))

    def checked_batch(self, batch: Batch) -> Schedule:
        checked = batches.schedule(batch, self.horizon)
        steps = batches.largest(checked)
        size = steps * (self.dim + (1 + max(len(self.seen), 1)) * self.arms) * 16
        arguments.refuse_large_state(size, f"a batch of {steps:,} steps", "choose a smaller batch")
        return checked

    def make(
        self, name: str, factory: PolicyFactory, seed: int, env_seed: np.random.SeedSequence | None = None
    ) -> Any:
        """A fresh policy for the run that `env_seed` draws."""
        attributes = self.attributes(env_seed or np.random.SeedSequence(0)) if self.attributes else None
        offered = {"seed": seed, "categories": self.categories}
        if attributes is not None:
            offered["attributes"] = attributes
        try:
            policy = factory(arms=self.arms, dim=self.dim, horizon=self.horizon, **offered)
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
        if not (hasattr(policy, "choose") and hasattr(policy, "learn")):
            raise InputError(f"{name} must have the methods choose(x) and learn(x, arm, reward)")
        if isinstance(policy, Policy) and (policy.arms, policy.dim) != (self.arms, self.dim):
            raise InputError(f"{name} must have arms={self.arms} and dim={self.dim} to play {self.name}")
        return policy


class Task(NamedTuple):
    """One run of some policies, which share its draws."""

    env: Environment
    factories: dict[str, PolicyFactory]
    seed: int
    run: int
    batch: Schedule

    @property
    def steps(self) -> int:
        return len(self.factories) * self.env.horizon

    def play(self, stop: threading.Event, count: Callable[[int], None]) -> list[Run]:
        """Seeds depend on the run alone, so neither the workers nor the other policies change a result."""
        env_seed, policy_seed = np.random.SeedSequence(self.seed, spawn_key=(self.run,)).spawn(2)
        seed = int(policy_seed.generate_state(1)[0])
        active_runs = [
            _ActiveRun(self.env, name, self.env.make(name, factory, seed, env_seed))
            for name, factory in self.factories.items()
        ]
        if self.env.source:
            log = self.env.source(env_seed)
            for active in active_runs:
                active.learn_source(log)
        start = cpu_seconds()
        for rows, batch in batches.regrouped(self.env.draw(env_seed), self.batch):
            for active in active_runs:
                active.play(rows, batch, stop)
                if stop.is_set():
                    return []
            count(len(active_runs) * len(rows.means))
        draw_seconds = cpu_seconds() - start - sum(active.seconds for active in active_runs)
        return [active.outcome(self.seed, self.run, draw_seconds) for active in active_runs]


OnFinished = Callable[[Task, list[Run]], None]


def compare(
    env: Environment,
    factories: dict[str, PolicyFactory],
    *,
    runs: int,
    seed: int,
    batch: Batch,
    workers: int | None,
    progress: Progress | None,
) -> Results:
    runs = arguments.whole("runs", runs, 1, MAX_RUNS)
    seed = arguments.whole("seed", seed, 0)
    schedule = env.checked_batch(batch)
    workers = thread_count(workers)
    for name, factory in factories.items():
        env.make(name, factory, 0)

    tasks = split_tasks([Task(env, factories, seed, run, schedule) for run in range(runs)], workers)
    done: dict[tuple[int, str], Run] = {}
    play_on_threads(tasks, workers, lambda _, ran: done.update({(r.run, r.policy): r for r in ran}), progress)
    return Results(env.name, env.checkpoints, [done[run, name] for run in range(runs) for name in factories])


def thread_count(workers: int | None) -> int:
    if workers is not None:
        return arguments.whole("workers", workers, 1, 1024)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def split_tasks(tasks: list[Task], workers: int) -> list[Task]:
    """Give each policy a task of its own if there are fewer tasks than workers."""
    if len(tasks) >= workers:
        return tasks
    return [
        task._replace(factories={name: factory}) for task in tasks for name, factory in task.factories.items()
    ]


def play_on_threads(tasks: list[Task], workers: int, finished: OnFinished, progress: Progress | None) -> None:
    """Play the tasks, and pass each to `finished` in this thread as it ends. The first error stops all."""
    stop, lock, pool = threading.Event(), threading.Lock(), ThreadPoolExecutor(workers)
    completed: SimpleQueue[Future[list[Run]]] = SimpleQueue()
    steps, total = 0, sum(task.steps for task in tasks)

    def count(more: int) -> None:
        nonlocal steps
        with lock:
            steps += more

    try:
        pending = {pool.submit(task.play, stop, count): task for task in tasks}
        for future in pending:
            future.add_done_callback(completed.put)
        while pending:
            try:
                future = completed.get(timeout=0.1)
            except Empty:
                pass
            else:
                finished(pending.pop(future), future.result())
            if progress:
                progress(steps, total)
    finally:
        stop.set()
        pool.shutdown(wait=False, cancel_futures=True)


class _ActiveRun:
    """One policy during one run, with its regret and CPU time so far."""

    def __init__(self, env: Environment, name: str, policy: Any) -> None:
        self.name, self.checkpoints, self.seen = name, env.checkpoints, env.seen
        self.policy = policy
        on_cube = getattr(self.policy, "needs_cube", False) and getattr(self.policy, "bounds", None) is None
        self.to_cube = env.to_cube if on_cube else None
        self.regret = np.zeros(len(self.checkpoints))
        self.total = self.seconds = self.policy_seconds = 0.0
        self.steps = 0

    def learn_source(self, log: Log) -> None:
        try:
            learn_source(self.policy, self.to_cube(log.contexts) if self.to_cube else log.contexts, *log[1:])
        except InputError as error:
            raise InputError(f"{self.name} cannot learn the source data: {error}") from error

    def play(self, rows: Rows, batch: int, stop: threading.Event) -> None:
        start = cpu_seconds()
        contexts = self.to_cube(rows.contexts) if self.to_cube else rows.contexts
        arms = (slates.play if self.seen else play)(self.policy, contexts, rows.rewards, batch, stop)
        self.policy_seconds += cpu_seconds() - start
        means = rows.means
        if self.seen:  # The slate counts as the first of two arms, and the best slate as the second.
            means, arms = slates.values(means, arms, self.seen), np.zeros(len(arms), dtype=np.int64)
        self.total = _add_regret(means, arms, self.steps, self.total, self.checkpoints, self.regret)
        self.steps += len(arms)
        self.seconds += cpu_seconds() - start

    def outcome(self, seed: int, run: int, draw_seconds: float) -> Run:
        return Run(
            policy=self.name,
            seed=seed,
            run=run,
            regret=self.regret,
            seconds=self.seconds + draw_seconds,
            policy_seconds=self.policy_seconds,
            smoothness=getattr(self.policy, "estimated_smoothness", None),
            hand_over_step=getattr(self.policy, "hand_over_step", None),
            still_sampling=getattr(self.policy, "phase", None) == "sampling",
        )


@kernel
def _add_regret(
    means: Floats, arms: Ints, steps: int, total: float, checkpoints: Ints, regret: Floats
) -> float:
    """Add these rows' regret to `total` and return it. Write it to `regret` at each checkpoint passed."""
    upcoming = 0
    while checkpoints[upcoming] <= steps:
        upcoming += 1
    for row in range(len(arms)):
        best = means[row, 0]
        for arm in range(1, means.shape[1]):
            best = max(best, means[row, arm])
        total += best - means[row, arms[row]]
        if steps + row + 1 == checkpoints[upcoming]:
            regret[upcoming] = total
            upcoming += 1
    return total
