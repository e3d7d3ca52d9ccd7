"""The problems and policies of a sweep, each with the fingerprint under which its runs are stored."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from sacb import specs
from sacb.errors import InputError
from sacb.experiments.entrants import Maker, copies_an_object
from sacb.experiments.runner import World
from sacb.experiments.simulation import as_problem, simulated_world
from sacb.experiments.sweeps.fingerprint import Fingerprint
from sacb.problems import Problem

_PROBE_ROWS = 256


class Subject(NamedTuple):
    """`recipe` is what a remote worker makes it from."""

    recipe: Any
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


def problem_subject(name: str, given: Problem | str, problem: Problem) -> Subject:
    # A few draws also catch payoffs that come from a file or the environment.
    probe = next(simulated_world(problem, _PROBE_ROWS).draw(np.random.SeedSequence(0)))
    fingerprint = Fingerprint(name, (problem, tuple(probe)))
    built_in = isinstance(given, str) and not specs.is_own(given)
    return Subject(given if built_in else problem, fingerprint)


def policy_subject(name: str, maker: Maker, world: World) -> Subject:
    made = world.make(name, maker, 0)
    if copies_an_object(maker):  # The copy, since the original's random state plays no part.
        return Subject(maker, Fingerprint(name, made))
    fingerprint = Fingerprint(name, maker)
    if fingerprint.own:
        # A new policy also shows what its constructor read from a file, unless it differs each time.
        with suppress(InputError):
            first, second = (Fingerprint(name, (maker, new)) for new in (made, world.make(name, maker, 0)))
            if first.digest == second.digest:
                fingerprint = first
    return Subject(maker, fingerprint)
