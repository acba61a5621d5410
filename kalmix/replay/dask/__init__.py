"""A replay shared among Dask workers."""
