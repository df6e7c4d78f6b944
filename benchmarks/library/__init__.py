"""The library against its peers, in one process."""
