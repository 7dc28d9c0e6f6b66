"""Running chunks and shards on Dask."""
