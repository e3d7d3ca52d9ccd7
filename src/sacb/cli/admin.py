"""The commands that make and change a bandit's store."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from sacb import specs
from sacb.cli import options, store_options, terminal
from sacb.cli.live import Store, opened
from sacb.errors import ARGUMENT_SPELLING, InputError
from sacb.live import Bandit, table_input
from sacb.live.names import NUMBER
from sacb.live.setup import FEW_ARMS
from sacb.spelling import name_key
from sacb.tables import Table, read_table, roles


def _listed(arms: list[str]) -> str:
    return ", ".join(arms) if len(arms) <= FEW_ARMS else f"{', '.join(arms[:3])} and {len(arms) - 3:,} more"


def _feature(given: str) -> tuple[str, str, Any]:
    """A feature's name, its kind, and its bounds or None."""
    name, colon, kind = given.rpartition(":")
    if not colon:
        raise InputError(f"write the feature as {given}:number or {given}:category")
    return (name, NUMBER, specs.parse(kind)) if ".." in kind else (name, kind, None)


def _as_attribute_flag(name: str, value: object) -> str:
    """--category and --exclude are for --sample, so advice on a file of items names its own options."""
    if name == "exclude":
        return "--attribute for each column but this one"
    return options.as_flag("attribute_category" if name == "categories" else name, value)


def _attribute_kinds(
    table: Table, name_column: str, chosen: list[str], categories: list[str]
) -> dict[str, str]:
    if chosen:
        wanted = set(map(table.find, [*chosen, *categories]))
        left_out = [column for column in table.columns if column not in wanted]
    else:  # A list of prices or doses looks like serial numbers.
        left_out = [
            table.find(name_column),
            *roles.columns_with(table, (roles.ID, roles.FREE_TEXT, roles.TIME), categories),
        ]
    spelling = ARGUMENT_SPELLING.set(_as_attribute_flag)
    kinds = table_input.attribute_kinds(table, left_out, categories)
    ARGUMENT_SPELLING.reset(spelling)
    terminal.note(f"Attributes: {', '.join(f'{name} ({kind})' for name, kind in kinds.items()) or 'none'}")
    if others := [column for column in table.columns if column not in (table.find(name_column), *kinds)]:
        terminal.note(
            f"Not attributes: {', '.join(others)}. To choose them yourself, give --attribute COLUMN."
        )
    elif not kinds:
        terminal.note(
            f"If the names are amounts, such as prices, add --attribute {shlex.quote(name_column)}."
        )
    return kinds


