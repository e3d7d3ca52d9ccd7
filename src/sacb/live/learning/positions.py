"""How much each slot is worth, as the chance θ that it is seen, compared with the best slot.

A decision's overlap is its arm's least probability in any slot, over that in its own. Weighted by it, every
slot has shown the same arms to the same people, so their rates of reward differ by θ alone.

A silent slot may not have been seen. So, as with a reward that may yet come, its silence counts only with the
chance θ(1 − p) / (1 − pθ). An arm's mean is then its rate p in the best slot, wherever it was shown.
"""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats
from sacb.live.storage.schema import Call, Kind

MAX_SLOTS = 50
# Each slot starts with so many rewards at the rate of all slots.
_PRIOR_REWARDS = 3.0
_REMEMBERED_REWARDS = 20_000
SHOWN, REWARDS, AMOUNT = range(3)


class Positions(NamedTuple):
    """`totals` has a row for each slot, weighted by overlap. `silence` is what an unseen slot earns."""

    totals: Floats
    silence: float

    @classmethod
    def unknown(cls, silence: float | None) -> "Positions":
        return cls(np.zeros((MAX_SLOTS, 3)), silence or 0.0)

    @property
    def worth(self) -> Floats:
        """θ for each slot up to the last that has been used."""
        shown, rewards, _ = self.totals[: np.flatnonzero(self.totals[:, SHOWN]).max(initial=-1) + 1].T
        if rewards.sum() <= 0:
            return np.ones(len(shown))
        rates = (np.maximum(rewards, 0) + _PRIOR_REWARDS) / (
            shown + _PRIOR_REWARDS * shown.sum() / rewards.sum()
        )
        return rates / rates.max()

    def after(self, call: Call) -> "Positions":
        totals = self.totals * (_REMEMBERED_REWARDS / max(self.totals[:, REWARDS].sum(), _REMEMBERED_REWARDS))
        for slot, overlap, (_, _, _, earlier, value) in call.slots:
            old, new = (0.0 if reward is None else reward - self.silence for reward in (earlier, value))
            totals[slot - 1] += overlap * np.array(
                [call.kind == Kind.DECIDE, bool(new) - bool(old), new - old]
            )
        return self._replace(totals=totals)

    def silence_chances(self, estimates: Floats) -> Floats:
        """The chance that silence counts, for slates (n, S) with these estimated rewards before costs."""
        worth = np.append(self.worth, np.ones(MAX_SLOTS))[: estimates.shape[1]]
        _, rewards, amount = self.totals.sum(axis=0)
        rates = np.nan_to_num((estimates - self.silence) * (rewards / amount if amount else 0.0)).clip(
            0, 0.95
        )
        return worth * (1 - rates) / (1 - rates * worth)
