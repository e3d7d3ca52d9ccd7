"""Grids of simulations that are stored run by run, on local cores or on Dask."""
