"""One row's explanation with the details that were asked for, as logged or with values changed."""

from collections.abc import Collection, Mapping
from typing import Any, get_args

import numpy as np
import orjson
import polars as pl

from firetower.checks.baseline import Baseline
from firetower.checks.surrogate.fitting import imitated_column, logged_values
from firetower.contract.errors import InvalidInputError
from firetower.contract.results.explanations import Change, Detail, Explanation, Method
from firetower.contract.settings.schema import Schema
from firetower.inspection.adverse_reasons import AdverseReasons
from firetower.inspection.dates import dated, dated_rules, with_dates
from firetower.inspection.doubts import Doubts
from firetower.inspection.logged_decisions import contradiction, logged_decision
from firetower.inspection.lookups import (
    class_name,
    completed_at,
    decisions,
    engine_of,
    features_named,
    label_value,
)
from firetower.inspection.metadata import metadata_of
from firetower.inspection.neighbours import Neighbours
from firetower.tables.parse import parse_predictions
from firetower.tables.problems import listing, quoted
from firetower.tables.reader import read_table
from firetower.tables.rows import Rows
from firetower.tables.schema.column_names import find_columns
from firetower.tables.values.levels import levels_by_name
from firetower.tables.values.microseconds import from_micros
from firetower.trees.explaining.reasons import margin_to_output, with_reasons
from firetower.trees.surrogate.explaining import explain


def explain_row(
    baseline: Baseline,
    row: Rows,
    *,
    now: int,
    method: Method = "paths",
    include: Collection[Detail] = (),
) -> Explanation:
    """`row` is as logged, with its label if it has one."""
    facts = row.facts.row(0, named=True)
    explanation = explain(
        engine_of(baseline),
        row.features,
        id=facts["id"],
        logged=_logged(baseline, row),
        unparsed=facts["unparsed"],
        method=method,
    )
    explanation = _with_class_name(explanation, baseline.schema)
    if metadata := metadata_of(row, baseline.schema)[0]:
        explanation = explanation.model_copy(update={"metadata": metadata})
    if facts["logged"] and facts["output"] is None:
        explanation = explanation.model_copy(update={"logged_nan": True})
    if not include:
        return with_dates(explanation, baseline.schema)
    facts = completed_at(baseline, row, now).facts.row(0, named=True)
    known = {
        "decision": class_name(facts["prediction"], baseline.schema),
        "timestamp": from_micros(facts["time"]),
        "label": label_value(facts["label"], baseline.schema),
    }
    return _detailed(baseline, row.features, explanation.model_copy(update=known), include, method)


def _logged(baseline: Baseline, row: Rows) -> Any:
    """Without exact trees, any output that a row has is the model's own."""
    if imitated_column(baseline) == "prediction":
        decided = logged_values(baseline, baseline.completed(row), "prediction")[0]
        return None if np.isnan(decided[0]) else decided if len(decided) > 1 else decided[0]
    facts = row.facts.row(0, named=True)
    return facts["output"] if facts["logged"] or baseline.forest is None else None


def withheld_for(baseline: Baseline, row: Rows | None) -> str | None:
    """Why the surrogate says nothing of changes to this row, if it is known not to follow it."""
    if baseline.forest or row is None or (logged := _logged(baseline, row)) is None:
        return None
    return explain(engine_of(baseline), row.features, logged=logged).withheld


def what_if(
    baseline: Baseline,
    row: Rows | None,
    values: Mapping[str, Any],
    *,
    method: Method = "paths",
    include: Collection[Detail] = (),
    peers: Rows | None = None,
) -> Explanation:
    """`row` with some values changed or, without it, the row that `values` make.

    `peers` were logged around it, and show whether decisions follow the threshold.
    """
    engine, schema = engine_of(baseline), baseline.schema
    features = changed_features(baseline, row, values)
    outputs = engine.predict(features)
    decided = decisions(outputs, schema)[0]
    explanation = explain(engine, features, hypothetical=True, method=method)
    explanation = _with_class_name(explanation, schema)
    known: dict[str, Any] = {"decision": None if np.isnan(decided) else class_name(decided, schema)}
    if row is not None:
        known |= {
            "id": row.facts["id"][0],
            "withheld": withheld_for(baseline, row) or explanation.withheld,
            "changes": changes_between(row.features, features, schema),
            "output_before": float(engine.predict(row.features)[0, outputs.argmax()]),
        }
    reason = contradiction(baseline, row, peers)
    if row is not None and not reason and engine.forest.fidelity and known["decision"] is not None:
        before = class_name(decisions(engine.predict(row.features), schema)[0], schema)
        if (own := logged_decision(baseline, row)) not in (None, before):
            reason = f"The surrogate decides {before} on this row, where the model decided {own}."
    if reason:
        known |= {"decision": None, "undecided": f"The decision cannot be told. {reason}"}
    return _detailed(baseline, features, explanation.model_copy(update=known), include, method)


