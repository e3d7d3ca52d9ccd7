"""Upper confidence bounds from a Gaussian model on a k-d tree, whose steps shrink as L s^β.

No arm is ever eliminated, and every arm is tried throughout the cube whatever the model says. So a bound on
the bias that starts too low meets the evidence that raises it.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sacb import arguments
from sacb.arrays import Array, Floats, Ints, Mask
from sacb.compiling import helper, inlined, kernel
from sacb.estimation import histogram
from sacb.estimation.estimate import SmoothnessEstimate
from sacb.estimation.histogram import COUNT, SQUARES, SUM
from sacb.policies.core.compiled import Loops
from sacb.policies.core.state import Record, doubled, flattened, record, record_type, replaced
from sacb.policies.papers.common import calibration, elimination
from sacb.policies.papers.common.bases import KnownSmoothnessPolicy, setting
from sacb.policies.papers.tree_ucb import kd_tree, posterior

# `adapts` is 1 unless L was given, and β is sought from `low` to `high`. The next retuning comes when the
# count of `steps` reaches `due`. Each retuning sets the rest: the `centre` and `range` of the rewards, the
# bonus `z` in standard deviations, and two thresholds. A leaf splits once its step's variance times its
# rewards exceeds `split_at`, and an arm is forced where it has fewer than `density` rewards per unit volume.
_HEAD = record_type(
    **dict.fromkeys(("steps", "due", "adapts"), "i8"),
    **dict.fromkeys(("low", "high", "centre", "range", "z", "split_at", "density"), "f8"),
)
# For a group of cells: the variance of the steps to their halves, and their largest contrast with its
# standard error. Cells are grouped by side, and again by depth. Either can overstate a step where contexts
# lie on a winding curve, so a cell takes the lesser of its two groups' variances.
_LEVEL = record_type(variance="f8", contrast="f8", error="f8")
# The bonus is √(this · ln t) posterior standard deviations.
_EXPLORATION = 1.5
# Where L is measured, a step's standard deviation is this share of the largest contrast at its level. It is
# also at least half its parent's, which starts at the root from this share of the rewards' range.
_CONTRAST_SHARE, _RANGE_SHARE = 0.18, 0.6
# Among many features no contrast may show for many cuts, so a step is at least this share of R s^β / √d.
_UNSEEN = 0.2
# A cell's own halves raise its steps by what they differ beyond this many standard errors.
_SURPRISE_Z = 3.0
# A leaf splits once its step is this many standard errors of its rewards' mean. It also splits at √t rewards,
# so that contrasts can show below the level at which the steps seem to end.
_RESOLUTION = 0.5
# Forced exploration spreads up to this many times T^⅓ rewards of each arm over the cube. All arms get at
# most this share of the steps so far, so that the cells are fine enough to say where a reward fell.
_FORCED_PULLS, _FORCED_SHARE = 6.0, 1 / 16
_MAX_TREE_BYTES = 2**28


class TreeUCBState(NamedTuple):
    tree: kd_tree.KDTree
    posterior: posterior.Posterior
    head: Array
    by_side: Array
    by_depth: Array
    assumed: Floats  # For each side, the variance that holds whatever the contrasts are.
    noise: Array


@inlined
def _weigh(state: TreeUCBState, x: Floats, eligible: Mask, weights: Floats) -> None:
    head, leaf = state.head[0], kd_tree.find_leaf(state.tree, x)
    forced_below = min(head.density, _FORCED_SHARE * head.steps / len(weights))
    for arm in range(len(weights)):
        mean, variance, density = posterior.predict(state.posterior, state.tree.nodes, leaf, arm, head.centre)
        weights[arm] = math.inf if density < forced_below else mean + head.z * math.sqrt(variance)
    elimination.weigh_highest(eligible, weights)


@inlined
def _update(state: TreeUCBState, x: Floats, arm: int, reward: float) -> bool:
    head, tree = state.head[0], state.tree
    leaf = kd_tree.find_leaf(tree, x)
    kd_tree.add_context(tree, leaf, x)
    row = state.posterior.messages[leaf]
    calibration.observe(state.noise, row, arm, reward)
    row[arm].pulls += 1
    row[arm].total += reward
    _measure_noise(state, leaf, arm)
    posterior.send_to_root(state.posterior, tree.nodes, leaf, arm)
    head.steps += 1
    seen = tree.nodes[leaf].seen
    is_due = seen * state.posterior.variances[leaf] > head.split_at or seen * seen > head.steps
    if is_due and kd_tree.split(tree, leaf):
        for child in range(tree.nodes[leaf].lower, tree.nodes[leaf].lower + 2):
            _set_variance(state, child)
            _renew_messages(state, child)
        if not kd_tree.has_room(tree):
            return True
    return _is_retuning_due(state)


@inlined
def _is_retuning_due(state: TreeUCBState) -> bool:
    """Whether the number of rewards or their range has doubled."""
    head = state.head[0]
    return head.steps >= head.due or calibration.reward_range(state.noise) > 2 * head.range


@inlined
def _measure_noise(state: TreeUCBState, node: int, arm: int) -> None:
    """Equal rewards are no proof of little noise, so a cell has at least its arm's pooled variance."""
    own = state.posterior.messages[node, arm]
    pooled = calibration.shrunk_variance(state.noise, arm, 0.0, 0.0)
    local = calibration.shrunk_variance(state.noise, arm, own.squares, max(own.pulls - 1.0, 0.0))
    # The last two keep the sums finite where there is no noise.
    own.weight = 1 / max(pooled, local, (1e-6 * state.head[0].range) ** 2, 1e-190)


