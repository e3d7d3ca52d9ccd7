"""Print a table for each group of problems, and draw their picture.

Multiscale's regrets come from the runs that regret.py stored. The other policies' come from peer_regrets.csv,
which is first brought up to date from those runs.
"""

import argparse
import csv
import itertools
import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from ratios import Mean, parse_seeds, row_of, spell_seeds, updated
from regret import GROUPS, PEERS, PROBLEMS, RUNS, SEEDS

from sacb.plots.style import COLOURS, UNDECIDED, new_figure

HERE = Path(__file__).parent
OTHERS = [*PEERS, "SACB", "Uniform"]


def read_runs(folder):
    """By problem and policy, the regret of each of the benchmark's seeds that has run."""
    runs = defaultdict(dict)
    for path in folder.glob("*.json"):
        run = json.loads(path.read_text())
        if run["seed"] in SEEDS:
            runs[run["problem"], run["policy"]][run["seed"]] = run["regret"]
    return dict(runs)


def read_record(path):
    with path.open(newline="") as file:
        return {
            (line["problem"], line["policy"]): Mean(float(line["regret"]), parse_seeds(line["seeds"]))
            for line in csv.DictReader(file)
        }


def write_record(path, record):
    lines = ["problem,policy,seeds,regret"]
    for problem, policy in itertools.product(PROBLEMS, OTHERS):
        if mean := record.get((problem, policy)):
            lines.append(f"{problem},{policy},{spell_seeds(mean.seeds)},{round(mean.regret, 1):.10g}")
    path.write_text("\n".join(lines) + "\n")


def regret_cell(row, policy):
    if policy not in row.means:
        return ""
    regret, seeds = row.means[policy]
    wins = policy in row.ratios and row.ratios[policy] == min(row.ratios.values())
    text = f"**{regret:,.0f}**" if wins else f"{regret:,.0f}"
    return text if len(seeds) == len(SEEDS) else f"{text} ({len(seeds)})"


def score_cell(rows, policy):
    """Empty unless the policy has a ratio on every problem."""
    ratios = [row.ratios.get(policy) for row in rows]
    return "" if None in ratios else f"{geometric_mean(ratios):.2f}"


def print_table(group, rows):
    shown = {policy for row in rows.values() for policy in row.means}
    columns = ["Multiscale", *(policy for policy in OTHERS if policy in shown)]
    lines = [[group.capitalize(), "Ratio", *columns], ["---", *["---:"] * (len(columns) + 1)]]
    for problem, row in rows.items():
        ratio = f"{row.ratios['Multiscale']:.2f}" if row.ratios else ""
        lines.append([f"`{problem}`", ratio, *(regret_cell(row, policy) for policy in columns)])
    lines.append(["**Score**", "", *(score_cell(rows.values(), policy) for policy in columns)])
    print(*(f"| {' | '.join(line)} |" for line in lines), "", sep="\n")


def draw(rows, path):
    """A line for each problem that has ratios, by group from the top, and within a group the best first."""
    title = "Multiscale against the best peer, picked in hindsight"
    label = "Regret over the best peer's (lower is better)"
    figure, axes = new_figure(title, label, "", height=2 + 0.2 * len(rows))
    names, points = [], defaultdict(list)
    for group, problems in GROUPS.items():
        compared = [problem for problem in problems if problem in rows]
        if compared:
            axes.axhline(len(names), color=UNDECIDED, linewidth=0.8)
            names.append(group.upper())
        for problem in sorted(compared, key=lambda problem: rows[problem].ratios["Multiscale"]):
            ratios, line = rows[problem].ratios, len(names)
            names.append(problem)
            points["peers"] += [(ratios[peer], line) for peer in PEERS if peer in ratios]
            ours = ratios["Multiscale"]
            points["Multiscale wins" if ours <= 1 else "a peer wins"].append((ours, line))
    styles = {"peers": (UNDECIDED, 22), "Multiscale wins": (COLOURS[0], 46), "a peer wins": (COLOURS[1], 46)}
    for kind, (colour, size) in styles.items():
        if points[kind]:
            axes.scatter(*zip(*points[kind], strict=True), color=colour, s=size, label=kind, zorder=3)
    axes.axvline(1, color="black", linewidth=0.8)
    ticks = [0.25, 0.5, 1, 2, 4, 8, 16, 32, 64]
    axes.set(xscale="log", xticks=ticks, xticklabels=[f"{tick:g}" for tick in ticks])
    axes.set(yticks=range(len(names)), yticklabels=names, ylim=(len(names), -1))
    axes.minorticks_off()
    axes.grid(axis="y", alpha=0.25)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=RUNS)
    parser.add_argument("--record", type=Path, default=HERE / "peer_regrets.csv")
    parser.add_argument("--picture", type=Path, default=HERE.parent / "docs" / "benchmark.png")
    options = parser.parse_args()
    if not options.runs.is_dir():
        parser.error(f"there is no folder {options.runs}: run regret.py first")
    runs = read_runs(options.runs)
    write_record(options.record, updated(read_record(options.record), runs))
    record = read_record(options.record)

    rows = {}
    for problem in PROBLEMS:
        means = {policy: record[problem, policy] for policy in OTHERS if (problem, policy) in record}
        ours = runs.get((problem, "Multiscale"), {})
        rows[problem] = row_of(means, ours, PEERS)
        missing = {seed for peer in PEERS if peer in means for seed in means[peer].seeds} - ours.keys()
        if missing:
            print(f"{problem}: no ratio until Multiscale has seeds {spell_seeds(missing)}", file=sys.stderr)
    for group, problems in GROUPS.items():
        print_table(group, {problem: rows[problem] for problem in problems})
    print(f"A mean over fewer than {len(SEEDS)} seeds has their number in brackets.")
    if compared := {problem: row for problem, row in rows.items() if row.ratios}:
        draw(compared, options.picture)


if __name__ == "__main__":
    main()
