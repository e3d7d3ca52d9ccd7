"""The behaviour that every policy must have, as named checks that anyone can run."""

import copy
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sacb.arguments import call_with_accepted
from sacb.arrays import Floats, Ints
from sacb.errors import InputError
from sacb.policies.core.policy import POLICIES, Policy, load

_ARMS, _DIM, _HORIZON = 3, 2, 3000
_RANGE = (-10.0, 200.0)


class ContractError(AssertionError):
    """A policy failed one or more checks."""


class Fixture:
    """A policy's class under test, with a small problem to play and a scratch file."""

    def __init__(self, factory: Callable[..., Policy], file: Path) -> None:
        self.factory, self.file = factory, file
        generator = np.random.default_rng(0)
        self.x = generator.random((_HORIZON, _DIM))
        means = np.column_stack([self.x[:, 0], 1 - self.x[:, 0], 0.8 * self.x[:, 1]])
        self.rewards = means + generator.normal(0, 0.05, means.shape)

    def fresh(self, seed: int = 1, **options: Any) -> Policy:
        return call_with_accepted(self.factory, options, arms=_ARMS, dim=_DIM, horizon=_HORIZON, seed=seed)

    def trained(self, steps: int = 1001, **options: Any) -> Policy:
        policy = self.fresh(**options)
        policy.play(self.x[:steps], self.rewards[:steps])
        return policy

    def next_choices(self, policy: Policy) -> Ints:
        return copy.deepcopy(policy).play(self.x[-800:], self.rewards[-800:])

    def saved(self, policy: Policy) -> bytes:
        policy.save(self.file)
        return self.file.read_bytes()

    @contextmanager
    def refusal(self, policy: Policy, what: str) -> Iterator[None]:
        before = self.saved(policy)
        with _refused(what):
            yield
        _require(self.saved(policy) == before, f"refusing {what} changed the state")


CHECKS: dict[str, Callable[[Fixture], None]] = {}


class _NotApplicable(Exception):
    """The policy lacks the optional method that a check tests."""


def check_policy(factory: Callable[..., Policy], checks: list[str] | None = None) -> list[str]:
    """Run all checks, or those named, on a subclass of `Policy`, and return the names of those that passed.

    A check of an optional method that the policy lacks, such as `add_arm`, is left out of the result, and
    fails if it was named. Raises `ContractError` with each failure.
    """
    if isinstance(factory, type) and not issubclass(factory, Policy):
        raise InputError(f"only a subclass of sacb.Policy can be checked, and {factory.__name__} is not one")
    passed, failures = [], []
    with tempfile.TemporaryDirectory() as folder:
        for name, check in [(name, CHECKS[name]) for name in checks or CHECKS]:
            try:
                check(Fixture(factory, Path(folder) / "policy"))
                passed.append(name)
            except Exception as error:
                if checks or not isinstance(error, _NotApplicable):
                    failures.append(f"{name}: {type(error).__name__}: {error}")
    if failures:
        raise ContractError("\n  ".join([f"{getattr(factory, '__name__', factory)} fails", *failures]))
    return passed


def check_policies() -> list[str]:
    """Check every named policy that has been imported, a user's own too, and return their names."""
    for factory in POLICIES.values():
        check_policy(factory)
    return list(POLICIES)


def _check(function: Callable[[Fixture], None]) -> Callable[[Fixture], None]:
    CHECKS[function.__name__] = function
    return function


def _require(holds: Any, failure: str) -> None:
    if not holds:
        raise ContractError(failure)


@contextmanager
def _refused(what: str, naming: str = "") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        _require(naming in str(error), f"the refusal of {what} does not name {naming!r}")
    else:
        raise ContractError(f"{what} was accepted")


def _require_valid(probabilities: Floats, rows: int) -> None:
    _require(probabilities.shape == (rows, _ARMS), f"probabilities have shape {probabilities.shape}")
    _require(
        (probabilities >= 0).all() and np.allclose(probabilities.sum(axis=1), 1), "invalid probabilities"
    )


@_check
def seed_fixes_the_run(fixture: Fixture) -> None:
    first, again, other = (fixture.next_choices(fixture.fresh(seed)) for seed in (1, 1, 2))
    _require(np.array_equal(first, again), "one seed gave two runs")
    is_random = fixture.fresh().probabilities(fixture.x).max() < 1
    _require(not is_random or not np.array_equal(first, other), "two seeds gave one run")


