"""Dates and times of day are held as seconds, and shown as they were sent."""

import re

from firetower.contract.results.explanations import Explanation, Value
from firetower.contract.settings.schema import Schema
from firetower.inspection.lookups import shown
from firetower.tables.values.spelling import time_literal

_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"


def temporal_names(schema: Schema) -> set[str]:
    return {column.name for column in schema.features if column.temporal}


def dated(value: Value, temporal: bool) -> Value:
    value = shown(value)
    if temporal and isinstance(value, float):
        return time_literal(value).removesuffix(" 00:00")
    return value


def dated_rules(rules: list[str], schema: Schema) -> list[str]:
    if not (names := temporal_names(schema)):
        return rules
    name = "|".join(map(re.escape, sorted(names)))
    # A comparison starts the rule, or follows a bracket, `and` or `or`.
    start = r"(?:^|(?<=\()|(?<= and )|(?<= or ))"
    comparison = re.compile(rf"{start}(?:({_NUMBER}) < )?({name}) (<=|>) ({_NUMBER})")
    return [comparison.sub(_dated_comparison, rule) for rule in rules]


def with_dates(explanation: Explanation, schema: Schema) -> Explanation:
    if not (names := temporal_names(schema)):
        return explanation
    contributions = [
        part.model_copy(update={"value": dated(part.value, part.feature in names)})
        for part in explanation.contributions
    ]
    rules = dated_rules([path.rule for path in explanation.paths], schema)
    paths = [
        path.model_copy(update={"rule": rule})
        for path, rule in zip(explanation.paths, rules, strict=True)
    ]
    return explanation.model_copy(update={"contributions": contributions, "paths": paths})


def _dated_comparison(found: re.Match[str]) -> str:
    low, name, sign, bound = found.groups()
    lead = f"{time_literal(float(low))} < " if low else ""
    return f"{lead}{name} {sign} {time_literal(float(bound))}"
