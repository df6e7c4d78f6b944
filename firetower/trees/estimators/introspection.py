"""A fitted estimator, asked about itself and called."""

from collections.abc import Sequence
from copy import copy
from numbers import Real
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit
from sklearn.base import OutlierMixin

from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.options import Options, Task
from firetower.contract.settings.schema import EstimatorFacts
from firetower.tables.problems import Problems, listing
from firetower.tables.schema.column_names import find_columns
from firetower.tables.values.categories import scalar_text
from firetower.tables.values.locale import Conventions, normalise
from firetower.tables.values.numbers import numbers
from firetower.trees.encoding import as_numbers, number
from firetower.trees.estimators.unwrapping import Ensemble, as_estimator, unwrap
from firetower.trees.importers.source import LinearModel
from firetower.trees.preprocessing.inputs import Input, spelt
from firetower.trees.preprocessing.steps import Preprocessing, unchecked


class Estimator:
    def __init__(self, estimator: Any) -> None:
        if not hasattr(estimator, "predict"):
            raise InvalidInputError(
                f"`estimator` must be a fitted model, not a {type(estimator).__name__}."
            )
        self._estimator = estimator = as_estimator(estimator)
        unwrapped = unwrap(estimator)
        first, *others = unwrapped.members
        self.steps = Preprocessing(first)
        self.members = [self.steps, *(Preprocessing(own, self.steps.inputs) for own in others)]
        self.ensemble, self._thresholded = unwrapped.ensemble, unwrapped.thresholded
        self.customised = unwrapped.customised
        """It predicts by code of its own, so it may give something else than its trees do."""
        model = self.ensemble.model if self.ensemble else self.steps.model
        classes = getattr(model, "classes_", None)
        several = (classes is None and np.size(getattr(model, "intercept_", 0)) > 1) or any(
            map(np.ndim, () if classes is None else classes)
        )
        if several or getattr(model, "n_outputs_", 1) > 1:
            raise InvalidInputError(
                "The estimator predicts several targets. Register each as a model of its own, "
                "with its logged predictions and no estimator."
            )
        detects_outliers = isinstance(model, OutlierMixin)
        # The last class is the positive one, and an outlier detector's -1 marks the outliers.
        self._labels = [1, -1] if detects_outliers else [] if classes is None else list(classes)
        self.classes = spelt(self._labels)
        if len(self.classes) == 1:
            raise InvalidInputError("The estimator was fitted on one class. It needs two or more.")
        self.has_scores = not self.classes or hasattr(estimator, "predict_proba")
        self._method = "predict_proba" if self.classes and self.has_scores else "predict"
        self.problem = next((steps.problem for steps in self.members if steps.problem), None)
        """Why it has no exact explanation."""
        if detects_outliers:
            self.problem = f"{type(model).__name__} detects outliers, and gives only decisions."
        elif unlinked := self._without_link(0 if self.ensemble is None else self.ensemble):
            self.problem = (
                f"The margin of this {unlinked} does not give probabilities by a "
                "logistic function. Wrap it in CalibratedClassifierCV."
            )
        elif not (self.has_scores or self.problem):
            self.problem = f"This {type(estimator).__name__} has no `predict_proba`."

    def _without_link(self, member: Ensemble | int, calibrated: bool = False) -> str | None:
        """The class of a linear model that needs a calibration around it, and has none."""
        if isinstance(member, Ensemble):
            # One-vs-rest of two classes has one member, whose margin it hands on.
            calibrated &= len(member.members) == 1
            calibrated |= hasattr(member.model, "calibrated_classifiers_")
            return next(
                filter(None, (self._without_link(m, calibrated) for m in member.members)), None
            )
        steps = self.members[member]
        lacks = isinstance(steps.source, LinearModel) and not steps.source.has_link
        return type(steps.model).__name__ if lacks and not calibrated else None

    @property
    def transforms(self) -> bool:
        return any(steps.transforms for steps in self.members)

    @property
    def function_inputs(self) -> set[int]:
        return {index for steps in self.members for index in steps.function_inputs}

    def sources(self, count: int) -> list[Input]:
        """What is known of each of its `count` inputs."""
        return self.steps.inputs or [Input() for _ in range(count)]

    def facts(self, names: Sequence[str] | None) -> EstimatorFacts:
        """`names` are its inputs', where they are known."""
        tasks: dict[int, Task] = {0: "regression", 2: "binary"}
        inputs = zip(names or (), self.steps.inputs, strict=False)
        return EstimatorFacts(
            task=tasks.get(len(self.classes), "multiclass"),
            classes=self.classes,
            features=None if names is None else tuple(names),
            feature_count=self.steps.count or None,
            categorical=tuple(name for name, source in inputs if source.categorical),
            has_scores=self.has_scores,
            threshold=self._threshold(),
        )

    def _threshold(self) -> float | None:
        """That of scikit-learn's two threshold wrappers."""
        model, source = self._thresholded, self.steps.source
        threshold = getattr(model, "best_threshold_", getattr(model, "threshold", None))
        if len(self.classes) != 2 or not isinstance(threshold, Real):
            return None
        threshold = float(threshold)
        if model.response_method == "decision_function" or not hasattr(model, "predict_proba"):
            if source is None or self.problem or len(self.members) > 1:
                return None
            threshold = float(expit(source.margin_scale * threshold))
        first_is_positive = getattr(model, "pos_label", None) == model.classes_[0]
        return 1 - threshold if first_is_positive else threshold

    def columns(
        self, table: pl.DataFrame, names: Sequence[str], options: Options, *, partial: bool
    ) -> list[pl.Series]:
        """Its inputs in order, with text read as the service reads it.

        One that it drops unread need not be in the table, nor need any if it is `partial`.
        """
        found = find_columns(names, table.columns)
        inputs = dict(zip(names, self.sources(len(names)), strict=True))
        needed = (name for name, source in inputs.items() if source.read or self.problem)
        if not partial and (absent := [name for name in needed if name not in found]):
            raise InvalidInputError(
                f"The estimator needs the columns {listing(absent)}, which the table does not have."
            )
        numeric = [found[name] for name in found if inputs[name].numeric and not self.problem]
        given = normalise(table, Conventions(options, numeric, ()), Problems()).to_dict()
        columns = []
        for name, source in inputs.items():
            if name not in found:
                column = pl.repeat(None, table.height, dtype=pl.Float64, eager=True)
            else:
                column = given[found[name]]
            if source.numeric and not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
                column = numbers(column)
            # LightGBM keeps a name with underscores for its spaces.
            columns.append(column if column.name.replace(" ", "_") == name else column.alias(name))
        return columns

    def note_missing_values(self, reference: Sequence[pl.Series], options: Options) -> None:
        """Tables turn the user's marks for missing into nulls. The estimator expects the mark."""
        pairs = (pair for s in self.members for pair in zip(s.inputs, reference, strict=False))
        for source, column in pairs:
            for mark in map(scalar_text, options.missing_values):
                if source.categorical and mark in source.categories:
                    source.missing = source.by_code[source.categories.index(mark)]
                    source.clear_cache()
                elif source.numeric and np.any(as_numbers(column) == number(mark)):
                    source.missing = number(mark)

    def as_ranker(self) -> Self | None:
        """A binary classifier without probabilities, as a regression on its `decision_function`."""
        if self.has_scores or len(self.classes) != 2:
            return None
        if not hasattr(self._estimator, "decision_function"):
            return None
        other = copy(self)
        other.classes, other.has_scores, other._method = (), True, "decision_function"
        return other

    def predict(self, table: Any, rows: int, *, lenient: bool = False) -> NDArray[np.float64]:
        """Its probabilities, as (rows, classes), or its values, as (rows, 1).

        Without probabilities, the class that it decides on has 1. `lenient` runs copies of its
        steps that accept what they would refuse. `EstimatorCall` makes the table.
        """
        try:
            if lenient:
                made = self.steps.transform(table)
                if sparse.issparse(made) and not self.steps.handling.absent_is_missing:
                    made = made.toarray()
                made = self.steps.handling.as_text(made)
                with unchecked():
                    found = np.asarray(getattr(self.steps.model, self._method)(made))
            else:
                found = np.asarray(getattr(self._estimator, self._method)(table))
            if not self.has_scores and found.size == rows:
                found = found.reshape(-1, 1) == np.array(self._labels)
                found = np.where(found.any(axis=1, keepdims=True), found, np.nan)
            found = found.astype(np.float64)
        except Exception as error:
            raise InvalidInputError(f"The estimator fails on these rows: {error}") from error
        if found.size != rows * (len(self.classes) or 1):
            raise InvalidInputError("The estimator predicts several targets.")
        return found.reshape(rows, -1)