def init(
    store: Store,
    arm: Annotated[list[str] | None, typer.Option(metavar="NAME", help="An arm. Repeatable.")] = None,
    items: store_options.Items = None,
    item_column: store_options.ItemColumn = None,
    attribute: Annotated[
        list[str] | None,
        options.column_option("An attribute in --items. By default all but ids and dates. Repeatable."),
    ] = None,
    attribute_category: Annotated[
        list[str] | None, options.column_option("An attribute whose numbers are only codes. Repeatable.")
    ] = None,
    feature: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME:KIND", help="A number, category, tags, text, time or LOW..HIGH. Repeatable."
        ),
    ] = None,
    arm_feature: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME:KIND", help="A feature of each arm, given with each request. Repeatable."),
    ] = None,
    sample: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table whose columns are the features.")
    ] = None,
    exclude: options.Exclude = None,
    category: options.Category = None,
    decimal: options.Decimal = None,
    rewards: store_options.Rewards = None,
    wait: store_options.Wait = None,
    silence: store_options.Silence = None,
    floor: store_options.Floor = None,
    cost: options.Costs = None,
    holdout: store_options.Holdout = None,
    control: options.Control = None,
    sticky: store_options.Sticky = None,
    higher_is_better: store_options.HigherIsBetter = None,
    cap: store_options.Caps = None,
    budget: store_options.Budget = None,
    period: store_options.Period = None,
    period_start: store_options.PeriodStart = None,
    stock: store_options.Stock = None,
    stock_until: store_options.StockUntil = None,
    policy: Annotated[str, typer.Option(metavar="SPEC", help="See `sacb list`.")] = "multiscale",
    horizon: Annotated[int | None, options.count_option("For policies other than multiscale.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Makes the draws repeatable.")] = None,
) -> None:
    """Make a new bandit's store. If you will report only successes, give --wait and --silence 0.

    If you will report every outcome, or a missing one says nothing, give --silence ignore.

    Example: sacb init offers.db --arm coupon --arm none --sample customers.csv --wait 24h --silence 0
    """
    kinds, bounds = dict[str, str](), dict[str, Any]()
    requested = {name: kind for name, kind, _ in map(_feature, arm_feature or ())}
    if sample:
        table = read_table(sample, decimal=decimal)
        per_arm = [
            name for name in table.columns if name_key(name.partition(":")[0]) in map(name_key, requested)
        ]
        kinds, bounds = table_input.sampled_features(table, [*(exclude or []), *per_arm], category or [])
        if left_out := [name for name in table.columns if name not in kinds]:
            terminal.note(f"Left out: {', '.join(left_out)}. --feature NAME:KIND brings one back.")
    elif exclude or category:
        raise InputError("--exclude and --category need --sample FILE: without one, give --feature NAME:KIND")
    for name, kind, own_bounds in map(_feature, feature or ()):
        kinds[name] = kind
        bounds.pop(name, None)
        if own_bounds is not None:
            bounds[name] = own_bounds
    settings = {"rewards": rewards, "wait": wait, "silence": silence, "floor": floor, "horizon": horizon}
    settings |= {"costs": options.costs(cost), "policy": policy, "bounds": bounds, "seed": seed}
    settings |= {
        "holdout": holdout,
        "control": control,
        "sticky": sticky,
        "higher_is_better": higher_is_better,
    }
    settings |= {"caps": options.amounts("--cap", cap), "stock": options.amounts("--stock", stock)}
    settings |= {"budget": budget, "period": period, "period_start": period_start, "stock_until": stock_until}
    if bool(arm) == bool(items):
        raise InputError("name the arms with either --arm NAME, once for each, or --items FILE")
    if items:
        table = read_table(items, decimal=decimal)
        name_column = item_column or roles.item_column(table)
        described = _attribute_kinds(table, name_column, attribute or [], attribute_category or [])
        arm, settings["attributes"] = table_input.items(table, name_column, described)
    elif item_column or attribute or attribute_category:
        raise InputError("--item-column, --attribute and --attribute-category need --items FILE")
    with Bandit.create(store, arm or [], kinds, arm_features=requested, lazy=True, **settings) as bandit:
        terminal.say(f"Made {bandit.name}, with the arms {_listed(bandit.arms)}")
        if bandit.features:
            terminal.print_table(["Feature", "Kind"], list(bandit.features.items()), text_columns=2)
        else:
            terminal.say(
                "It has no features, so it seeks one best arm for everyone. "
                "To personalise, make a store with --feature NAME:KIND or --sample FILE."
            )


def _lifted(settings: dict[str, Any], limits: list[str]) -> dict[str, Any]:
    """The settings that change if these limits are lifted."""
    changes: dict[str, Any] = {}
    for limit in limits:
        kind, _, arm = limit.partition(":")
        name = {"cap": "caps"}.get(kind, kind)
        if limit == "budget":
            changes |= {"budget": None, "period": None}
        elif name in ("caps", "stock") and arm in settings[name]:
            changes[name] = {own: size for own, size in (settings | changes)[name].items() if own != arm}
        else:
            raise InputError(f"there is no limit {limit!r}: write budget, cap:ARM or stock:ARM")
    return changes


