"""The base policy of calibrated SACB: upper confidence bounds on a tree that follows the contexts."""
