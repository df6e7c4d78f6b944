"""Which input each column of a fitted preprocessing comes from, step by step.

Tracing also loosens the steps, which are copies, so that they accept values that they would refuse.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline

from firetower.tables.values.categories import LARGEST_EXACT_INTEGER
from firetower.trees.estimators.unwrapping import ColumnSubset
from firetower.trees.importers.source import InputHandling, UnconvertibleError
from firetower.trees.preprocessing.inputs import Input, is_number
from firetower.trees.preprocessing.probing import NotColumnwiseError, Probe

_MOVE_IT_OUT = "Apply it before the pipeline, and log the columns that it makes as features."


@dataclass(frozen=True)
class DerivedColumn:
    """A column somewhere in the preprocessing."""

    source: int
    raw: bool = True
    """Its values are still the input's own, apart from imputed ones."""
    discrete: bool = False
    """An encoder, discretiser or indicator made it."""
    line: tuple[float, float] | None = (0.0, 1.0)
    """(a, b) while the input is about a + b × this column."""
    function: str | None = None
    """The step that ran code on it which is known only from trial values."""
    label: str | None = None
    """Its name, if the table is still a frame."""


Columns = list[DerivedColumn]


def refusal(step: str, reason: str, remedy: str = _MOVE_IT_OUT) -> UnconvertibleError:
    return UnconvertibleError(f"Step {step} {reason}. {remedy}")


def not_columnwise(step: str) -> UnconvertibleError:
    return refusal(step, "does not map each value on its own, keeping or reversing their order")


class Tracer:
    def __init__(self, inputs: list[Input], unconvertible: UnconvertibleError | None) -> None:
        """Before an `unconvertible` model, no time is spent on probing."""
        self.inputs, self._unconvertible = inputs, unconvertible
        self.widest = len(inputs)
        self.probed: list[str] = []
        """The steps that no rule covers."""

    def trace(self, step: Any, path: str, columns: Columns) -> Columns:
        if step is None or step == "passthrough":
            return columns
        if step == "drop" or not columns:
            return []
        name = f"{path!r} ({type(step).__name__})"
        if isinstance(step, Pipeline):
            for part, inner in step.steps:
                columns = self.trace(inner, f"{path}/{part}", columns)
            return columns
        require_width(columns, step, name)
        if isinstance(step, ColumnTransformer | FeatureUnion):
            columns = self._branches(step, path, columns)
        else:
            for column in columns:
                self.inputs[column.source].read = True
            rule = _selector if isinstance(step, SelectorMixin) else _RULES.get(type(step))
            if rule is None:
                if self._unconvertible:
                    raise self._unconvertible
                self.probed.append(name)
            columns = (rule or _probed)(step, name, columns, self.inputs)
        self.widest = max(self.widest, len(columns))
        return columns

    def trace_model(self, handling: InputHandling, name: str, columns: Columns) -> Columns:
        """The model's own treatment of categories is one more encoder."""
        made = list(columns)
        for index, levels in handling.levels.items():
            column = columns[index]
            source = self.inputs[column.source]
            if column.raw:
                _note_levels(levels, name, source)
                source.framed = levels.tolist() if handling.framed else source.framed
                source.hashed |= handling.hashed
            elif not (column.discrete and source.encoded):
                raise refusal(
                    column.function or name, "gets categories that an earlier step changed"
                )
            made[index] = replace(column, raw=False, discrete=True)
        return made

    def _branches(self, step: Any, path: str, columns: Columns) -> Columns:
        if isinstance(step, FeatureUnion):
            branches = [(name, inner, columns) for name, inner in step.transformer_list]
        else:
            taken = step._transformer_to_input_indices
            branches = [(n, t, [columns[i] for i in taken[n]]) for n, t, _ in step.transformers_]
        made, refusals = [], []
        for name, inner, given in branches:
            # The other branches still show which inputs are categories.
            try:
                branch = self.trace(inner, f"{path}/{name}", given)
            except UnconvertibleError as error:
                refusals.append(error)
                continue
            weighted = name in (step.transformer_weights or ())
            made += [replace(c, raw=False, line=None) for c in branch] if weighted else branch
        if refusals:
            raise refusals[0]
        return made


