"""The policies. Importing a policy's module is what lists it by name."""

from sacb.policies.abse import ABSE
from sacb.policies.base import POLICIES, Policy, load
from sacb.policies.baselines import Fixed, Uniform
from sacb.policies.bse import BSE
from sacb.policies.multiscale import Multiscale
from sacb.policies.sacb import SACB
from sacb.policies.smooth_epochs import SmoothBandit
from sacb.policies.ucbogram import UCBogram

__all__ = [
    "ABSE",
    "BSE",
    "POLICIES",
    "SACB",
    "Fixed",
    "Multiscale",
    "Policy",
    "SmoothBandit",
    "UCBogram",
    "Uniform",
    "load",
]
