"""Contextual bandits that need no smoothness setting."""

from sacb.errors import InputError
from sacb.experiments.labelled import LabelledData, replay
from sacb.experiments.results import Results
from sacb.experiments.simulation import simulate
from sacb.policies import ABSE, Fixed, Policy, Uniform, load
from sacb.policies.contract import ContractError, check_policies, check_policy
from sacb.problems import Problem, problem

__all__ = [
    "ABSE",
    "ContractError",
    "Fixed",
    "InputError",
    "LabelledData",
    "Policy",
    "Problem",
    "Results",
    "Uniform",
    "check_policies",
    "check_policy",
    "load",
    "problem",
    "replay",
    "simulate",
]
