"""Plays tasks on a Dask cluster. Results come back to the caller, so workers need no shared disk."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import cloudpickle

from sacb.errors import InputError
from sacb.experiments.batches import Schedule
from sacb.experiments.results import Run
from sacb.experiments.runner import Environment, OnFinished, Progress, Task
from sacb.experiments.simulation import simulated_environment
from sacb.experiments.sweeps.components import Component
from sacb.fingerprint import LIBRARY, module_version, pickled_by_value
from sacb.problems import Problem, as_problem

_TIMEOUT_SECONDS = 10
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
        client = distributed.Client(cluster, timeout=_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {cluster}: check the address, which looks like "
            f"tcp://127.0.0.1:8786, and that `dask scheduler` is running ({error})"
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_TIMEOUT_SECONDS)
        except TimeoutError as error:
            raise InputError(
                f"{cluster} has no workers: start some with `dask worker`, as in docs/sweeps.md"
            ) from error
        yield client


def play_on_cluster(
    client: Any,
    tasks: list[Task],
    components_of: Callable[[Environment, Iterable[str]], list[Component]],
    finished: OnFinished,
    progress: Progress | None,
) -> None:
    """As `play_on_threads`. Dask gives a lost worker's tasks to another, with the same results."""
    import distributed

    payloads: dict[str, Any] = {}
    pending = {}
    steps, total = 0, sum(task.steps for task in tasks)
    try:
        for task in tasks:
            inputs = []
            for component in components_of(task.env, task.factories):
                if (digest := component.fingerprint.digest) not in payloads:
                    # Unlike scattered data, a task's result is computed again when its worker is lost.
                    payloads[digest] = client.submit(bytes, _serialise(component), pure=False)
                inputs.append(payloads[digest])
            numbers = task.env.horizon, task.seed, task.run, task.batch
            pending[client.submit(_play, LIBRARY, numbers, tuple(task.factories), *inputs, pure=False)] = task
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
        for future in [*pending, *payloads.values()]:
            future.release()


def _serialise(component: Component) -> bytes:
    """The user's modules are pickled by value, so that workers need no copy and cannot use a stale one."""
    with pickled_by_value(component.fingerprint.user_modules):
        definition = cloudpickle.dumps(component.definition)
    # Nested, so that a worker can check the requirements before it loads the definition.
    return cloudpickle.dumps((component.fingerprint.requirements, definition))


def _play(
    library: str,
    numbers: tuple[int, int, int, Schedule],
    names: tuple[str, ...],
    problem: bytes,
    *policies: bytes,
) -> list[Run]:
    if library != LIBRARY:
        raise InputError(
            f"a worker has {LIBRARY}, but this sweep has {library}: install the same and restart it"
        )
    horizon, seed, run, batch = numbers
    factories = dict(zip(names, map(_deserialise, policies), strict=True))
    task = Task(simulated_environment(_problem(problem), horizon), factories, seed, run, batch)
    return task.play(threading.Event(), lambda _: None)


@lru_cache(maxsize=4)
def _problem(payload: bytes) -> Problem:
    return as_problem(_deserialise(payload))


def _deserialise(payload: bytes) -> Any:
    requirements, definition = cloudpickle.loads(payload)
    for name, expected in requirements.items():
        try:
            same = module_version(name) == expected
        except ImportError:
            same = False
        if not same:
            raise InputError(
                f"a worker lacks this version of the module {name}: install it and restart the worker"
            )
    return cloudpickle.loads(definition)
