"""A scikit-learn estimator with the calibration that a remedy gives."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags

from firetower.contract.errors import InvalidInputError
from firetower.contract.results.remedies import Calibration
from firetower.remedies.calibration import calibrated
from firetower.stats.summaries import Floats
from firetower.tables.problems import listing
from firetower.trees.preprocessing.inputs import spelt


class Recalibrated(BaseEstimator):  # type: ignore[misc]
    """Wraps a fitted estimator. `calibration` is that of a remedy, or its `to_dict()`."""

    def __init__(self, estimator: Any, calibration: Calibration | Mapping[str, Any]) -> None:
        self.estimator, self.calibration = estimator, calibration

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Changes nothing: both parts are fitted already."""
        return self

    def predict(self, X: Any) -> Any:
        calibration = Calibration.model_validate(self.calibration)
        if not calibration.classes:
            values = np.asarray(self.estimator.predict(X), np.float64)
            return calibrated(calibration, values.reshape(-1, 1))[:, 0]
        order, scores = self._order(calibration), self.predict_proba(X)
        if calibration.threshold is None:
            return self.classes_[scores.argmax(axis=1)]
        positive = scores[:, order[1]] >= calibration.threshold
        return self.classes_[np.where(positive, order[1], order[0])]

    @property
    def predict_proba(self) -> Any:
        """A property, so that a regressor does not seem to have it."""
        _ = self.estimator.predict_proba
        return self._probabilities

    @property
    def classes_(self) -> Any:
        return np.asarray(self.estimator.classes_)

    @property
    def feature_names_in_(self) -> Any:
        return self.estimator.feature_names_in_

    @property
    def n_features_in_(self) -> Any:
        return self.estimator.n_features_in_

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)

    def _probabilities(self, X: Any) -> Floats:
        calibration = Calibration.model_validate(self.calibration)
        order = self._order(calibration)
        scores = np.asarray(self.estimator.predict_proba(X), np.float64)
        return calibrated(calibration, scores[:, order])[:, np.argsort(order)]

    def _order(self, calibration: Calibration) -> list[int]:
        """The estimator's column for each of the calibration's classes."""
        own = spelt(list(self.estimator.classes_))
        if set(own) != set(calibration.classes):
            raise InvalidInputError(
                f"The estimator has the classes {listing(own)}, and the calibration "
                f"{listing(calibration.classes) or 'is that of a regressor'}."
            )
        return [own.index(name) for name in calibration.classes]
