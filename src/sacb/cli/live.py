"""The commands that use a bandit's store."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from sacb import collector, specs
from sacb.cli import options, terminal
from sacb.cli.outputs import check_writable, with_folder
from sacb.errors import InputError
from sacb.files import replacing
from sacb.live import Bandit, is_store, table_input
from sacb.live.errors import MissingStoreError, SuccessesOnlyWarning
from sacb.live.names import TAGS
from sacb.live.setup import FEW_ARMS
from sacb.tables import Table
from sacb.tables.writing import write_csv, write_parquet

# Text and not a path, which would lose the second slash of an address.
Store = Annotated[
    str, typer.Argument(metavar="STORE", help="The bandit's SQLite file, or its PostgreSQL address.")
]
Rows = Annotated[Path, typer.Argument(metavar="[FILE]", help="A table. By default, standard input.")]
Eligible = Annotated[
    list[str] | None, typer.Option(metavar="ARM", help="An arm allowed. By default all. Repeatable.")
]
_SHOWN_ARMS = 20
_DURATIONS = ("wait", "sticky", "period")
_MEANS = ("mean_reward", "expected_reward")
_COUNTS = ("decisions", "rewarded", "pending", "silent", "void", "lost", "settled")


@contextmanager
def opened(store: str, read_only: bool = False) -> Iterator[Bandit]:
    """Open a store, and print its warnings as notes afterwards."""
    try:
        bandit = Bandit.open(store, read_only=read_only, lazy=True)
    except MissingStoreError as error:
        raise InputError(f"{error}, with sacb init") from None
    # A large file makes millions of tuples, and searching them for cycles would take a third of the time.
    with collector.paused(), bandit, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default", SuccessesOnlyWarning)
        yield bandit
    for warning in caught:
        terminal.note(f"Warning: {warning.message}")


def _question(table: Table, bandit: Bandit, eligible: list[str] | None) -> tuple[Any, Any]:
    """The contexts and the eligible arms. With no features there is no column to give the number of rows."""
    candidates = table_input.candidates(table, bandit, eligible or bandit.arms)
    if bandit.arm_features and not candidates and len(table):
        terminal.note(
            f"No column is named FEATURE:ARM, so these are missing: {', '.join(bandit.arm_features)}"
        )
    columns = table_input.contexts(table, bandit)
    return columns if columns and len(table) else [{}] * len(table), candidates or eligible or None


def decide(
    store: Store,
    file: Rows = Path("-"),
    id: Annotated[str | None, options.column_option("Your own ids, with which a rerun is harmless.")] = None,
    unit: Annotated[
        str | None, options.column_option("Whom each decision is for, such as a customer.")
    ] = None,
    eligible: Eligible = None,
    slots: Annotated[int | None, options.count_option("Choose this many distinct arms for each row.")] = None,
    decimal: options.Decimal = None,
    as_json: options.AsJson = False,
) -> None:
    """Decide for each row, and print its id, arm, probability and row number as CSV.

    Example: sacb decide offers.db customers.csv > decisions.csv
    """
    with opened(store) as bandit, table_input.reading(file, decimal, allow_empty=True) as table:
        ids = None if id is None else table.texts(id)
        decisions = bandit.decide(
            *_question(table, bandit, eligible),
            id=ids,
            unit=unit and table_input.names(table, unit),
            slots=slots,
        )
    # Blank rows get no decision, so order alone could mislead.
    decisions["row"] = np.asarray(table.rows, np.int64)[decisions.index]
    if as_json:
        terminal.print_json({"decisions": decisions.to_dict("records")})
    else:
        write_csv(decisions, sys.stdout.buffer)


def reward(
    store: Store,
    file: Rows = Path("-"),
    id: Annotated[str, options.column_option("The decisions' ids.")] = "id",
    reward: Annotated[str, options.column_option("Their rewards.")] = "reward",
    event: Annotated[
        str | None, options.column_option("Names, such as orders, whose rewards add up.")
    ] = None,
    time: Annotated[
        str | None, options.column_option("When each happened: ISO times, or seconds since 1970.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="They are another outcome, such as unsubscribed.")
    ] = None,
    skip_expired: Annotated[bool, typer.Option("--skip-expired", help="Skip late rewards.")] = False,
    skip_unknown: Annotated[
        bool, typer.Option("--skip-unknown", help="Skip ids that are blank, erased or pruned.")
    ] = False,
    correct: Annotated[bool, typer.Option("--correct", help="Replace earlier or expired rewards.")] = False,
    void: Annotated[bool, typer.Option("--void", help="Leave these decisions out of learning.")] = False,
    decimal: options.Decimal = None,
    as_json: options.AsJson = False,
) -> None:
    """Record rewards by id. Sending a file twice is harmless, and a file with one bad row changes nothing.

    Example: sacb reward offers.db purchases.csv --reward amount
    """
    skips = {"skip_expired": skip_expired, "skip_unknown": skip_unknown}
    if any(skips.values()) + correct + void > 1:
        raise InputError("give only one of --correct, --void, and --skip-expired or --skip-unknown")
    if (event or time) and (correct or void):
        raise InputError(
            "--correct and --void change a decision's whole reward: leave out --event and --time"
        )
    if metric and void:
        raise InputError("--void leaves out whole decisions: to take a metric back, --correct it to 0")
    with opened(store) as bandit, table_input.reading(file, decimal, allow_empty=True) as table:
        if void:
            recorded = bandit.void(table.texts(id))
        else:
            ids = table.texts(id, missing=skip_unknown)
            given = ids, table.numbers(reward, if_missing=table_input.MISSING_REWARD_ADVICE)
            if correct:
                recorded = bandit.correct(*given, metric=metric)
            else:
                events = event and table_input.names(table, event)
                times = time and table_input.times(table, time)
                recorded = bandit.reward(*given, event=events, time=times, metric=metric, **skips)
    if as_json:
        terminal.print_json({"rows": len(table), "recorded": recorded})
    else:
        skipped = ", or were skipped" if any(skips.values()) else ""
        others = f". The others were known already{skipped}" if recorded < len(table) else ""
        terminal.say(f"Recorded {recorded:,} of {len(table):,} rows{others}")


def status(store: Store, as_json: options.AsJson = False) -> None:
    """Check a store, and show its settings, its counts and what it has learned."""
    with opened(store, read_only=True) as bandit:
        found = bandit.status()
    if as_json:
        terminal.print_json(found)
        return
    settings = {name: value for name, value in found["settings"].items() if value not in (None, [], {})}
    costs = settings.pop("costs", {})
    for name in ("bounds", "caps", "budget", "period_start", "stock", "stock_until"):
        settings.pop(name, None)
    terminal.say(
        ", ".join(
            f"{name} {specs.spell(value)}{' s' * (name in _DURATIONS)}" for name, value in settings.items()
        )
    )
    features = ", ".join(f"{name} ({kind})" for name, kind in found["features"].items())
    terminal.say(f"Features: {features or 'none'}")
    if 0 < len(costs) <= FEW_ARMS:
        terminal.say(f"Costs: {', '.join(f'{name} {cost:g}' for name, cost in costs.items())}")
    periods = [("All arms", found), ("  last week", found["last_week"]), ("  last day", found["last_day"])]
    named = [(name + " (retired)" * arm["retired"], arm) for name, arm in found["arms"].items()]
    if len(named) > FEW_ARMS:
        named = sorted(named, key=lambda pair: -pair[1]["decisions"])[:_SHOWN_ARMS]
        terminal.say(f"The {_SHOWN_ARMS} arms with the most decisions:")
    terminal.print_table(
        ["Arm", *map(str.capitalize, _COUNTS), "Mean reward", "Expected"],
        [
            [
                name,
                *(f"{row[count]:,}" for count in _COUNTS),
                *(terminal.figure(row[mean]) for mean in _MEANS),
            ]
            for name, row in [*named, *periods]
        ],
    )
    terminal.say("The mean is of the settled rewards. The expected one also allows for those still waiting.")
    terminal.say("Arms serve different contexts, so compare them with `sacb evaluate`, not by these means.")
    if found["slots"]:
        terminal.say(f"The slots are worth {', '.join(f'{worth:.0%}' for worth in found['slots'])}")
    for name, limit in found["limits"].items():
        left = f", of which {limit['left']:,.6g} is left" if "left" in limit else ""
        terminal.say(
            f"Limit {name}: {limit['limit']:,.6g}{left}. Its price is {terminal.figure(limit['price'])}"
        )
    for name, lift in found["metrics"].items():
        low, high = map(terminal.figure, lift["anytime_interval"])
        terminal.say(
            f"Lift of {name} over {lift['over']}: {terminal.figure(lift['value'])} for each {lift['per']} "
            f"(at any time, {low} to {high})"
        )
    if found["past"]:
        terminal.say(f"Warm-started from {found['past']:,} rows.")
    if found["learned"]:
        terminal.say(f"Learned from {found['learned']}")
    for warning in found["warnings"]:
        terminal.say(f"Warning: {warning}")


def explain(
    store: Store,
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="A decision's id.")] = None,
    file: Annotated[
        Path | None,
        typer.Option("--file", metavar="FILE", help="Score these rows as CSV, and record nothing."),
    ] = None,
    eligible: Eligible = None,
    decimal: options.Decimal = None,
) -> None:
    """Show each arm's probability, estimate and uncertainty: as at a decision, or now for a table."""
    if (id is None) == (file is None) or (eligible and not file):
        raise InputError("give either a decision's id, or --file with any --eligible")
    with opened(store, read_only=True) as bandit:
        if file:
            with table_input.reading(file, decimal, allow_empty=True) as table:
                scores = bandit.explain(*_question(table, bandit, eligible)).reset_index()
            write_csv(scores.assign(row=np.asarray(table.rows, np.int64)[scores["row"]]), sys.stdout.buffer)
            return
        arm_stats = bandit.explain(id)
    rows = [[str(arm), *map(terminal.figure, row)] for arm, row in arm_stats.iterrows()]
    terminal.print_table(["Arm", "Probability", "Estimate", "Standard deviation"], rows)


