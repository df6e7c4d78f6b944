"""Loans with amounts, a lender's metrics of them, and the same from pandas."""

import numpy as np
import polars as pl

from tests.support.monitored import monitor_of, predictions

METRICS = {
    "approved": {"mean": "decision = 0"},
    "lost": {"sum": "amount * label * (decision = 0)"},
    "loss_rate": {"ratio": ["CASE WHEN label = 1 THEN amount END", "amount"]},
    "exposure": {"mean": "amount * score"},
}


def loans(rows, seed=0):
    """Some lack an amount, and some a label."""
    row, amounts = pl.int_range(pl.len()), np.random.default_rng(seed).lognormal(7, 1, rows)
    return predictions("binary", rows, seed).with_columns(
        pl.when(row % 4 > 0).then("label"), amount=pl.when(row % 9 > 0).then(pl.Series(amounts))
    )


def lender(metrics=METRICS, **options):
    return monitor_of("binary", loans(1000, 9), metadata=["amount"], metrics=metrics, **options)


def by_pandas(frame, weight=None):
    frame = frame.assign(w=frame[weight] if weight else 1.0, approved=frame.score < 0.5)
    priced, known = frame.dropna(subset="amount"), frame.dropna(subset=["amount", "label"])
    return {
        "approved": np.average(frame.approved, weights=frame.w),
        "lost": (known.w * known.amount * known.label * known.approved).sum(),
        "loss_rate": np.average(known.label, weights=known.w * known.amount),
        "exposure": np.average(priced.amount * priced.score, weights=priced.w),
    }


def values(metrics):
    return {name: found.value for name, found in metrics.items()}
