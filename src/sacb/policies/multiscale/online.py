"""What Multiscale does between refits: its state, and the kernels that choose and learn."""

import math
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.compiling import inlined, kernel
from sacb.policies.core.state import Record, record_type
from sacb.policies.multiscale import change, choice, exploration, likelihood, model, partition
from sacb.policies.multiscale.history import History
from sacb.policies.multiscale.levels.products import Items
from sacb.policies.multiscale.model import PREDICTOR, TOTAL_VARIANCE, Model, Work

# Of the `steps` rewards so far, `kept` rows are in the history. `clock` is the latest time. A refit is `due`
# at that many steps. `novel` counts the rows since the last refit with a new arm or category, or a number out
# of range.
PROGRESS = record_type(steps="i8", kept="i8", due="i8", novel="i8", clock="f8")
# A reward to learn. Its `time` is NaN if it follows the last one. One that was learned before has an
# `old_weight`, and is then not added to the history.
LESSON = record_type(
    arm="i8", reward="f8", time="f8", weight="f8", discount="f8", old_reward="f8", old_weight="f8"
)

NO_REPORTS = np.zeros((0, 0, 0)), np.zeros((2, 0, 0))


class State(NamedTuple):
    progress: Array
    history: History
    likelihood: Array
    model: Model
    regions: partition.Regions
    tuning: Array
    arm_stats: Array
    work: Work


class Question(NamedTuple):
    """The `arms` to score, and working space. `eligible` has a row for each context, or one for all."""

    arms: Ints
    eligible: Mask
    items: Items  # For each of the policy's arms, and if they differ by context, for each context in turn.
    estimates: Floats
    places: Ints

    @classmethod
    def of(cls, arms: Ints, eligible: Mask, items: Items) -> "Question":
        estimates, places = np.empty((len(arms), choice.COLUMNS)), np.empty((4, len(arms)), np.int64)
        return cls(arms, eligible, items, estimates, places)


@kernel
def decide(
    state: State,
    question: Question,
    contexts: Floats,
    streams: Array,
    chosen: Ints,
    probabilities: Floats,
    moments: Floats,
) -> None:
    """Draw a slate for each context, with one random stream for all or one for each.

    It fills as many rows as `probabilities` and `moments` have, so empty ones skip that work. It stops at a
    row with too few eligible arms, and leaves the rest of `chosen` as it was.
    """
    tuning = state.tuning[0]
    rewards = state.likelihood[0]
    steps = state.progress[0].steps
    stats = state.arm_stats
    estimates, eligible, slots = question.estimates, question.eligible, chosen.shape[1]
    columns = question.places[0]
    members = question.places[1]
    order = question.places[2]
    leaders = question.places[3][:slots]
    for row in range(len(contexts)):
        count = choice.eligible_first(question.arms, eligible[min(row, len(eligible) - 1)], columns, members)
        if count < slots:
            return
        first, is_reported = row * len(stats) % len(question.items.terms), row < len(probabilities)
        model.set_context(state.model, state.work, contexts[row], False)
        scored = members[: len(members) if row < moments.shape[1] else count]
        model.estimate(state.model, state.work, question.items, first, scored, count, estimates)
        rivals, precision, z = members[:count], state.model.scalars[0].precision, state.model.encoding.z
        choice.find_leaders(
            tuning, rewards, precision, state.model.blocks, stats, steps, rivals, estimates, leaders
        )
        lead = choice.share_out(tuning, rewards, state.regions, z, stats, steps, rivals, estimates, leaders)
        least, slate = min(tuning.floor, 1 / count), chosen[row]
        stream = streams[min(row, len(streams) - 1) :]
        choice.draw(stream, count * least, estimates, leaders, order[:count], slate)
        for slot in range(slots):
            slate[slot] = columns[slate[slot]]
            for place in range(count if is_reported else 0):
                share = lead if place == leaders[slot] else estimates[place, choice.SHARE]
                probabilities[row, slot, columns[place]] = least + (1 - count * least) * share
        for place in range(len(members) if row < moments.shape[1] else 0):
            jumps = exploration.jump_odds(tuning, stats, members[place], steps)
            mean, sd = likelihood.moments(
                rewards, estimates[place, PREDICTOR], estimates[place, TOTAL_VARIANCE], jumps
            )
            moments[0, row, columns[place]] = mean - stats[members[place]].cost
            moments[1, row, columns[place]] = sd


