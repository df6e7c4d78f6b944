"""Scouter's PSI of every feature, with its profile of the reference prepared."""

import polars as pl
from scouter import Drifter, PsiDriftConfig


def prepare(reference_path, current_path):
    reference, current = pl.read_parquet(reference_path), pl.read_parquet(current_path)
    categorical = [name for name, kind in reference.schema.items() if kind == pl.String]
    drifter = Drifter()
    config = PsiDriftConfig(space="bench", name="drift", categorical_features=categorical)
    profile = drifter.create_drift_profile(reference, config)
    return lambda: drifter.compute_drift(current, profile).features
