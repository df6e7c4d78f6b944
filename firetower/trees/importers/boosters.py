"""A library's own `Booster`, with as much of scikit-learn's interface as Firetower uses."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


class NativeBooster:
    """A Booster knows its classes only by number, from 0."""

    def __init__(
        self,
        booster: Any,
        predict: Callable[[Any], Any],
        names: Sequence[str] | None,
        features: int,
        classes: int,
    ) -> None:
        self.booster_, self.predict = booster, predict
        self.feature_names_in_, self.n_features_in_ = names, features
        self.classes_ = np.arange(classes)

    def predict_proba(self, table: Any) -> NDArray[np.float64]:
        scores = np.asarray(self.predict(table), np.float64)
        return np.column_stack([1 - scores, scores]) if scores.ndim == 1 else scores
