"""Trials of remedies: when to retrain, which remedy is best, and what they cost to compute."""
