"""Drift of real sentence embeddings and of the texts behind them."""
