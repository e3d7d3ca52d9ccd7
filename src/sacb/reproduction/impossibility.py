"""Where adapting has a price: the poster's examples, a map, and the hidden bump that the proof rests on."""

import numpy as np
import pandas as pd

from sacb.experiments.results import Results
from sacb.plots.curves import Panel, plot_panels
from sacb.plots.prices import PriceMap, plot_prices
from sacb.reproduction.intervals import Interval, Means, by_run, jackknife, ratio
from sacb.reproduction.results import StudyFigure, StudyResult, Sweep, curves_by, rounded
from sacb.reproduction.verdicts import Check, Condition, calculation, judge, question
from sacb.theory import adaptation_exponent, minimax_exponent

# The theorem's own bumps are too narrow to be sampled at these horizons, so this one is wider and taller.
_ROUGH, _SMOOTH, _MARGIN, _GAP, _NOISE = 0.5, 1, 1, 0.1, 0.01
_KEYS = f"rough={_ROUGH},smooth={_SMOOTH},margin={_MARGIN},gap={_GAP},noise={_NOISE}"
SMOOTH_INSTANCE, TWIN, NARROW_TWIN = "Smooth instance", "Rough twin", "A bump too narrow to matter"
_INSTANCES = {SMOOTH_INSTANCE: f"smooth-instance:{_KEYS}", TWIN: f"rough-twin:{_KEYS},width=0.02"}
SMOOTH_ABSE = "ABSE tuned to the smooth instance"
ROUGH_ABSE = "ABSE tuned to the twin"
ALWAYS_ARM_0 = "Always arm 0"
# Each ABSE is told its instance's Hölder exponent and constant. The bump's constant is 2.
_POLICIES = {
    SMOOTH_ABSE: f"abse:smoothness={_SMOOTH},lipschitz=1",
    ROUGH_ABSE: f"abse:smoothness={_ROUGH},lipschitz=2",
    ALWAYS_ARM_0: "fixed:arm=0",
}
_UNTUNED = {"Calibrated SACB": "sacb", "Published SACB": "sacb-published"}
# Late regret, as a share of that of always playing arm 0, at which the bump counts as found or missed.
_FOUND, _MISSED = 0.3, 0.8
# In a trade-off, each policy has at least this many times the other's regret on the other's instance.
_TRADE_OFF = 1.25
# At a short horizon the search costs more than the bump is worth, and there is no trade-off.
_HORIZON = 1_000_000
_MULTISCALE_RUNS = 1
_MAP_STEPS = 100


def study(sweep: Sweep, quick: bool) -> StudyResult:
    horizon, runs = _HORIZON, 4 if quick else 12
    untuned = _UNTUNED if quick else _UNTUNED | {"Multiscale": "multiscale"}
    cells = [*sweep(_INSTANCES, _POLICIES | _UNTUNED, horizon, runs).values()]
    if not quick:
        cells += sweep(_INSTANCES, {"Multiscale": "multiscale"}, horizon, _MULTISCALE_RUNS).values()
    curves = pd.concat(map(_curves, cells))
    cells += sweep({NARROW_TWIN: f"rough-twin:{_KEYS},width=0.0001"}, _POLICIES, horizon, runs).values()
    outcomes = by_run(pd.concat(map(_outcomes, cells)), ["part", "instance", "policy"])
    by_instance = curves.groupby("instance", sort=False)
    panels = [Panel(str(name), curves_by("policy", rows, "step")) for name, rows in by_instance]
    # Published SACB would flatten every other curve.
    top = 1.15 * curves.loc[curves["policy"] != "Published SACB", "regret"].max()
    prices = _prices()
    simulated_price = _price(_ROUGH, _SMOOTH, _MARGIN)
    return StudyResult(
        "Adapting is impossible in general",
        "A policy that is optimal for γ-smooth problems samples a losing arm so little that it misses a "
        f"β-smooth bump hidden there. In the simulation arm 1 trails by {_GAP} on part of the interval, and "
        f"the twin hides one bump in that part, anew in each run, where it leads by as much (β = {_ROUGH}, "
        f"γ = {_SMOOTH}, α = {_MARGIN}, σ = {_NOISE}; {runs} runs"
        f"{'' if quick else f', and {_MULTISCALE_RUNS} of Multiscale'}). It "
        "shows the mechanism and not the exponent: the first example's bumps are too narrow to simulate, "
        f"and for the simulated values the bound {'exceeds' if simulated_price > 0 else 'does not exceed'} "
        "ζ.",
        [*check_claims(outcomes), *(_describe(outcomes, policy) for policy in untuned), *_examples()],
        [
            StudyFigure(
                "impossibility-map",
                "How far the lower bound's exponent exceeds ζ(β), for d = 1. Where the map is grey, the "
                "theorem shows no price. Stars are the poster's examples.",
                plot_prices(_price_maps(prices)),
                prices,
            ),
            StudyFigure(
                "impossibility",
                "Mean regret with 95% bands. On the twin, a line parallel to “Always arm 0” has missed the "
                "bump.",
                plot_panels(panels, "Decisions", "Regret", top=top),
                curves,
            ),
        ],
    )


def _price(rough: float, smooth: float, margin: float) -> float:
    return adaptation_exponent(rough, smooth, margin, 1) - minimax_exponent(rough, margin, 1)


def _prices() -> pd.DataFrame:
    """The price on two square grids, one after the other: for β < γ ≤ 1, and for β = 1 < γ."""
    shares = (np.arange(_MAP_STEPS) + 0.5) / _MAP_STEPS
    points = [(share * smooth, smooth, 0.99 / smooth) for smooth in shares for share in shares]
    points += [(1.0, smooth, margin) for smooth in 1 + 4 * shares for margin in 0.5 + shares / 2]
    return pd.DataFrame(
        [(*point, _price(*point)) for point in points], columns=["rough", "smooth", "margin", "price"]
    )


