"""What a model predicts: its task, its classes and the columns of its scores."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from firetower.contract.errors import InvalidInputError
from firetower.contract.options import Options, Task
from firetower.contract.schema import EstimatorFacts
from firetower.tables.categories import (
    NULL_WORDS,
    category_text,
    distinct,
    missing_words,
    scalar_text,
)
from firetower.tables.limits import MAX_CLASSES, check_count
from firetower.tables.names import find_columns
from firetower.tables.numbers import read_number
from firetower.tables.problems import listing, quoted

# Pairs of classes whose positive one is beyond doubt, as (negative, positive).
_PAIRS = (
    ("0", "1"),
    ("-1", "1"),
    ("no", "yes"),
    ("n", "y"),
    ("f", "t"),
    ("negative", "positive"),
    ("neg", "pos"),
)
_CLASS_SCORE = re.compile(r"score[_ ](.+)", re.IGNORECASE)
_MOST_INTEGER_CLASSES = 100


class Outputs(NamedTuple):
    task: Task | None
    classes: tuple[str, ...] = ()
    score: tuple[str, ...] = ()
    decisions: tuple[str, ...] = ()


def _numeric(values: Collection[str]) -> bool:
    return not any(np.isnan(read_number(value)) for value in values)


def _ordered(values: Collection[str]) -> list[str]:
    return sorted(sorted(values), key=read_number) if _numeric(values) else sorted(values)


def _values(column: pl.Series | None, options: Options, known: Collection[str]) -> set[str]:
    """The distinct labels or decisions, without the words that stand for a missing one."""
    if column is None:
        return set()
    values = set(
        distinct(category_text(column, missing_words(options, "certain").difference(known)))
    )
    doubtful = (values & NULL_WORDS["usual"]).difference(known)
    if (
        known
        or _numeric(values - doubtful)
        or _pair(values - doubtful)
        or options.task in ("binary", "regression")
    ):
        return values - doubtful
    if doubtful - {"None", "none"} and options.task is None:
        raise InvalidInputError(
            f"Column {quoted(column.name)} holds {listing(sorted(doubtful))}, which may be a class "
            "or a missing value. List it in the option classes or in missing_values."
        )
    return values


def _pair(values: Collection[str]) -> tuple[str, str] | None:
    """The usual pair of classes that includes these."""
    for pair in _PAIRS:
        for case in (str.lower, str.title, str.upper):
            if set(values) <= {case(pair[0]), case(pair[1])}:
                return case(pair[0]), case(pair[1])
    return None


def _task(
    labels: set[str], decisions: set[str], rows: int, scored: bool, options: Options
) -> Task | None:
    if (
        options.positive_predictions
        or options.positive is not None
        or options.threshold is not None
    ):
        return "binary"
    values = labels | decisions
    if not values:
        return "binary" if scored else None
    fractions = _numeric(values) and any(read_number(value) % 1 for value in values)
    if len(labels) == 2 and (_pair(labels) or not fractions):
        return "binary"
    if not _numeric(values):
        if sum(not _numeric([value]) for value in values) * 20 < len(values):
            return "regression"  # Parsing then names the rows that hold no number.
        return "binary" if len(values) <= 2 else "multiclass"
    if fractions or len(values) > min(_MOST_INTEGER_CLASSES, max(rows // 2, 10)):
        return "regression"
    if len(values) <= 2:
        return "binary"
    raise InvalidInputError(
        f"The whole numbers {listing(_ordered(values))} may be classes or amounts. "
        "Set the option task to multiclass or regression."
    )


def _binary_classes(values: Collection[str], positive: str | None) -> tuple[str, str]:
    values = {*values, *[positive or ""] * (positive is not None)}
    pair = _pair(values)
    if len(values) > 2:
        raise InvalidInputError(
            f"A binary model has two classes, but there are {listing(_ordered(values))}. Check "
            "the labels and the option positive. If only decisions have other names, set "
            "positive_predictions; if the prediction is a probability, name it as the score."
        )
    if len(values) < 2 and pair is None:
        raise InvalidInputError(
            f"Only the class {listing(values)} is known. List both in the option classes."
        )
    if positive is not None:
        return next(name for name in pair or values if name != positive), positive
    if pair is None:
        raise InvalidInputError(
            f"Which of {listing(_ordered(values))} is the positive class, the one whose "
            "probability is the score? Set the option positive."
        )
    return pair


def _class_columns(
    classes: Sequence[str], named: Mapping[str, str], present: Collection[str]
) -> tuple[str, ...]:
    if named and set(named) != set(classes):
        raise InvalidInputError(
            f"The option score has columns for {listing(named)}, but the classes are "
            f"{listing(classes)}. Give each class one."
        )
    return tuple(named.get(name, f"score_{name}") for name in classes)


def infer_outputs(
    reference: Mapping[str, pl.Series],
    roles: Mapping[str, str],
    inputs: Collection[str],
    options: Options,
    estimator: EstimatorFacts | None,
) -> Outputs:
    """`inputs` are the columns known to be features."""
    named = (
        {scalar_text(c): name for c, name in options.score.items()}
        if isinstance(options.score, dict)
        else {}
    )
    known = list(estimator.classes if estimator else ()) or [
        scalar_text(c) for c in options.classes or ()
    ]
    known = list(dict.fromkeys(known or (named if len(named) > 1 else ())))
    task = options.task or (estimator.task if estimator else None)
    if estimator and task != estimator.task:
        raise InvalidInputError(
            f"The task is {task}, but the estimator's is {estimator.task}. Leave task out."
        )
    if task == "regression":
        return Outputs(task)
    label, prediction = reference.get(roles["label"]), reference.get(roles["prediction"])
    labels = _values(label, options, known)
    own_names = options.positive_predictions is not None
    decisions = _values(prediction, options, () if own_names else known)
    found = {
        scalar_text(match[1]): name
        for name in reference
        if options.score is None and name not in inputs and (match := _CLASS_SCORE.fullmatch(name))
    }
    seen = set(known) or labels | (set() if own_names else decisions)
    by_class = find_columns(seen, found)
    if len(found) > 1 and len(by_class) == len(seen) > 0:
        # A class that the reference's labels lack still has its score, which fills the sum to 1.
        extra = {c: name for c, name in found.items() if c not in by_class.values()}
        named = {c: found[theirs] for c, theirs in by_class.items()}
        if extra and not known and _sum_to_one(reference, found.values()):
            named |= extra
        known = known or _ordered(named)
    elif len(found) > 1 and not seen and _sum_to_one(reference, found.values()):
        named, known = found, _ordered(found)
    if task is None and known:
        task = "binary" if len(known) <= 2 else "multiclass"
    rows = max((len(column) for column in (label, prediction) if column is not None), default=0)
    scored = bool(named) or roles["score"] in reference
    task = task or _task(labels, decisions, rows, scored, options)
    if task is None or task == "regression":
        return Outputs(task)
    check_count(
        max(len(known or seen), len(decisions)),
        MAX_CLASSES,
        "classes or decisions",
        "If they are amounts, set task to regression; if probabilities, name them as the score.",
    )
    if task == "multiclass":
        if isinstance(options.score, str):
            raise InvalidInputError(
                "A multiclass model needs a score for each class: give score as {class: column}."
            )
        classes = known or _ordered(seen)
        if len(classes) < 2:
            raise InvalidInputError(
                "The reference does not show the classes. List them in the option classes."
            )
        return Outputs(
            task,
            tuple(classes),
            _class_columns(classes, named, reference),
            tuple(_ordered(decisions)),
        )
    positive = None if options.positive is None else scalar_text(options.positive)
    if positive is None and len(named) == 1:
        positive = next(iter(named))
    if positive is None and estimator:
        positive = estimator.classes[-1]
    if positive is None and not _pair(known or seen):
        both = [
            name for name in map(scalar_text, options.positive_predictions or ()) if name in seen
        ]
        positive = both[0] if len(both) == 1 else None
    pair = _binary_classes(known or seen, positive)
    if named and pair[1] not in named:
        raise InvalidInputError(
            f"The option score needs a column for the positive class {quoted(pair[1])}."
        )
    return Outputs(task, pair, (named.get(pair[1], roles["score"]),), tuple(_ordered(decisions)))


def _sum_to_one(reference: Mapping[str, pl.Series], names: Collection[str]) -> bool:
    totals = np.sum(
        [reference[name].cast(pl.Float64, strict=False).to_numpy() for name in names], axis=0
    )
    totals = totals[~np.isnan(totals)]
    return bool(len(totals) and np.abs(totals - 1).max() < 0.05)
