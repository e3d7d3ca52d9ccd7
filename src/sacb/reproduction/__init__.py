"""The studies of `sacb reproduce`, which test the papers' claims by simulation."""
