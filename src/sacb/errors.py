"""The errors that a caller can mend."""


class InputError(ValueError):
    """An argument or a file was refused, and nothing was changed."""
