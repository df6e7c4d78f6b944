"""The positions of pulls, which move in the transaction that stores their rows."""