def require_width(columns: Columns, step: Any, name: str) -> None:
    if getattr(step, "n_features_in_", len(columns)) != len(columns):
        raise not_columnwise(next((c.function for c in columns if c.function), name))


def _selector(step: Any, name: str, columns: Columns, inputs: list[Input]) -> Columns:
    return [columns[index] for index in step.get_support(indices=True)]


def _subset(step: Any, name: str, columns: Columns, inputs: list[Input]) -> Columns:
    return [replace(columns[index], label=None) for index in step.columns]


def _scaler(step: Any, name: str, columns: Columns, inputs: list[Input]) -> Columns:
    starts, ends = np.asarray(step.inverse_transform(np.outer([0.0, 1.0], np.ones(len(columns)))))
    return [
        replace(c, raw=False, line=c.line and (c.line[0] + c.line[1] * a, c.line[1] * (b - a)))
        for c, a, b in zip(columns, starts, ends, strict=True)
    ]


def _monotone(step: Any, name: str, columns: Columns, inputs: list[Input]) -> Columns:
    if getattr(step, "method", None) == "box-cox":
        strict = step.transform
        step.transform = lambda table: strict(_positive(table))
    return [replace(column, raw=False, line=None) for column in columns]


def _positive(table: Any) -> Any:
    values = np.asarray(table)
    values = values if values.dtype.kind == "f" else values.astype(np.float64)
    return np.maximum(values, np.finfo(values.dtype).tiny)


def _function(step: Any, name: str, columns: Columns, inputs: list[Input]) -> Columns:
    if step.func is None:
        return columns
    return [replace(column, raw=False, line=None, function=name) for column in columns]


def _probed(step: Any, name: str, columns: Columns, inputs: list[Input]) -> Columns:
    try:
        probe = Probe(step, [column.label for column in columns])
    except NotColumnwiseError as error:
        raise refusal(name, str(error)) from error
    step.transform = probe.lenient_transform
    for column, found in zip(columns, probe.inputs, strict=True):
        source = inputs[column.source]
        if found.categories and column.raw:
            numbered = all(map(is_number, found.categories))
            _note_levels(np.array(found.categories, None if numbered else object), name, source)
        elif found.categories and not column.discrete:
            raise refusal(column.function or name, "changes values before they are encoded")
        if "number" in found.effects.values() and column.line and not column.discrete:
            held = column.line[0] + column.line[1] * np.array(found.numbers, np.float64)
            source.knots += [*held, *np.nextafter(held, -np.inf), *np.nextafter(held, np.inf)]
    made = []
    for output, index in enumerate(probe.sources):
        label = probe.labels and probe.labels[output]
        column = replace(columns[index], function=name, label=label or None)
        effect = probe.inputs[index].effects.get(output, "discrete")
        if effect != "kept":
            column = replace(column, raw=False, line=None)
        made.append(replace(column, discrete=True) if effect == "discrete" else column)
    return made


def _note_missing(mark: Any, name: str, columns: Columns, inputs: list[Input]) -> None:
    for column in columns:
        if column.raw and (mark is None or not pd.isna(mark)):
            inputs[column.source].missing = mark
            if not _is_missing(mark):
                inputs[column.source].levels[mark] = None
        elif not pd.isna(mark) and not column.discrete:
            raise refusal(name, f"looks for {mark!r} in transformed values", "Make it come first.")


def _is_missing(value: Any) -> bool:
    """Tables read all of these as missing."""
    return not value.strip() if isinstance(value, str) else bool(pd.isna(value))


def _indicator(step: Any, name: str, columns: Columns, inputs: list[Input]) -> Columns:
    step.error_on_new = False
    _note_missing(step.missing_values, name, columns, inputs)
    return [replace(columns[index], raw=False, discrete=True) for index in step.features_]


