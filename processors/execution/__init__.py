"""Running tasks in the calling process or on Dask workers."""
