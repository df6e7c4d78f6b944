"""X1: the X-ray's scorecard against FasterRisk's, on the same rows and candidate conditions."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from benchmarks import datasets
from benchmarks.harness import Row, Timing, faster, peer
from benchmarks.library.surrogates import on_cpu
from firetower.xray.axes import cut_axis
from firetower.xray.scorecard import candidates, fit_scorecard

# As in an X-ray.
HELD_OUT, FITTED_ROWS = 0.3, 14_000
SCRIPT = Path(__file__).parents[1] / "peers" / "fasterrisk_score.py"


def measure(data: datasets.Dataset) -> Iterator[Row]:
    table = data.table.sample(fraction=1, shuffle=True, seed=0)
    labels = table[data.label].to_numpy().astype(np.float64)
    kinds = {name: pl.String if name in data.categorical else pl.Float64 for name in data.features}
    axes, by_axis = zip(*(cut_axis(table[n].cast(kind)) for n, kind in kinds.items()), strict=True)
    codes, first = np.stack(by_axis), int(HELD_OUT * len(table))
    held_out, fitted = slice(first), slice(first, first + FITTED_ROWS)
    conditions = candidates(axes, codes[:, fitted])
    weights = np.ones_like(labels[fitted])
    ours = on_cpu(lambda: fit_scorecard(conditions, codes[:, fitted], labels[fitted], weights))
    inputs = np.column_stack([condition.holds(codes) for condition in conditions])
    with TemporaryDirectory() as folder:
        path = Path(folder, "rows.npz")
        np.savez(path, inputs=inputs[fitted], labels=labels[fitted], held_out=inputs[held_out])
        theirs = Timing(*peer("fasterrisk").run(SCRIPT, path).result)
    our_area = roc_auc_score(labels[held_out], ours.result.totals(codes[:, held_out]))
    their_area = roc_auc_score(labels[held_out], theirs.result)
    work = f"{data.name}, {len(weights):,} rows, {len(conditions)} candidates"
    yield Row(
        "X1",
        f"{work}: held-out ROC AUC",
        f"{our_area:.4f}, {len(ours.result.points)} conditions",
        f"FasterRisk: {their_area:.4f}",
        target="at most 0.005 less",
        met=bool(our_area >= their_area - 0.005),
    )
    yield faster("X1", f"{work}: CPU time", ours, ("FasterRisk", theirs), 2)


def run() -> Iterator[Row]:
    for load in (datasets.compas, datasets.adult, datasets.taiwan):
        yield from measure(load())