@kernel
def learn(state: State, items: Items, is_by_row: bool, contexts: Floats, lessons: Array) -> tuple[int, bool]:
    """Return how many rows were learned, and whether to pause for a refit or for the next test of change.

    `items` has an entry for each row if `is_by_row`, and else for each arm.
    """
    progress, rewards, regions, fitted = state.progress[0], state.likelihood[0], state.regions, state.model
    for index in range(len(lessons)):
        lesson, x = lessons[index], contexts[index]
        item, is_first = index if is_by_row else lesson.arm, lesson.old_weight == 0.0
        fitted.scalars[0].trend_variance += is_first * fitted.scalars[0].pace
        is_novel = model.set_context(fitted, state.work, x, True)
        predictor, variance = model.prepare(fitted, state.work, lesson.arm, items, item)
        region, trend = partition.region_of(regions.nodes, fitted.encoding.z), fitted.scalars[0].trend
        mean, y = likelihood.mean_of(rewards.link, predictor), likelihood.standardise(rewards, lesson.reward)
        if is_first and likelihood.note_value(rewards, lesson.reward):
            progress.due, y = progress.steps, mean  # It may be on another scale, so it waits for the refit.
        slope, curvature = likelihood.score(rewards, mean, y)
        old_y = likelihood.standardise(rewards, lesson.old_reward)
        old_slope, old_curvature = likelihood.score(rewards, mean, old_y)
        dispersion = regions.dispersions[region, lesson.arm % regions.dispersions.shape[1]]
        unit = lesson.discount / dispersion
        new, old = unit * lesson.weight * curvature, unit * lesson.old_weight * old_curvature
        step = unit * (lesson.weight * slope - lesson.old_weight * old_slope) / (1 + max(new, old) * variance)
        model.learn(fitted, state.work, lesson.arm, items, item, step, max(new - old, 0.0))
        if is_first:
            row = _keep(state, x, items.attributes[item], lesson)
            row.mean, row.trend, row.region = rewards.centre + rewards.scale * mean, trend, region
            row.dispersion = dispersion
            row.trees, row.effects = model.rough_parts(fitted, state.work, lesson.arm, items, item)
            partition.observe(regions, fitted.encoding.z, row, (y - mean) / rewards.noise)
            # Neither a part of a reward nor a mean of many is evidence of a jump, as one whole reward is.
            residual = min(row.weight, 1 / row.weight) * row.residual
            exploration.observe(state.tuning[0], state.arm_stats, lesson.arm, residual, progress.steps)
            progress.novel += is_novel or state.arm_stats[lesson.arm].is_new
            if progress.steps >= progress.due or progress.steps % change.INTERVAL == 0:
                return index + 1, True
    return len(lessons), False


@inlined
def _keep(state: State, x: Floats, attributes: Floats, lesson: Record) -> Record:
    """Add a reward to the history, and return its row."""
    progress = state.progress[0]
    # The history is full only if a refit was interrupted. Its last row then gives way.
    progress.kept = min(progress.kept, len(state.history.rows) - 1)
    row, context = state.history.rows[progress.kept], state.history.contexts[progress.kept]
    for axis in range(len(context)):
        context[axis] = x[axis] if axis < len(x) else attributes[axis - len(x)]
    row.arm, row.reward, row.arrival = lesson.arm, lesson.reward, progress.steps
    row.weight, row.discount = lesson.weight * lesson.discount, lesson.discount
    row.time = progress.clock + 1 if math.isnan(lesson.time) else lesson.time
    progress.clock = max(progress.clock, row.time) if progress.steps else row.time
    progress.steps += 1
    progress.kept += 1
    return row


def lessons(
    arms: Ints, rewards: Floats, times: Floats | float = math.nan, weights: Floats | float = 1.0
) -> Array:
    found = np.zeros(len(arms), LESSON)
    found["arm"], found["reward"], found["old_reward"] = arms, rewards, rewards
    found["time"], found["weight"], found["discount"] = times, weights, 1.0
    return found


def lesson(arm: int, reward: float) -> Array:
    """`lessons` for one reward, in a tenth of the time."""
    return np.array([(arm, reward, math.nan, 1.0, 1.0, reward, 0.0)], LESSON)


@kernel
def play(
    state: State,
    question: Question,
    contexts: Floats,
    rewards: Floats,
    batch: int,
    stream: Array,
    chosen: Ints,
    lessons: Array,
    done: int,
    probabilities: Floats,
    moments: Floats,
) -> tuple[int, bool]:
    """Choose and learn from the row `done` on, for all arms. `lessons` is working space for one."""
    # After a pause within a batch, the rest of that batch has its arms already.
    decided = (done + batch - 1) // batch * batch
    for row in range(done, len(contexts)):
        if row == decided:
            decided = min(row + batch, len(contexts))
            decide(
                state, question, contexts[row:decided], stream, chosen[row:decided], probabilities, moments
            )
        lessons[0].arm = chosen[row, 0]
        lessons[0].reward = lessons[0].old_reward = rewards[row, chosen[row, 0]]
        if learn(state, question.items, len(lessons) > 1, contexts[row : row + 1], lessons)[1]:
            return row + 1, True
    return len(contexts), False
