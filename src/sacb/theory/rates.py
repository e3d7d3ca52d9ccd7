"""The exponents of T in the minimax regret and in the price of adapting."""

from sacb import arguments
from sacb.errors import InputError


def minimax_exponent(smoothness: float, margin: float, dim: int) -> float:
    """ζ = 1 − β(1 + α)/(2β + d): the best worst-case regret grows as T^ζ when β is known.

    Where the formula is negative the answer is 0, since regret never falls.
    """
    beta, alpha = arguments.positive("smoothness", smoothness), arguments.number("margin", margin)
    return max(1 - beta * (1 + alpha) / (2 * beta + arguments.whole("dim", dim, 1)), 0.0)


def adaptation_exponent(rough: float, smooth: float, margin: float, dim: int) -> float:
    """A lower bound on the regret exponent at β = `rough` of any policy that is optimal at γ = `smooth`.

    There is one bound for β < γ ≤ 1 and one for β = 1 < γ. Both need 0 < α ≤ max(1, 1/γ). Adapting has a
    price where the result exceeds `minimax_exponent(rough, margin, dim)`. Elsewhere the bound is weaker.
    """
    beta, gamma = arguments.positive("rough", rough), arguments.positive("smooth", smooth)
    alpha, d = arguments.positive("margin", margin), arguments.whole("dim", dim, 1)
    if not (beta < gamma <= 1 or beta == 1 < gamma):
        raise InputError(
            f"the bounds need rough < smooth ≤ 1 or rough = 1 < smooth, not rough={beta:g}, smooth={gamma:g}"
        )
    arguments.refuse_large_margin(alpha, min(gamma, 1))
    optimal = minimax_exponent(gamma, alpha, d)
    if gamma > 1:
        return 1 - 1 / (2 * alpha) - optimal / 2
    denominator = 2 * beta + d - alpha * beta
    return 1 - d / (alpha * denominator) - optimal * d / denominator
