"""Plays tasks on a Dask cluster. Results come back to the caller, so workers need no shared disk."""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from sacb.errors import InputError
from sacb.experiments.results import Run
from sacb.experiments.runner import Finished, Progress, Task
from sacb.experiments.simulation import as_problem, simulated_world
from sacb.experiments.sweeps.fingerprint import LIBRARY, stamp
from sacb.experiments.sweeps.subjects import Subject
from sacb.problems import Problem

_PATIENCE_SECONDS = 10
_RESUME = "Finished runs are stored, so the same sweep will resume"


@contextmanager
def connected(cluster: str | None, client: Any, workers: int | None) -> Iterator[Any]:
    """The Dask client to use, or None for local cores. A client that was passed in stays open."""
    if sum(choice is not None for choice in (cluster, client, workers)) > 1:
        raise InputError("give only one of workers, cluster and client: a cluster has its own workers")
    if cluster is None and client is None:
        yield None
        return
    try:
        import distributed
    except ImportError as error:
        raise InputError('a cluster needs Dask: pip install "sacb[dask]"') from error
    if client is not None:
        if not isinstance(client, distributed.Client) or client.status != "running":
            raise InputError(f"client must be an open distributed.Client, not {client!r}")
        yield client
        return
    if not isinstance(cluster, str) or not cluster.strip():
        raise InputError(
            f"cluster must be a scheduler's address, such as tcp://127.0.0.1:8786, not {cluster!r}"
        )
    try:
        client = distributed.Client(cluster, timeout=_PATIENCE_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {cluster}: check the address, which looks like "
            f"tcp://127.0.0.1:8786, and that `dask scheduler` is running ({error})"
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_PATIENCE_SECONDS)
        except TimeoutError as error:
            raise InputError(
                f"{cluster} has no workers: start some with `dask worker`, as in docs/sweeps.md"
            ) from error
        yield client


def play_on_cluster(
    client: Any,
    tasks: list[Task],
    subjects_of: Callable[[Task], list[Subject]],
    finished: Finished,
    progress: Progress | None,
) -> None:
    """As `play_on_threads`. Dask gives a lost worker's tasks to another, which finds the same numbers."""
    import distributed

    parcels: dict[str, Any] = {}
    pending = {}
    steps, total = 0, sum(task.steps for task in tasks)
    try:
        for task in tasks:
            subjects = subjects_of(task)
            for subject in subjects:
                if subject.fingerprint.digest not in parcels:
                    # Unlike scattered data, a task's result is made again when its worker is lost.
                    parcels[subject.fingerprint.digest] = client.submit(bytes, _packed(subject), pure=False)
            numbers = task.world.horizon, task.seed, task.run, task.batch
            packed = [parcels[subject.fingerprint.digest] for subject in subjects]
            pending[client.submit(_play, LIBRARY, numbers, tuple(task.makers), *packed, pure=False)] = task
        for future in distributed.as_completed(list(pending), loop=client.loop):
            task = pending.pop(future)
            finished(task, future.result())
            steps += task.steps
            if progress:
                progress(steps, total)
    except distributed.KilledWorker as error:
        raise InputError(f"one run killed several workers, perhaps for lack of memory. {_RESUME}") from error
    except (CancelledError, distributed.client.ClosedClientError, distributed.comm.CommClosedError) as error:
        raise InputError(f"lost the Dask scheduler. {_RESUME}") from error
    finally:
        for future in [*pending, *parcels.values()]:
            future.release()


def _packed(subject: Subject) -> bytes:
    """The user's own modules travel whole, so that workers need no copy and cannot use a stale one."""
    import cloudpickle

    added = (subject.fingerprint.own & set(sys.modules)) - cloudpickle.list_registry_pickle_by_value()
    for name in added:
        cloudpickle.register_pickle_by_value(sys.modules[name])
    try:
        return cloudpickle.dumps((subject.fingerprint.imported, cloudpickle.dumps(subject.recipe)))
    finally:
        for name in added:
            cloudpickle.unregister_pickle_by_value(sys.modules[name])


def _play(
    library: str, numbers: tuple[int, int, int, int], names: tuple[str, ...], problem: bytes, *policies: bytes
) -> list[Run]:
    if library != LIBRARY:
        raise InputError(
            f"a worker has {LIBRARY}, but this sweep has {library}: install the same and restart it"
        )
    horizon, seed, run, batch = numbers
    makers = dict(zip(names, map(_unpacked, policies), strict=True))
    task = Task(simulated_world(_problem(problem), horizon), makers, seed, run, batch)
    return task.play(threading.Event(), lambda _: None)


@lru_cache(maxsize=4)
def _problem(parcel: bytes) -> Problem:
    return as_problem(_unpacked(parcel))


def _unpacked(parcel: bytes) -> Any:
    import cloudpickle

    imported, recipe = cloudpickle.loads(parcel)
    for name, expected in imported.items():
        try:
            same = stamp(name) == expected
        except ImportError:
            same = False
        if not same:
            raise InputError(
                f"a worker lacks this version of the module {name}: install it and restart the worker"
            )
    return cloudpickle.loads(recipe)
