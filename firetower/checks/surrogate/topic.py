"""How well the surrogate follows the outputs that the model logs."""

import numpy as np

from firetower.checks.base import Aggregator, Placement, Totals, UnavailableError, simple_check
from firetower.checks.baseline import Baseline
from firetower.checks.columns import Facts, decision_cache_key, output_cache_key
from firetower.checks.surrogate.fitting import (
    identity,
    imitated_column,
    logged_values,
    surrogate_of,
)
from firetower.checks.topic import Topic
from firetower.contract.results.base import Estimate
from firetower.contract.results.report import View
from firetower.stats.intervals import Mass, proportion
from firetower.stats.summaries import SparseSums, Summary
from firetower.tables.rows import Rows
from firetower.trees.surrogate.fidelity import as_margins, follows

_NO_OUTPUTS = "no prediction of one version has logged an output"


def _cache_key(baseline: Baseline) -> object:
    if imitated_column(baseline) == "prediction":
        return decision_cache_key(baseline)
    return output_cache_key(baseline) if surrogate_of(baseline) else None


def _summarise(baseline: Baseline, rows: Rows) -> Summary:
    engine = surrogate_of(baseline)
    assert engine is not None
    fidelity = engine.forest.fidelity
    assert fidelity is not None
    column = imitated_column(baseline)
    if not (rows := rows.filter(rows.facts[column].is_not_null())):
        return {}
    facts, outputs = Facts(rows), logged_values(baseline, rows, column)
    # From the base, or outputs such as 1e9 ± 1 would lose their precision in the squares.
    own = as_margins(outputs, fidelity.floor) - engine.base
    explained = engine.margins(rows.features) - engine.base
    rest, likeliest = own - explained, (np.arange(len(rows)), outputs.argmax(axis=1))
    followed = follows(fidelity, rest[likeliest], explained[likeliest])
    moments = [np.einsum("r,ro->o", facts.weights, each) for each in (own, own**2, rest**2)]
    return {
        "followed": SparseSums.from_dense(facts.mass_by(followed.astype(np.int64), 2)),
        "moments": SparseSums.from_dense(
            np.column_stack([np.full(own.shape[1], len(own)), *moments])
        ),
    }


_SUMS = Aggregator(
    "surrogate",
    _summarise,
    _cache_key,
    needs_features=True,
    across_versions=False,
    placement=Placement(identity),
)


def _assess(baseline: Baseline, totals: Totals) -> dict[str, Estimate]:
    if (engine := surrogate_of(baseline)) is None or engine.forest.fidelity is None:
        raise UnavailableError("needs a surrogate, which explains a model without exact trees")
    others, followed = (Mass(*row) for row in totals.part(_SUMS, "followed", 3).dense(2).tolist())
    _, total, squares, errors = totals.part(_SUMS, "moments", 4).sums.T
    live = Estimate.undefined(_NO_OUTPUTS)
    if weight := followed.weight + others.weight:
        variation = float((squares - total**2 / weight).sum())
        live = Estimate.undefined("the logged outputs do not vary")
        if variation > 1e-9 * squares.sum():
            live = Estimate(value=1 - errors.sum() / variation)
    return {
        "fidelity": live,
        "held_out_fidelity": Estimate(value=engine.forest.fidelity.r2),
        "followed_share": proportion(followed, others, _NO_OUTPUTS),
    }


_VIEW = View(
    title="Surrogate",
    description="The model has no exact trees. Contributions, and each feature's part in a shift "
    "of the prediction, come from a surrogate: trees that imitate it.",
    figures={
        "fidelity": "Share of the logged outputs' variance that the surrogate reproduces",
        "held_out_fidelity": "The surrogate's fidelity on held-out rows of the reference",
        "followed_share": "Share of rows that the surrogate follows closely enough for reasons",
    },
)
TOPIC = Topic(
    checks=(simple_check("surrogate", _SUMS, _assess, _VIEW, lambda b: bool(surrogate_of(b))),)
)
