"""Every combination of problems, policies, horizons and seeds, less the runs that are stored already."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from sacb import arguments
from sacb.errors import InputError
from sacb.experiments import batches, runner
from sacb.experiments.batches import Batch
from sacb.experiments.factories import policy_factories
from sacb.experiments.results import Results, Run
from sacb.experiments.runner import Environment, Progress, Task
from sacb.experiments.simulation import simulated_environment
from sacb.experiments.sweeps.cluster import connected, play_on_cluster
from sacb.experiments.sweeps.components import Component, named_problems, policy_component, problem_component
from sacb.experiments.sweeps.results import SweepResults
from sacb.experiments.sweeps.store import Settings, Store
from sacb.files import StrPath
from sacb.fingerprint import LIBRARY
from sacb.problems import as_problem

MAX_SWEEP_RUNS = 1_000_000


def sweep(
    problems: Any,
    policies: Any,
    horizons: Iterable[int] | int | None = None,
    runs: int = 10,
    seeds: Iterable[int] = (0,),
    *,
    out: StrPath,
    batch: Batch = 1,
    workers: int | None = None,
    cluster: str | None = None,
    client: Any = None,
    progress: Progress | None = None,
) -> SweepResults:
    """Simulate every policy on every problem at every horizon, and store each run as it ends.

    A run has the numbers that `simulate` gives it. A stored run is used again only if its problem, policy,
    horizon, batch, seed and the library's code are all unchanged.

    Args:
        problems: A list of specs or `Problem`s, or a dict from names to them.
        policies: As for `simulate`.
        horizons: By default each problem's own.
        runs: Runs for each seed.
        out: The folder that stores the runs. Sweeps may share one.
        batch: As for `simulate`.
        workers: Local threads, by default one for each core.
        cluster: The address of a Dask scheduler to use in their place.
        client: Or a `distributed.Client`, which stays open.
        progress: Called periodically with the steps done and the total, not counting stored runs.
    """
    grid = _Grid(problems, policies, horizons, runs, seeds, batch)
    threads = runner.thread_count(workers)
    with connected(cluster, client, workers) as dask:
        store = Store(out)
        done: dict[Settings, Run] = {}
        missing = []
        for task in grid.tasks:
            unplayed = {}
            for name, factory in task.factories.items():
                if run := store.get(settings := grid.settings(task, name), name):
                    done[settings] = run
                else:
                    unplayed[name] = factory
            if unplayed:
                missing.append(task._replace(factories=unplayed))

        def finished(task: Task, outcomes: list[Run]) -> None:
            for run in outcomes:
                done[settings := grid.settings(task, run.policy)] = run
                store.put(settings, task.env, run)

        if dask is None:
            runner.play_on_threads(runner.split_tasks(missing, threads), threads, finished, progress)
        else:
            tasks = runner.split_tasks(missing, sum(dask.nthreads().values()))
            play_on_cluster(dask, tasks, grid.components, finished, progress)
    played = sum(len(task.factories) for task in missing)
    return SweepResults(grid.results(done), played, grid.size - played, store.damaged)


class _Grid:
    """All the tasks of a sweep. Its arguments are checked here, before any run starts."""

    def __init__(
        self, problems: Any, policies: Any, horizons: Any, runs: int, seeds: Any, batch: Batch
    ) -> None:
        named, factories = named_problems(problems), policy_factories(policies)
        if horizons is not None:
            horizons = _distinct("horizon", horizons if isinstance(horizons, Iterable) else [horizons], 1)
        seeds, runs = _distinct("seed", seeds, 0), arguments.whole("runs", runs, 1, runner.MAX_RUNS)
        self.size = len(named) * len(factories) * len(horizons or [None]) * len(seeds) * runs
        if self.size > MAX_SWEEP_RUNS:
            raise InputError(
                f"this sweep has {self.size:,} runs, and the limit is {MAX_SWEEP_RUNS:,}: split it"
            )
        if isinstance(batch, Iterator):  # Each horizon reads the schedule.
            batch = list(itertools.islice(batch, batches.MAX_BATCHES + 1))
        self.tasks: list[Task] = []
        self._problems: dict[str, Component] = {}
        self._policies: dict[tuple[str, int, str], Component] = {}
        for name, given in named.items():
            problem = as_problem(given)
            self._problems[name] = problem_component(name, given, problem)
            for horizon in horizons or [None]:
                env = dataclasses.replace(simulated_environment(problem, horizon), name=name)
                for policy, factory in factories.items():
                    self._policies[name, env.horizon, policy] = policy_component(policy, factory, env)
                schedule = env.checked_batch(batch)
                self.tasks += [
                    Task(env, factories, seed, run, schedule) for seed in seeds for run in range(runs)
                ]

    def components(self, env: Environment, policies: Iterable[str]) -> list[Component]:
        """The problem, and then these policies."""
        return [self._problems[env.name], *(self._policies[env.name, env.horizon, name] for name in policies)]

    def settings(self, task: Task, policy: str) -> Settings:
        of_problem, of_policy = (each.fingerprint.digest for each in self.components(task.env, [policy]))
        batch = batches.spelled(task.batch)
        return Settings(LIBRARY, of_problem, of_policy, task.env.horizon, batch, task.seed, task.run)

    def results(self, done: dict[Settings, Run]) -> dict[tuple[str, int], Results]:
        cells = {}
        for env, tasks in itertools.groupby(self.tasks, lambda task: task.env):
            runs = [
                dataclasses.replace(done[self.settings(task, name)], policy=name)
                for task in tasks
                for name in task.factories
            ]
            cells[env.name, env.horizon] = Results(env.name, env.checkpoints, runs)
        return cells


def _distinct(kind: str, values: Any, least: int) -> list[int]:
    """A repeated seed would count its runs twice and narrow the intervals."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"{kind}s must be a list of whole numbers, not {values!r}")
    listed = [arguments.whole(kind, value, least) for value in itertools.islice(values, MAX_SWEEP_RUNS + 1)]
    if not listed or len(set(listed)) < len(listed):
        raise InputError(f"give at least one {kind}, and each only once")
    return listed
