"""Retraining with clones of the user's estimator, which only `Monitor` has."""

from typing import Any

import numpy as np
from sklearn.base import clone

from firetower.checks.harm.counterfactual import sample
from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.schema import Schema
from firetower.stats.summaries import Floats
from firetower.tables.contents import features_as_sent
from firetower.tables.rows import Rows
from firetower.trees.estimators.calling import EstimatorCall
from firetower.trees.preprocessing.inputs import spelt


class OwnEstimator:
    def __init__(self, estimator: Any, call: EstimatorCall | None, schema: Schema) -> None:
        if call is None or not hasattr(estimator, "get_params") or clone(estimator) is estimator:
            raise InvalidInputError(
                "refit needs an estimator that scikit-learn can clone and fit. Pass it to Monitor."
            )
        self._estimator, self._call, self._schema = estimator, call, schema

    def __call__(self, training: Rows, test: Rows) -> Floats:
        """The outputs for `test` of a clone that is fitted on `training`."""
        # Drawing rows by their weights suits any pipeline, unlike the argument sample_weight.
        training, classes = sample(training, len(training)), self._schema.classes
        labels = training.facts["label"].to_numpy()
        if classes:
            given = np.asarray(self._estimator.classes_)
            places = np.array([spelt(list(given)).index(name) for name in classes])
            labels = given[places[labels.astype(np.intp)]]
        try:
            model = clone(self._estimator).fit(self._table(training), labels)
            if not classes:
                return np.asarray(model.predict(self._table(test)), np.float64).reshape(-1, 1)
            if self._call.model.has_scores:
                found = model.predict_proba(self._table(test))
            else:
                found = np.equal.outer(model.predict(self._table(test)), model.classes_)
        except (ValueError, TypeError) as error:
            raise InvalidInputError(
                f"The estimator cannot be retrained on these rows: {error} Leave refit out to use "
                "the stand-in."
            ) from error
        # A class that the rows lack has no column.
        outputs = np.zeros((len(test), len(classes)))
        outputs[:, [classes.index(name) for name in spelt(list(model.classes_))]] = found
        return outputs[:, 1:] if self._schema.task == "binary" else outputs

    def _table(self, rows: Rows) -> Any:
        features = features_as_sent(rows, self._schema)
        call = self._call.on(features, features)
        return call.as_read(np.arange(len(rows)), respelt=True)
