"""What a floor costs the shop of examples/offers.py, and how often its report then proves the gain."""

import runpy
import tempfile
from pathlib import Path

import numpy as np

import sacb

SHOP = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "offers.py"))
FLOORS, DAYS, RUNS = (0.01 / 3, None, 0.05), (10, 30), 10


def run(store: Path, floor: float | None, seed: int) -> list[float]:
    """Whether the gain is proved after each of DAYS, and the share who bought."""
    arms, generator = ["coupon", "shipping", "none"], np.random.default_rng(seed)
    features = {"age": "number", "basket": "number", "channel": "category"}
    proved, earned = [], []
    with sacb.Bandit.create(store, arms, features, silence="ignore", floor=floor, seed=seed) as bandit:
        for day in range(1, DAYS[-1] + 1):
            people = SHOP["visitors"]()
            offers, truth = bandit.decide(people), SHOP["chances_of_buying"](people)
            chances = truth.to_numpy()[people.index, truth.columns.get_indexer(offers["arm"])]
            bandit.reward(offers["id"], generator.random(len(people)) < chances)
            earned.append(chances.mean())
            if day in DAYS:
                proved.append(sacb.evaluate(bandit).has_lift)
    return [*proved, np.mean(earned)]


if __name__ == "__main__":
    for floor in FLOORS:
        with tempfile.TemporaryDirectory() as folder:
            *proved, earned = np.mean([run(Path(folder, f"{n}.db"), floor, n) for n in range(RUNS)], axis=0)
        print(f"floor {floor}: proved after {DAYS} days in {np.round(proved, 2)} of runs, {earned:.1%} buy")
