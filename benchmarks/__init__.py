"""Firetower beside its peers, on the same data and cores. Run `python -m benchmarks --help`."""
