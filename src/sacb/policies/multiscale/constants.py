"""Multiscale's tuning constants. `benchmarks/ablation.py` measures what each is worth.

Variances are those of standardised rewards. docs/multiscale.md has the equations in which they stand.
"""

# The model is refitted when the rewards that it remembers have doubled, or below this many, grown by half.
EARLY_REWARDS = 6000

# A number with a higher kurtosis is replaced by its rank.
MAX_KURTOSIS = 4.0
# In distances, a column counts by its split gain plus this.
BASE_GAIN = 4.0

# Hyperpriors: the chance that a level of bumps is absent, and that an arm's strength at a level is its own.
NO_BUMPS_CHANCE = 0.5
OWN_STRENGTH_CHANCE = 0.05
# What a rarely played arm's bumps gain in variance. It has halved once the arm has had so many rewards.
RARE_ARM_VARIANCE = 0.01
HYPERPRIOR_REWARDS = 100.0
# The hyperprior variance of a category's effect.
LEVEL_VARIANCE = 0.25

# The total of the arms' payoffs is taken to vary by at least this share of its estimate's variance.
UNRESOLVED_SHARE = 0.1

# The most trees in the forest.
MAX_TREES = 10
# A node is not split if its rewards would measure its step with less than this ratio of signal to noise.
MIN_STEP_SIGNAL = 0.01
# The trees' errors have at most this variance in common, in units of the noise's. The rest averages out.
SHARED_VARIANCE = 0.05

# Huge rewards are clipped until there are this many of them.
OUTLIERS = 6.0

# The changes of payoffs that are expected before any has been seen.
PRIOR_CHANGES = 0.002
# Residuals that are alike within runs of this many rewards count for less as evidence of a change.
RUN_LENGTH = 32
# The prior log odds that all arms moved together, against that they changed apart.
COMMON_LOG_ODDS = 2.0

# An index lies z standard deviations above the mean. For an arm with the variance v,
# z² = BONUS + RIVAL_BONUS ln(v / the least v of any arm) + TIME_BONUS ln(1 + v n / 100).
BONUS = 0.5
RIVAL_BONUS = 0.5
TIME_BONUS = 0.15
# For a Bernoulli arm, such a standard deviation is at most this share of the room below certain success.
HEADROOM = 0.3
# An arm whose index trails by this many standard deviations is half as likely as the leader.
SOFTNESS = 0.01
# In step t, each of the K arms jumps up with a chance of JUMP_RATE / (K t).
JUMP_RATE = 0.04
# Unless rewards are Bernoulli, an arm with n rewards hides a jackpot with odds of JACKPOT_ODDS / (K² n).
JACKPOT_ODDS = 2.0

# With a catalogue. Hyperpriors: each level of shared linear terms, and each of squares or bumps.
SHARED_LINEAR_VARIANCE = 0.2
SHARED_CURVE_VARIANCE = 0.005
# That of the bumps has halved after this many rewards, and only then may a level of them be left out.
SHARED_HYPERPRIOR_REWARDS = 3000.0
# The hyperprior of an arm's own constant, and that of its slopes and of each level of its bumps.
OWN_VARIANCE = 0.03
OWN_CURVE_VARIANCE = 0.001
# What its constant and slopes gain if attributes explain nothing. It has halved when they explain the next.
CAUTION_VARIANCE = 0.1
EXPLAINED_VARIANCE = 0.05
# Beyond this many arms, they gain less in proportion.
CAUTIOUS_ARMS = 30
# The hyperprior of each level of a category's random effect,
CATEGORY_VARIANCE = 0.02
# and the log Bayes factor that the effect needs, or it is left out until the next refit.
CATEGORY_EVIDENCE = 1.0
# Beyond one for each slot, this many of the screen's best arms are scored exactly, and this many others.
SHORT_LIST = 3
VISITORS = 4
# RIVAL_BONUS and JUMP_RATE among more than 100 arms.
CROWDED_RIVAL_BONUS = 0.9
CROWDED_JUMP_RATE = 0.01
