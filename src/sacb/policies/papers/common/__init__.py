"""Kernels and base classes that several papers' policies share."""
