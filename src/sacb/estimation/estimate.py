"""What `estimate_smoothness` returns."""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(frozen=True)
class SmoothnessEstimate:
    """How smooth a function is. `SmoothnessEstimate(**dataclasses.asdict(estimate))` survives JSON.

    Attributes:
        smoothness: β̂, within the range asked for. Only a best guess unless `conclusive`.
        interval: Meant to hold the true β, clipped to the range, nine times in ten.
        lipschitz: L, in the values' units. Across a cell of side s of the unit cube, the function varies
            by up to about L·s^β̂ beyond a polynomial of degree ⌈β̂⌉ − 1. It covers the scales at which the
            bias is significant, and is 0 if there is none.
        noise: The noise's standard deviation, as a root mean square over the rows.
        conclusive: Whether the data determine β. They do not if no roughness shows, since it may be faint.
        reason: Why they do not, or None.
        degree: The degree of the polynomials whose bias is in `bias`.
        averaged: Whether `bias` is the average over windows, and not the worst.
        scales: The sides of the windows, as shares of each feature's range.
        bias: At each scale, the root mean square bias of the polynomials.
        floor: At each scale, the bias that noise alone could produce.
        clear: At each scale, whether the bias is significant against the noise.
    """

    smoothness: float
    interval: tuple[float, float]
    lipschitz: float
    noise: float
    conclusive: bool
    reason: str | None
    degree: int = field(default=0, repr=False)
    averaged: bool = field(default=False, repr=False)
    scales: tuple[float, ...] = field(default=(), repr=False)
    bias: tuple[float, ...] = field(default=(), repr=False)
    floor: tuple[float, ...] = field(default=(), repr=False)
    clear: tuple[bool, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        for attribute in fields(self):
            if isinstance(value := getattr(self, attribute.name), list):
                object.__setattr__(self, attribute.name, tuple(value))

    def plot(self) -> "Figure":
        """Bias against scale, above the noise floor."""
        from sacb.plots.smoothness import plot_smoothness

        low, high = self.interval
        title = f"Smoothness {self.smoothness:.2f} (90% interval {low:.2f} to {high:.2f})"
        if self.reason:
            title = f"Inconclusive, {low:.2f} to {high:.2f} ({self.reason})"
        scales, bias, floor = np.array([self.scales, self.bias, self.floor])
        slope = self.smoothness if self.conclusive else None
        return plot_smoothness(
            title, self.degree, self.averaged, scales, bias, floor, np.array(self.clear), slope
        )

    def frame(self) -> "DataFrame":
        """The plot's data, a row for each scale."""
        from pandas import DataFrame

        return DataFrame({"scale": self.scales, "bias": self.bias, "floor": self.floor, "clear": self.clear})
