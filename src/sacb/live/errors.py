"""What can go wrong with a live bandit."""

from sacb.errors import InputError


class StoreError(Exception):
    """The store is at fault, and not the call's arguments."""


class MissingStoreError(StoreError, InputError):
    """There is no store by this name."""


class UnusableStoreError(StoreError, InputError):
    """The store is damaged, foreign, newer or read-only. Trying again will not help."""


class DamagedStoreError(UnusableStoreError):
    """The store's file is damaged, so that a backup may take its place."""


class OutageError(StoreError):
    """The store is full, locked or out of reach for now. The same call may be made again."""


class AbandonedError(OutageError):
    """Nobody waits for the call any more, so it was given up before it stored anything."""


class RaceError(OutageError):
    """Another call was first to take an id or to change the setup, so the decisions must be drawn again."""


class ExistsError(InputError):
    """There is an arm or a feature of this name already."""


class RowError(InputError):
    """One decision or reward is at fault. `row` is its place in the batch, from 0."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


class UnknownIdError(RowError):
    """No decision has this id."""


class ExpiredIdError(RowError):
    """The decision's waiting time has passed."""


class ReusedIdError(RowError):
    """The caller's id belongs to a decision for another context."""


class ConflictingRewardError(RowError):
    """The decision, or its event, has another reward already."""


class RewardRangeError(RowError):
    """The reward is not a finite number within the declared range."""


class SuccessesOnlyWarning(UserWarning):
    """Only successes seem to have been given, which would make every arm look perfect."""


class ErasureWarning(UserWarning):
    """Copies of erased rows may remain in the database's files. The message says who can remove them."""
