"""From Firetower's advice to a promoted model: retraining, MLflow, a shadow version and the gate.

With `firetower serve` running, and the package `mlflow` or MLFLOW_TRACKING_URI:

    python retraining_loop.py

`retrain` and `release` are the two steps of a pipeline. The rest stands for a lender's servers and
its customers, who begin to default more often in one region.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

import mlflow
import numpy as np
import polars as pl
from sklearn.ensemble import RandomForestClassifier

from firetower import Client, GateFailedError
from firetower.client import Model
from firetower.integrations.mlflow import log_reference

NAME, LABEL, FEATURES = "loan-risk", "defaulted", ["income", "debt", "region"]


def retrain(client: Client) -> Model | None:
    """What the webhook's event `retrain_advised` starts. It gives the new version, as a shadow."""
    remedies = client.model(NAME).remedies()
    print(remedies.summary)
    if not remedies.retrain.advised:
        return None
    rows = remedies.training_rows()
    if remedies.retrain.needs_older_rows:
        rows = pl.concat([original_rows(), rows], how="diagonal_relaxed")
    return client.register(NAME, estimator=train(rows), shadow=True)


def release(candidate: Model) -> bool:
    """Call it daily while the shadow runs. It promotes only once the labels allow it."""
    try:
        version = candidate.promote(fail_on="worse").version
    except GateFailedError as refusal:
        print(f"Not yet. {refusal}")
        return False
    mlflow.MlflowClient().set_registered_model_alias(NAME, "champion", version)
    print(f"Version {version} passed the gate, and is promoted.")
    return True


def train(rows: pl.DataFrame) -> str:
    """Logs a forest in MLflow, with the newest fifth of the rows as its reference."""
    rows = rows.sort("timestamp")
    training, held_out = rows[: len(rows) * 4 // 5], rows[len(rows) * 4 // 5 :]
    forest = RandomForestClassifier(30, min_samples_leaf=30, random_state=0)
    forest.fit(training[FEATURES].to_pandas(), training[LABEL], training["weight"])
    with mlflow.start_run():
        logged = mlflow.sklearn.log_model(
            forest,
            name="model",
            registered_model_name=NAME,
            pip_requirements=["scikit-learn"],
            skops_trusted_types=["sklearn.tree._tree.Tree"],
        )
    log_reference(logged.model_uri, held_out.drop("weight"), label=LABEL, features=FEATURES)
    return f"models:/{NAME}/{logged.registered_model_version}"


def loans(month: int, *, recession: bool, rows: int = 3000) -> pl.DataFrame:
    rng = np.random.default_rng(month)
    (income, debt), region = rng.normal(size=(2, rows)), rng.integers(0, 4, rows)
    risk = debt - income - 1.5 + 3 * recession * (region == 0)
    start = datetime(2024, month, 1, tzinfo=UTC)
    return pl.DataFrame(
        {
            "id": [f"{month}-{number}" for number in range(rows)],
            "timestamp": [start + timedelta(days=30 * number / rows) for number in range(rows)],
            "income": income,
            "debt": debt,
            "region": region,
            LABEL: (rng.logistic(risk) > 0).astype(int),
        }
    )


def original_rows() -> pl.DataFrame:
    return loans(1, recession=False, rows=6000).with_columns(weight=1.0)


def serve(table: pl.DataFrame, *versions: Model) -> None:
    """Every version logs under the same ids, and the labels are sent once."""
    for version in versions:
        forest: Any = mlflow.sklearn.load_model(f"models:/{NAME}/{version.version}")
        scores = forest.predict_proba(table[FEATURES].to_pandas())[:, 1]
        version.log(table.drop(LABEL).with_columns(score=scores))
    versions[0].log_labels(table.select("id", LABEL))
    versions[0].wait()


def main() -> None:
    client = Client()
    champion = client.register(NAME, estimator=train(original_rows()))
    serve(loans(3, recession=False), champion)
    assert retrain(client) is None

    serve(pl.concat(loans(month, recession=True) for month in (4, 5)), champion)
    print(champion.incidents(open_only=True)[0].summary)
    candidate = retrain(client)
    assert candidate is not None

    june = loans(6, recession=True)
    for served in (june[:20], june[20:]):
        serve(served, champion, candidate)
        if release(candidate):
            break


if __name__ == "__main__":
    main()
