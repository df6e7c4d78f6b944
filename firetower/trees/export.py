"""An estimator as data: what the client sends when it registers a model.

scikit-learn loads only when an estimator is exported, and Numba never.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from firetower.contract.errors import InvalidInputError, TooLargeError
from firetower.contract.options import Options
from firetower.contract.results import Result
from firetower.contract.schema import EstimatorFacts
from firetower.trees.archive import damaged, pack, unpack
from firetower.trees.forest import Forest, ForestHeader

if TYPE_CHECKING:
    from firetower.trees.estimators import Estimator


class _Header(Result):
    facts: EstimatorFacts
    forest: ForestHeader | None
    problem: str | None


@dataclass(frozen=True, eq=False)
class ExportedModel:
    facts: EstimatorFacts
    outputs: NDArray[np.float64] | None
    """The estimator's own, on the reference: (rows, classes), or (rows, 1) for regression."""
    forest: Forest | None
    problem: str | None
    """Why there is no forest, and the way out."""

    def to_bytes(self) -> bytes:
        arrays = self.forest.arrays() if self.forest else {}
        if self.outputs is not None:
            arrays["outputs"] = self.outputs
        forest = self.forest.header() if self.forest else None
        return pack(_Header(facts=self.facts, forest=forest, problem=self.problem), arrays)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        header, arrays = unpack(data, _Header)
        facts, outputs = header.facts, arrays.pop("outputs", None)
        forest = Forest.from_parts(header.forest, arrays) if header.forest else None
        classes = len(facts.classes)
        suits = {"regression": classes == 0, "binary": classes == 2, "multiclass": classes > 2}
        if not suits[facts.task] or len(set(facts.classes)) < classes:
            raise damaged("the classes do not suit the task")
        if forest and (forest.classes != facts.classes or outputs is None):
            raise damaged("they do not come with their estimator's classes and outputs")
        if outputs is not None and not (
            outputs.dtype == np.float64
            and outputs.shape[1:] == (classes or 1,)
            and np.isfinite(outputs).all()
        ):
            raise damaged("the estimator's outputs are not one finite number per row and class")
        return cls(facts, outputs, forest, header.problem)


def export_model(estimator: Any, reference: pl.DataFrame, options: Options) -> ExportedModel:
    """An estimator that cannot be converted still gives its facts and, if it can, its outputs."""
    from firetower.trees.convert import convert
    from firetower.trees.estimators import Estimator
    from firetower.trees.importers.source import UnconvertibleError

    model = Estimator(estimator)
    names = model.steps.names or _unnamed_inputs(model, reference, options)
    columns = model.columns(reference, names, options)
    facts = _facts(model, [column.name for column in columns], reference, options)
    model.note_missing_values(columns, options)
    forest = problem = outputs = None
    try:
        forest = convert(model, columns)
    except (UnconvertibleError, TooLargeError) as error:
        problem = str(error)
    if facts.has_scores:
        try:
            outputs = model.outputs(columns)
        except InvalidInputError as error:
            forest, problem = None, f"{problem or ''} {error}".strip()
    return ExportedModel(facts, outputs, forest, problem)


def estimator_outputs(estimator: Any, table: pl.DataFrame) -> NDArray[np.float64]:
    """An estimator fitted without names takes the table's columns in order."""
    from firetower.trees.estimators import Estimator

    model = Estimator(estimator)
    return model.outputs(model.columns(table, model.steps.names or table.columns, Options()))


def _facts(
    model: "Estimator", names: list[str], reference: pl.DataFrame, options: Options
) -> EstimatorFacts:
    """A pipeline fitted on a whole table drops its id and label, which are no features."""
    roles = {*(options.id or ["id"]), options.label or "label", options.timestamp or "timestamp"}
    candidates = set(reference.columns) - roles
    kept = zip(names, model.steps.inputs, strict=True)
    features = [n for n, s in kept if s.read or n in candidates or model.problem]
    return model.facts(names).model_copy(
        update={"features": tuple(features), "feature_count": len(features)}
    )


def _unnamed_inputs(model: "Estimator", reference: pl.DataFrame, options: Options) -> list[str]:
    from firetower.tables.infer import infer_schema

    schema, _ = infer_schema(reference, options, model.facts(None))
    return [column.name for column in schema.features]
