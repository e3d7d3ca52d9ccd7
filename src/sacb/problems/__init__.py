"""Payoffs, contexts and noise."""

from sacb.problems.catalog import PROBLEMS, problem
from sacb.problems.problem import Problem

__all__ = ["PROBLEMS", "Problem", "problem"]