@inlined
def _depth_group(child: Record) -> int:
    return min(child.depth, kd_tree.LEVELS) - 1


@inlined
def _surprise(state: TreeUCBState, node: int) -> float:
    """The variance that would explain how far a cell's halves differ, beyond their noise.

    One forced reward on a narrow bump is no significant contrast, but it must not be smoothed away.
    """
    lower, messages, most = state.tree.nodes[node].lower, state.posterior.messages, 0.0
    for arm in range(len(state.noise)):
        one, other = messages[lower, arm], messages[lower + 1, arm]
        if one.below and other.below:
            difference = one.information / one.precision - other.information / other.precision
            noise = calibration.shrunk_variance(state.noise, arm, 0.0, 0.0)
            most = max(most, difference**2 - _SURPRISE_Z**2 * noise * (1 / one.below + 1 / other.below))
    return most / 4


@helper
def _set_variance(state: TreeUCBState, node: int) -> None:
    own, variances = state.tree.nodes[node], state.posterior.variances
    measured = min(state.by_side[own.level].variance, state.by_depth[_depth_group(own)].variance)
    if state.head[0].adapts:
        measured = max(measured, variances[own.parent] / 4, _surprise(state, own.parent))
    variances[node] = max(measured, state.assumed[own.level])


@helper
def _renew_messages(state: TreeUCBState, node: int) -> None:
    for arm in range(len(state.noise)):
        _measure_noise(state, node, arm)
        posterior.send(state.posterior, state.tree.nodes, node, arm)


@kernel
def _renew_tree(state: TreeUCBState) -> None:
    """A parent always comes before its children."""
    size = state.tree.used[0].nodes
    for node in range(1, size):
        _set_variance(state, node)
    for node in range(size - 1, -1, -1):
        _renew_messages(state, node)


@kernel
def _find_contrasts(state: TreeUCBState, z: Floats, sums: Floats) -> None:
    """Write each group's largest contrast. `sums` gets those of each subtree and arm, about the centre."""
    messages = state.posterior.messages
    for node in range(len(sums) - 1, -1, -1):
        for arm in range(sums.shape[1]):
            own, subtree = messages[node, arm], sums[node, arm]
            subtree[COUNT], subtree[SUM] = own.pulls, own.total - own.pulls * state.head[0].centre
            subtree[SQUARES] = own.squares + subtree[SUM] ** 2 / max(own.pulls, 1)
        lower = state.tree.nodes[node].lower
        if lower:
            side, depth = state.tree.nodes[lower].level, _depth_group(state.tree.nodes[lower])
            odds = _rewards_below(state, lower) / _rewards_below(state, lower + 1)
            for arm in range(sums.shape[1]):
                one, other = sums[lower, arm], sums[lower + 1, arm]
                for group, least in ((state.by_side[side], z[0, side]), (state.by_depth[depth], z[1, depth])):
                    group.contrast, group.error = histogram.larger(
                        group.contrast, group.error, one, other, least
                    )
                _add_stratified(sums[node, arm], one, other, odds / (1 + odds))


@inlined
def _rewards_below(state: TreeUCBState, node: int) -> int:
    count = 0
    for message in state.posterior.messages[node]:
        count += message.below
    return count


@inlined
def _add_stratified(sums: Floats, lower: Floats, upper: Floats, share: float) -> None:
    """Add the sums of two halves, weighted by their shares of the contexts, at the effective sample size.

    An arm is played most where it is best, so its plain mean in a cell would be too high.
    """
    weights = 1.0, 1.0
    if lower[COUNT] and upper[COUNT]:
        count = 1 / (share**2 / lower[COUNT] + (1 - share) ** 2 / upper[COUNT])
        weights = count * share / lower[COUNT], count * (1 - share) / upper[COUNT]
    for moment in range(len(sums)):
        sums[moment] += weights[0] * lower[moment] + weights[1] * upper[moment]


