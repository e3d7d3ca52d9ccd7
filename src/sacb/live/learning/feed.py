"""The rhythm in which rewards are reported, by which an outage is told from an ordinary pause.

A report is a call in which some decision earns its first reward, so refunds and zeros do not count. A gap
is a run of decisions with no report between them.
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
# No gap adds more than a week to the time, so that a wrong clock cannot make the pace seem slow for long.
_LONGEST_SECONDS = 7 * 86_400


@dataclass
class Feed:
    """
    Attributes:
        time: When the last report came.
        gap: The decisions since then, of which the first was made at `gap_began`.
        usual_gap: The longest recent gap that was no outage.
        decisions, rewards, seconds: Recent totals, up to the last report.
        burst: The decisions still to come before a backlog of reports counts as complete.
    """

    time: float = 0.0
    gap: int = 0
    gap_began: float = 0.0
    usual_gap: float = 0.0
    decisions: float = 0.0
    rewards: float = 0.0
    seconds: float = 0.0
    burst: float = 0.0

    def is_overdue(self, now: float) -> bool:
        return self._expected(self._paced_gap(now) - 2 * self.usual_gap) > _LONG

    def is_in_burst(self, now: float, decisions: int) -> bool:
        """Whether more of a backlog may be on its way, when so many decisions are about to be made."""
        return self.burst > decisions and abs(now - self.time) < _PAUSE

    def note_decisions(self, time: float, count: int) -> None:
        self.gap_began = self.gap_began if self.gap else time
        self.gap += count
        self.burst -= count

    def note_report(self, time: float, rewards: int) -> None:
        """`rewards` counts the decisions that have earned their first, and is not 0."""
        expected, paced = self._expected(self.gap), self._paced_gap(time)
        if expected > _LONG or (not self.rewards and self.gap > _FIRST_GAP):
            self.burst = 0.0 if rewards >= max(expected / 2, 2) else _BURST * self.gap
        elif not self.is_in_burst(time, 0):
            self.burst = 0.0
        if self.is_overdue(time):
            self.usual_gap += _HABIT * paced
        else:
            kept = math.exp(-self.gap / (_GAP_MEMORY * self.usual_gap + 1))
            self.usual_gap = max(kept * self.usual_gap, paced)
        kept = _RATE_MEMORY / max(self.rewards, _RATE_MEMORY)
        self.seconds = kept * self.seconds + min(self._duration(time), _LONGEST_SECONDS)
        self.decisions, self.rewards = kept * self.decisions + self.gap, kept * self.rewards + rewards
        self.time, self.gap = time, 0

    def _duration(self, now: float) -> float:
        return max(now - (self.time if self.rewards else self.gap_began), 0.0)

    def _paced_gap(self, now: float) -> float:
        """The gap without decisions beyond twice the usual pace, such as a mailing, which prove no outage."""
        if not self.rewards:
            return self.gap
        return min(self.gap, 2 * self._duration(now) * self.decisions / max(self.seconds, 1e-9))

    def _expected(self, decisions: float) -> float:
        return decisions * self.rewards / max(self.decisions, self.rewards, 1.0)
