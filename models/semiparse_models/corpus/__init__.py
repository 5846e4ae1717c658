"""Parses files and folders, in this process or on a Dask cluster."""
