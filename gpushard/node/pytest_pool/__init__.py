"""A pool of warm pytest workers for one GPU."""
