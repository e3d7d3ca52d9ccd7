"""Where one arm's gain is the others' loss, what is known of one arm tells of the rest.

So it is when just one arm is right for each customer. The arms' payoffs then add up to much the same total at
every context. That total counts as one more Gaussian measurement, whose precision the fitted payoffs decide.
"""

from sacb.arrays import Array, Floats
from sacb.compiling import inlined
from sacb.policies.core.state import Record, record, record_type
from sacb.policies.multiscale import constants

# The precision is in units of the noise's, and is 0 if the arms are not coupled.
_COUPLING = record_type(total="f8", precision="f8")
SAMPLE_ROWS = 256
_UPDATES = 6
# Independent payoffs add up to a somewhat steady total by chance, so it must be this many times steadier.
_MARGIN = 1.5


def none() -> Array:
    return record(_COUPLING)


def fit(means: Floats, variances: Floats, noise: float) -> Array:
    """From each arm's own estimates at some contexts. Those where all arms are well known count most."""
    totals, errors = means.sum(axis=1), noise * variances.sum(axis=1)
    # A total is never taken to be much steadier than it can be measured.
    unresolved = constants.UNRESOLVED_SHARE * errors
    spread = totals.var() + errors.mean()
    for _ in range(_UPDATES):
        weights = 1 / (errors + spread)
        total = (weights * totals).sum() / weights.sum()
        spread = (weights**2 * ((totals - total) ** 2 + unresolved)).sum() / (weights**2).sum()
    independent = means.var(axis=0).sum() + unresolved.mean()
    return record(_COUPLING, total=total, precision=noise * max(1 / spread - _MARGIN / independent, 0.0))


@inlined
def condition(coupling: Record, estimates: Floats) -> None:
    """Condition every arm's mean and variance, which are the first two columns, on their total."""
    gap, spread = coupling.total, 1.0
    for arm in range(len(estimates)):
        gap, spread = gap - estimates[arm, 0], spread + coupling.precision * estimates[arm, 1]
    for arm in range(len(estimates)):
        gain = coupling.precision * estimates[arm, 1] / spread
        estimates[arm, 0] += gain * gap
        estimates[arm, 1] *= 1 - gain
