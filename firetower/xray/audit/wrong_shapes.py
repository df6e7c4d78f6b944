"""Features whose shape in the scores parts from their shape in the outcomes."""

import numpy as np

from firetower.contract.results.xray import Finding
from firetower.formatting import number
from firetower.tables.problems import quoted
from firetower.xray.audit.wording import subject
from firetower.xray.context import XRayContext
from firetower.xray.shapes import discrepancy

# Of the outcome's variance: what mending the bins that part would explain.
_LEAST_SHARE = 0.01
_LEAST_SHARE_IF_REVERSED = 0.001
_OPPOSED = -0.5


def wrong_shapes(context: XRayContext) -> list[Finding]:
    _ = context.of_outcomes, context.of_scores
    findings = []
    for index in range(len(context.modelled[0])):
        found = [f for output in context.shown_outputs if (f := _finding(context, index, output))]
        findings += sorted(found, key=lambda finding: finding.strength)[-1:]
    return findings


def _finding(context: XRayContext, index: int, output: int) -> Finding | None:
    found, axis, part = (
        discrepancy(context, index, output),
        context.modelled[0][index],
        context.labelled,
    )
    if not found.bins.any():
        return None
    stakes = found.bins * found.mass * found.errors**2
    share = float(stakes.sum() / part.variance(context.sample.targets[part.rows, output]))
    learnt, real = (
        fit.model.terms[index,][:, output] * np.sqrt(found.mass)
        for fit in (context.of_scores, context.of_outcomes)
    )
    lengths = np.linalg.norm(learnt), np.linalg.norm(real)
    correlation = float(learnt @ real / (lengths[0] * lengths[1] or 1.0))
    # A feature that the model ignores has a flat shape, which is opposed to nothing.
    reversed_ = correlation < _OPPOSED and lengths[0] > 0.1 * lengths[1]
    if share < (_LEAST_SHARE_IF_REVERSED if reversed_ else _LEAST_SHARE):
        return None
    worst = int(stakes.argmax())
    where = axis.condition(np.arange(axis.size) == worst)
    lead = (
        f"The model has {quoted(axis.feature)} the wrong way round"
        if reversed_
        else f"The model's shape for {quoted(axis.feature)} is not that of the outcomes"
    )
    error = float(found.errors[worst])
    return Finding(
        kind="wrong_shape",
        features=[axis.feature],
        strength=min(0.3 + 0.4 * reversed_ + share**0.5, 1.0),
        summary=f"{lead}: where {where}, {subject(context, output)} is {number(abs(error), 2)} too "
        f"{'low' if error > 0 else 'high'}, beyond any error of calibration.",
        advice="Compare the two shapes, and check how the feature was prepared for training.",
        rule=where,
        evidence={"correlation": correlation, "share_of_variance": share, "error": -error},
    )
