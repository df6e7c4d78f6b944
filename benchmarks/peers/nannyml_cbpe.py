"""NannyML's confidence-based performance estimation, with its defaults, a stream to a chunk.

Each piece of work reads the file anew.
"""

import warnings

import nannyml
import numpy as np
import pandas as pd


def prepare(path):
    # Chunks of the reference only set its alert thresholds, which are not compared.
    warnings.filterwarnings("ignore", "The resulting number of chunks is too low")

    def frame(scores):
        return pd.DataFrame({"score": scores, "decision": (scores > 0.5).astype(int)})

    def work():
        arrays = np.load(path)
        estimator = nannyml.CBPE(
            y_pred_proba="score",
            y_pred="decision",
            y_true="label",
            metrics=["accuracy", "roc_auc"],
            chunk_size=arrays["streams"].shape[1],
            problem_type="classification_binary",
        ).fit(frame(arrays["scores"]).assign(label=arrays["labels"]))
        result = estimator.estimate(frame(arrays["streams"].ravel()))
        table = result.filter(period="analysis").to_df()
        return {name: table[name, "value"].tolist() for name in ("accuracy", "roc_auc")}

    return work
