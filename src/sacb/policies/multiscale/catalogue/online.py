"""What Multiscale does between refits when it has a catalogue.

Every eligible arm is screened, at the cost of one product with its factors. The best few get an exact
variance and index. So do a few visitors, which change with every reward, since the screen does not see where
the shared part is unsure. All others keep their distance in the screen behind the last of the best.
"""

import math

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.compiling import helper
from sacb.policies.core.state import Record
from sacb.policies.multiscale import exploration, forgetting, likelihood, online, slates
from sacb.policies.multiscale.catalogue import model as catalogue
from sacb.policies.multiscale.catalogue import random_effects
from sacb.policies.multiscale.catalogue.model import CatalogueModel
from sacb.policies.multiscale.online import MultiscaleState
from sacb.policies.multiscale.slates import INDEX, MEAN, SHARE, VARIANCE

_GOLDEN_RATIO = 0.6180339887498949
# With each reward, this many arms have their part of the screen brought up to date.
_REFRESHED = 4


@helper
def rank(
    state: MultiscaleState,
    x: Floats,
    members: Ints,
    count: int,
    slots: int,
    estimates: Floats,
    short_list: Ints,
) -> None:
    catalogue.set_context(state.model, x)
    catalogue.screen(state.model, members, estimates)
    _set_indexes(
        state.model,
        state.tuning[0],
        state.likelihood[0],
        state.progress[0],
        state.arm_stats,
        members,
        count,
        slots,
        estimates,
        short_list,
    )


@helper
def _set_indexes(
    model: CatalogueModel,
    tuning: Record,
    rewards: Record,
    progress: Record,
    arms: Array,
    members: Ints,
    count: int,
    slots: int,
    estimates: Floats,
    short_list: Ints,
) -> None:
    screening = model.screening[0]
    for place in range(len(members)):
        estimates[place, MEAN] = estimates[place, 0]
        estimates[place, INDEX] += math.sqrt(rewards.noise * estimates[place, VARIANCE])
    random_effects.add_to_screen(model.effects, members, rewards.noise, estimates)
    best = min(screening.listed + slots, count)
    slates.highest(estimates, count, short_list[:best])
    last_screened = estimates[short_list[best - 1], INDEX]
    listed = short_list[: _add_visitors(progress.steps, screening.visitors, count, best, short_list)]

    surest = least_shared = math.inf
    leading = -math.inf
    for place in listed:
        mean, variance = catalogue.estimate(model, members[place])
        surest, least_shared = min(surest, variance), min(least_shared, variance - estimates[place, VARIANCE])
        estimates[place, MEAN], estimates[place, SHARE] = mean, variance
        leading = max(leading, mean)
    for place in range(len(members)):
        estimates[place, VARIANCE] += max(least_shared, 0.0)
    for place in listed:
        estimates[place, VARIANCE] = variance = estimates[place, SHARE]
        estimates[place, SHARE] = exploration.index(
            tuning,
            rewards,
            estimates[place, MEAN],
            variance,
            arms[members[place]].noise,
            surest,
            leading,
            progress.memory,
        )
    lowest = math.inf
    for place in listed[:best]:
        lowest = min(lowest, estimates[place, SHARE])
    for place in range(count):
        estimates[place, INDEX] += lowest - last_screened
    for place in listed:
        estimates[place, INDEX] = estimates[place, SHARE]
    # Until two rewards differ there is nothing to rank by, and all arms are equally likely.
    if rewards.distinct < likelihood.BERNOULLI:
        estimates[:count, INDEX] = 0.0


@helper
def _add_visitors(steps: int, visitors: int, count: int, listed: int, short_list: Ints) -> int:
    """Steps of the golden ratio come near every place soon, whatever the order of the arms."""
    for visitor in range(visitors):
        place = int((steps * visitors + visitor) * _GOLDEN_RATIO % 1.0 * count)
        is_new = True
        for other in short_list[:listed]:
            is_new &= other != place
        short_list[listed] = place
        listed += is_new
    return listed


@helper
def weigh(state: MultiscaleState, x: Floats, eligible: Mask, weights: Floats) -> None:
    count, estimates, short_list = 0, state.estimates, state.model.short_list
    for arm in range(len(weights)):
        weights[arm], state.model.members[count] = 0.0, arm
        count += eligible[arm]
    members, tuning = state.model.members[:count], state.tuning[0]
    rank(state, x, members, count, 1, estimates, short_list)
    lead = slates.share_out(
        tuning,
        state.likelihood[0].noise,
        state.arm_stats,
        state.progress[0].steps,
        members,
        estimates,
        short_list[:1],
    )
    estimates[short_list[0], SHARE], least = lead, min(tuning.floor, 1 / count)
    for place in range(count):
        weights[members[place]] = least + (1 - count * least) * estimates[place, SHARE]


@helper
def update(state: MultiscaleState, x: Floats, arm: int, reward: float) -> bool:
    """The history's row has the arm's group in place of the arm, and its context goes on as `ledger` says."""
    model, progress, rewards = state.model, state.progress[0], state.likelihood[0]
    row = online.keep(state, x, arm % state.regions.region_totals.shape[1], reward)
    context = state.history.contexts[progress.kept - 1]
    for column in range(model.attributes.shape[1]):
        context[len(x) + column] = model.attributes[arm, column]
    context[-1] = arm

    residual = 0.0
    if likelihood.note_value(rewards, reward):
        progress.due = progress.steps
    else:
        y = likelihood.standardise(rewards, reward) + row.shift / rewards.scale
        is_novel = catalogue.set_context(model, x)
        residual = (y - catalogue.mean_of(model, arm)) / math.sqrt(rewards.noise)
        forgetting.observe(state.regions, model.own.encoding.z, row, residual)
        if row.weight > 0.5:
            is_novel |= catalogue.learn(model, x, arm, y)
        progress.novel += is_novel or state.arm_stats[arm].is_new
        for turn in range(_REFRESHED):
            catalogue.refresh(model.shared, (progress.steps * _REFRESHED + turn) % len(model.attributes))
    return online.finish(state, arm, row.weight * residual)
