"""Where adapting has a price: the poster's examples, a map, and the hidden bump that the proof rests on."""

import numpy as np
import pandas as pd

from sacb.experiments.results import Results
from sacb.plots.studies import Panel, PriceMap, plot_panels, plot_prices
from sacb.reproduction.results import Check, StudyFigure, StudyResult, Sweep, rounded, series
from sacb.theory import adaptation_exponent, minimax_exponent

# The theorem's own bumps are too narrow to be sampled at these horizons, so this one is wider and taller.
_ROUGH, _SMOOTH, _MARGIN, _GAP, _NOISE = 0.5, 1, 1, 0.1, 0.03
_KEYS = f"rough={_ROUGH},smooth={_SMOOTH},margin={_MARGIN},gap={_GAP},noise={_NOISE}"
_INSTANCES = {"Smooth instance": f"smooth-instance:{_KEYS}", "Rough twin": f"rough-twin:{_KEYS}"}
SMOOTH_ABSE, ROUGH_ABSE, ALWAYS_ARM_0 = (
    "ABSE tuned to the smooth instance",
    "ABSE tuned to the twin",
    "Always arm 0",
)
# Each ABSE is told its instance's Hölder exponent and constant. The bump's constant is 2√2.
_POLICIES = {
    SMOOTH_ABSE: f"abse:smoothness={_SMOOTH},lipschitz=1",
    ROUGH_ABSE: f"abse:smoothness={_ROUGH},lipschitz=3",
    "Calibrated SACB": "sacb",
    "Published SACB": "sacb-published",
    ALWAYS_ARM_0: "fixed:arm=0",
}
# Late regret, as a share of that of always playing arm 0, at which the bump counts as found or missed.
_FOUND, _MISSED = 0.3, 0.8
_MAP_STEPS = 100


def study(sweep: Sweep, quick: bool) -> StudyResult:
    horizon, runs, multiscale_runs = (100_000, 3, 1) if quick else (500_000, 20, 4)
    results = sweep(_INSTANCES, _POLICIES, horizon, runs)
    multiscale = sweep(_INSTANCES, {"Multiscale": "multiscale"}, horizon, multiscale_runs)
    curves = pd.concat([_curves(cell) for cell in (*results.values(), *multiscale.values())])
    panels = [
        Panel(
            str(name),
            [series(str(policy), own, "step") for policy, own in rows.groupby("policy", sort=False)],
        )
        for name, rows in curves.groupby("instance", sort=False)
    ]
    # Published SACB would flatten every other curve.
    top = 1.15 * curves.loc[curves["policy"] != "Published SACB", "regret"].max()
    prices = _prices()
    simulated_price = _price(_ROUGH, _SMOOTH, _MARGIN)
    return StudyResult(
        "Adapting is impossible in general",
        "A policy that is optimal for γ-smooth problems samples a losing arm so little that it misses a "
        f"β-smooth bump hidden there. In the simulation arm 1 trails by {_GAP} on part of the interval, and "
        f"the twin hides one bump in that part, anew in each run, where it leads by as much (β = {_ROUGH}, "
        f"γ = {_SMOOTH}, α = {_MARGIN}, σ = {_NOISE}; {runs} runs, and {multiscale_runs} of Multiscale). It "
        "shows the mechanism and not the exponent: the first example's bumps are too narrow to simulate, "
        f"and for the simulated values the bound {'exceeds' if simulated_price > 0 else 'does not exceed'} "
        "ζ.",
        [*_examples(), *check_claims(curves)],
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
        Check(
            "Example 1: with γ = 0.15, β = 0.075, α = 6.6 and d = 1, adapting costs T^0.58 against "
            "T^0.504348.",
            f"The exponents come to {bound:.6f} and {known:.6f}.",
            round(bound, 2) == 0.58 and round(known, 6) == 0.504348,
        ),
        Check(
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


def check_claims(curves: pd.DataFrame) -> list[Check]:
    """Regret over the second half of a run shows whether a policy has found the bump."""
    late_rows = curves[curves["step"] >= curves["step"].max() / 2].groupby(["policy", "instance"])["regret"]
    total, late = late_rows.last().unstack(), (late_rows.last() - late_rows.first()).unstack()
    smooth, twin = _INSTANCES
    shares = late / late[twin][ALWAYS_ARM_0]

    def describe(policy: str) -> str:
        on_smooth, on_twin = shares[smooth][policy], shares[twin][policy]
        if on_twin <= _FOUND:
            conclusion = "it has found the bump"
        elif on_smooth >= _MISSED:
            conclusion = "it is still exploring on both"
        elif _MISSED <= on_twin - on_smooth <= 1 / _MISSED:
            conclusion = "it does no better than ignoring the bump"
        elif on_twin - on_smooth < 1:
            conclusion = "it wins back part of the bump"
        else:
            conclusion = "it does worse than ignoring it"
        return (
            f"Its regret is {rounded(total[smooth][policy])} on the smooth instance and "
            f"{rounded(total[twin][policy])} on the twin, where ignoring the bump costs "
            f"{rounded(total[twin][ALWAYS_ARM_0])}. Over the second half of a run it loses "
            f"{rounded(late[smooth][policy])} and {rounded(late[twin][policy])}, against "
            f"{rounded(late[twin][ALWAYS_ARM_0])}, so by then {conclusion}."
        )

    return [
        Check(
            "A policy tuned to the smooth instance misses the hidden bump.",
            describe(SMOOTH_ABSE),
            bool(shares[twin][SMOOTH_ABSE] - shares[smooth][SMOOTH_ABSE] >= _MISSED),
        ),
        Check(
            "A policy tuned to the twin finds the bump, and pays for the search on the smooth instance.",
            describe(ROUGH_ABSE),
            bool(
                shares[twin][ROUGH_ABSE] <= _FOUND and total[smooth][ROUGH_ABSE] > total[smooth][SMOOTH_ABSE]
            ),
        ),
        *(
            Check(f"{policy}: what does it do, with no guarantee here?", describe(policy))
            for policy in total.index.difference([SMOOTH_ABSE, ROUGH_ABSE, ALWAYS_ARM_0])
        ),
    ]
