"""What Multiscale does between refits: its state, and its kernels."""

import math
from typing import Any, NamedTuple

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.compiling import pasted
from sacb.policies.core.state import Record, record_type
from sacb.policies.multiscale import coupling, exploration, forgetting, likelihood, reward_model
from sacb.policies.multiscale.history import History
from sacb.policies.multiscale.slates import INDEX, MEAN, VARIANCE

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
    model: Any  # A RewardModel, or a catalogue's model, which has kernels of its own.
    regions: forgetting.Regions
    tuning: Array
    arm_stats: Array
    estimates: Floats  # Working space for each arm's mean and variance.


@pasted
def weigh(state: MultiscaleState, x: Floats, eligible: Mask, weights: Floats) -> None:
    progress, estimates = state.progress[0], state.estimates
    reward_model.set_context(state.model, x)
    # An arm that is not eligible matters only if it tells of the others.
    is_coupled = state.model.coupling[0].precision > 0
    for arm in range(len(weights)):
        if eligible[arm] or is_coupled:
            estimates[arm, 0], estimates[arm, 1] = reward_model.estimate(state.model, arm)
    if is_coupled:
        coupling.condition(state.model.coupling[0], estimates)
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
def rank(
    state: MultiscaleState,
    x: Floats,
    members: Ints,
    count: int,
    slots: int,
    estimates: Floats,
    short_list: Ints,
) -> None:
    """See `slates.Rank`."""
    every_arm = state.estimates
    reward_model.estimate_all(state.model, x, every_arm)
    surest, leading, memory = math.inf, -math.inf, state.progress[0].memory
    for place in range(len(members)):
        mean, variance = every_arm[members[place], 0], every_arm[members[place], 1]
        estimates[place, MEAN], estimates[place, VARIANCE] = mean, variance
        if place < count:
            surest, leading = min(surest, variance), max(leading, mean)
    for place in range(count):
        mean, variance, noise = (
            estimates[place, MEAN],
            estimates[place, VARIANCE],
            state.arm_stats[members[place]].noise,
        )
        estimates[place, INDEX] = exploration.index(
            state.tuning[0], state.likelihood[0], mean, variance, noise, surest, leading, memory
        )


@pasted
def keep(state: MultiscaleState, x: Floats, arm: int, reward: float) -> Record:
    """Add a reward to the history, and return its row."""
    progress = state.progress[0]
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
    return row


@pasted
def update(state: MultiscaleState, x: Floats, arm: int, reward: float) -> bool:
    """Keep a reward and learn it. Pause for a refit, or for the next test of change."""
    progress, rewards = state.progress[0], state.likelihood[0]
    row, residual = keep(state, x, arm, reward), 0.0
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
    return finish(state, arm, row.weight * residual)


@pasted
def finish(state: MultiscaleState, arm: int, residual: float) -> bool:
    """Weigh a residual as a sign of a jump, and return whether to pause."""
    progress = state.progress[0]
    residual /= math.sqrt(state.arm_stats[arm].noise)
    exploration.observe(state.tuning[0], state.arm_stats, arm, residual, progress.steps)
    return progress.steps >= progress.due or progress.steps % forgetting.INTERVAL == 0
