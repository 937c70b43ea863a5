"""Runs `run` and `mutate` on a Dask cluster. Only `client.py` needs Dask."""
