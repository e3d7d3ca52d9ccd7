"""The importance weights of a catalogue's arms, or of whole pages, drawn at random.

All of a page's slots get one weight, so a click that only moves between them is no lift.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sacb.arrays import Floats, Ints
from sacb.evaluation.logs.groups import codes, first_rows
from sacb.evaluation.logs.log import Log

# The floor may have changed, so a page's chance of being random is estimated from so many pages around it.
_NEARBY_PAGES = 5_000


def with_random_draws(log: Log, recorded: pd.DataFrame) -> Log:
    """`recorded` has a store's columns `id` and `choices`, and perhaps `slot` and `is_random`."""
    rows = recorded.loc[log.positions]
    numbers = rows.reindex(columns=["choices", "slot", "is_random"]).astype(np.float64)
    choices, slots = numbers["choices"].to_numpy(), numbers["slot"].fillna(0).to_numpy(np.int64)
    ratios = choices * log.probabilities
    if not slots.any():
        return replace(log, random_weights=1 / ratios)
    # A slot's id is that of its page, a colon and the slot.
    ids = rows["id"].astype(str)
    pages = codes(np.where(slots > 0, ids.str.replace(r":\d+$", "", regex=True), ids))
    firsts = first_rows(pages)
    # A bandit that knows nothing yet draws every page at random.
    is_even = np.bincount(pages, ~np.isclose(ratios, 1)) == 0
    is_random = np.where(is_even | (slots[firsts] == 0), np.nan, numbers["is_random"].iloc[firsts])
    recorded_weights = is_random / _random_chances(is_random, choices[firsts])
    weights = np.where(np.isnan(is_random), _page_weights(pages, ratios, choices, slots), recorded_weights)
    weights[is_even] = 1.0
    units = pages if log.units is None else _joined(pages, log.units)
    return replace(log, random_weights=weights[pages], slots=slots, strata=slots, units=units, per="slot")


def _random_chances(is_random: Floats, choices: Floats) -> Floats:
    """Each page's chance of being wholly random, estimated from the pages around it.

    By default that chance is the same for all pages. Under a stated floor it is in proportion to the number
    of eligible arms. For each page, the model with the higher likelihood on its neighbours is used.
    """

    def nearby(values: Floats) -> Floats:
        known = pd.Series(values).where(~np.isnan(is_random))
        return known.rolling(_NEARBY_PAGES, center=True, min_periods=1).mean().to_numpy()

    share = nearby(is_random)
    same, scaled = np.clip([share, share * choices / nearby(choices)], 1e-12, 1 - 1e-12)
    log_odds = nearby(np.log(np.where(is_random == 1, scaled / same, (1 - scaled) / (1 - same))))
    return np.where(log_odds > 0, scaled, same)


def _page_weights(pages: Ints, ratios: Floats, choices: Floats, slots: Ints) -> Floats:
    """Importance weights for logs that do not record which pages were random.

    A page is random with the chance f, so its weight is 1 / (f + (1 − f) R), where R is its probability
    under the model over that at random. `ratios` are the slots' logged probabilities times K, the number of
    eligible arms. f is the least ratio, or K times the least probability if that is more, as under a stated
    floor. For R, the slots are taken to be independent, except that no arm comes twice.
    """
    floors = np.maximum(ratios.min(), (ratios / choices).min() * choices).clip(max=1 - 1e-9)
    distinct, floor = 1 - np.maximum(slots - 1, 0) / choices, floors[first_rows(pages)]
    logs = np.log(np.maximum((ratios - floors) / (1 - floors) * distinct, 1e-300))
    return 1 / (floor + (1 - floor) * np.exp(np.bincount(pages, logs).clip(max=700)))


def _joined(*groupings: Ints) -> Ints:
    """The smallest groups that split none of those given."""
    rows = np.tile(np.arange(len(groupings[0])), len(groupings))
    firsts = np.concatenate([first_rows(groups)[groups] for groups in groupings])
    links = coo_array((np.ones(len(rows), dtype=bool), (firsts, rows)), shape=(len(groupings[0]),) * 2)
    return connected_components(links, directed=False)[1].astype(np.int64)
