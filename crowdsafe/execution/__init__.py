"""Worker processes, Dask clusters and output directories."""
