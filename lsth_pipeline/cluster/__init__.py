"""Starts or connects to a Dask cluster, and runs tasks on it."""
