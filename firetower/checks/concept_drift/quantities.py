"""The quantities in which a change of outcomes is told: each observed, expected and predicted."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from firetower.checks.concept_drift.expectation.expected_outcome import Classes, Expectation
from firetower.contract.settings.schema import Schema
from firetower.formatting import text
from firetower.stats.summaries import Floats
from firetower.tables.rows import Rows

_ERROR_RATE = "error rate"


@dataclass(frozen=True)
class Quantity:
    """A value for each row."""

    name: str
    words: tuple[str, str]
    """Those before and after its figure in a sentence."""
    observed: Floats
    expected: Floats
    predicted: Floats | None = None
    """What the model itself said, if it says anything of this."""
    is_loss: bool = False
    is_share: bool = True
    among: tuple[Floats, Floats] | None = None
    """For a share of one class's rows: which rows are of it, and which were expected to be."""
    decision: int | None = None
    """The class that a confusion mistakes them for."""


def headline_name(schema: Schema) -> str:
    if len(schema.classes) == 2:
        return _share_name(schema, 1)
    return _ERROR_RATE if schema.classes else f"mean of {schema.label}"


def _share_name(schema: Schema, index: int) -> str:
    return f"share of {schema.label} = {schema.class_names[index]}"


def quantities(schema: Schema, rows: Rows, expectation: Expectation) -> Iterator[Quantity]:
    """The first is the headline: the positive rate, the value, or with many classes the errors."""
    if len(schema.classes) == 2:
        yield _class_share(schema, rows, expectation, 1)
    elif expectation.mean is not None:
        labels, predicted = rows.facts["label"].to_numpy(), rows.facts["prediction"].to_numpy()
        known = None if np.isnan(predicted).any() else predicted
        words = f"{schema.label} averages", ""
        yield Quantity(
            headline_name(schema), words, labels, expectation.mean, known, is_share=False
        )
    yield loss(rows, expectation)
    if len(schema.classes) > 2:
        yield from (_class_share(schema, rows, expectation, i) for i in range(len(schema.classes)))


def loss(rows: Rows, expectation: Expectation) -> Quantity:
    """Where the model made no prediction, that of the expected outcome stands in for it."""
    labels, predicted = rows.facts["label"].to_numpy(), rows.facts["prediction"].to_numpy()
    absent = np.isnan(predicted)
    if expectation.mean is not None and expectation.scale is not None:
        errors = np.abs(labels - np.where(absent, expectation.mean, predicted))
        words = "predictions are off by", " on average"
        return Quantity(
            "mean absolute error", words, errors, expectation.scale, is_loss=True, is_share=False
        )
    if absent.any():
        predicted = np.where(absent, expectation.shares.argmax(axis=1), predicted)
    right = expectation.shares[np.arange(len(rows)), predicted.astype(np.intp)]
    words, wrong = ("the model is wrong in", " of rows"), (labels != predicted).astype(float)
    return Quantity(_ERROR_RATE, words, wrong, 1 - right, is_loss=True)


def outer_bands(schema: Schema, bands: Classes, expectation: Expectation) -> Quantity:
    """Regression: residuals may spread out while their mean and their mean size stay."""
    outer = [0, expectation.shares.shape[1] - 1]
    words = f"{schema.label} is far from its expected value in", " of rows"
    observed, expected = (
        np.isin(bands, outer).astype(float),
        expectation.shares[:, outer].sum(axis=1),
    )
    return Quantity("share of outlying labels", words, observed, expected)


def confusion(
    schema: Schema, rows: Rows, expectation: Expectation, weights: Floats
) -> tuple[Quantity, float] | None:
    """The mistake of one class for another that exceeds its expectation most, and its part of the
    excess of all mistakes."""
    count = len(schema.classes)
    if count <= 2 or rows.facts["prediction"].has_nulls():
        return None
    seen = (rows.facts["label"].to_numpy()[:, None] == np.arange(count)).astype(float)
    decisions = rows.facts["prediction"].to_numpy().astype(np.intp)
    excess = np.zeros((count, count))
    np.add.at(excess, decisions, weights[:, None] * (seen - expectation.shares))
    np.fill_diagonal(excess, 0)
    decision, label = divmod(int(excess.argmax()), count)
    if excess.max() <= 0:
        return None
    actual, taken = (text(schema.class_names[index]) for index in (label, decision))
    name = f"{schema.label} {actual} is mistaken for {taken}"
    among, decided = (seen[:, label], expectation.shares[:, label]), decisions == decision
    quantity = Quantity(
        *(name, (f"{name} in", " of its rows"), among[0] * decided, among[1] * decided),
        is_loss=True,
        among=among,
        decision=decision,
    )
    return quantity, float(excess.max() / max(excess.sum(), excess.max()))


def _class_share(schema: Schema, rows: Rows, expectation: Expectation, index: int) -> Quantity:
    predicted = None
    if schema.options.score_kind == "probability" and not rows.facts["output"].has_nulls():
        scores = rows.facts["output"].to_numpy()
        predicted = scores if scores.ndim == 1 else scores[:, index]
    observed = (rows.facts["label"].to_numpy() == index).astype(float)
    name = schema.class_names[index]
    # Quotes let a rare class be found, and kept out of messages.
    words = f"{schema.label} = {text(name) if len(schema.classes) > 2 else name} in", " of rows"
    return Quantity(
        _share_name(schema, index), words, observed, expectation.shares[:, index], predicted
    )
