"""How much each slot is worth, as the chance θ that it is seen, compared with the best slot.

A decision's overlap is its arm's least probability in any slot, over that in its own. Weighted by it, every
slot has shown the same arms to the same people, so their rates of reward differ by θ alone. Longer slates
may go to other people, so each slot is compared with the one before it only in slates that have both.

A silent slot may not have been seen. So, as with a reward that may yet come, its silence counts only with the
chance θ(1 − p) / (1 − pθ). An arm's mean is then its rate p in the best slot, wherever it was shown.
"""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Floats
from sacb.live.storage.schema import Call, Kind

MAX_SLOTS = 50
# Both slots of a comparison start with so many rewards at their common rate.
_PRIOR_REWARDS = 3.0
_REMEMBERED_REWARDS = 20_000
SHOWN, REWARDS, AMOUNT = range(3)


class Positions(NamedTuple):
    """`totals` are weighted by overlap. Each slot has them where it was the last, and where it was not.

    `silence` is what an unseen slot earns.
    """

    totals: Floats
    silence: float

    @classmethod
    def unknown(cls, silence: float | None) -> "Positions":
        return cls(np.zeros((MAX_SLOTS, 2, 3)), silence or 0.0)

    @property
    def worth(self) -> Floats:
        """θ for each slot up to the last that has been used."""
        used = self.totals[: np.flatnonzero(self.totals[..., SHOWN].any(axis=1)).max(initial=-1) + 1]
        pairs = np.stack([used[:-1, 1], used[1:].sum(axis=1)])
        shown, rewards = pairs[..., SHOWN], np.maximum(pairs[..., REWARDS], 0)
        shown_per_reward = (shown.sum(axis=0) + 1) / np.maximum(rewards.sum(axis=0), 1e-9)
        upper, lower = (rewards + _PRIOR_REWARDS) / (shown + _PRIOR_REWARDS * shown_per_reward)
        rates = np.cumprod(np.append(1.0, lower / upper))
        return (rates / rates.max())[: len(used)]

    def after(self, call: Call) -> "Positions":
        totals = self.totals * (
            _REMEMBERED_REWARDS / max(self.totals[..., REWARDS].sum(), _REMEMBERED_REWARDS)
        )
        for slot, slots, overlap, (_, _, _, earlier, value) in call.slots:
            old, new = (0.0 if reward is None else reward - self.silence for reward in (earlier, value))
            totals[slot - 1, int(slot < slots)] += overlap * np.array(
                [call.kind == Kind.DECIDE, bool(new) - bool(old), new - old]
            )
        return self._replace(totals=totals)

    def silence_chances(self, estimates: Floats) -> Floats:
        """The chance that silence counts, for slates (n, S) with these estimated rewards before costs."""
        worth = np.append(self.worth, np.ones(MAX_SLOTS))[: estimates.shape[1]]
        _, rewards, amount = self.totals.sum(axis=(0, 1))
        rates = np.nan_to_num((estimates - self.silence) * (rewards / amount if amount else 0.0)).clip(
            0, 0.95
        )
        return worth * (1 - rates) / (1 - rates * worth)
