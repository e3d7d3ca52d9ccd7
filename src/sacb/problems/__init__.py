"""Payoffs, contexts and noise."""

from sacb.problems.catalog import PROBLEMS, as_problem, problem
from sacb.problems.problem import Problem

__all__ = ["PROBLEMS", "Problem", "as_problem", "problem"]
