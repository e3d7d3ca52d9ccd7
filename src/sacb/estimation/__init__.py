"""Nonparametric estimators of a function and of its smoothness, independent of any policy."""
