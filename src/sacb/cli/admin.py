"""The commands that make and change a bandit's store."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from sacb import specs
from sacb.cli import options, terminal
from sacb.cli.live import Store, opened
from sacb.errors import InputError
from sacb.live import Bandit, table_input
from sacb.live.setup import NUMBER
from sacb.tables import read_table

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def _duration(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+\.?\d*) ?([smhd])", text)):
        raise typer.BadParameter(f"write {text!r} with a unit, as in 90s, 30m, 24h or 7d")
    return float(match[1]) * _SECONDS[match[2]]


def _value(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, parser=specs.parse)


Rewards = Annotated[Any, _value("LOW..HIGH", "Rewards outside this range are refused.")]
Silence = Annotated[Any, _value("VALUE|ignore", "The reward of a decision that has none after --wait.")]
Wait = Annotated[
    float | None, typer.Option(metavar="TIME", parser=_duration, help="How long a reward may take, as 24h.")
]
Floor = Annotated[
    float | None,
    typer.Option(metavar="P", help="Each eligible arm's minimum probability. By default 1% in all."),
]


def init(
    store: Store,
    arm: Annotated[list[str], typer.Option(metavar="NAME", help="An arm. Repeatable.")],
    feature: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME:KIND", help="A feature: a number, a category, or LOW..HIGH. Repeatable."),
    ] = None,
    sample: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table whose columns are the features.")
    ] = None,
    exclude: options.Exclude = None,
    category: options.Category = None,
    decimal: options.Decimal = None,
    rewards: Rewards = None,
    wait: Wait = None,
    silence: Silence = None,
    floor: Floor = None,
    policy: Annotated[str, typer.Option(metavar="SPEC", help="See `sacb list`.")] = "multiscale",
    horizon: Annotated[int | None, options.count_option("For policies other than multiscale.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Makes the draws repeatable.")] = None,
) -> None:
    """Make a new bandit's store. If you will report only successes, give --wait and --silence 0.

    Example: sacb init offers.db --arm coupon --arm none --sample customers.csv --wait 24h --silence 0
    """
    from sacb.evaluation.columns import ids_and_times

    kinds, bounds = dict[str, str](), dict[str, Any]()
    if sample:
        table = read_table(sample, decimal=decimal)
        unwanted = [*(exclude or []), *ids_and_times(table, keep=category or [])]
        kinds, bounds = table_input.sampled_features(table, unwanted, category or [])
        if left_out := [name for name in table.columns if name not in kinds]:
            terminal.note(f"Left out: {', '.join(left_out)}. --feature NAME:KIND brings one back.")
    elif exclude or category:
        raise InputError("--exclude and --category need --sample FILE: without one, give --feature NAME:KIND")
    for given in feature or ():
        name, colon, kind = given.rpartition(":")
        if not colon:
            raise InputError(f"write --feature {given}:number or --feature {given}:category")
        bounds.pop(name, None)
        if ".." in kind:
            bounds[name], kind = specs.parse(kind), NUMBER
        kinds[name] = kind
    settings = {"rewards": rewards, "wait": wait, "silence": silence, "floor": floor, "horizon": horizon}
    with Bandit.create(store, arm, kinds, policy=policy, bounds=bounds, seed=seed, **settings) as bandit:
        terminal.say(f"Made {store}, with the arms {', '.join(bandit.arms)}")
        if bandit.features:
            terminal.print_table(["Feature", "Kind"], list(bandit.features.items()), text_columns=2)
        else:
            terminal.say(
                "It has no features, so it seeks one best arm for everyone. "
                "To personalise, make a store with --feature NAME:KIND or --sample FILE."
            )


def change(
    store: Store,
    add_arm: Annotated[
        str | None, typer.Option(metavar="NAME", help="Also brings back a retired one.")
    ] = None,
    retire_arm: Annotated[str | None, typer.Option(metavar="NAME", help="Stop offering an arm.")] = None,
    rewards: Rewards = None,
    wait: Wait = None,
    silence: Silence = None,
    floor: Floor = None,
) -> None:
    """Add an arm, retire one, or change settings. The model is rebuilt from the store.

    Example: sacb change offers.db --add-arm bundle
    """
    given = {"rewards": rewards, "wait": wait, "silence": silence, "floor": floor}
    settings = {name: value for name, value in given.items() if value is not None}
    if (add_arm is not None) + (retire_arm is not None) + bool(settings) != 1:
        raise InputError("make one change at a time: --add-arm, --retire-arm, or any of the settings")
    with opened(store) as bandit:
        if add_arm is not None:
            bandit.add_arm(add_arm)
        elif retire_arm is not None:
            bandit.retire_arm(retire_arm)
        else:
            bandit.configure(**settings)
        terminal.say(f"Changed {store}. Its arms are {', '.join(bandit.arms)}")


def warm_start(
    store: Store,
    file: options.File,
    arm: Annotated[str, options.column_option("The arm that was played.")] = "arm",
    reward: Annotated[str, options.column_option("Its reward.")] = "reward",
    decimal: options.Decimal = None,
) -> None:
    """Learn from a past log, with failures in it as well as successes.

    Example: sacb warm-start offers.db last_quarter.csv
    """
    with opened(store) as bandit, table_input.reading(file, decimal) as table:
        arms, rewards = table.texts(arm), table.numbers(reward, if_missing=table_input.MISSING_REWARD_ADVICE)
        log = table_input.contexts(table, bandit.features) | {"arm": arms, "reward": rewards}
        terminal.say(f"Learned {bandit.warm_start(log):,} rows")
