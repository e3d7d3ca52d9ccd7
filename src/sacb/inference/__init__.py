"""The one estimator of values and lifts, which an evaluation and a live bandit share."""
