"""Multiscale's tuned numbers. `benchmarks/ablation.py` measures what each is worth.

Variances are on the scale of the link. docs/explanation/multiscale.md has their equations.
"""

# The model is refitted when the rewards that it remembers have grown by this factor.
GROWTH = 1.5
# A number with a higher kurtosis is replaced by its rank.
MAX_KURTOSIS = 4.0
# Huge rewards are clipped until there are this many of them.
OUTLIERS = 6.0
# Every reward has at least this share of a typical one's curvature, so that Newton's steps stay finite.
LEAST_CURVATURE = 0.01

# How many terms of their own all the arms have together.
OWN_TERMS = 1000
# The prior median of a smooth level's variance, and of that of a level of products with attributes.
LEVEL_VARIANCE = 0.015
PRODUCT_VARIANCE = 0.1
# Slopes have this share of the constant's prior variance, curves of the slopes', and bumps of the curves'.
DECAY = 0.3
# The prior median for a level's contrasts between arms gains this share of the variance of their average.
HEREDITY = 0.3
# The standard deviation of a step in the hierarchy of log variances.
SPREAD = 2.0

# Trees are fitted in so many rounds of so many.
ROUNDS, TREES = 2, 5
# A large split gets extra prior variance if it explains more than this, in units of the noise's variance.
CHANCE_GAIN = 5.0

# The pseudo-count of changes of payoffs in the estimate of their hazard.
PRIOR_CHANGES = 0.002

# An index lies z standard deviations s above the estimate. With the noise σ, in step t,
# z² = OPTIMISM² + TIME_BONUS ln(1 + t s² / (100 σ²)).
OPTIMISM, TIME_BONUS = 0.6, 0.2
# A challenger's weight falls with its gap, in units of this share of the gap's standard deviation,
SOFTNESS = 0.08
# and this share of the part that is the same for all customers, on which a whole batch could be wrong.
HEDGING = 0.18
# For a rate, a standard deviation is at most this share of the room below certain success.
HEADROOM = 0.5
# The prior variance of an arm's own slope in the baseline, and in a fall of the trend. Refits ignore both.
BASELINE_DOUBT, TREND_DOUBT = 3.0, 1.5
# Among K arms, one with no rewards is taken to vary by at least this over (K − 1)², whatever the others do.
RARE_ARM_VARIANCE = 0.25
# In step t, the challengers together have a weight of about FORCED / √t, whatever the model believes.
FORCED = 0.1
# The prior odds, times √t, that the model is wrong about an arm near a context.
CHECKING = 8.0
# Among K arms, one with n rewards hides a jackpot with odds of JACKPOT / (K² (n + 1)).
JACKPOT = 2.0
# In step t, each of the K arms jumps up with a chance of JUMP_RATE / (K² t).
JUMP_RATE = 0.2
