"""The policies. Importing a policy's module is what lists it by name."""

from sacb.policies.baselines import Fixed, Uniform
from sacb.policies.core.policy import POLICIES, Policy, load
from sacb.policies.multiscale import Multiscale
from sacb.policies.papers.abse.calibrated import ABSE
from sacb.policies.papers.bse import BSE
from sacb.policies.papers.knn_ucb import KNNUCB
from sacb.policies.papers.sacb.calibrated import SACB
from sacb.policies.papers.smoothbandit.epochs import SmoothBandit
from sacb.policies.papers.tree_ucb.policy import TreeUCB
from sacb.policies.papers.ucbogram import UCBogram

__all__ = [
    "ABSE",
    "BSE",
    "KNNUCB",
    "POLICIES",
    "SACB",
    "Fixed",
    "Multiscale",
    "Policy",
    "SmoothBandit",
    "TreeUCB",
    "UCBogram",
    "Uniform",
    "load",
]
