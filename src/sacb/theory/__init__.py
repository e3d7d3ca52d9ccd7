"""The paper's rates and bounds, and numerical checks of its assumptions."""

from sacb.theory.assumptions import Assumptions, check
from sacb.theory.rates import adaptation_exponent, minimax_exponent

__all__ = ["Assumptions", "adaptation_exponent", "check", "minimax_exponent"]
