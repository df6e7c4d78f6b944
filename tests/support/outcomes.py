"""Simulated trips whose true chance of each outcome is known, with a model that is a little off."""

import numpy as np
import polars as pl
from scipy.special import expit, softmax

from firetower import Monitor

CARRIERS = ["AA", "DL", "UA", "EV", "B6"]
START, DAY = 1_700_000_000, 86_400


def trips(seed, rows, task="binary", *, tilt=0.0, nudge=None):
    """`tilt` moves the inputs only. `nudge(table)` is added to the truth, unknown to the model.

    The model ignores `wind`, so a tilt takes the rows to where it is miscalibrated.
    """
    rng = np.random.default_rng(seed)
    table = pl.DataFrame(
        {
            "carrier": rng.choice(CARRIERS, rows, p=[0.3, 0.25, 0.2, 0.15, 0.1]),
            "hour": rng.integers(5, 24, rows),
            "wind": rng.normal(tilt, 1, rows).round(2),
            "distance": rng.lognormal(6, 0.6, rows).round(),
        }
    )
    known = (table["hour"].to_numpy() - 14) / 6 + (table["carrier"] == "EV").to_numpy() - 1.2
    truth = known + 0.5 * table["wind"].to_numpy() + (0 if nudge is None else nudge(table))
    if task == "regression":
        noise = rng.standard_t(5, rows) * np.exp(0.2 * known + 0.2 * table["wind"].to_numpy())
        return table.with_columns(
            prediction=50 + 10 * known, label=50 + 10 * (truth + noise), truth=50 + 10 * truth
        )
    if task == "binary":
        chance = expit(truth)
        label = (rng.random(rows) < chance).astype(int)
        return table.with_columns(score=expit(1.3 * known), label=label, truth=chance)
    chances, scores = (softmax(np.outer(each, [-1, 0, 1]), axis=1) for each in (truth, known))
    label = (rng.random((rows, 1)) > chances.cumsum(axis=1)[:, :2]).sum(axis=1)
    return table.with_columns(label=label, **{f"p{i}": scores[:, i] for i in range(3)})


def trip_monitor(reference, **options):
    if "p0" in reference.columns:
        options["score"] = {index: f"p{index}" for index in range(3)}
    return Monitor(reference, features=["carrier", "hour", "wind", "distance"], **options)


def late_delta(size):
    """A nudge for one carrier's evening trips."""
    return lambda table: size * ((table["carrier"] == "DL") & (table["hour"] > 17)).to_numpy()


def timed(table, per_day, first_day=0):
    seconds = START + first_day * DAY + np.arange(len(table)) * DAY / per_day
    return table.with_columns(timestamp=pl.Series(seconds * 1e6).cast(pl.Datetime("us", "UTC")))


def of_kind(incidents, *kinds):
    failed = {name: s.reason for name, s in incidents.detectors.items() if s.state == "failed"}
    assert not failed
    return [incident for incident in incidents if incident.kind in kinds]
