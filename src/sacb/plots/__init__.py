"""Figures drawn from plain arrays. Imported only when a figure is asked for."""
