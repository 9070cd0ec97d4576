"""The processes in which frameworks run: local, on other hosts, under torchrun or on Dask."""
