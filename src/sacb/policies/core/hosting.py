"""The interface for the packages that run a policy for a user: `live`, `experiments` and `evaluation`.

A host has checked its input already, so these functions skip the checks of `Policy`'s public methods.
Contexts are a C-ordered float array (n, d), on the unit cube if the policy `needs_cube`.
"""

from typing import Any

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.policies.core.policy import Policy, Scores, from_snapshot


def weights(policy: Policy, contexts: Floats, eligible: Mask) -> Floats:
    """Weights (n, K) in proportion to the arms' probabilities. `eligible` has shape (n, K) or (1, K)."""
    return policy._weights(contexts, eligible)


def scores(
    policy: Any,
    contexts: Floats,
    arms: Ints,
    eligible: Mask,
    slots: int,
    random_states: Array,
    attributes: Floats | None = None,
    prices: Floats | None = None,
) -> Scores:
    """Score these `arms` (A,) of a Multiscale, none of them retired, and draw a slate for each context.

    `eligible` has shape (n, A) or (1, A). Each row's draw depends on its entry of `random_states` (uint64),
    and not on the policy's stream. `attributes` (n, A, F) hold for these decisions, and are NaN where an arm
    keeps its own. `prices` (A,) are added to the costs for the choice, but not for the estimates.
    """
    return policy._scores(contexts, arms, eligible, slots, random_states.copy(), attributes, prices)


def update(policy: Policy, contexts: Floats, arms: Ints, rewards: Floats, times: Floats) -> None:
    """Learn the rewards of decisions that were made at these times."""
    policy._update_at(contexts, arms, rewards, times)


def revise(
    policy: Any, contexts: Floats, arms: Ints, times: Floats, rewards: Floats, weights: Floats
) -> None:
    """Change the rows that were learned with these times. A new weight of 0 withdraws a row for good.

    `rewards` and `weights` have shape (2, n): as they were learned, and as they are now. It is for a policy
    that `can_revise`. It never refits, but may make a refit due with no more rewards.
    """
    policy._revise(contexts, arms, times, rewards, weights)


def assume_balanced(policy: Any) -> None:
    """Tell a Multiscale that each period's successes and failures come at one pace, however late.

    Its test of change then need not wait for late rewards.
    """
    policy._assume_balanced()


def refit(policy: Policy) -> None:
    """Make the refit that a revision has made due."""
    policy._maintain()


def needs_refit(policy: Policy, rewards: Floats) -> bool:
    """Whether learning these rewards would refit on all earlier ones, which is slow."""
    return policy._needs_refit(rewards)


def reseed(policy: Policy, seed: int) -> None:
    policy._reseed(seed)


def saved(policy: Policy) -> dict[str, Any]:
    """The policy as arrays and JSON values, for `saving.write`."""
    return policy._snapshot()


def restored(saved: dict[str, Any]) -> Policy:
    return from_snapshot(saved)
