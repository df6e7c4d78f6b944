"""Real data in time order: a forest from the first part, the next as reference, the rest live."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from benchmarks import datasets
from benchmarks.datasets import Dataset
from firetower import Monitor
from firetower.contract.alerts.incidents import Incident

Task = Literal["binary", "multiclass", "regression"]

_TRAINING_ROWS = 30_000


def _month(year: int, month: int = 1) -> datetime:
    return datetime(year, month, 1, tzinfo=UTC)


def _smog() -> Dataset:
    data = datasets.beijing()
    return replace(data, table=data.table.with_columns((pl.col(data.label) > 150).cast(pl.Int64)))


# The data, its task, and the time or row at which the reference and the live rows begin.
_SPLITS: dict[str, tuple[Any, Task, datetime | int, datetime | int]] = {
    "beijing": (datasets.beijing, "regression", _month(2011), _month(2012)),
    "beijing over 150": (_smog, "binary", _month(2011), _month(2012)),
    "bike": (datasets.bike, "regression", _month(2011, 7), _month(2012, 7)),
    "bank": (datasets.bank, "binary", 10_000, 20_000),
    "flights": (datasets.flights, "binary", _month(2013, 3), _month(2013, 5)),
    # Its counter was off from August 2014 to June 2015, so the first whole year comes after.
    "traffic": (datasets.traffic, "regression", _month(2015, 7), _month(2016, 7)),
    "keystrokes": (datasets.keystrokes, "multiclass", 200, 400),
}
HELD_OUT = ("traffic", "keystrokes")
"""No detector was developed on these, so trials report them apart."""
DEVELOPED_ON = tuple(name for name in _SPLITS if name not in HELD_OUT)


def names(*, held_out: bool = False) -> tuple[str, ...]:
    return DEVELOPED_ON + (HELD_OUT if held_out else ())


def title(name: str) -> str:
    return f"{name} (held out)" if name in HELD_OUT else name


@dataclass(frozen=True)
class RealStream:
    """Its tables hold `id`, the features, `label` (null where the data has none), the forest's
    `outputs` and, where the data has times, `timestamp`."""

    name: str
    task: Task
    estimator: Pipeline
    features: list[str]
    """The most important first, by the forest's own measure."""
    categorical: list[str]
    reference: pl.DataFrame
    live: pl.DataFrame

    @property
    def timed(self) -> bool:
        return "timestamp" in self.live.columns

    @property
    def main_feature(self) -> str:
        return self.features[0]

    @property
    def outputs(self) -> list[str]:
        if self.task == "multiclass":
            return [f"score {name}" for name in self.estimator.classes_]
        return ["score" if self.task == "binary" else "prediction"]

    def scored(self, table: pl.DataFrame) -> pl.DataFrame:
        """With the outputs that the forest gives for these features, which may have changed."""
        inputs = table.select(list(self.estimator.feature_names_in_)).to_pandas()
        if self.task == "regression":
            return table.with_columns(prediction=self.estimator.predict(inputs))
        scores = self.estimator.predict_proba(inputs)[:, -len(self.outputs) :]
        return table.with_columns(**dict(zip(self.outputs, scores.T, strict=True)))

    def losses(self, table: pl.DataFrame) -> NDArray[np.float64]:
        """Each row's Brier score or squared error; NaN without a label."""
        labels = table["label"]
        truth = labels.cast(pl.Float64, strict=False).to_numpy()[:, None]
        if self.task == "multiclass":
            truth = np.column_stack([labels == name for name in self.estimator.classes_])
        return np.asarray(np.square(table.select(self.outputs).to_numpy() - truth).sum(axis=1))

    def monitor(self, *, trees: bool = True, **options: Any) -> Monitor:
        """Without options it is built once."""
        if not options and trees in self._monitors:
            return self._monitors[trees]
        usual: dict[str, Any] = {"task": self.task, "categorical": self.categorical}
        usual["features"] = list(self.estimator.feature_names_in_)
        if self.task == "multiclass":
            usual["score"] = dict(zip(self.estimator.classes_.tolist(), self.outputs, strict=True))
        monitor = Monitor(self.reference, self.estimator if trees else None, **usual | options)
        return monitor if options else self._monitors.setdefault(trees, monitor)

    @cached_property
    def _monitors(self) -> dict[bool, Monitor]:
        return {}


@cache
def real_stream(name: str) -> RealStream:
    load, task, first, second = _SPLITS[name]
    data: Dataset = load()
    timed = isinstance(first, datetime)
    table = data.table.select(*["timestamp"] * timed, *data.features, label=data.label)
    table = table.sort("timestamp", maintain_order=True) if timed else table
    table = table.with_columns(id=pl.int_range(pl.len()))
    place = pl.col("timestamp" if timed else "id")
    train = table.filter(place < first).drop_nulls("label")
    train = train.sample(min(len(train), _TRAINING_ROWS), seed=0)

    numeric = [column for column in data.features if column not in data.categorical]
    encoder = OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-1
    )
    forest = RandomForestRegressor if task == "regression" else RandomForestClassifier
    estimator = make_pipeline(
        ColumnTransformer(
            [("categories", encoder, data.categorical), ("numbers", "passthrough", numeric)]
        ),
        forest(40, max_depth=10, min_samples_leaf=5, random_state=0),
    ).fit(train.select(data.features).to_pandas(), train["label"].to_numpy())
    ranked = np.array(data.categorical + numeric)[np.argsort(-estimator[-1].feature_importances_)]
    stream = RealStream(name, task, estimator, ranked.tolist(), data.categorical, table, table)
    return replace(
        stream,
        reference=stream.scored(table.filter(place >= first, place < second)),
        live=stream.scored(table.filter(place >= second)),
    )


def pages(incidents: list[Incident]) -> list[tuple[Incident, Any]]:
    """The events that woke someone, oldest first, each with its incident."""
    events = [(incident, event) for incident in incidents for event in incident.history]
    woke = [(i, e) for i, e in events if e.notified and e.severity == "critical"]
    return sorted((pair for pair in woke if pair[1].event != "resolved"), key=lambda p: p[1].at)
