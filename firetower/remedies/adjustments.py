"""The remedies that leave the model as it is: another threshold, and recalibration."""

import numpy as np

from firetower.contract.results.remedies import Calibration
from firetower.remedies.backtest import Backtest, Trial
from firetower.remedies.calibration import calibrated, fit_calibration
from firetower.remedies.labelled import Labelled, Predictions
from firetower.stats.summaries import Floats
from firetower.xray.requirements import MissingRequirementError


def recalibrate(backtest: Backtest) -> list[Trial]:
    scorer = backtest.scorer
    if not scorer.scored:
        raise MissingRequirementError("It needs probabilities.")

    def fit(own: Labelled) -> Calibration:
        classes = backtest.baseline.schema.classes
        return fit_calibration(classes, own.outputs, own.targets, own.weights)

    outputs = backtest.forward(lambda training, test: calibrated(fit(training), test.outputs))
    calibration = fit(backtest.since_change).model_copy(update={"threshold": scorer.threshold})
    losses = backtest.losses(scorer.decided(outputs))
    return [Trial("recalibrate", "recalibrate", losses, {"calibration": calibration})]


def move_threshold(backtest: Backtest) -> list[Trial]:
    scorer = backtest.scorer
    if (present := scorer.threshold) is None or not scorer.decides:
        raise MissingRequirementError("It needs a binary model's scores and decisions.")

    def fit(own: Labelled) -> float:
        return _cheapest(own, own.weights * scorer.prices(own), present)

    decisions = backtest.forward(
        lambda training, test: (test.scores[:, 0] >= fit(training)).astype(np.float64)
    )
    losses = backtest.losses(Predictions(backtest.test.outputs, decisions))
    details = {"threshold": fit(backtest.since_change)}
    return [Trial("move_threshold", "move the threshold", losses, details)]


def _cheapest(own: Labelled, prices: Floats, present: float) -> float:
    """Of equally cheap thresholds the nearest, and none beyond the rows whose outcomes are seen."""
    scores, places = np.unique(own.scores[:, 0], return_inverse=True)
    # Each score that a higher threshold calls negative adds its misses, and saves its alarms.
    costs = np.r_[0, np.bincount(places, np.where(own.labels == 1, prices, -prices)).cumsum()]
    cuts = np.r_[scores[0], (scores[1:] + scores[:-1]) / 2, np.nextafter(scores[-1], np.inf)]
    cuts[scores.searchsorted(present)] = present
    cheapest = cuts[costs <= costs.min() + 1e-12 * np.abs(prices).sum()]
    return float(cheapest[np.abs(cheapest - present).argmin()])
