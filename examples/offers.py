"""A shop picks an offer for each visitor, reports only purchases, and restarts every day."""

import tempfile
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd

import sacb

DAYS, VISITORS = 11, 1000
generator = np.random.default_rng(0)


def visitors() -> pd.DataFrame:
    return pd.DataFrame(
        {
            "age": np.where(generator.random(VISITORS) < 0.1, np.nan, generator.integers(18, 80, VISITORS)),
            "basket": generator.lognormal(3.8, 0.5, VISITORS).round(2),
            "channel": generator.choice(["app", "web"], VISITORS),
        }
    )


def chances_of_buying(people: pd.DataFrame) -> pd.DataFrame:
    """The truth, which the bandit never sees."""
    return pd.DataFrame(
        {
            "coupon": 0.05 + 0.25 * np.exp(-(((people["age"].fillna(45) - 25) / 12) ** 2)),
            "shipping": 0.05 + 0.2 * (people["basket"] > 55) + 0.05 * (people["channel"] == "web"),
            "none": 0.12,
        }
    )


def main() -> tuple[float, float]:
    today = 0.0  # A real shop leaves out `clock`.
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder) / "offers.db"
        features = {"age": "number", "basket": "number", "channel": "category"}
        arms, wait = ["coupon", "shipping", "none"], timedelta(hours=12)
        sacb.Bandit.create(store, arms, features, wait=wait, silence=0, seed=0).close()

        for day in range(1, DAYS + 1):
            today += 86_400
            with sacb.Bandit.open(store, clock=lambda now=today: now) as bandit:
                people = visitors()
                offers, truth = bandit.decide(people), chances_of_buying(people)
                chances = np.array([truth.at[row, arm] for row, arm in offers["arm"].items()])
                bandit.reward(offers["id"][generator.random(VISITORS) < chances], 1)
                if day % 5 == 1:
                    best = truth.mean().max()
                    print(f"Day {day:2}: {chances.mean():.1%} buy. The best single offer gets {best:.1%}")
                if day == DAYS:
                    print(bandit.explain({"age": 24, "basket": 30, "channel": "app"}).round(3))
    return chances.mean(), truth.mean().max()


if __name__ == "__main__":
    main()