def export(
    store: Store,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="CSV or .parquet. By default, standard output.")
    ] = None,
    settled: Annotated[
        bool, typer.Option("--settled", help="Only rows fit for evaluation, with every arm's probability.")
    ] = False,
    since: Annotated[
        str | None,
        typer.Option(metavar="CURSOR|TIME", help="Only what is new or changed. Start with 0."),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write the decisions, their rewards and their features as CSV or Parquet."""
    if out:
        if is_store(out) or out.suffix.lower() in (".gz", ".json", ".jsonl", ".xlsx"):
            raise InputError(
                f"export writes CSV or Parquet, and never over a store: choose another --out than {out}"
            )
        check_writable(out, overwrite)
    with opened(store, read_only=True) as bandit:
        frame = bandit.log(since) if settled else bandit.history(since)
        tags = [name for name, kind in bandit.features.items() if kind == TAGS]
    with replacing(with_folder(out)) if out else nullcontext(sys.stdout.buffer) as file:
        if out and out.suffix.lower() == ".parquet":
            write_parquet(frame, file, lists=tags)
        else:
            write_csv(frame, file)
    if out:
        terminal.note(f"Wrote {len(frame):,} rows to {out}")
    if since is not None:
        if start := frame.attrs["replaces_since"]:
            terminal.note(f"Rows may have been removed. These replace all of yours from {start} on")
        terminal.note(f"Next time, pass --since {frame.attrs['cursor']}")
