"""The commands that back up, move and trim a bandit's store."""

from typing import Annotated

import typer

from sacb import live
from sacb.cli import terminal
from sacb.cli.live import Store, opened


def back_up(
    store: Store, backup: Annotated[str, typer.Argument(metavar="BACKUP", help="A new file.")]
) -> None:
    """Copy a store to a new file, while others go on using it.

    Example: sacb back-up offers.db monday.db
    """
    live.back_up(store, backup)
    terminal.say("Backed up")


def restore(
    backup: Annotated[str, typer.Argument(metavar="BACKUP", help="A backup's file.")], store: Store
) -> None:
    """Put a backup back, after a crash or while the store is in use. What it held is kept in a new file.

    Example: sacb restore monday.db offers.db
    """
    kept = live.restore(backup, store)
    terminal.say("Restored" + (f". What the store held before is in {kept}" if kept else ""))
    terminal.note("Erase again any unit that was erased after the backup was made.")


def copy(
    source: Annotated[str, typer.Argument(metavar="FROM", help="A store's file or address.")],
    target: Annotated[str, typer.Argument(metavar="TO", help="The file or address of a new store.")],
) -> None:
    """Copy a whole store between files and PostgreSQL. Calls made after it begins are left behind.

    Example: sacb copy offers.db "postgresql://shop@db/bandits?bandit=offers"
    """
    live.copy(source, target)
    terminal.say("Copied")


def erase(
    store: Store,
    units: Annotated[list[str], typer.Argument(metavar="UNIT...", help="Such as customers' ids.")],
    rewrite: Annotated[
        bool, typer.Option("--rewrite", help="Rewrite even a large store, though decisions wait meanwhile.")
    ] = False,
) -> None:
    """Remove all rows of some units from the store and the model. Backups still hold them.

    Example: sacb erase offers.db customer-17
    """
    with opened(store) as bandit:
        count, remains = bandit.erasure(units, rewrite=rewrite)
    terminal.say(f"Erased {count:,} row{'s' * (count > 1)}" if count else "No row has any of these units")
    if remains:
        terminal.note(f"Warning: {remains}")


def prune(
    store: Store, before: Annotated[str, typer.Option(metavar="DATE", help="As 2026-01-31, in UTC.")]
) -> None:
    """Drop the decisions made before a date, so that the store stops growing. The model forgets them.

    Example: sacb prune offers.db --before 2026-01-31
    """
    with opened(store) as bandit:
        terminal.say(f"Dropped {bandit.prune(before):,} decisions")
