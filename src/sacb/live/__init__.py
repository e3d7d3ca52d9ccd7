"""A bandit in production: named arms and features, late rewards, and a store that processes share."""

from sacb.live.bandit import Bandit
from sacb.live.storage import back_up, copy, is_address, is_store, restore
from sacb.live.validation import Decision

__all__ = ["Bandit", "Decision", "back_up", "copy", "is_address", "is_store", "restore"]
