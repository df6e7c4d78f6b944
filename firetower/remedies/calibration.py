"""Recalibration: beta calibration for two classes, vector scaling for more, a line for values."""

from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from firetower.contract.results.remedies import Calibration
from firetower.stats.summaries import Floats

_LEAST = 1e-4
"""A forest's probability of 0 means a small one, and has no logarithm."""
_PRIOR_ROWS = 2.0
"""A ridge towards no change, which keeps a class without rows, or without errors, finite."""


def calibrated(calibration: Calibration, outputs: Floats) -> Floats:
    """Outputs are (rows, classes), or one column: the positive class's, or a regressor's."""
    slopes, intercepts = np.array(calibration.slopes), np.array(calibration.intercepts)
    if not calibration.classes:
        return np.asarray(outputs * slopes + intercepts)
    found = softmax(_logs(outputs) * slopes + intercepts, axis=1)
    return np.asarray(found[:, -outputs.shape[1] :])


def fit_calibration(
    classes: tuple[str, ...], outputs: Floats, targets: Floats, weights: Floats
) -> Calibration:
    weights = weights / weights.mean()
    fit = _scaling if classes else _line
    slopes, intercepts = np.split(fit(outputs, targets, weights), 2)
    return Calibration(classes=classes, slopes=slopes.tolist(), intercepts=intercepts.tolist())


def _by_class(values: Floats) -> Floats:
    return values if values.shape[1] > 1 else np.hstack([1 - values, values])


def _logs(outputs: Floats) -> Floats:
    return np.asarray(np.log(_by_class(outputs).clip(_LEAST, 1)))


def _line(outputs: Floats, targets: Floats, weights: Floats) -> Floats:
    x, y = outputs[:, 0], targets[:, 0]
    middle, level = np.average(x, weights=weights), np.average(y, weights=weights)
    errors = y - level - (x - middle)
    spread = weights @ (x - middle) ** 2 + _PRIOR_ROWS * np.average(errors**2, weights=weights)
    slope = 1 + (weights @ ((x - middle) * errors) / spread if spread else 0.0)
    return np.array([slope, level - slope * middle])


def _scaling(outputs: Floats, targets: Floats, weights: Floats) -> Floats:
    # With classes in the first axis, sums over them are several times quicker.
    logs, wanted = (np.ascontiguousarray(each.T) for each in (_logs(outputs), _by_class(targets)))
    unchanged = np.repeat([1.0, 0.0], len(logs))

    def loss(parameters: Floats) -> tuple[float, Any]:
        slopes, intercepts = parameters.reshape(2, -1, 1)
        fitted, moved = log_softmax(logs * slopes + intercepts, axis=0), parameters - unchanged
        errors = (np.exp(fitted) - wanted) * weights
        gradient = np.r_[(errors * logs).sum(axis=1), errors.sum(axis=1)] + _PRIOR_ROWS * moved
        total = _PRIOR_ROWS * (moved @ moved) / 2 - (wanted * fitted).sum(axis=0) @ weights
        return total / len(weights), gradient / len(weights)

    # No slope is negative, so a binary model's rows keep their order.
    bounds = [(0, None)] * len(logs) + [(None, None)] * len(logs)
    options = {"maxiter": 50, "ftol": 1e-7}
    return np.asarray(minimize(loss, unchanged, jac=True, bounds=bounds, options=options).x)