@_check
def rows_batches_and_play_agree(fixture: Fixture) -> None:
    for batch in (1, 70):
        by_row, by_batch, arms = fixture.fresh(), fixture.fresh(), []
        for start in range(0, _HORIZON, batch):
            x, rewards = fixture.x[start : start + batch], fixture.rewards[start : start + batch]
            chosen = [by_row.choose(row) for row in x]
            _require(type(chosen[0]) is int, "one row did not give an int")
            _require(by_batch.choose(x).tolist() == chosen, "a batch gave other arms than its rows")
            earned = rewards[np.arange(len(x)), chosen]
            by_batch.learn(x, chosen, earned)
            for decision in zip(x, chosen, earned, strict=True):
                by_row.learn(*decision)
            arms += chosen
        _require(fixture.fresh().play(fixture.x, fixture.rewards, batch).tolist() == arms, "play differs")


@_check
def decides_from_little_or_no_data(fixture: Fixture) -> None:
    for steps in (0, 1, 3):
        policy = fixture.trained(steps)
        corners = np.array([[0.0, 0.0], [1.0, 1.0]])
        for x in (corners[:0], corners[:1], corners):
            _require_valid(policy.probabilities(x), len(x))
            arms = policy.choose(x)
            _require(arms.shape == (len(x),), f"{len(x)} rows gave arms of shape {arms.shape}")
            policy.learn(x, arms, np.ones(len(x)))


@_check
def probabilities_match_the_draws(fixture: Fixture) -> None:
    for steps in (0, 40, 1001):
        policy = fixture.trained(steps)
        before = fixture.saved(policy)
        _require_valid(policy.probabilities(fixture.x), _HORIZON)
        _require(fixture.saved(policy) == before, "probabilities changed the state")
        for row, eligible in zip(fixture.x, [None, None, None, [0, 2]], strict=False):
            stated = policy.probabilities(row, eligible)
            drawn = np.bincount(policy.choose(np.tile(row, (10_000, 1)), eligible), minlength=_ARMS) / 10_000
            margin = 5 * np.sqrt(stated * (1 - stated) / 10_000) + 3e-4 * (stated > 0)
            _require((abs(drawn - stated) <= margin).all(), f"stated {stated}, but drew {drawn}")


@_check
def respects_eligibility(fixture: Fixture) -> None:
    policy = fixture.trained(_HORIZON)
    unlisted = copy.deepcopy(policy).choose(fixture.x)
    _require(np.array_equal(policy.choose(fixture.x, range(_ARMS)), unlisted), "listing all arms differs")
    allowed = np.arange(_ARMS) != policy.probabilities(fixture.x).argmax(axis=1)[:, None]
    rest = policy.probabilities(fixture.x, allowed)
    _require_valid(rest, _HORIZON)
    _require(not rest[~allowed].any(), "an arm that is not eligible has a chance")
    _require(allowed[np.arange(_HORIZON), policy.choose(fixture.x, allowed)].all(), "chose an ineligible arm")


@_check
def takes_rewards_late_out_of_order_or_never(fixture: Fixture) -> None:
    waiting, direct = fixture.fresh(), fixture.fresh()
    arms = waiting.choose(fixture.x)
    waiting.choose(np.tile(fixture.x, (14, 1)))
    _require(len(fixture.saved(waiting)) < len(fixture.saved(direct)) + 100, "pending decisions take space")
    rewarded = np.random.default_rng(1).permutation(_HORIZON)[:2000]
    for policy in (waiting, direct):
        policy.learn(fixture.x[rewarded], arms[rewarded], fixture.rewards[rewarded, arms[rewarded]])
    stated = waiting.probabilities(fixture.x)
    _require_valid(stated, _HORIZON)
    _require(
        np.array_equal(stated, direct.probabilities(fixture.x)), "learning depends on what was chosen last"
    )


@_check
def takes_rewards_of_any_scale(fixture: Fixture) -> None:
    for rewards in (np.where(fixture.rewards > 0.5, 120, -3.5), fixture.rewards * 1e12, fixture.rewards * 0):
        policy = fixture.fresh()
        policy.play(fixture.x, rewards)
        _require_valid(policy.probabilities(fixture.x), _HORIZON)


