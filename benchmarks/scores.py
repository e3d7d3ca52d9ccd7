"""Print the table of the runs that regret.py stored, and draw their picture."""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from regret import GROUPS, OURS, PEERS, RUNS

from sacb.plots.style import COLOURS, UNDECIDED, new_figure


def print_table(regrets, ratios):
    columns = ["Multiscale", *PEERS, "SACB", "Uniform"]
    print(f"| Problem | Ratio | {' | '.join(columns)} |\n| --- |{' ---: |' * (len(columns) + 1)}")
    for group, problems in GROUPS.items():
        for problem in problems:
            row = regrets.loc[problem, columns]
            cells = [f"**{value:,.0f}**" if value == row.min() else f"{value:,.0f}" for value in row]
            print(f"| `{problem}` | {ratios.loc[problem, 'Multiscale']:.2f} | {' | '.join(cells)} |")
        scores = np.exp(np.log(ratios.loc[problems, columns]).mean())
        print(f"| **Score, {group}** | | {' | '.join(f'{score:.2f}' for score in scores)} |")


def draw(ratios, path):
    order = ratios["Multiscale"].sort_values(ascending=False).index
    title = "Multiscale against the best of six peers, picked in hindsight"
    figure, axes = new_figure(title, "Regret over the best peer's (lower is better)", "", height=5.6)
    for index, peer in enumerate(PEERS):
        axes.scatter(
            ratios.loc[order, peer], order, color=UNDECIDED, s=22, label="peers" if index == 0 else None
        )
    ours = ratios.loc[order, "Multiscale"]
    for chosen, colour, label in (
        (ours <= 1, COLOURS[0], "Multiscale wins"),
        (ours > 1, COLOURS[1], "a peer wins"),
    ):
        axes.scatter(ours[chosen], order[chosen], color=colour, s=46, label=label, zorder=3)
    axes.axvline(1, color="black", linewidth=0.8)
    ticks = [0.25, 0.5, 1, 2, 4, 8, 16, 32, 64]
    axes.set(xscale="log", xticks=ticks, xticklabels=[f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.grid(axis="y", alpha=0.25)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=RUNS)
    parser.add_argument(
        "--picture", type=Path, default=Path(__file__).parent.parent / "docs" / "benchmark.png"
    )
    options = parser.parse_args()
    runs = pd.DataFrame([json.loads(path.read_text()) for path in options.runs.glob("*.json")])
    counts = runs.groupby(["problem", "policy"]).size()
    if counts.nunique() != 1 or runs["policy"].nunique() != len(OURS) + len(PEERS):
        parser.error("the runs are not complete: run regret.py again")
    regrets = runs.pivot_table("regret", "problem", "policy")
    ratios = regrets.div(regrets[list(PEERS)].min(axis=1), axis=0)
    print_table(regrets, ratios)
    draw(ratios, options.picture)


if __name__ == "__main__":
    main()
