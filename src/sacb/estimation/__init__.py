"""Estimators that know nothing of bandits."""
