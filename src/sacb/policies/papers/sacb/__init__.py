"""The smoothness-adaptive contextual bandit (Gur, Momeni and Wager 2022)."""
