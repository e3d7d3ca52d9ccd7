"""A bandit in production: named arms and features, late rewards, and one SQLite file."""

from sacb.live.bandit import Bandit
from sacb.live.storage import is_store
from sacb.live.validation import Decision

__all__ = ["Bandit", "Decision", "is_store"]
