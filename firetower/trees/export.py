"""An estimator as data: what the client sends when it registers a model.

scikit-learn loads only when an estimator is exported, and Numba never.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from firetower.contract.errors import InvalidInputError, TooLargeError
from firetower.contract.results.base import Result
from firetower.contract.settings.options import Options
from firetower.contract.settings.schema import EstimatorFacts
from firetower.tables.formats.arrays import is_sparse, without_absent
from firetower.tables.reader import Skipped, Table, read_reference
from firetower.trees.forest import Forest, ForestHeader
from firetower.trees.serialisation import damaged, pack, unpack

if TYPE_CHECKING:
    from firetower.trees.estimators.calling import EstimatorCall
    from firetower.trees.estimators.introspection import Estimator


class _Header(Result):
    facts: EstimatorFacts
    forest: ForestHeader | None
    problem: str | None
    absent_is_missing: bool = False
    replayed: bool = False
    surrogate: ForestHeader | None = None


@dataclass(frozen=True, eq=False)
class ExportedModel:
    facts: EstimatorFacts
    outputs: NDArray[np.float64] | None
    """The estimator's own, on the reference: (rows, classes), or (rows, 1) for regression.

    Without `facts.has_scores`, the class that it decides on has 1, and the others 0."""
    forest: Forest | None
    problem: str | None
    """Why there is no forest, and the way out."""
    absent_is_missing: bool = False
    """As in `Schema`."""
    replayed: bool = False
    """The reference, in its order, gives the forest's trees the very samples that they drew."""
    surrogate: Forest | None = None
    """Where there is no forest: trees that imitate the estimator."""

    def to_bytes(self) -> bytes:
        trees = self.forest or self.surrogate
        arrays = trees.arrays() if trees else {}
        if self.outputs is not None:
            arrays["outputs"] = self.outputs
        fields = {name: getattr(self, name) for name in _Header.model_fields}
        headers = {name: own.header() for name, own in fields.items() if isinstance(own, Forest)}
        return pack(_Header(**fields | headers), arrays)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        header, arrays = unpack(data, _Header)
        facts, outputs = header.facts, arrays.pop("outputs", None)
        forest = Forest.from_parts(header.forest, arrays) if header.forest else None
        surrogate = Forest.from_parts(header.surrogate, arrays) if header.surrogate else None
        if (forest and (surrogate or forest.fidelity)) or (surrogate and not surrogate.fidelity):
            raise damaged("they are neither exact nor a surrogate that states its fidelity")
        classes = len(facts.classes)
        suits = {"regression": classes == 0, "binary": classes == 2, "multiclass": classes > 2}
        if not suits[facts.task] or len(set(facts.classes)) < classes:
            raise damaged("the classes do not suit the task")
        if (trees := forest or surrogate) and (trees.classes != facts.classes or outputs is None):
            raise damaged("they do not come with their estimator's classes and outputs")
        if outputs is not None and not (
            outputs.dtype == np.float64
            and outputs.shape[1:] == (classes or 1,)
            and np.isfinite(outputs).all()
        ):
            raise damaged("the estimator's outputs are not one finite number per row and class")
        plain = header.problem, header.absent_is_missing, header.replayed
        return cls(facts, outputs, forest, *plain, surrogate)


class Export(NamedTuple):
    reference: pl.DataFrame
    model: ExportedModel
    call: "EstimatorCall"
    """On the reference. It can be moved to other tables."""


def export_model(estimator: Any, reference: pl.DataFrame, options: Options) -> ExportedModel:
    """For a reference that was read from a file."""
    from firetower.trees.estimators.introspection import Estimator

    return _export(Estimator(estimator), reference, None, options).model


def export(
    estimator: Any, reference: Table | bytes, options: Options, skipped: Skipped | None = None
) -> Export:
    """For a reference as the user holds it, which is what the estimator gets."""
    from firetower.trees.estimators.introspection import Estimator

    model = Estimator(estimator)
    frame = read_reference(reference, options, model.steps.names or (), skipped, verbatim=True)
    return _export(model, frame, reference, options)


