"""The policies from the literature: a module or package for each, with published and calibrated forms."""
