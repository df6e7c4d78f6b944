"""An X-ray with what its edits need, and both as bytes. Reading imports no learning library."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from firetower.contract.errors import InvalidInputError
from firetower.contract.results.base import Result
from firetower.contract.results.xray import Edit, EditResult, Twin, XRay
from firetower.trees.serialisation import pack, unpack
from firetower.xray.additive import AdditiveModel, Term
from firetower.xray.edits import Editor, Layout
from firetower.xray.performance import Evaluator


class _Header(Result):
    xray: XRay
    layout: Layout | None = None
    terms: dict[Twin, list[Term]] = {}  # noqa: RUF012 - pydantic copies defaults
    threshold: float = 0.5
    fingerprint: str | None = None


@dataclass(frozen=True)
class Record:
    xray: XRay
    editor: Editor | None
    fingerprint: str | None = None
    """Of the baseline and the settings that it was made with. Release 0.1.0 stored none."""

    def try_edit(self, edit: Edit) -> EditResult:
        if self.editor is None:
            raise InvalidInputError(f"No edit can be tried. {self.xray.skipped['edits']}")
        return self.editor.try_edit(edit)

    def to_bytes(self) -> bytes:
        if (editor := self.editor) is None:
            return pack(_Header(xray=self.xray, fingerprint=self.fingerprint), {})
        arrays: dict[str, NDArray[Any]] = {
            "masses": editor.masses,
            "codes": editor.codes,
            "groups": editor.groups,
            "labels": editor.evaluator.labels,
            "weights": editor.evaluator.weights,
        }
        for twin, model in editor.models.items():
            tables = [model.intercept, *model.terms.values()]
            arrays[twin] = np.concatenate([t.reshape(-1, len(model.intercept)) for t in tables])
        terms = {twin: list(model.terms) for twin, model in editor.models.items()}
        header = _Header(
            xray=self.xray,
            layout=editor.layout,
            terms=terms,
            threshold=editor.evaluator.threshold,
            fingerprint=self.fingerprint,
        )
        return pack(header, arrays)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        header, arrays = unpack(data, _Header)
        if (layout := header.layout) is None:
            return cls(header.xray, None, header.fingerprint)
        task, models = header.xray.task, {}
        for twin, terms in header.terms.items():
            shapes = [[layout.axes[index].size for index in term] for term in terms]
            ends = np.cumsum([1, *(np.prod(shape) for shape in shapes)])
            intercept, *flat = np.split(arrays[twin], ends[:-1])
            tables = [own.reshape(*shape, -1) for own, shape in zip(flat, shapes, strict=True)]
            models[twin] = AdditiveModel(task, intercept[0], dict(zip(terms, tables, strict=True)))
        evaluator = Evaluator(task, arrays["labels"], arrays["weights"], header.threshold)
        rows = (arrays["masses"], arrays["codes"], arrays["groups"])
        return cls(header.xray, Editor(layout, models, *rows, evaluator), header.fingerprint)