def change(
    store: Store,
    add_arm: Annotated[
        str | None, typer.Option(metavar="NAME", help="Also brings back a retired one.")
    ] = None,
    retire_arm: Annotated[str | None, typer.Option(metavar="NAME", help="Stop offering an arm.")] = None,
    items: store_options.Items = None,
    item_column: store_options.ItemColumn = None,
    retire_others: Annotated[
        bool, typer.Option("--retire-others", help="Retire the arms not in --items.")
    ] = False,
    decimal: options.Decimal = None,
    add_feature: Annotated[
        str | None, typer.Option(metavar="NAME:KIND", help="Earlier decisions have it missing.")
    ] = None,
    rewards: store_options.Rewards = None,
    wait: store_options.Wait = None,
    silence: store_options.Silence = None,
    floor: store_options.Floor = None,
    cost: options.Costs = None,
    holdout: store_options.Holdout = None,
    control: options.Control = None,
    sticky: store_options.Sticky = None,
    higher_is_better: store_options.HigherIsBetter = None,
    cap: store_options.Caps = None,
    budget: store_options.Budget = None,
    period: store_options.Period = None,
    period_start: store_options.PeriodStart = None,
    stock: store_options.Stock = None,
    stock_until: store_options.StockUntil = None,
    lift: Annotated[
        list[str] | None,
        typer.Option("--no-limit", metavar="budget|cap:ARM|stock:ARM", help="Lift a limit. Repeatable."),
    ] = None,
) -> None:
    """Add or retire an arm, update many from a file, add a feature, or change settings.

    Example: sacb change offers.db --add-arm bundle
    """
    given = {"rewards": rewards, "wait": wait, "silence": silence, "floor": floor, "holdout": holdout}
    given |= {"control": control, "sticky": sticky, "higher_is_better": higher_is_better or None}
    given |= {"budget": budget, "period": period, "period_start": period_start, "stock_until": stock_until}
    settings = {name: value for name, value in given.items() if value is not None}
    costs = options.costs(cost)
    by_arm = {
        "costs": costs,
        "caps": options.amounts("--cap", cap),
        "stock": options.amounts("--stock", stock),
    }
    # A new arm may come with its own cost.
    own_cost = costs.pop(add_arm, None) if add_arm else None
    if (
        sum(one is not None for one in (add_arm, retire_arm, add_feature, items))
        + bool(settings or any(by_arm.values()) or lift)
        != 1
    ):
        raise InputError(
            "make one change at a time: --add-arm, --retire-arm, --add-feature, --items or settings"
        )
    if (retire_others or item_column) and not items:
        raise InputError("--retire-others and --item-column need --items FILE")
    with opened(store) as bandit:
        if add_arm is not None:
            bandit.add_arm(add_arm, cost=own_cost)
        elif retire_arm is not None:
            bandit.retire_arm(retire_arm)
        elif items:
            with table_input.reading(items, decimal) as table:
                described = bandit.attribute_kinds
                name_column = table.find(item_column or roles.item_column(table))
                if len(table.columns) == 1 and name_key(table.columns[0]) not in map(name_key, described):
                    described = {}  # A bare list of names, whose arms keep their attributes.
                arms, columns = table_input.items(table, name_column, described)
                if others := set(table.columns) - {name_column, *map(table.find, described)}:
                    terminal.note(f"Not attributes of this bandit, and left out: {', '.join(sorted(others))}")
                bandit.update_arms(arms, columns, retire_others=retire_others)
        elif add_feature is not None:
            name, kind, bounds = _feature(add_feature)
            bandit.add_feature(name, kind, bounds=bounds)
        else:
            now = bandit.settings
            settings |= {name: now[name] | own for name, own in by_arm.items() if own}
            bandit.configure(**settings | _lifted(now | settings, lift or []))
        terminal.say(f"Changed {bandit.name}. Its arms are {_listed(bandit.arms)}")


def warm_start(
    store: Store,
    file: options.File,
    arm: Annotated[str, options.column_option("The arm that was played.")] = "arm",
    reward: Annotated[str, options.column_option("Its reward.")] = "reward",
    probability: Annotated[
        str | None, options.column_option("Its chance. By default probability, if any.")
    ] = None,
    unit: Annotated[str | None, options.column_option("Whom it was for. By default unit, if any.")] = None,
    decimal: options.Decimal = None,
) -> None:
    """Learn from a past log, with failures in it as well as successes.

    Example: sacb warm-start offers.db last_quarter.csv
    """
    with opened(store) as bandit, table_input.reading(file, decimal) as table:
        terminal.say(
            f"Learned {table_input.warm_start(table, bandit, arm, reward, probability, unit):,} rows"
        )
