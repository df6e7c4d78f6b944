"""The guardrail on fairness: no gap between two groups may be clearly wider than it was."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from firetower.checks.fairness.detector import Fairness
from firetower.checks.fairness.figures import SMALLEST_GROUP
from firetower.checks.fairness.gaps import FOUR_FIFTHS
from firetower.checks.fairness.grouping import Coded, memberships
from firetower.contract.results.base import Estimate
from firetower.contract.results.gate import Criterion
from firetower.formatting import number, percent, text
from firetower.gate import tolerances
from firetower.gate.error_rates import GUARDRAIL, one_sided
from firetower.gate.evidence import Evidence, Sample
from firetower.stats import empirical
from firetower.stats.summaries import Floats, Integers
from firetower.tables.rows import Rows

_MOST_GROUPS, _MOST_CLASSES = 50, 10

Values = Callable[[Floats, Floats], Floats]


class _Rate(NamedTuple):
    name: str
    values: Values
    """From predictions and labels, what is averaged. NaN leaves a row out."""
    labelled: bool = True
    ratio: bool = False
    unit: float | None = None
    """The range of a regression's values."""


class _Means(NamedTuple):
    """By version and group."""

    names: list[str]
    means: Floats
    variances: Floats
    sizes: Floats
    covariances: Floats
    """By group, between the versions."""


class _Widening(NamedTuple):
    excess: float
    """Of the lower bound over the tolerance, in tolerances."""
    rate: _Rate
    groups: tuple[str, str]
    means: Floats
    """By version, those of the two groups."""


def fairness(evidence: Evidence) -> list[Criterion]:
    """One criterion for each attribute, or intersection, that either version names."""
    samples = {True: evidence.labelled, False: evidence.latest}
    groups = {labelled: _groups(evidence, sample) for labelled, sample in samples.items()}
    if not groups[True]:
        return [Criterion(name="fairness", outcome="skipped", summary="No groups are set.")]
    rates, schema = list(_rates(evidence)), evidence.a.schema
    tolerance = schema.options.tolerances.get("fairness", Fairness.default_tolerance)
    tolerance *= tolerances.GAP_WIDENING
    aligned = {labelled: evidence.aligned(sample) for labelled, sample in samples.items()}
    values = [[_values(rate, rows) for rows in aligned[rate.labelled]] for rate in rates]
    alpha, criteria = GUARDRAIL / len(groups[True]) / len(rates), []
    for attribute in groups[True]:
        found = []
        for rate, own in zip(rates, values, strict=True):
            coded = groups[rate.labelled][attribute]
            means = _means(aligned[rate.labelled], own, coded, paired=evidence.paired)
            if len(means.names) > 1:
                found.append(_widest(rate, means, tolerance, alpha))
        criteria.append(_criterion(evidence, attribute, found, groups[False][attribute]))
    return criteria


def _groups(evidence: Evidence, sample: Sample) -> dict[str, tuple[Coded, Coded]]:
    """A paired row has one group, so a version that does not name the attribute is judged too."""
    a, b = (
        {grouping.name: coded for grouping, coded in memberships(side.baseline, rows)}
        for side, rows in zip((evidence.a, evidence.b), sample, strict=True)
    )
    if evidence.paired:
        return {name: (coded, coded) for name, coded in (b | a).items()}
    return {name: (a[name], b[name]) for name in a}


def _rates(evidence: Evidence) -> Iterator[_Rate]:
    schema, facts = evidence.a.schema, evidence.labelled.a.facts
    if not schema.classes:
        errors = (facts["prediction"] - facts["label"]).drop_nulls().to_numpy()
        span = empirical.ERROR_SPAN * float(np.sqrt((errors**2).mean())) or 1.0
        yield _Rate("mean absolute error", lambda p, y: np.abs(p - y).clip(0, span), unit=span)
        yield _Rate("bias", lambda p, y: (p - y).clip(-span / 2, span / 2), unit=span)
        return

    def decides(index: int) -> Values:
        return lambda p, _: (p == index).astype(np.float64)

    if schema.task == "binary":
        chosen = [1 if schema.favourable is None else schema.favourable]
        yield _Rate("true positive rate", lambda p, y: np.where(y == 1, p, np.nan))
        yield _Rate("false positive rate", lambda p, y: np.where(y == 0, p, np.nan))
    else:
        counts = np.bincount(facts["label"].to_numpy().astype(np.int64))
        commonest = np.argsort(-counts, kind="stable")[:_MOST_CLASSES].tolist()
        chosen = commonest if schema.favourable is None else [schema.favourable]
        yield _Rate("accuracy", lambda p, y: (p == y).astype(np.float64))
    for index in chosen:
        name = f"rate of {text(schema.class_names[index])} decisions"
        yield _Rate(name, decides(index), labelled=False)
        if len(chosen) == 1:
            yield _Rate(name, decides(index), labelled=False, ratio=True)


