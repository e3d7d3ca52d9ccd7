"""The policies, one module each. Importing a module is what lists its policy by name."""

from sacb.policies.abse import ABSE
from sacb.policies.abse_published import PublishedABSE
from sacb.policies.base import POLICIES, Policy, load
from sacb.policies.baselines import Fixed, Uniform
from sacb.policies.sacb_published import PublishedSACB

__all__ = ["ABSE", "POLICIES", "Fixed", "Policy", "PublishedABSE", "PublishedSACB", "Uniform", "load"]
