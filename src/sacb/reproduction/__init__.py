"""The studies of `sacb reproduce`, which set measurements beside the papers' claims."""
