"""A fitted additive model as plain tables, which needs no library to evaluate or edit."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from firetower.contract.settings.options import Task
from firetower.stats.binning import Codes
from firetower.stats.summaries import Floats

Term = tuple[int, ...]
"""One axis, or two."""


@dataclass(frozen=True)
class AdditiveModel:
    task: Task
    intercept: Floats
    terms: Mapping[Term, Floats]
    """(bins, outputs), or (bins, bins, outputs)."""

    def term(self, term: Term, codes: Codes) -> Floats:
        """(rows, outputs), from codes of (axes, rows)."""
        return np.asarray(self.terms[term][tuple(codes[list(term)])])

    def margins(self, codes: Codes) -> Floats:
        margins = np.tile(self.intercept, (codes.shape[1], 1))
        for term in self.terms:
            margins += self.term(term, codes)
        return margins

    def predict(self, codes: Codes) -> Floats:
        margins = self.margins(codes)
        if self.task == "multiclass":
            return np.asarray(special.softmax(margins, axis=1))
        return np.asarray(special.expit(margins)) if self.task == "binary" else margins