def _values(rate: _Rate, rows: Rows) -> Floats:
    predictions, labels = (rows.facts[name].to_numpy() for name in ("prediction", "label"))
    return np.where(np.isnan(predictions), np.nan, rate.values(predictions, labels))


def _means(
    sample: Sample, values: list[Floats], coded: tuple[Coded, Coded], *, paired: bool
) -> _Means:
    names = sorted({*coded[0][0], *coded[1][0]})
    places = {name: place for place, name in enumerate(names)}
    known = [~np.isnan(own) for own in values]
    known = [known[0] & known[1]] * 2 if paired else known

    def by_group(codes: Integers, weights: Floats) -> Floats:
        return np.bincount(codes, weights, len(names)).astype(np.float64)

    means, variances, sizes, influences = [], [], [], []
    for rows, own, kept, (their_names, codes) in zip(sample, values, known, coded, strict=True):
        codes = np.array([places[name] for name in their_names], np.int64)[codes[kept]]
        weights = rows.facts["weight"].to_numpy()[kept]
        shares = weights / np.maximum(by_group(codes, weights), 1e-300)[codes]
        means.append(by_group(codes, shares * own[kept]))
        influences.append(shares * (own[kept] - means[-1][codes]))
        variances.append(by_group(codes, influences[-1] ** 2))
        squares = by_group(codes, shares**2)
        sizes.append(np.divide(1, squares, out=np.zeros(len(names)), where=squares > 0))
    covariances = by_group(codes, influences[0] * influences[1]) if paired else 0 * means[0]
    smaller = np.minimum(*sizes).round(6)
    largest = np.argsort(-smaller, kind="stable")[:_MOST_GROUPS]
    largest = largest[smaller[largest] >= SMALLEST_GROUP]
    by_version = (np.array(table)[:, largest] for table in (means, variances, sizes))
    return _Means([names[place] for place in largest], *by_version, covariances[largest])  # type: ignore[call-arg]


def _widest(rate: _Rate, found: _Means, tolerance: float, alpha: float) -> _Widening:
    """With gaps x before and y after, y - |x| is the lesser of y - x and y + x.

    So both must be past the tolerance, and neither bound needs a correction for the other.
    """
    unit = rate.unit or 1.0
    means, covariances = found.means / unit, found.covariances / unit**2
    # One more row that differs, so that a small group with one value is not certain.
    variances = found.variances / unit**2 + 1 / found.sizes**2
    if rate.ratio:
        means = means + 0.5 / found.sizes
        variances, covariances = variances / means**2, covariances / means.prod(axis=0)
        means, tolerance = np.log(means), -float(np.log(FOUR_FIFTHS))
    count = len(found.names)
    z, bounds = one_sided(alpha / (count * (count - 1))), []
    for sign in (-1, 1):
        moved = means[1] + sign * means[0]
        variance = (variances.sum(axis=0) + 2 * sign * covariances).clip(0)
        bounds.append(moved[:, None] - moved - z * np.sqrt(variance[:, None] + variance))
    least = np.where(np.eye(count, dtype=np.bool_), -np.inf, np.minimum(*bounds))
    high, low = map(int, np.unravel_index(least.argmax(), least.shape))
    groups = found.names[high], found.names[low]
    return _Widening(least.max() / tolerance - 1, rate, groups, found.means[:, [high, low]])


def _criterion(
    evidence: Evidence, attribute: str, found: list[_Widening], coded: tuple[Coded, Coded]
) -> Criterion:
    name = f"fairness: {attribute}"
    if not found:
        before, after = ((np.bincount(codes) >= SMALLEST_GROUP).sum() for _, codes in coded)
        if before > 1 and after < 2 and evidence.latest.size >= 10 * SMALLEST_GROUP:
            summary = f"Only {evidence.a.title} has groups to compare. Add them to the other."
            return Criterion(name=name, outcome="inconclusive", summary=summary)
        summary = f"Fewer than two groups have {SMALLEST_GROUP} rows with both versions' outputs."
        return Criterion(name=name, outcome="skipped", summary=summary)
    worst = max(found, key=lambda widening: widening.excess)
    if worst.excess <= 0:
        return Criterion(name=name, outcome="passed", summary="No gap is clearly wider.")
    spell: Callable[[float], str] = percent if worst.rate.unit is None else number
    (a_high, a_low), (b_high, b_low) = worst.means.tolist()
    high, low = (f"{attribute} = {text(group)}" for group in worst.groups)
    return Criterion(
        name=name,
        outcome="failed",
        summary=(
            f"The {worst.rate.name} is {spell(b_high)} for {high} and {spell(b_low)} for {low} in "
            f"{evidence.b.title}, against {spell(a_high)} and {spell(a_low)} in "
            f"{evidence.a.title}: a clearly wider gap."
        ),
        figure=f"gap in {worst.rate.name}",
        a=Estimate(value=abs(a_high - a_low)),
        b=Estimate(value=b_high - b_low),
    )
