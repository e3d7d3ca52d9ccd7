"""The default policy. `policy` holds the class; each other module is one part of its model."""

from sacb.policies.multiscale.policy import Multiscale

__all__ = ["Multiscale"]
