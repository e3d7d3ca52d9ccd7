"""The rhythm in which rewards are reported, by which an outage is told from an ordinary pause.

A gap is a run of decisions with no report between them. It is counted in decisions, so no clock can fake one.
"""

import math
from dataclasses import dataclass

# A gap is long if it should have brought this many rewards. By chance, that is one gap in three million.
_LONG = 15.0
# The usual gap is forgotten over this many of its own lengths, and the rate over this many rewards.
_GAP_MEMORY, _RATE_MEMORY = 16, 500
# An outage lengthens the usual gap by this share of its own, so that repeated ones soon count as usual.
_HABIT = 1 / 8
# After a long gap, the reports may come in many calls. That is over once they have paused for so many
# seconds, or this share of the gap's decisions has been asked for again.
_PAUSE, _BURST = 60.0, 1 / 16
# Before any reward there is no rate, and a gap of so many decisions is long.
_FIRST_GAP = 64


@dataclass
class Feed:
    """
    Attributes:
        time: When the last report came.
        gap: The decisions since then, of which the first was made at `gap_began`.
        usual_gap: The longest recent gap that was no outage.
        decisions, rewards: Recent counts, up to the last report.
        burst: The decisions still to come before a backlog of reports counts as complete.
    """

    time: float = 0.0
    gap: int = 0
    gap_began: float = 0.0
    usual_gap: float = 0.0
    decisions: float = 0.0
    rewards: float = 0.0
    burst: float = 0.0

    @property
    def is_overdue(self) -> bool:
        return self._expected(self.gap - 2 * self.usual_gap) > _LONG

    def is_in_burst(self, now: float, decisions: int) -> bool:
        """Whether more of a backlog may be on its way, when so many decisions are about to be made."""
        return self.burst > decisions and abs(now - self.time) < _PAUSE

    def note_decisions(self, time: float, count: int) -> None:
        self.gap_began = self.gap_began if self.gap else time
        self.gap += count
        self.burst -= count

    def note_report(self, time: float, rewards: int) -> None:
        """`rewards` counts the decisions that have earned their first."""
        expected = self._expected(self.gap)
        if expected > _LONG or (not self.rewards and self.gap > _FIRST_GAP):
            self.burst = 0.0 if rewards >= max(expected / 2, 2) else _BURST * self.gap
        elif not self.is_in_burst(time, 0):
            self.burst = 0.0
        if self.is_overdue:
            self.usual_gap += _HABIT * self.gap
        elif self.gap:
            kept = math.exp(-self.gap / (_GAP_MEMORY * self.usual_gap + 1))
            self.usual_gap = max(kept * self.usual_gap, self.gap)
        kept = _RATE_MEMORY / max(self.rewards, _RATE_MEMORY)
        self.decisions, self.rewards = kept * self.decisions + self.gap, kept * self.rewards + rewards
        self.time, self.gap = time, 0

    def _expected(self, decisions: float) -> float:
        return decisions * self.rewards / max(self.decisions, self.rewards, 1.0)
