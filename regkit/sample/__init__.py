"""The rows in use, served as blocks, in memory or on Dask."""
