"""An estimator taken apart into its final model and the steps before it, which can be probed."""

import copy
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray
from scipy import sparse
from sklearn.pipeline import Pipeline

from firetower.contract.errors import InvalidInputError
from firetower.trees.folding.inputs import estimator_table
from firetower.trees.folding.lineage import Derived, Tracer, not_columnwise, refusal, require_width
from firetower.trees.importers import import_model
from firetower.trees.importers.source import SourceModel, UnconvertibleError

_CELLS_AT_ONCE = 8_000_000


@contextmanager
def unchecked() -> Iterator[None]:
    """Let NaN and infinities flow through scikit-learn, silently."""
    with (
        sklearn.config_context(assume_finite=True),
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
    ):
        yield


def _flattened(step: Any, path: str) -> list[tuple[str, Any]]:
    if isinstance(step, Pipeline):
        inner = (_flattened(s, f"{path}/{name}".removeprefix("/")) for name, s in step.steps)
        return [part for parts in inner for part in parts]
    return [] if step in (None, "passthrough") else [(path, step)]


class Preprocessing:
    def __init__(self, estimator: Any) -> None:
        *steps, (_, self.model) = _flattened(estimator, "")
        first = steps[0][1] if steps else self.model
        names = getattr(first, "feature_names_in_", None)
        self.names: list[str] | None = None if names is None else [str(name) for name in names]
        self.count: int = getattr(first, "n_features_in_", 0)
        if not self.count:
            raise InvalidInputError("The estimator is not fitted. Call its `fit` first.")

        tracer = Tracer(self.count)
        self.inputs = tracer.inputs
        self.columns = [Derived(index) for index in range(self.count)]
        self.trees: SourceModel | None = None
        self.problem: str | None = None
        """Why `trees` is None."""
        self._steps = copy.deepcopy(steps)
        try:
            with unchecked():
                for name, step in self._steps:
                    self.columns = tracer.trace(step, name, self.columns)
            require_width(self.columns, self.model, type(self.model).__name__)
            self.trees = import_model(self.model)
        except UnconvertibleError as problem:
            self.problem = str(problem)
        self.rows_at_once = max(_CELLS_AT_ONCE // tracer.widest, 16)
        for column in self.columns:
            self.inputs[column.source].read = True
            # Any other model may take text or categories itself.
            self.inputs[column.source].measured |= bool(self.trees) and not column.discrete

    def transform(self, table: Any) -> Any:
        """A NumPy array or a sparse matrix."""
        for name, step in self._steps:
            try:
                with unchecked():
                    table = step.transform(table)
            except Exception as error:
                raise refusal(repr(name), f"fails on trial values ({error})") from error
        return table.tocsr() if sparse.issparse(table) else np.asarray(table)

    def _run(self, values: NDArray[np.float64]) -> Any:
        with unchecked():
            columns = [source.native(row) for source, row in zip(self.inputs, values, strict=True)]
        return self.transform(estimator_table(columns, self.names))

    def table_at(self, values: NDArray[np.float64], columns: Sequence[int]) -> NDArray[np.float64]:
        """Some columns, as (rows, columns), for numbers and codes given as (inputs, rows)."""
        made = self._run(values)[:, columns]
        return np.asarray(made.toarray() if sparse.issparse(made) else made, np.float64)

    def values_at(self, columns: NDArray[Any], values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Each of `columns` when its own input has the matching one of `values`."""
        if not self._steps:
            return values
        sources = np.array([column.source for column in self.columns])[columns]
        # Inputs do not affect each other, so one row tries a value of every input.
        order = np.argsort(sources, kind="stable")
        rows = np.empty(len(order), np.intp)
        rows[order] = np.arange(len(order)) - np.searchsorted(sources[order], sources[order])
        found = np.empty(len(values))
        for first in range(0, rows.max(initial=-1) + 1, self.rows_at_once):
            chosen = np.flatnonzero((rows >= first) & (rows < first + self.rows_at_once))
            within = rows[chosen] - first
            trial = np.ones((self.count, within.max() + 1))
            trial[sources[chosen], within] = values[chosen]
            found[chosen] = np.asarray(self._run(trial)[within, columns[chosen]]).ravel()
        return found

    def require_columnwise(self) -> None:
        """Catch a user's function that mixes columns or rows."""
        suspects = [index for index, column in enumerate(self.columns) if column.function]
        if not suspects:
            return
        random = np.random.default_rng(0)
        trial = random.lognormal(0, 3, (self.count, 64))
        for source, row in zip(self.inputs, trial, strict=True):
            if source.categorical:
                row[:] = random.integers(len(source.levels) + 1, size=len(row))
        sources = np.array([self.columns[index].source for index in suspects])
        whole = self.table_at(trial, suspects)
        pairs = [(self.table_at(trial[:, :8], suspects), whole[:8])]
        # Any two inputs differ in some bit of their index, so one round moves only one of them.
        for bit in range(self.count.bit_length()):
            moved = (np.arange(self.count) >> bit & 1).astype(np.bool_)
            shuffled = np.where(moved[:, None], trial[:, ::-1], trial)
            pairs.append(
                (self.table_at(shuffled, suspects), np.where(moved[sources], whole[::-1], whole))
            )
        for found, expected in pairs:
            same = np.isclose(found, expected, rtol=1e-6, atol=0, equal_nan=True).all(axis=0)
            if not same.all():
                raise not_columnwise(str(self.columns[suspects[np.argmin(same)]].function))
