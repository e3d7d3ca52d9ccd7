"""The doubly robust estimator, and the policies that it scores."""
