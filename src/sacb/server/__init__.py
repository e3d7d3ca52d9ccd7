"""An HTTP API for a `Bandit`. It needs the extra `serve`, and holds no logic of the bandit's."""
