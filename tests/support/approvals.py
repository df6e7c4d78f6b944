"""A lender's decisions, whose approval rate changes at known rows."""

import numpy as np
import polars as pl

from tests.support.traffic import START


def loans(*stretches, seed=0, seconds=600):
    """Each stretch is (rows, the share approved). Decisions are right in 90% of rows."""
    rng = np.random.default_rng(seed)
    chance = np.concatenate([np.full(rows, share) for rows, share in stretches])
    approved = rng.random(count := len(chance)) < chance
    columns = {
        "id": np.arange(count),
        "timestamp": START + seconds * np.arange(count),
        "income": rng.normal(size=count),
        "region": rng.choice(["north", "south", "isles"], count, p=[0.5, 0.495, 0.005]),
        "score": np.where(approved, 0.5, 0) + rng.uniform(0.01, 0.49, count),
        "label": (approved ^ (rng.random(count) < 0.1)).astype(int),
    }
    return pl.DataFrame(columns)
