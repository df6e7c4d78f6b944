"""What a team would write instead: COPY to JSONB, shap, NannyML and Fairlearn on each batch."""

import json
import warnings
from pathlib import Path

import nannyml
import numpy as np
import pandas as pd
import psycopg
import shap
from fairlearn.metrics import MetricFrame, selection_rate


def prepare(folder, database_url, batch_rows):
    warnings.filterwarnings("ignore", "The resulting number of chunks")  # one batch is one chunk
    folder, batch_rows = Path(folder), int(batch_rows)
    model = json.loads((folder / "model.json").read_text())
    features, categories = model["features"], model["categories"]
    # This environment's scikit-learn is older, so the very same trees come as arrays.
    trees = [{name: np.array(part) for name, part in tree.items()} for tree in model["trees"]]
    explainer = shap.TreeExplainer({"trees": trees, "input_dtype": np.float32})
    drift = nannyml.UnivariateDriftCalculator(
        column_names=features,
        treat_as_categorical=list(categories),
        continuous_methods=["kolmogorov_smirnov"],
        categorical_methods=["jensen_shannon"],
        chunk_size=batch_rows,
    ).fit(pd.read_parquet(folder / "reference.parquet"))
    log = pd.read_parquet(folder / "log.parquet")
    connection = psycopg.connect(database_url)
    connection.execute("CREATE TABLE predictions (id text PRIMARY KEY, body jsonb)")

    def monitor(batch):
        lines = batch.to_json(orient="records", lines=True, date_format="iso").splitlines()
        with connection.cursor().copy("COPY predictions FROM STDIN") as copy:
            for record in zip(batch["id"], lines, strict=True):
                copy.write_row(record)
        connection.commit()

        encoded = batch[features].assign(
            **{name: pd.Index(known).get_indexer(batch[name]) for name, known in categories.items()}
        )
        contributions = explainer.shap_values(
            encoded.to_numpy(float), approximate=True, check_additivity=False
        )
        distances = drift.calculate(batch).filter(period="analysis").to_df()
        decisions = batch["score"] > 0.5
        rates = MetricFrame(
            metrics=selection_rate,
            y_true=decisions,
            y_pred=decisions,
            sensitive_features=batch[model["group"]],
        )
        return {
            "contributions": dict(zip(features, np.abs(contributions).mean(axis=0), strict=True)),
            "ks": {
                name: distances[name, "kolmogorov_smirnov", "value"].iloc[0]
                for name in features
                if name not in categories
            },
            "selection_rates": rates.by_group.to_dict(),
        }

    monitor(log[:batch_rows])
    connection.execute("TRUNCATE predictions")
    connection.commit()
    return lambda: [monitor(log[at : at + batch_rows]) for at in range(0, len(log), batch_rows)][-1]
