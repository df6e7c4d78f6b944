"""The additive view: a GA2M of the scores beside one of the outcomes (Tan et al., 2018)."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from firetower.contract.results.xray import Additive, Band, Fidelity, PairShape, Shape, Twin
from firetower.stats.intervals import normal_quantile
from firetower.stats.summaries import Floats
from firetower.xray.context import XRayContext
from firetower.xray.fitting import HALVINGS, Fit

# The two halves of one halving mirror each other, so only halvings count as degrees of freedom.
_STUDENT = float(special.stdtrit(HALVINGS, 0.975))
_FALSE_ALARM = 0.01
_FEWEST_ROWS = 20


@dataclass(frozen=True)
class Discrepancy:
    bins: np.ndarray
    errors: Floats
    """In each bin, by how much the outcomes exceed the scores, beyond any error of calibration."""
    mass: Floats
    """Each bin's share of the labelled rows."""


def twins(context: XRayContext) -> dict[Twin, Fit]:
    """Whichever can be fitted; without scores or labels, says what is needed."""
    found: dict[Twin, Fit] = {}
    if context.sample.scores is not None or not context.has_labels:
        found["scores"] = context.of_scores
    if context.has_labels:
        found["outcomes"] = context.of_outcomes
    return found


def additive(context: XRayContext) -> Additive:
    fits = twins(context)
    shapes = [
        _shape(context, fits, index, output)
        for index in range(len(context.modelled[0]))
        for output in context.shown_outputs
    ]
    pairs = [pair for twin, fit in fits.items() for pair in _pairs(context, twin, fit)]
    return Additive(
        scale="value" if context.task == "regression" else "log-odds",
        fidelity=_fidelity(context) if "scores" in fits else None,
        shapes=sorted(shapes, key=lambda shape: -shape.importance),
        pairs=sorted(pairs, key=lambda pair: -pair.importance),
    )


def band(fit: Fit, index: int, output: int) -> Band:
    halves = fit.halves[index,][:, :, output]
    values, reach = halves.mean(axis=0), _STUDENT * halves.std(axis=0)
    return Band(
        values=values.tolist(), low=(values - reach).tolist(), high=(values + reach).tolist()
    )


def discrepancy(context: XRayContext, index: int, output: int) -> Discrepancy:
    """Two approximations can differ by chance, or because correlated features trade credit. So a
    bin counts only if the model itself errs there, in the same direction and beyond doubt.
    """
    (axes, codes), part = context.modelled, context.labelled
    own, size = codes[index, part.rows], axes[index].size
    seen, expected = (
        values[part.rows, output] for values in (context.sample.targets, context.calibrated)
    )
    noise = (seen - expected) ** 2
    if context.task != "regression":
        noise = np.maximum(noise, expected * (1 - expected))
    # Poor calibration makes every feature err as the scores are; and recalibrating around one
    # wrong feature makes the others err. Only what shows both ways is this feature's.
    raw = seen - context.scores[part.rows, output]
    totals = [
        np.bincount(own, part.weights * r, size) for r in (seen - expected, raw - part.mean(raw))
    ]
    total = np.median([*totals, np.zeros(size)], axis=0)
    mass = np.bincount(own, part.weights, size)
    spread = np.sqrt(np.bincount(own, part.weights**2 * noise, size))
    tests = sum(axis.size for axis in axes) * len(context.shown_outputs)
    errs = np.abs(total) > normal_quantile(_FALSE_ALARM / tests) * spread
    gap = (context.of_outcomes.model.terms[index,] - context.of_scores.model.terms[index,])[
        :, output
    ]
    halves = context.of_outcomes.halves[index,][:, :, output]
    apart = gap * np.sign(total) > _STUDENT * halves.std(axis=0)
    filled = np.bincount(own, minlength=size) >= _FEWEST_ROWS
    return Discrepancy(errs & apart & filled, total / np.maximum(mass, 1e-300), mass / mass.sum())


def _shape(context: XRayContext, fits: dict[Twin, Fit], index: int, output: int) -> Shape:
    (axes, codes), part = context.modelled, context.split[0]
    axis, first = axes[index], next(iter(fits.values()))
    bands = {twin: band(fit, index, output) for twin, fit in fits.items()}
    parts = (
        discrepancy(context, index, output).bins if len(fits) == 2 else np.zeros(axis.size, bool)
    )
    return Shape(
        feature=axis.feature,
        explained_class=context.class_among_several(output),
        ordered=axis.numeric,
        bins=axis.bins,
        positions=axis.positions if axis.numeric else None,
        temporal=axis.temporal,
        rows=axis.rows,
        importance=part.mean(np.abs(first.model.terms[index,][codes[index, part.rows], output])),
        scores=bands.get("scores"),
        outcomes=bands.get("outcomes"),
        parts=parts.tolist(),
    )


def _pairs(context: XRayContext, twin: Twin, fit: Fit) -> list[PairShape]:
    (axes, codes), part = context.modelled, context.split[0]
    found = []
    for term, table in fit.model.terms.items():
        if len(term) == 2:
            first, second = (axes[index] for index in term)
            cells = tuple(codes[list(term)][:, part.rows])
            values = np.full(table.shape[:2], None)
            values[cells] = table[:, :, 0][cells]
            shape = PairShape(
                features=(first.feature, second.feature),
                twin=twin,
                importance=part.mean(np.abs(table[:, :, 0][cells])),
                bins=(first.bins, second.bins),
                values=values.tolist(),
            )
            found.append(shape)
    return found


def _fidelity(context: XRayContext) -> Fidelity:
    part = context.split[1]
    scores = context.scores[part.rows]
    imitated = context.of_scores.model.predict(context.modelled[1][:, part.rows])
    errors, evaluator = imitated - scores, context.evaluator(part)
    varies = np.ptp(scores, axis=0).any()
    agree = (evaluator.decide(imitated) == evaluator.decide(scores)).astype(np.float64)
    return Fidelity(
        rows=len(part),
        r2=1 - part.mean(errors**2).sum() / part.variance(scores) if varies else None,
        mean_absolute_error=part.mean(np.abs(errors)).mean(),
        agreement=None if context.task == "regression" else part.mean(agree),
    )
