"""Whether the decisions that were logged follow from the scores as the settings say.

Where they do not, as under a cut-off that was never declared, a changed row's decision is unknown.
"""

import numpy as np

from firetower.checks.baseline import Baseline
from firetower.formatting import BRIEF, number, percent
from firetower.inspection.lookups import class_name, decisions, engine_of
from firetower.tables.decisions import decided_from, predictions_of
from firetower.tables.rows import Rows

# Rounded scores and manual overrides contradict any threshold now and then.
_TOLERATED_SHARE = 0.01
# A cut-off that decides a tenth of the rows otherwise escapes so many in 0.9^50 = 0.5% of cases.
_ENOUGH_PEERS = 50


def logged_decision(baseline: Baseline, row: Rows | None) -> str | None:
    if row is None:
        return None
    return class_name(baseline.completed(row).facts["prediction"][0], baseline.schema)


def contradiction(baseline: Baseline, row: Rows | None, peers: Rows | None = None) -> str | None:
    """Why no decision can be told for a change to `row`. `peers` were logged around it."""
    schema = baseline.schema
    if not schema.classes or (schema.task == "binary" and schema.threshold is None):
        return None
    rule, mend = "the likeliest class", ""
    if schema.task == "binary" and schema.threshold is not None:
        rule = f"the threshold of {number(schema.threshold)}"
        mend = " If the deployed model has another cut-off, give it in the option `threshold`."
    if row is not None and _contradicting_share(baseline, row):
        return (
            f"This row was logged with the decision {logged_decision(baseline, row)}, which "
            f"{rule} does not give.{mend}"
        )
    for whose, rows in _witnesses(baseline, row, peers):
        if (share := _contradicting_share(baseline, rows)) > _TOLERATED_SHARE:
            return f"In {percent(share)} of {whose}, the decision is not what {rule} gives.{mend}"
    if row is None or baseline.forest is None:
        return None
    output = engine_of(baseline).predict(row.features)
    own, logged = class_name(decisions(output, schema)[0], schema), logged_decision(baseline, row)
    if logged in (None, own):
        return None
    return (
        f"The registered model gives this row {number(output.max(), BRIEF)} and decides {own}, "
        f"but the deployed one decided {logged}."
    )


def _witnesses(baseline: Baseline, row: Rows | None, peers: Rows | None) -> list[tuple[str, Rows]]:
    """The reference may have been decided by another rule, so it only stands in for the log."""
    if row is not None and row.facts["decision"][0] is None:
        return []
    found = [("the rows logged around it", peers)] if peers else []
    edited = baseline.schema.past or baseline.schema.corrections
    if not edited and len(peers or ()) < _ENOUGH_PEERS:
        found.append(("the reference", baseline.reference))
    return found


def _contradicting_share(baseline: Baseline, rows: Rows) -> float:
    if not (rows := rows.filter(rows.facts["decision"].is_not_null())):
        return 0.0
    implied = decided_from(baseline.completed(rows).facts["output"], baseline.schema)
    return float(np.mean(np.abs(implied - predictions_of(rows.facts, baseline.schema)) > 0))
