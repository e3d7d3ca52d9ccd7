"""The problems and policies of a sweep, each with the fingerprint under which its runs are stored."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from sacb import specs
from sacb.errors import InputError
from sacb.experiments.factories import PolicyFactory, copies_an_object
from sacb.experiments.runner import Environment
from sacb.experiments.simulation import simulated_environment
from sacb.fingerprint import Fingerprint
from sacb.problems import Problem, as_problem

_PROBE_ROWS = 256


class Component(NamedTuple):
    """A problem or a policy. A Dask worker rebuilds it from `definition`: a spec, a problem or a factory."""

    definition: Any
    fingerprint: Fingerprint


def named_problems(problems: Any) -> dict[str, Problem | str]:
    if isinstance(problems, Mapping):
        named = {str(name): problem for name, problem in problems.items()}
    else:
        listed = problems if isinstance(problems, list | tuple) else [problems]
        named = {given if isinstance(given, str) else as_problem(given).name: given for given in listed}
        if len(named) < len(listed):
            raise InputError(
                "two problems have one name: give each once, or pass a dict from names to problems"
            )
    if not named:
        raise InputError("give at least one problem")
    return named


def problem_component(name: str, given: Problem | str, problem: Problem) -> Component:
    # Hashing a few rows also detects changes to payoffs that come from a file or the environment.
    probe = next(simulated_environment(problem, _PROBE_ROWS).draw(np.random.SeedSequence(0)))
    fingerprint = Fingerprint(name, (problem, tuple(probe)))
    built_in = isinstance(given, str) and not specs.names_user_code(given)
    return Component(given if built_in else problem, fingerprint)


def policy_component(name: str, factory: PolicyFactory, env: Environment) -> Component:
    made = env.make(name, factory, 0)
    if copies_an_object(factory):  # Hash the reseeded copy: the original's random state is never used.
        return Component(factory, Fingerprint(name, made))
    fingerprint = Fingerprint(name, factory)
    if fingerprint.user_modules:
        # Hash a new policy too, for what its constructor reads from files, unless two new ones differ.
        with suppress(InputError):
            first, second = (Fingerprint(name, (factory, new)) for new in (made, env.make(name, factory, 0)))
            if first.digest == second.digest:
                fingerprint = first
    return Component(factory, fingerprint)
