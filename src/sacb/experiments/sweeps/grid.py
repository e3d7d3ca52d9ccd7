"""Every combination of problems, policies, horizons and seeds, less the runs that are stored already."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

from sacb import arguments
from sacb.errors import InputError
from sacb.experiments import runner
from sacb.experiments.entrants import entrants
from sacb.experiments.results import Results, Run
from sacb.experiments.runner import Progress, Task, World
from sacb.experiments.simulation import as_problem, simulated_world
from sacb.experiments.sweeps.cluster import connected, play_on_cluster
from sacb.experiments.sweeps.fingerprint import LIBRARY
from sacb.experiments.sweeps.results import SweepResults
from sacb.experiments.sweeps.store import Settings, Store
from sacb.experiments.sweeps.subjects import Subject, named_problems, policy_subject, problem_subject
from sacb.files import StrPath

MAX_SWEEP_RUNS = 1_000_000


def sweep(
    problems: Any,
    policies: Any,
    horizons: Iterable[int] | int | None = None,
    runs: int = 10,
    seeds: Iterable[int] = (0,),
    *,
    out: StrPath,
    batch: int = 1,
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
        batch: Rewards are held back until this many decisions have been made.
        workers: Local threads, by default one for each core.
        cluster: The address of a Dask scheduler to use in their place.
        client: Or a `distributed.Client`, which stays open.
        progress: Called now and then with the steps done and the steps in all, stored runs aside.
    """
    grid = _Grid(problems, policies, horizons, runs, seeds, batch)
    threads = runner.thread_count(workers)
    with connected(cluster, client, workers) as dask:
        store = Store(out)
        done: dict[Settings, Run] = {}
        missing = []
        for task in grid.tasks:
            for name in task.makers:
                if run := store.get(settings := grid.settings(task, name), name):
                    done[settings] = run
            makers = {
                name: maker for name, maker in task.makers.items() if grid.settings(task, name) not in done
            }
            if makers:
                missing.append(task._replace(makers=makers))

        def finished(task: Task, outcomes: list[Run]) -> None:
            for run in outcomes:
                done[settings := grid.settings(task, run.policy)] = run
                store.put(settings, task.world, run)

        if dask is None:
            runner.play_on_threads(runner.spread(missing, threads), threads, finished, progress)
        else:
            tasks = runner.spread(missing, sum(dask.nthreads().values()))
            play_on_cluster(dask, tasks, grid.subjects, finished, progress)
    played = sum(len(task.makers) for task in missing)
    return SweepResults(grid.results(done), played, grid.size - played, store.damaged)


class _Grid:
    """Checks the whole sweep before any of it is played."""

    def __init__(
        self, problems: Any, policies: Any, horizons: Any, runs: int, seeds: Any, batch: int
    ) -> None:
        named, makers = named_problems(problems), entrants(policies)
        if horizons is not None:
            horizons = _distinct("horizon", horizons if isinstance(horizons, Iterable) else [horizons], 1)
        seeds, runs = _distinct("seed", seeds, 0), arguments.whole("runs", runs, 1, runner.MAX_RUNS)
        self.size = len(named) * len(makers) * len(horizons or [None]) * len(seeds) * runs
        if self.size > MAX_SWEEP_RUNS:
            raise InputError(
                f"this sweep has {self.size:,} runs, and the limit is {MAX_SWEEP_RUNS:,}: split it"
            )
        self.tasks: list[Task] = []
        self._problems: dict[str, Subject] = {}
        self._policies: dict[tuple[str, int, str], Subject] = {}
        for name, given in named.items():
            problem = as_problem(given)
            self._problems[name] = problem_subject(name, given, problem)
            for horizon in horizons or [None]:
                world = dataclasses.replace(simulated_world(problem, horizon), name=name)
                for policy, maker in makers.items():
                    self._policies[name, world.horizon, policy] = policy_subject(policy, maker, world)
                held = world.checked_batch(batch)
                self.tasks += [Task(world, makers, seed, run, held) for seed in seeds for run in range(runs)]

    def subjects(self, task: Task) -> list[Subject]:
        return [self._problems[task.world.name], *(self._policy(task.world, name) for name in task.makers)]

    def settings(self, task: Task, policy: str) -> Settings:
        subjects = self._problems[task.world.name], self._policy(task.world, policy)
        of_problem, of_policy = (subject.fingerprint.digest for subject in subjects)
        return Settings(LIBRARY, of_problem, of_policy, task.world.horizon, task.batch, task.seed, task.run)

    def results(self, done: dict[Settings, Run]) -> dict[tuple[str, int], Results]:
        cells = {}
        for world, tasks in itertools.groupby(self.tasks, lambda task: task.world):
            runs = [
                dataclasses.replace(done[self.settings(task, name)], policy=name)
                for task in tasks
                for name in task.makers
            ]
            cells[world.name, world.horizon] = Results(world.name, world.checkpoints, runs)
        return cells

    def _policy(self, world: World, name: str) -> Subject:
        return self._policies[world.name, world.horizon, name]


def _distinct(kind: str, values: Any, least: int) -> list[int]:
    """A repeated seed would count its runs twice and narrow the intervals."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"{kind}s must be a list of whole numbers, not {values!r}")
    listed = [arguments.whole(kind, value, least) for value in itertools.islice(values, MAX_SWEEP_RUNS + 1)]
    if not listed or len(set(listed)) < len(listed):
        raise InputError(f"give at least one {kind}, and each only once")
    return listed
