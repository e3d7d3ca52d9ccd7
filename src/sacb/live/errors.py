"""What can go wrong with a live bandit. None of these changes its store."""

from sacb.errors import InputError


class StoreError(InputError):
    """The file is missing, damaged, foreign or newer, or it cannot be written."""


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
    """The decision has another reward already."""


class RewardRangeError(RowError):
    """The reward is not a finite number within the declared range."""


class SuccessesOnlyWarning(UserWarning):
    """Only successes seem to be reported, so the bandit cannot learn until `silence` is set."""