@dataclass(eq=False, repr=False, kw_only=True)
class TreeUCB(KnownSmoothnessPolicy):
    """Upper confidence bounds on cells that follow the contexts, for a known β ≤ 1. SACB hands over to it.

    Each cell's mean is its parent's plus a normal step, of standard deviation L s^β / 2 for a side s. The arm
    with the highest posterior bound is played, and a leaf splits once its rewards can resolve its step.

    Args:
        horizon: T, the number of decisions planned for.
        smoothness: β, the Hölder exponent that the policy assumes.
        lipschitz: L, in the rewards' units. By default the steps are measured, so that the policy adapts.
        noise: σ. By default it is measured, for each cell and arm.
    """

    name = "tree-ucb"
    loops = Loops(_weigh, _update)
    _arrays: TreeUCBState = field(init=False)

    lipschitz: float | None = setting(None, arguments.positive)
    noise: float | None = setting(None, arguments.number)

    def _set_up(self) -> None:
        self._arrays = TreeUCBState(
            kd_tree.KDTree.whole_cube(self.dim, room=16),
            posterior.Posterior.empty(16, self.arms),
            record(_HEAD, adapts=self.lipschitz is None),
            np.zeros(kd_tree.LEVELS, dtype=_LEVEL),
            np.zeros(kd_tree.LEVELS, dtype=_LEVEL),
            np.zeros(kd_tree.LEVELS),
            calibration.new_noise(self.arms, self.noise, self.rewards),
        )
        self._seek_smoothness(self.smoothness, self.smoothness)

    @property
    def estimate(self) -> SmoothnessEstimate:
        """The β and L in use since the last retuning, with the contrasts behind them."""
        return calibration.estimate_in_use(
            self._arrays, self._arrays.by_side, self.smoothness, self._critical_z()[0]
        )

    def _cells(self, points: Floats) -> tuple[Ints, Ints]:
        """A number for the cell around each point (n, d) of the unit cube, and the cuts that made it."""
        leaves = self._arrays.tree.leaves(points)
        return leaves, self._arrays.tree.nodes["depth"][leaves].astype(np.int64)

    def _seek_smoothness(self, low: float, high: float) -> None:
        """From now on estimate β within this range. No reward is forgotten."""
        self._arrays.head["low"], self._arrays.head["high"] = low, high
        self._retune()

    def _maintain(self) -> None:
        tree = self._arrays.tree
        by_node = {"nodes": tree.nodes, "latest": tree.latest} | flattened(self._arrays.posterior)
        may_grow = 2 * sum(each.nbytes for each in by_node.values()) <= _MAX_TREE_BYTES
        if may_grow and not kd_tree.has_room(tree):
            self._arrays = replaced(self._arrays, **{name: doubled(each) for name, each in by_node.items()})
        if _is_retuning_due(self._arrays):
            self._retune()

    def _critical_z(self) -> Floats:
        """For the groups by side, and for those by depth."""
        halves = self._arrays.tree.nodes[1 : self._arrays.tree.size : 2]
        groups = halves["level"], np.minimum(halves["depth"], kd_tree.LEVELS) - 1
        cuts = [np.bincount(group, minlength=kd_tree.LEVELS) for group in groups]
        return histogram.critical_z(np.maximum(cuts, 1) * self.arms)

    def _retune(self) -> None:
        """Measure the noise and the steps' variances, and work out every message again."""
        state, head = self._arrays, self._arrays.head[0]
        head.range, sigma = calibration.scales(state.noise)
        head.centre = state.noise[0].low + head.range / 2 if head.steps else 0.0
        head.due, head.z = 2 * head.steps, math.sqrt(_EXPLORATION * math.log(head.steps + 2))
        head.split_at = (_RESOLUTION * sigma) ** 2
        # Single rewards show nothing where noise alone explains the range, as with rewards of 0 or 1.
        unexplained = 1 - 2 * sigma / head.range if head.range else 0.0
        head.density = _FORCED_PULLS * unexplained * max(self.horizon, head.steps) ** (1 / 3)
        state.posterior.variances[0] = (_RANGE_SHARE * head.range) ** 2
        self._measure_steps(float(head.low), float(head.high))
        _renew_tree(state)

    def _measure_steps(self, low: float, high: float) -> None:
        state = self._arrays
        for groups in (state.by_side, state.by_depth):
            groups["contrast"], groups["error"] = 0.0, math.inf
        _find_contrasts(state, self._critical_z(), np.zeros((state.tree.size, self.arms, 3)))
        by_side, by_depth = (
            histogram.Contrasts(g["contrast"], g["error"]) for g in (state.by_side, state.by_depth)
        )
        self.smoothness = by_side.exponent(low, high)
        sides = 0.5 ** np.arange(1, kd_tree.LEVELS + 1)
        if self.lipschitz is None:
            state.assumed[:] = (_UNSEEN * state.head[0].range * sides**high) ** 2 / self.dim
            state.by_side["variance"] = (_CONTRAST_SHARE * by_side.envelope(self.smoothness)) ** 2
            # It takes from one cut to d of them to halve a side.
            per_cut = by_depth.exponent(low / self.dim, high)
            state.by_depth["variance"] = (_CONTRAST_SHARE * by_depth.envelope(per_cut)) ** 2
        else:
            state.assumed[:] = (self.lipschitz * sides**self.smoothness / 2) ** 2
