"""Comparing policies on a problem with known payoffs."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from sacb import arguments
from sacb.arrays import Floats
from sacb.errors import InputError, argument
from sacb.experiments import slates
from sacb.experiments.batches import Batch, Rows
from sacb.experiments.factories import Log, policy_factories
from sacb.experiments.rank_map import RankMap
from sacb.experiments.results import Results
from sacb.experiments.runner import CHUNK, Environment, Progress, compare
from sacb.policies.core import inputs
from sacb.problems import Problem, as_problem

_PILOT_ROWS = 20_000
# If a row has more rewards than this, a chunk has a fixed number of rewards and not of rows.
_MANY_CELLS, _CHUNK_CELLS = 500, 2**21


def simulate(
    problem: Problem | str,
    policies: Any = "multiscale",
    horizon: int | None = None,
    runs: int = 10,
    seed: int = 0,
    *,
    batch: Batch = 1,
    slots: int | Sequence[float] | None = None,
    source: Problem | str | tuple[Any, Any, Any] | None = None,
    source_size: int | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Results:
    """Play each policy on the same contexts and noise, and record its regret.

    Args:
        problem: A `Problem`, or the spec of a built-in one.
        policies: A list of policies, or a dict from names to them. Each is a spec such as
            "abse:smoothness=0.5", an object with `choose` and `learn`, which is copied for each run, or a
            class or function that makes one from any of `arms`, `dim`, `horizon`, `seed`,
            `categories` and `attributes`.
        horizon: Steps in a run. By default the problem's own.
        batch: Rewards are held back until this many decisions have been made. Or a schedule: the steps at
            which batches end, a function from the horizon to those, or "geometric:M" for the steps T^(m/M).
        slots: Each step shows this many distinct arms. A list such as [1, 0.6, 0.3] also gives the chance
            that each slot is seen. Regret is then against the best slate.
        source: Data for transfer, which each policy learns before its run, and which add no regret. It is a
            problem, from which each run draws rows with arms at random, or (contexts, arms, rewards).
        source_size: The rows to draw from that problem. By default its horizon.
        workers: By default one for each core. The results do not depend on it.
        progress: Called periodically with the steps done and the total.
    """
    env = simulated_environment(problem, horizon, slots)
    if source is not None or source_size is not None:
        env = dataclasses.replace(env, source=_source(source, source_size, env))
    return compare(
        env, policy_factories(policies), runs=runs, seed=seed, batch=batch, workers=workers, progress=progress
    )


def _source(given: Any, size: int | None, target: Environment) -> Callable[[np.random.SeedSequence], Log]:
    if not isinstance(given, Problem | str):
        if size is not None:
            raise InputError(f"{argument('source_size')} needs a problem as {argument('source')}")
        if not isinstance(given, tuple | list) or len(given) != len(Log._fields):
            raise InputError("source must be a problem, the name of one, or (contexts, arms, rewards)")
        try:
            x, most = inputs.contexts(given[0], target.dim)[0], arguments.MAX_MAGNITUDE
            arms = inputs.arms(given[1], target.arms, len(x))
            log = Log(x, arms, inputs.rewards(given[2], -most, most, len(x)))
        except InputError as error:
            raise InputError(f"in source, {error}") from error
        return lambda _: log
    steps = None if size is None else arguments.whole("source_size", size, 1)
    env = simulated_environment(given, steps, is_source=True)
    if (env.arms, env.dim) != (target.arms, target.dim):
        raise InputError(
            f"the source must have {target.arms} arms and dim={target.dim}, as {target.name} has"
        )
    arguments.refuse_large_state(env.horizon * (env.dim + env.arms) * 32, "the source", "draw fewer rows")

    def draw(seed: np.random.SeedSequence) -> Log:
        contexts, _, rewards = map(np.concatenate, zip(*env.draw(seed), strict=True))
        arms = _generators(seed)[-1].integers(env.arms, size=env.horizon)
        return Log(contexts, arms, rewards[np.arange(env.horizon), arms])

    return draw


def simulated_environment(
    given: Problem | str, horizon: int | None, slots: Any = None, *, is_source: bool = False
) -> Environment:
    problem = as_problem(given)
    steps = arguments.whole(
        "horizon", problem.horizon if horizon is None else horizon, 1, arguments.MAX_HORIZON
    )
    seen = slates.seen_chances(slots, problem.arms)
    cells = problem.arms * max(len(seen), 1)
    chunk = CHUNK if cells <= _MANY_CELLS else max(_CHUNK_CELLS // cells, 1)

    def attributes(seed: np.random.SeedSequence) -> Any:
        return _instance(problem, _generators(seed)[0]).attributes

    def draw(seed: np.random.SeedSequence) -> Iterator[Rows]:
        for_payoffs, *others = _generators(seed)
        for_contexts, for_noise = others[2:4] if is_source else others[:2]
        instance = _instance(problem, for_payoffs)
        for start in range(0, steps, chunk):
            end = min(start + chunk, steps)
            # The times are not even computed for a still problem, whose step may take only nanoseconds.
            current = instance.at_time(np.arange(start, end) / steps) if instance.drifting else instance
            contexts = current.draw_contexts(for_contexts, end - start)
            means = current.means(contexts)
            if seen:
                yield Rows(contexts, means, slates.draw_rewards(current, for_noise, contexts, means, seen))
            else:
                yield Rows(contexts, means, current.draw_rewards_at(for_noise, contexts, means))

    return Environment(
        problem.name,
        problem.arms,
        problem.dim,
        steps,
        draw,
        _cube_map(problem),
        problem.categories,
        None if problem.attributes is None else attributes,
        seen,
    )


def _generators(seed: np.random.SeedSequence) -> list[np.random.Generator]:
    """For a run's payoffs, contexts and noise, and then its source's contexts, noise and arms.

    Spawning changes a seed, so a copy is used, and every call gives the same generators.
    """
    return [np.random.Generator(np.random.SFC64(child)) for child in copy.copy(seed).spawn(6)]


def _instance(problem: Problem, generator: np.random.Generator) -> Problem:
    instance = problem.for_run(generator)
    if not isinstance(instance, Problem) or (instance.arms, instance.dim) != (problem.arms, problem.dim):
        raise InputError(
            f"for_run must return a sacb.Problem with {problem.arms} arms and dim={problem.dim}, "
            f"not {instance!r}"
        )
    return instance


def _cube_map(problem: Problem) -> Callable[[Floats], Floats] | None:
    """How contexts reach the unit cube: as they are, clipped, or by their ranks in a pilot sample."""
    if problem.contexts is None:
        return None
    whole_run = problem.at_time(np.arange(_PILOT_ROWS) / _PILOT_ROWS)
    pilot = whole_run.draw_contexts(np.random.default_rng(0), _PILOT_ROWS)
    if 0 <= pilot.min() <= pilot.max() <= 1:
        return lambda x: np.clip(x, 0, 1)
    return RankMap(pilot)
