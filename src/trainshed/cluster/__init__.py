"""The workers of a run, on this machine and on other hosts."""
