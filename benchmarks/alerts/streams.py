"""What the alert trials share: a split data set with its forest, and streams drawn from it."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import xxhash
from numpy.typing import NDArray
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from benchmarks import datasets
from benchmarks.datasets import Dataset
from benchmarks.harness import ROOT, peer
from firetower import Monitor
from firetower.contract.alerts.incidents import Incident

DATASETS = ("adult", "taiwan", "flights")
ORDINARY_ROWS, SCENARIO_ROWS = 5_000, 20_000
STREAM_ROWS = ORDINARY_ROWS + SCENARIO_ROWS
STREAMS = 100


@dataclass(frozen=True)
class Trial:
    """`reference` and `pool` hold the features, `label` (0 or 1) and the forest's `score`."""

    name: str
    monitor: Monitor
    estimator: Pipeline
    reference: pl.DataFrame
    pool: pl.DataFrame
    features: list[str]
    """The most important first, by the forest's own measure."""
    categorical: list[str]

    @property
    def numeric(self) -> list[str]:
        return [name for name in self.features if name not in self.categorical]

    def draw(
        self, rng: np.random.Generator, rows: int, weights: NDArray[np.float64] | None = None
    ) -> pl.DataFrame:
        chances = None if weights is None else weights / weights.sum()
        return self.pool[rng.choice(len(self.pool), rows, p=chances)]

    def tilt(self, feature: str) -> NDArray[np.float64]:
        """Weights for `draw` that shift the inputs, and leave P(label | features) alone."""
        values = self.pool[feature].cast(pl.Float64)
        z = ((values - values.mean()) / values.std()).fill_null(0).to_numpy()
        return np.exp(0.8 * np.clip(z, -2, 2))


def generators(count: int, *cell: object) -> Iterator[np.random.Generator]:
    """One for each stream of a cell, and none that another cell has."""
    seed = xxhash.xxh32_intdigest(repr(cell).encode())
    return (np.random.default_rng([seed, stream]) for stream in range(count))


@cache
def dataset(name: str) -> Dataset:
    return getattr(datasets, name)()  # type: ignore[no-any-return]


def prepare(data: Dataset, thirds: Sequence[pl.DataFrame], seed: int, **options: Any) -> Trial:
    """Train on the first table, register the second, and keep the third as the pool."""
    train, reference, pool = (table.rename({data.label: "label"}) for table in thirds)
    numeric = [name for name in data.features if name not in data.categorical]
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    estimator = make_pipeline(
        ColumnTransformer(
            [("categories", encoder, data.categorical), ("numbers", "passthrough", numeric)]
        ),
        RandomForestClassifier(60, max_depth=12, random_state=seed),
    ).fit(train.select(data.features).to_pandas(), train["label"].to_numpy())
    reference, pool = (
        table.with_columns(
            score=estimator.predict_proba(table.select(data.features).to_pandas())[:, 1]
        )
        for table in (reference, pool)
    )
    monitor = Monitor(reference, estimator, groups=data.groups, **options)
    ranked = np.array(data.categorical + numeric)[np.argsort(-estimator[-1].feature_importances_)]
    return Trial(data.name, monitor, estimator, reference, pool, ranked.tolist(), data.categorical)


def random_thirds(table: pl.DataFrame, seed: int) -> list[pl.DataFrame]:
    order = np.random.default_rng(seed).permutation(len(table))[:120_000]
    return [table[rows] for rows in np.array_split(order, 3)]


@cache
def trial(name: str, split_seed: int = 0) -> Trial:
    data = dataset(name)
    table = data.table.select(*data.features, data.label).drop_nulls(data.label)
    return prepare(data, random_thirds(table, split_seed), split_seed)


def replay(trial: Trial, table: pl.DataFrame, labels: pl.DataFrame | None = None) -> list[Incident]:
    """A detector that failed would pass for a quiet one, so it stops the trial."""
    incidents = trial.monitor.replay(table, labels)
    if failed := {name: s.reason for name, s in incidents.detectors.items() if s.state == "failed"}:
        raise RuntimeError(f"Detectors failed on {trial.name}: {failed}")
    return incidents


def errors(table: pl.DataFrame) -> NDArray[np.bool_]:
    return ((table["score"] > 0.5) != (table["label"] == 1)).drop_nulls().to_numpy()


def adwin_alarms(streams: Sequence[NDArray[np.bool_]]) -> list[list[int]]:
    """For each stream of `errors`, the numbers of rows at which ADWIN reported drift."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "errors.npz")
        np.savez(path, *streams)
        return peer("river").run(ROOT / "benchmarks" / "peers" / "adwin.py", path).result  # type: ignore[no-any-return]