def _imputer(step: Any, name: str, columns: Columns, inputs: list[Input]) -> Columns:
    _note_missing(step.missing_values, name, columns, inputs)
    kept = ~pd.isna(step.statistics_) | step.keep_empty_features
    made = [column for column, keep in zip(columns, kept, strict=True) if keep]
    if step.add_indicator:
        made += _indicator(step.indicator_, name, columns, inputs)
    return made


def _discretiser(step: Any, name: str, columns: Columns, inputs: list[Input]) -> Columns:
    made = []
    for column, edges in zip(columns, step.bin_edges_, strict=True):
        if column.line and not column.discrete and np.isfinite(edges).all():
            middles = (edges[:-1] + edges[1:]) / 2
            inputs[column.source].knots += list(column.line[0] + column.line[1] * middles)
        elif step.encode != "ordinal" and not column.discrete and np.isfinite(edges).all():
            raise refusal(name, "one-hot encodes a non-linear transform", 'Use encode="ordinal".')
        inputs[column.source].numeric |= not column.discrete
        binned = replace(column, raw=False, discrete=column.discrete or bool(column.line))
        made += [binned] * (1 if step.encode == "ordinal" else len(edges) - 1)
    return made


def _encoder(step: Any, name: str, columns: Columns, inputs: list[Input]) -> Columns:
    if isinstance(step, preprocessing.OneHotEncoder):
        widths = step._n_features_outs
        if step.handle_unknown == "error":
            step.handle_unknown = "ignore"
    elif isinstance(step, preprocessing.OrdinalEncoder):
        widths = [1] * len(columns)
        if step.handle_unknown == "error":
            step.handle_unknown, step.unknown_value = "use_encoded_value", -1
    else:
        widths = [len(step.encodings_) // len(columns)] * len(columns)

    by_target = isinstance(step, preprocessing.TargetEncoder)
    made: Columns = []
    for column, levels, width in zip(columns, step.categories_, widths, strict=True):
        inputs[column.source].cross_fitted |= by_target
        if column.raw:
            if by_target:
                # In this order, the categories on each side of a split are one run.
                levels = levels[np.argsort(step.encodings_[len(made)], kind="stable")]
            _note_levels(levels, name, inputs[column.source])
        elif not column.discrete:
            raise refusal(column.function or name, "changes values before they are encoded")
        made += [replace(column, raw=False, discrete=True)] * width
    return made


def _note_levels(levels: Any, name: str, source: Input) -> None:
    missing = np.array([_is_missing(level) for level in levels], np.bool_)
    if not all(isinstance(level, str) or is_number(level) for level in levels[~missing]):
        source.object_levels = pd.Index(levels[~missing], dtype=levels.dtype)
        raise refusal(name, "has categories that are not text or numbers", "Fit it on text.")
    source.encoded = True
    source.objects |= levels.dtype.kind in "OUS"
    if levels.dtype.kind in "iu":
        # Beside the NaN for a missing one, these would be rounded to floats.
        source.objects |= bool(np.abs(levels.astype(float)).max(initial=0) >= LARGEST_EXACT_INTEGER)
    if levels.dtype == np.float32:
        source.dtype = "float32"
    if missing.any():
        source.missing = levels[missing][-1]
    source.levels.update(dict.fromkeys(levels[~missing]))


_RULES: dict[type, Callable[[Any, str, Columns, list[Input]], Columns]] = {
    preprocessing.StandardScaler: _scaler,
    preprocessing.MinMaxScaler: _scaler,
    preprocessing.MaxAbsScaler: _scaler,
    preprocessing.RobustScaler: _scaler,
    preprocessing.PowerTransformer: _monotone,
    preprocessing.QuantileTransformer: _monotone,
    preprocessing.Binarizer: _monotone,
    preprocessing.FunctionTransformer: _function,
    preprocessing.KBinsDiscretizer: _discretiser,
    preprocessing.OneHotEncoder: _encoder,
    preprocessing.OrdinalEncoder: _encoder,
    preprocessing.TargetEncoder: _encoder,
    ColumnSubset: _subset,
    SimpleImputer: _imputer,
    MissingIndicator: _indicator,
}
