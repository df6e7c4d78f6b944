"""The demo's model, and the flights that it is trained, checked and deployed on."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import polars as pl
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder

from firetower_service.demo.flights import CATEGORICAL, FEATURES, load_flights

DEPLOYED = datetime(2013, 5, 1, 4, tzinfo=UTC)
LABEL_DELAY = timedelta(days=2)


@dataclass(frozen=True)
class Deployment:
    pipeline: Pipeline
    training_rows: int
    reference: pl.DataFrame
    predictions: pl.DataFrame
    labels: pl.DataFrame


def deploy() -> Deployment:
    """Train on January to April, and score the rest of the year."""
    flights = load_flights()
    past = flights.filter(pl.col("timestamp") < DEPLOYED, pl.col("late").is_not_null())
    # Whole days are held out, since one day's flights share their weather and their delays.
    local_day = pl.col("timestamp").dt.convert_time_zone("America/New_York").dt.ordinal_day()
    training, reference = past.filter(local_day % 3 != 0), past.filter(local_day % 3 == 0)
    encoder = OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=12)
    pipeline = make_pipeline(
        ColumnTransformer(
            [("categories", encoder, CATEGORICAL)], remainder="passthrough", sparse_threshold=0
        ),
        RandomForestClassifier(50, max_depth=8, min_samples_leaf=100, random_state=0, n_jobs=-1),
    ).fit(training.select(FEATURES), training["late"])
    # Threads would add the trees up in a changing order, and each run must give the same scores.
    pipeline[-1].set_params(n_jobs=1)

    live = flights.filter(pl.col("timestamp") >= DEPLOYED)
    scores = pl.Series("score", pipeline.predict_proba(live.select(FEATURES))[:, 1])
    return Deployment(
        pipeline,
        training.height,
        reference.drop("labelled_at"),
        live.select("id", "timestamp", *FEATURES, scores),
        live.select("id", "late", pl.col("labelled_at") + LABEL_DELAY).drop_nulls(),
    )
