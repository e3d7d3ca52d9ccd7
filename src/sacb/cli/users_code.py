"""Running code that a user named as `module:name`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout

from sacb import specs


@contextmanager
def running(named: Sequence[str]) -> Iterator[None]:
    """What it prints stays out of the results, and what it raises becomes one message."""
    own = [spec for spec in named if specs.is_own(spec)]
    with (
        redirect_stdout(sys.stderr),
        specs.blaming(f"running {' with '.join(own)}") if own else nullcontext(),
    ):
        yield
