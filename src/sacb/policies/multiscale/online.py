"""What Multiscale does between refits: its state, and its two kernels."""

import math
from typing import NamedTuple

from sacb.arrays import Array, Floats, Mask
from sacb.compiling import pasted
from sacb.policies.core.state import record_type
from sacb.policies.multiscale import exploration, forgetting, likelihood, reward_model
from sacb.policies.multiscale.history import History

# Of the `steps` rewards so far, `kept` rows are in the history, and they weigh `memory`. `clock` is the
# latest time. A refit is `due` at that many steps. `novel` counts the rows since the last refit with a new
# arm or category, or a number out of range, and `timed` the rows of `arrivals` that have been learned.
PROGRESS = record_type(steps="i8", kept="i8", due="i8", novel="i8", timed="i8", clock="f8", memory="f8")
# The columns of `arrivals`.
TIME, WEIGHT, SHIFT = range(3)


class MultiscaleState(NamedTuple):
    progress: Array
    history: History
    arrivals: Floats  # For the rewards now being learned, if they came with times.
    likelihood: Array
    model: reward_model.RewardModel
    regions: forgetting.Regions
    tuning: Array
    arm_stats: Array
    estimates: Floats  # Working space for each arm's mean and variance.


@pasted
def weigh(state: MultiscaleState, x: Floats, eligible: Mask, weights: Floats) -> None:
    progress, estimates = state.progress[0], state.estimates
    reward_model.set_context(state.model, x)
    for arm in range(len(weights)):
        if eligible[arm]:
            estimates[arm, 0], estimates[arm, 1] = reward_model.estimate(state.model, arm)
    exploration.weigh(
        state.tuning[0],
        state.likelihood[0],
        state.arm_stats,
        progress.steps,
        progress.memory,
        estimates,
        eligible,
        weights,
    )


@pasted
def update(state: MultiscaleState, x: Floats, arm: int, reward: float) -> bool:
    """Keep a reward and learn it. Pause for a refit, or for the next test of change."""
    progress, rewards = state.progress[0], state.likelihood[0]
    # The history is full only if a refit was interrupted. Its last row then gives way.
    progress.kept = min(progress.kept, len(state.history.rows) - 1)
    row = state.history.rows[progress.kept]
    for axis in range(len(x)):
        state.history.contexts[progress.kept, axis] = x[axis]
    row.arm, row.reward, row.time, row.weight, row.shift = arm, reward, progress.clock + 1, 1.0, 0.0
    if progress.timed < len(state.arrivals):
        arrival = state.arrivals[progress.timed]
        row.time, row.weight, row.shift = arrival[TIME], arrival[WEIGHT], arrival[SHIFT]
        progress.timed += 1
    progress.clock = max(progress.clock, row.time) if progress.steps else row.time
    row.arrival = progress.steps
    progress.steps += 1
    progress.kept += 1
    progress.memory += row.weight

    residual = 0.0
    if likelihood.note_value(rewards, reward):
        progress.due = progress.steps
    else:
        y = likelihood.standardise(rewards, reward) + row.shift / rewards.scale
        is_novel = reward_model.set_context(state.model, x)
        residual = reward_model.residual(state.model, arm, y) / math.sqrt(rewards.noise)
        forgetting.observe(state.regions, state.model.encoding.z, row, residual)
        # The parts learn only whole rewards, so one from before a change waits for the next refit.
        if row.weight > 0.5:
            is_novel |= reward_model.learn(state.model, x, arm, y)
        progress.novel += is_novel or state.arm_stats[arm].is_new
    exploration.observe(
        state.tuning[0],
        state.arm_stats,
        arm,
        row.weight * residual / math.sqrt(state.arm_stats[arm].noise),
        progress.steps,
    )
    return progress.steps >= progress.due or progress.steps % forgetting.INTERVAL == 0
