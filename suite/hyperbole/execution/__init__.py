"""Execution of jobs on local processes or a Dask cluster. This file imports nothing, so `options` loads quickly."""
