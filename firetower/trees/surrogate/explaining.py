"""A surrogate's explanation of a row, held against what the model itself gave."""

from typing import Any

import numpy as np
import polars as pl

from firetower.contract.results.explanations import Explanation, Method
from firetower.contract.results.surrogates import Fidelity
from firetower.formatting import BRIEF, number
from firetower.trees.explaining.engine import ForestEngine
from firetower.trees.surrogate.fidelity import as_margins, follows

_NO_OUTPUT = "No reasons are given: the row logged no output to hold the surrogate against."


def approximate(fidelity: Fidelity) -> str:
    return f"This is approximate: it comes from a surrogate, which {fidelity.statement}."


def unfaithful(fidelity: Fidelity) -> str:
    return f"No reasons are given: the surrogate {fidelity.statement}."


def explain(
    engine: ForestEngine,
    features: pl.DataFrame,
    *,
    logged: Any = None,
    hypothetical: bool = False,
    explained_class: str | None = None,
    method: Method = "paths",
    **more: Any,
) -> Explanation:
    """`ForestEngine.explain`, for a surrogate too. A `hypothetical` row has no output to match."""
    classes, fidelity = engine.forest.classes, engine.forest.fidelity
    if fidelity and explained_class is None and np.ndim(logged):
        explained_class = classes[int(np.argmax(logged))]
    found = engine.explain(
        features, logged=logged, explained_class=explained_class, method=method, **more
    )
    if fidelity is None:
        return found
    rest, cause = None, None if hypothetical else _NO_OUTPUT
    if found.logged is not None:
        rest = as_margins(np.array(found.logged), fidelity.floor) - found.prediction
        explained = np.array(found.prediction - found.base)
        cause = None if follows(fidelity, rest, explained) else _not_followed(found, float(rest))
    return found.model_copy(
        update={
            "method": "surrogate",
            "unexplained": None if rest is None else float(rest),
            "fidelity": fidelity.r2,
            "of_decisions": fidelity.of_decisions or None,
            "caveat": approximate(fidelity),
            "withheld": cause if fidelity.faithful else unfaithful(fidelity),
            # They would pass for rules that the model has learned.
            "paths": [],
        }
    )


def _not_followed(found: Explanation, rest: float) -> str:
    assert found.logged is not None
    scale = f" in {found.scale}" if found.scale else ""
    return (
        "No reasons are given: the surrogate does not follow the model on this row. It gives "
        f"{number(found.output, BRIEF)} where the model gave {number(found.logged, BRIEF)}, which "
        f"leaves {number(abs(rest), BRIEF)}{scale} unexplained."
    )
