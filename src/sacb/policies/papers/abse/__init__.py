"""Adaptively binned successive elimination (Perchet and Rigollet 2013)."""
