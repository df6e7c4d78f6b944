"""woodelf's path-dependent Shapley values, from the fitted forest on."""

import joblib
import pandas as pd
from woodelf import WoodelfExplainer


def prepare(path, rows):
    forest, values = joblib.load(path)
    table = pd.DataFrame(values[: int(rows)]).add_prefix("x")
    return lambda: WoodelfExplainer(forest).shap_values(table, verbose=False)