def _export(model: "Estimator", reference: pl.DataFrame, original: Any, options: Options) -> Export:
    """An estimator that cannot be converted still gives its facts and, if it can, its outputs."""
    from firetower.trees.convert import convert
    from firetower.trees.estimators.calling import EstimatorCall
    from firetower.trees.estimators.user_table import UserTable
    from firetower.trees.estimators.verification import (
        own_code_mismatch,
        reference_mismatch,
        text_in_function,
    )
    from firetower.trees.importers.source import UnconvertibleError

    names = model.steps.names or _unnamed_inputs(model, reference, options)
    absent_is_missing = model.steps.absent_is_missing
    if absent_is_missing and is_sparse(original):
        reference = without_absent(reference, original, names)
    call = EstimatorCall(model, UserTable(reference, original), names, options)
    facts = _facts(model, [column.name for column in call.columns], reference, options)
    model.note_missing_values(call.columns, options)
    forest = outputs = None
    model.problem = model.problem or text_in_function(call)
    try:
        forest = convert(model, call.columns)
    except (UnconvertibleError, TooLargeError) as error:
        model.problem = str(error)
    call.infer_types()
    try:
        outputs = call.outputs()
        model.problem = model.problem or reference_mismatch(call, outputs, forest)
        model.problem = model.problem or own_code_mismatch(call, outputs, forest)
    except InvalidInputError as error:
        if not model.steps.count:
            raise  # Nothing shows that it is a fitted model at all.
        model.problem = f"{model.problem or ''} {error}".strip()
    if model.problem and forest:
        forest = None
        call.infer_types()
    if forest:
        inputs = zip(call.columns, call.sources, strict=True)
        levels = {column.name: own.text_levels for column, own in inputs if own.text_levels}
        facts = facts.model_copy(update={"levels": levels or None})
    replayed = bool(forest) and outputs is not None and _replayed(call, outputs)
    exported = ExportedModel(facts, outputs, forest, model.problem, absent_is_missing, replayed)
    if forest is None and outputs is not None:
        exported = _with_surrogate(exported, call)
    return Export(reference, exported, call)


def _with_surrogate(exported: ExportedModel, call: "EstimatorCall") -> ExportedModel:
    from firetower.trees.estimators.calling import EstimatorCall
    from firetower.trees.surrogate.querying import Queries, SchemaReader

    try:
        reader = SchemaReader(call.table.frame, call.options, exported.facts)
        if call.options.score_kind == "rank" and (ranker := call.model.as_ranker()):
            ranked = EstimatorCall(ranker, call.table, call.names, call.options)
            ranked.types = call.types
            surrogate = Queries(ranked).surrogate(reader.reference)
            surrogate = replace(surrogate, classes=exported.facts.classes)
        else:
            surrogate = Queries(call).surrogate(reader.reference, exported.outputs)
    except Exception as error:  # the estimator is anyone's code, and monitoring needs no surrogate
        failure = f"No surrogate could be fitted to it: {str(error)[:200]}"
        return replace(exported, problem=f"{exported.problem} {failure}")
    return replace(exported, surrogate=surrogate)


def _replayed(call: "EstimatorCall", outputs: NDArray[np.float64]) -> bool:
    from firetower.trees.bootstrap_replay import replays, samples_drawn
    from firetower.trees.preprocessing.steps import unchecked

    steps, rows = call.model.steps, np.arange(len(outputs))
    if not (samples := samples_drawn(steps.model, len(rows))):
        return False
    # A value that the forest refuses was not among its training rows.
    with unchecked(), suppress(ValueError, InvalidInputError):
        table = steps.transform(call.as_read(rows, respelt=True))
        return replays(steps.model, table, samples, outputs.argmax(axis=1))
    return False


def _facts(
    model: "Estimator", names: list[str], reference: pl.DataFrame, options: Options
) -> EstimatorFacts:
    """A pipeline fitted on a whole table drops its id and label, which are no features."""
    roles = {*(options.id or ["id"]), options.label or "label", options.timestamp or "timestamp"}
    candidates = set(reference.columns) - roles
    kept = zip(names, model.sources(len(names)), strict=True)
    features = [n for n, s in kept if s.read or n in candidates or model.problem]
    return model.facts(names).model_copy(
        update={"features": tuple(features), "feature_count": len(features)}
    )


def _unnamed_inputs(model: "Estimator", reference: pl.DataFrame, options: Options) -> list[str]:
    from firetower.tables.schema.inference import infer_schema

    schema, _ = infer_schema(reference, options, model.facts(None))
    return [column.name for column in schema.features]