def _with_class_name(explanation: Explanation, schema: Schema) -> Explanation:
    if schema.class_names == schema.classes:
        return explanation
    name = class_name(schema.classes.index(str(explanation.explained_class)), schema)
    return explanation.model_copy(update={"explained_class": name})


def changed_features(
    baseline: Baseline, row: Rows | None, values: Mapping[str, Any]
) -> pl.DataFrame:
    schema = baseline.schema
    if row is None:
        # A whole row may hold an id or a label too. A misspelt name shows as an absent feature.
        found = find_columns([column.name for column in schema.features], values)
        forest = engine_of(baseline).forest
        used = (forest.features[index].name for index in np.unique(forest.split_feature))
        if absent := [name for name in used if name not in found]:
            raise InvalidInputError(
                f"The row lacks {listing(absent)}. Give each feature, as null if it is missing, "
                "or the id of a logged prediction to start from."
            )
        given = {name: values[theirs] for name, theirs in found.items()}
    else:
        names = [column.name for column in features_named(values, schema)]
        given = dict(zip(names, values.values(), strict=True))
    if not given:
        return baseline.reference.features.clear(1) if row is None else row.features
    for column in schema.features:
        # Explanations show a category under its name, and a what-if takes that name back.
        if column.levels and isinstance(value := given.get(column.name), str):
            given[column.name] = levels_by_name(column.levels).get(value, value)
    parsed = parse_predictions(
        read_table([given], schema=schema), schema, now=0, numbered=True
    ).rows
    for name, text in orjson.loads(parsed.facts["unparsed"][0] or "{}").items():
        raise InvalidInputError(f"{quoted(name)} takes a number, not {quoted(text)}.")
    if row is None:
        return parsed.features
    pairs = zip(row.features, parsed.features, strict=True)
    return pl.DataFrame([new if new.name in given else old for old, new in pairs])


def whole_rules(baseline: Baseline, row: Rows, trees: list[int]) -> dict[int, str]:
    """By tree, with nothing left out, so that a search finds the rows of the same leaf."""
    rules = dated_rules(engine_of(baseline).whole_rules(row.features, trees), baseline.schema)
    return dict(zip(trees, rules, strict=True))


def changes_between(before: pl.DataFrame, after: pl.DataFrame, schema: Schema) -> list[Change]:
    changes = (
        Change(feature=own.name, before=dated(old, own.temporal), after=dated(new, own.temporal))
        for own, old, new in zip(schema.features, before.row(0), after.row(0), strict=True)
    )
    return [change for change in changes if change.before != change.after]


def _detailed(
    baseline: Baseline,
    features: pl.DataFrame,
    explanation: Explanation,
    include: Collection[Detail],
    method: Method,
) -> Explanation:
    wanted = {include} if isinstance(include, str) else set(include)
    if unknown := wanted - set(get_args(Detail)):
        raise InvalidInputError(
            f"`include` takes {listing(get_args(Detail))}, not {listing(sorted(unknown))}."
        )
    in_seconds, explanation = explanation, with_dates(explanation, baseline.schema)
    if "reasons" in wanted:
        explanation = with_reasons(explanation, engine_of(baseline).forest)
    if "adverse_reasons" in wanted:
        adverse = AdverseReasons(baseline.today.schema, engine_of(baseline))
        explanation = explanation.model_copy(
            update={
                "adverse_reasons": adverse.of(features, explanation, method),
                "margin_to_output": margin_to_output(explanation),
            }
        )
    if not wanted & {"doubts", "similar"}:
        return explanation
    neighbours = baseline.prepared(Neighbours)
    place = neighbours.place(features)[0]
    similarity = neighbours.similarity(place)
    details: dict[str, Any] = {}
    if "doubts" in wanted:
        details["doubts"] = baseline.prepared(Doubts).of(in_seconds, place, similarity)
    if "similar" in wanted:
        details["similar"] = neighbours.cases(similarity, explanation)
    return explanation.model_copy(update=details)
