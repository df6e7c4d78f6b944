"""Checking tokens, and signing people in."""
