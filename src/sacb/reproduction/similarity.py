"""Self-similarity does not make the problem easier: the lower bound's bumps, with and without a curve."""

import numpy as np
import pandas as pd

from sacb import theory
from sacb.arrays import Floats
from sacb.plots.curves import Panel, plot_panels
from sacb.problems.bumps import Bumps
from sacb.problems.problem import Payoffs, RandomProblem
from sacb.reproduction import growth
from sacb.reproduction.growth import REGRET_TOLERANCE, SACB, SLOPE_TOLERANCE, TOLD, Case, Family
from sacb.reproduction.results import StudyFigure, StudyResult, Sweep, curves_by
from sacb.reproduction.verdicts import Check, Condition, calculation, judge

WITH_CURVE, PLAIN, SMOOTHER = "With the curve", "Without the curve", "Smoother bumps, with β = 1"
CASE = Case(0.5, 1, 1)
_POLICIES = (TOLD, SACB)
_CURVE_HEIGHT = 0.5


class BumpsBesideATie(RandomProblem):
    """The lower bound's bumps, squeezed into x₁ > ½. Elsewhere both arms pay ½ + curve·(½ − x₁)^β."""

    def __init__(self, case: Case, width: float, curve: float) -> None:
        self.case, self.width, self.curve, self.dim = case, width, curve, case.dim
        super().__init__()

    def draw_payoffs(self, generator: np.random.Generator) -> Payoffs:
        bumps = Bumps(*self.case, self.width).draw_payoffs(generator)

        def payoffs(x: Floats) -> Floats:
            # The bumps vanish on the cube's faces, so the other half is mapped to the face x₁ = 0.
            stretched = np.column_stack([np.maximum(2 * x[:, 0] - 1, 0), x[:, 1:]])
            return bumps(stretched) + self.curve * np.maximum(0.5 - x[:, :1], 0) ** self.case.smoothness

        return payoffs


def family(case: Case, curve: float = _CURVE_HEIGHT) -> Family:
    return lambda horizon: {width: BumpsBesideATie(case, width, curve) for width in case.widths(horizon)}


def study(sweep: Sweep, quick: bool) -> StudyResult:
    horizons, runs = growth.horizons_and_runs(quick)
    smoother = CASE._replace(smoothness=1)
    families = {WITH_CURVE: (CASE, _CURVE_HEIGHT), PLAIN: (CASE, 0), SMOOTHER: (smoother, _CURVE_HEIGHT)}
    tables = {
        name: growth.play(
            sweep, family(case, curve), growth.policies_for(case.smoothness, _POLICIES), horizons, runs
        )
        for name, (case, curve) in families.items()
    }
    # Here families are compared, so for each policy they take the policies' place in a table of runs.
    by_policy = {
        policy: pd.concat({name: table[policy] for name, table in tables.items()}, axis=1, names=["policy"])
        for policy in _POLICIES
    }
    worst = {policy: growth.worst_rows(table) for policy, table in by_policy.items()}
    panels = [Panel(policy, curves_by("policy", rows, "horizon")) for policy, rows in worst.items()]
    data = pd.concat(
        rows.rename(columns={"policy": "family"}).assign(policy=policy) for policy, rows in worst.items()
    )
    return StudyResult(
        "Is a self-similar problem any easier?",
        f"The lower bound's bumps ({CASE}) fill the right half of the interval, and the arms tie on the "
        f"left. Adding the curve {_CURVE_HEIGHT}(½ − x)^β to both arms there makes the payoffs self-similar, "
        "and tells nothing of the bumps' signs. The worst case is over bumps of every width, with "
        f"{runs} runs for each. This measures two calibrated policies, whereas the theorem is about all.",
        [_check_assumption(horizons[-1]), *(check_claim(*pair) for pair in by_policy.items())],
        [
            StudyFigure(
                "similarity",
                "Smoother bumps show what an easier family looks like.",
                plot_panels(panels, "Horizon T", "Worst-case regret", log_x=True, log_y=True),
                data,
            )
        ],
    )


def check_claim(policy: str, runs: pd.DataFrame) -> Check:
    def as_hard(name: str) -> list[Condition]:
        return [
            Condition("Change in slope", growth.slope_difference(runs, name, PLAIN), -SLOPE_TOLERANCE),
            Condition("Ratio of regrets", growth.final_ratio(runs, name, PLAIN), 1 / REGRET_TOLERANCE),
        ]

    return judge(
        f"For {policy}, the curve lowers the slope by at most {SLOPE_TOLERANCE}, and the regret at the "
        f"longest horizon by at most a factor of {REGRET_TOLERANCE}.",
        as_hard,
        WITH_CURVE,
        [SMOOTHER],
        f"The slope is {growth.slope(runs, WITH_CURVE)} with the curve, and {growth.slope(runs, PLAIN)} "
        f"without. ζ is {theory.minimax_exponent(*CASE):.2f}.",
    )


def _check_assumption(horizon: int) -> Check:
    width = CASE.widths(horizon)[-1]
    curved, plain = (
        theory.check(BumpsBesideATie(CASE, width, curve), CASE.smoothness, horizon=horizon)
        for curve in (_CURVE_HEIGHT, 0)
    )
    return calculation(
        "The narrowest bumps are self-similar with the curve, and are not without it.",
        f"At T = {horizon:,}, theory.check says “{curved.self_similarity.verdict}” with the curve and "
        f"“{plain.self_similarity.verdict}” without. It finds the Hölder exponents "
        f"{curved.holder.exponent:.2f} and {plain.holder.exponent:.2f}.",
        curved.self_similarity.holds is True and plain.self_similarity.holds is False,
    )
