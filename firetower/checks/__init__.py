"""Figures about predictions, each computed from summaries that add up."""
