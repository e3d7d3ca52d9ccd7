"""The paper's rates and bounds, and numerical checks of its assumptions."""

from sacb.theory.rates import adaptation_exponent, minimax_exponent

__all__ = ["adaptation_exponent", "minimax_exponent"]