def _price_maps(prices: pd.DataFrame) -> list[PriceMap]:
    rough, smooth, margin, price = prices.to_numpy().T.reshape(4, 2, _MAP_STEPS, _MAP_STEPS)
    gammas, ratios = smooth[:, :, 0], rough[0, 0] / smooth[0, 0]
    return [
        PriceMap("β < γ ≤ 1, with α = 0.99/γ", "β/γ", gammas[0], ratios, price[0], star=(0.15, 0.5)),
        PriceMap("β = 1 < γ", "α", gammas[1], margin[1, 0], price[1], star=(2, 1)),
    ]


def _examples() -> list[Check]:
    bound, known = adaptation_exponent(0.075, 0.15, 6.6, 1), minimax_exponent(0.075, 6.6, 1)
    bounds = {smooth: adaptation_exponent(1, smooth, 1, 1) for smooth in (1.5, 2, 5)}
    listed = ", ".join(f"{value:.6f} for γ = {smooth}" for smooth, value in bounds.items())
    lipschitz = minimax_exponent(1, 1, 1)
    return [
        calculation(
            "Example 1: with γ = 0.15, β = 0.075, α = 6.6 and d = 1, adapting costs T^0.58 against "
            "T^0.504348.",
            f"The exponents come to {bound:.6f} and {known:.6f}.",
            round(bound, 2) == 0.58 and round(known, 6) == 0.504348,
        ),
        calculation(
            "Example 2: with γ > 1 and β = α = d = 1, adapting costs T^(γ/(2γ + 1)) against T^(1/3).",
            f"The exponents come to {listed}, against {lipschitz:.6f}.",
            bool(np.allclose([lipschitz, *bounds.values()], [1 / 3, *(g / (2 * g + 1) for g in bounds)])),
        ),
    ]


def _curves(results: Results) -> pd.DataFrame:
    return pd.concat(
        pd.DataFrame(
            {"instance": results.name, "policy": policy, "step": results.checkpoints}
            | dict(zip(("regret", "low", "high"), results.band(policy), strict=True))
        )
        for policy in results.runs
    )


def _outcomes(results: Results) -> pd.DataFrame:
    """Each run's regret in total, and over its second half, which shows whether it has found the bump."""
    rows = results.frame()
    late = rows[rows["step"] >= rows["step"].max() / 2].groupby(["policy", "run"])["regret"]
    parts = pd.concat({"total": late.last(), "late": late.last() - late.first()}, names=["part"])
    return parts.reset_index().assign(instance=results.name)


def check_claims(runs: pd.DataFrame) -> list[Check]:
    """`runs` has a column for each part of a run, instance and policy."""

    def bump_lost(policy: str, means: Means) -> float:
        late = means.xs("late")
        return (late[TWIN, policy] - late[SMOOTH_INSTANCE, policy]) / late[TWIN, ALWAYS_ARM_0]

    def misses(policy: str) -> list[Condition]:
        share = jackknife(runs, lambda means: bump_lost(policy, means))
        return [Condition("Share lost", share, least=_MISSED)]

    def finds(policy: str) -> list[Condition]:
        share = jackknife(runs, lambda means: means["late", TWIN, policy] / means["late", TWIN, ALWAYS_ARM_0])
        return [Condition("Share lost", share, most=_FOUND)]

    def total_ratio(instance: str, policy: str, other: str) -> Interval:
        return ratio(runs, lambda means: means["total", instance, policy] / means["total", instance, other])

    def trades_off(twin: str) -> list[Condition]:
        on_smooth = total_ratio(SMOOTH_INSTANCE, ROUGH_ABSE, SMOOTH_ABSE)
        on_twin = total_ratio(twin, SMOOTH_ABSE, ROUGH_ABSE)
        return [
            Condition("Ratio on the smooth instance", on_smooth, _TRADE_OFF),
            Condition("Ratio on the twin", on_twin, _TRADE_OFF),
        ]

    return [
        judge(
            f"{SMOOTH_ABSE} misses the bump: over the second half of a run, the bump costs it at least "
            f"{_MISSED} of its worth.",
            misses,
            SMOOTH_ABSE,
            [ROUGH_ABSE],
            _regrets(runs, SMOOTH_ABSE),
        ),
        judge(
            f"{ROUGH_ABSE} finds the bump: over the second half of a run, it loses at most {_FOUND} of the "
            "bump's worth.",
            finds,
            ROUGH_ABSE,
            [SMOOTH_ABSE],
            _regrets(runs, ROUGH_ABSE),
        ),
        judge(
            f"There is a trade-off: on each instance, ABSE tuned to the other has at least {_TRADE_OFF} "
            "times the regret of ABSE tuned to this one.",
            trades_off,
            TWIN,
            [NARROW_TWIN],
        ),
    ]


def _regrets(runs: pd.DataFrame, policy: str) -> str:
    total = runs.mean().xs("total")
    return (
        f"Its regret is {rounded(total[SMOOTH_INSTANCE, policy])} on the smooth instance and "
        f"{rounded(total[TWIN, policy])} on the twin, where ignoring the bump costs "
        f"{rounded(total[TWIN, ALWAYS_ARM_0])}."
    )


def _describe(runs: pd.DataFrame, policy: str) -> Check:
    late = runs.mean().xs("late")
    return question(
        f"{policy}: what does it do, with no guarantee here?",
        f"{_regrets(runs, policy)} Over the second half of a run it loses "
        f"{rounded(late[SMOOTH_INSTANCE, policy])} and {rounded(late[TWIN, policy])}, against "
        f"{rounded(late[TWIN, ALWAYS_ARM_0])}.",
    )