@_check
def ignores_the_units_of_features(fixture: Fixture) -> None:
    # Whole numbers times powers of two, so that the change of units is exact.
    x = np.floor(fixture.x * 2**20) / 2**20
    bounds: dict[str, Any] = {"bounds": (16, 80)} if fixture.fresh().needs_cube else {}
    in_years = fixture.fresh(**bounds).play(16 + 64 * x, fixture.rewards)
    _require(
        (in_years == fixture.fresh().play(x, fixture.rewards)).mean() > 0.9, "units change the decisions"
    )


@_check
def refusals_leave_no_trace(fixture: Fixture) -> None:
    policy = fixture.trained(rewards=_RANGE)
    good = [0.5, 0.5]
    contexts: list[Any] = [[np.inf, 0.5], [0.5], [0.5] * 3, ["a", "b"]]
    contexts += [] if policy.takes_missing else [[np.nan, 0.5]]
    contexts += [[0.5, 41.0]] if policy.needs_cube else []
    calls = [(x, 0, 1.0) for x in contexts] + [(good, arm, 1.0) for arm in (-1, _ARMS, 0.5)]
    for x, arm, reward in calls + [(good, 0, reward) for reward in (np.nan, np.inf, -1e6)]:
        with fixture.refusal(policy, f"learn({x}, {arm}, {reward})"):
            policy.learn(x, arm, reward)
        with fixture.refusal(policy, f"a batch that ends in ({x}, {arm}, {reward})"):
            policy.learn([good, x], [0, arm], [1.0, reward])
    for x, eligible in [(x, None) for x in contexts] + [(good, []), (good, [_ARMS]), (good, [0, 0, 1])]:
        with fixture.refusal(policy, f"choose({x}, {eligible})"):
            policy.choose(x, eligible)
    with fixture.refusal(policy, "a batch with too few rewards"):
        policy.learn([good, good], [0, 1], [1.0])


@_check
def reads_frames_by_name(fixture: Fixture) -> None:
    import pandas as pd

    frame = pd.DataFrame(fixture.x, columns=["age", "basket size"])
    policy = fixture.fresh()
    policy.play(frame, fixture.rewards)
    reordered = frame[["basket size", "age"]].rename(columns={"basket size": " Basket Size"})
    _require(
        np.array_equal(policy.probabilities(reordered), policy.probabilities(fixture.x)), "read by position"
    )
    with fixture.refusal(policy, "a frame that lacks a column"):
        policy.choose(frame.rename(columns={"age": "height"}))


@_check
def resumes_exactly_after_saving(fixture: Fixture) -> None:
    steady, resumed = fixture.fresh(), fixture.fresh()
    edges = [*range(20), *range(20, _HORIZON, 330), _HORIZON]
    for rows in map(slice, edges, edges[1:]):
        resumed.save(fixture.file)
        resumed = load(fixture.file)
        arms = [policy.play(fixture.x[rows], fixture.rewards[rows]) for policy in (steady, resumed)]
        _require(np.array_equal(arms[0], arms[1]), f"decisions differ after saving at step {rows.start}")


@_check
def a_new_arm_keeps_the_run_repeatable(fixture: Fixture) -> None:
    runs = []
    for _ in range(2):
        policy = fixture.trained()
        if not hasattr(policy, "add_arm"):
            raise _NotApplicable("the policy has no add_arm")
        _require(policy.add_arm() == _ARMS, "the new arm does not have the next number")
        runs.append(policy.play(fixture.x, np.column_stack([fixture.rewards, np.full(_HORIZON, 2.0)])))
    _require(np.array_equal(runs[0], runs[1]), "one seed gave two runs")
    _require((runs[0] == _ARMS).mean() > 0.5, "a new arm that is the best was not taken up")


@_check
def refuses_damaged_and_conflicting_files(fixture: Fixture) -> None:
    whole = fixture.saved(fixture.trained())
    with _refused("an option that conflicts with the file", naming="arms"):
        load(fixture.file, arms=_ARMS + 1)
    fixture.file.write_bytes(whole[: len(whole) // 2])
    with _refused("half a file", naming="damaged"):
        load(fixture.file)
