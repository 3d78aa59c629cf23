"""Fault-tolerant, resumable round-robin tournaments, on local processes or a Dask cluster."""
