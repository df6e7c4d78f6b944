"""A fitted estimator, asked about itself and run on Firetower's tables."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit

from firetower.contract.errors import InvalidInputError
from firetower.contract.options import Options, Task
from firetower.contract.schema import EstimatorFacts
from firetower.tables.categories import scalar_text
from firetower.tables.conventions import Conventions, settled
from firetower.tables.names import find_columns
from firetower.tables.numbers import numbers
from firetower.tables.problems import Problems, listing
from firetower.trees.encoding import as_numbers, number
from firetower.trees.folding.inputs import estimator_table, spelt
from firetower.trees.folding.preprocessing import Preprocessing, unchecked
from firetower.trees.importers.source import LinearModel
from firetower.trees.unwrapping import as_estimator, unwrap


class Estimator:
    def __init__(self, estimator: Any) -> None:
        if not hasattr(estimator, "predict"):
            raise InvalidInputError(
                f"`estimator` must be a fitted model, not a {type(estimator).__name__}."
            )
        self._estimator = estimator = as_estimator(estimator)
        unwrapped = unwrap(estimator)
        self.members = [Preprocessing(steps) for steps in unwrapped.members]
        self.steps = self.members[0]
        self.calibrated, self._thresholded = unwrapped.calibrated, unwrapped.thresholded
        self.customised = unwrapped.customised
        """It predicts by code of its own, so it may give something else than its trees do."""
        _share_categories(self.members)
        model = self.steps.model if self.calibrated is None else self.calibrated
        several = not hasattr(model, "classes_") and np.size(getattr(model, "intercept_", 0)) > 1
        if several or getattr(model, "n_outputs_", 1) > 1:
            raise InvalidInputError(
                "The estimator predicts several targets. Register each as a model of its own, "
                "with its logged predictions and no estimator."
            )
        self.classes = spelt(list(getattr(model, "classes_", ())))
        if len(self.classes) == 1:
            raise InvalidInputError("The estimator was fitted on one class. It needs two or more.")
        self._method = "predict_proba" if self.classes else "predict"
        self.problem = next((steps.problem for steps in self.members if steps.problem), None)
        """Why it cannot be explained."""
        source = self.steps.source
        if isinstance(source, LinearModel) and not source.has_link and self.calibrated is None:
            self.problem = (
                f"The margin of this {type(model).__name__} does not give probabilities by a "
                "logistic function. Wrap it in CalibratedClassifierCV."
            )

    def facts(self, names: Sequence[str] | None) -> EstimatorFacts:
        """`names` are its inputs', where they are known."""
        tasks: dict[int, Task] = {0: "regression", 2: "binary"}
        inputs = zip(names or (), self.steps.inputs, strict=False)
        return EstimatorFacts(
            task=tasks.get(len(self.classes), "multiclass"),
            classes=self.classes,
            features=None if names is None else tuple(names),
            feature_count=self.steps.count,
            categorical=tuple(name for name, source in inputs if source.categorical),
            has_scores=hasattr(self._estimator, self._method),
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
            if source is None or self.problem:
                return None
            threshold = float(expit(source.stretch * threshold))
        first_is_positive = getattr(model, "pos_label", None) == model.classes_[0]
        return 1 - threshold if first_is_positive else threshold

    def columns(
        self, table: pl.DataFrame, names: Sequence[str], options: Options
    ) -> list[pl.Series]:
        """Its inputs in order, with text read as the service reads it.

        One that it drops unread need not be in the table.
        """
        found = find_columns(names, table.columns)
        inputs = dict(zip(names, self.steps.inputs, strict=True))
        needed = (name for name, source in inputs.items() if source.read or self.problem)
        if absent := [name for name in needed if name not in found]:
            raise InvalidInputError(
                f"The estimator needs the columns {listing(absent)}, which the table does not have."
            )
        numeric = [found[name] for name in found if inputs[name].measured]
        given = settled(table, Conventions(options, numeric, ()), Problems()).to_dict()
        columns = []
        for name, source in inputs.items():
            if name not in found:
                column = pl.repeat(None, table.height, dtype=pl.Float64, eager=True)
            else:
                column = given[found[name]]
            if source.measured and not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
                column = numbers(column)
            # LightGBM keeps a name with underscores for its spaces.
            columns.append(column if column.name.replace(" ", "_") == name else column.alias(name))
        return columns

    def note_missing_values(self, reference: Sequence[pl.Series], options: Options) -> None:
        """Tables turn the user's marks for missing into nulls. The estimator expects the mark."""
        pairs = (pair for s in self.members for pair in zip(s.inputs, reference, strict=True))
        for source, column in pairs:
            for mark in map(scalar_text, options.missing_values):
                if source.categorical and mark in source.categories:
                    source.missing = source.by_code[source.categories.index(mark)]
                    source.forget()
                elif source.measured and np.any(as_numbers(column) == number(mark)):
                    source.missing = number(mark)

    def outputs(self, columns: Sequence[pl.Series]) -> NDArray[np.float64]:
        """Its probabilities, as (rows, classes), or its values, as (rows, 1)."""
        rows, size = len(columns[0]), self.steps.rows_at_once
        parts = [self._outputs([c.slice(i, size) for c in columns]) for i in range(0, rows, size)]
        width = len(self.classes) or 1
        if any(part.size != len(part) * width for part in parts):
            raise InvalidInputError("The estimator predicts several targets.")
        found = np.concatenate([np.empty((0, width)), *(part.reshape(-1, width) for part in parts)])
        if not np.isfinite(found).all():
            row = np.flatnonzero(~np.isfinite(found).all(axis=1))[0] + 1
            raise InvalidInputError(f"The estimator gives no number for row {row:,}.")
        return found

    def _outputs(self, columns: Sequence[pl.Series]) -> NDArray[Any]:
        with unchecked():
            given = zip(self.steps.inputs, columns, strict=True)
            table = estimator_table([s.from_column(c) for s, c in given], self.steps.names)
        try:
            return np.asarray(getattr(self._estimator, self._method)(table))
        except Exception as error:
            if self.problem or self.calibrated is not None:
                raise InvalidInputError(f"The estimator fails on these rows: {error}") from error
        # It refuses some value, such as an unknown category, for which the trees have a branch.
        made = self.steps.transform(table)
        with unchecked():
            if sparse.issparse(made) and not self.steps.entrance.absent_is_missing:
                made = made.toarray()
            try:
                return np.asarray(getattr(self.steps.model, self._method)(made))
            except Exception as error:
                raise InvalidInputError(f"The estimator fails on these rows: {error}") from error


def _share_categories(members: Sequence[Preprocessing]) -> None:
    """Each fold of a calibration may have met categories that the others did not."""
    for inputs in zip(*(steps.inputs for steps in members), strict=True):
        if len(inputs) > 1 and all(source.encoded for source in inputs):
            levels = {level: None for source in inputs for level in source.levels}
            for source in inputs:
                source.levels = levels
                source.forget()
