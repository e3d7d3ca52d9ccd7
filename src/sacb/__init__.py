"""Contextual bandits that need no smoothness setting."""

from sacb import collector

with collector.paused():
    from sacb import theory
    from sacb.errors import InputError
    from sacb.estimation.regression import local_polynomial
    from sacb.estimation.smoothness import SmoothnessEstimate, estimate_smoothness
    from sacb.evaluation.evaluating import evaluate
    from sacb.evaluation.planning import Plan, plan
    from sacb.evaluation.report.evaluation import Evaluation
    from sacb.experiments.labelled import LabelledData, replay
    from sacb.experiments.results import Results
    from sacb.experiments.simulation import simulate
    from sacb.experiments.sweeps.grid import sweep
    from sacb.experiments.sweeps.results import SweepResults
    from sacb.experiments.sweeps.store import stored_runs
    from sacb.live import Bandit, Decision, copy, restore
    from sacb.live.errors import (
        ConflictingRewardError,
        ErasureWarning,
        ExpiredIdError,
        OutageError,
        ReusedIdError,
        RewardRangeError,
        StoreError,
        SuccessesOnlyWarning,
        UnknownIdError,
    )
    from sacb.policies import (
        ABSE,
        BSE,
        KNNUCB,
        SACB,
        Fixed,
        Multiscale,
        Policy,
        SmoothBandit,
        TreeUCB,
        UCBogram,
        Uniform,
        load,
    )
    from sacb.policies.core.compiled import CompiledPolicy, Loops
    from sacb.policies.core.contract import ContractError, check_policies, check_policy
    from sacb.problems import Problem, problem

__all__ = [
    "ABSE",
    "BSE",
    "KNNUCB",
    "SACB",
    "Bandit",
    "CompiledPolicy",
    "ConflictingRewardError",
    "ContractError",
    "Decision",
    "ErasureWarning",
    "Evaluation",
    "ExpiredIdError",
    "Fixed",
    "InputError",
    "LabelledData",
    "Loops",
    "Multiscale",
    "OutageError",
    "Plan",
    "Policy",
    "Problem",
    "Results",
    "ReusedIdError",
    "RewardRangeError",
    "SmoothBandit",
    "SmoothnessEstimate",
    "StoreError",
    "SuccessesOnlyWarning",
    "SweepResults",
    "TreeUCB",
    "UCBogram",
    "Uniform",
    "UnknownIdError",
    "check_policies",
    "check_policy",
    "copy",
    "estimate_smoothness",
    "evaluate",
    "load",
    "local_polynomial",
    "plan",
    "problem",
    "replay",
    "restore",
    "simulate",
    "stored_runs",
    "sweep",
    "theory",
]
