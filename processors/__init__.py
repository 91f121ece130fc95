"""Coffea processors, the files that they read and write, and the Dask cluster that runs them."""
