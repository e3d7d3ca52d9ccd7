"""What SACB pays for not knowing β, and what its steps and SmoothBandit's cost."""

import argparse
from pathlib import Path

import sacb

RUNS = 20


def show(results):
    steps = results.checkpoints[-1]
    print(f"{results.name}, T = {steps:,}")
    for record in results.records():
        found = "" if record["smoothness"] is None else f"β̂ {record['smoothness']:.2f}"
        runs = results.runs[record["name"]]
        if above_one := sum((run.smoothness or 0) > 1 for run in runs):
            found += f", above 1 in {above_one} runs"
        whole, own = (1e9 * record[key] / len(runs) / steps for key in ("seconds", "policy_seconds"))
        print(f"  {record['name']:34}{record['regret']:10,.0f}{whole:8.0f} ns ({own:.0f} its own)  {found}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with skin.csv.gz and california.csv.gz")
    data = parser.parse_args().data
    for beta in (0.3, 0.5, 0.7, 0.9):
        policies = ["sacb", f"abse:smoothness={beta}", "abse:smoothness=0.2", "uniform"]
        show(sacb.simulate(f"power:smoothness={beta}", policies, 2_000_000, RUNS))
    for study in ("study-1", "study-2"):
        show(sacb.simulate(study, ["sacb"], runs=RUNS))
    smooth = [
        "abse",
        "smoothbandit:smoothness=3",
        "smoothbandit-simple:smoothness=3",
        "sacb:smoothness=0.2..3",
    ]
    show(sacb.simulate("matern5.5", smooth, 20_000, RUNS))
    for horizon in (20_000, 200_000):
        show(sacb.simulate("matern5.5", ["smoothbandit-simple", "smoothbandit-simple-published"], horizon, 4))
    for name in ("skin", "california"):
        table = sacb.LabelledData(data / f"{name}.csv.gz", "label")
        show(sacb.replay(table, ["sacb", "abse", "sacb-published", "abse-published"], runs=RUNS))


if __name__ == "__main__":
    main()
