"""Running policies on problems and on data."""
