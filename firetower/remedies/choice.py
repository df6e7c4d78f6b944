"""From trials to options, the best of them, and whether to retrain."""

from collections.abc import Sequence

import numpy as np

from firetower.contract.results.base import Estimate
from firetower.contract.results.remedies import Remedy
from firetower.remedies.backtest import Backtest, Trial
from firetower.remedies.losses import METRIC
from firetower.stats.batch_means import batch_starts
from firetower.stats.intervals import difference, mapped
from firetower.stats.summaries import Floats, Integers

MARGIN = 0.02
"""The share of the loss that a remedy must surely gain to beat a simpler one."""
_PERIODS = 24


def period_starts(backtest: Backtest) -> Integers:
    """Of about equal numbers of rows. At least half of them are in the test."""
    origin, rows = backtest.origin, len(backtest.live)
    before = min(max(_PERIODS * origin // rows, 1), _PERIODS // 2)
    after = origin + batch_starts(rows - origin, min(_PERIODS - before, (rows - origin) // 20))
    return np.concatenate([batch_starts(origin, before), after])


def relative(gain: Estimate, loss: float) -> Estimate:
    if loss <= 0:
        return Estimate.undefined("the model has no loss")
    return mapped(gain, lambda value: min(value / loss, 1.0))


def _raised(gain: Estimate, headroom: float) -> Estimate:
    return gain.model_copy(update={"high": (gain.high or 0.0) + float(headroom)})


def remedy_of(backtest: Backtest, trial: Trial) -> Remedy:
    kept, figure, details = backtest.kept, backtest.scorer.figure, dict(trial.details)
    live, starts = backtest.live, period_starts(backtest)
    series: Floats = np.full(len(live), np.nan)
    if trial.action == "keep":
        series = backtest.scorer.losses(live, live.predictions)[figure]
    if trial.losses is not None:
        own = trial.losses
        details["gains"] = {
            f: _raised(backtest.mean(kept[f] - own[f]), trial.headroom.get(f, 0))
            for f in backtest.scorer.figures
        }
        details["metrics"] = {
            name.removeprefix(METRIC): backtest.mean(own[name] - kept[name])
            for name in kept
            if name.startswith(METRIC) and np.abs(own[name] - kept[name]).sum() > 0
        }
        series[backtest.origin :] = own[figure]
    gain = details["gains"][figure]
    sums, weights = (np.add.reduceat(x, starts) for x in (series * live.weights, live.weights))
    return Remedy(
        action=trial.action,
        name=trial.name,
        gain=gain,
        relative_gain=relative(gain, backtest.level(kept)),
        losses=[None if np.isnan(mean) else mean for mean in (sums / weights).tolist()],
        **details,
    )


def surely_above(gain: Estimate, margin: float) -> bool:
    return gain.low is not None and gain.low > margin


def simplest_unbeaten(backtest: Backtest, tried: Sequence[tuple[Trial, Remedy]]) -> Remedy:
    """`tried` go from the simplest up."""
    figure, margin = backtest.scorer.figure, MARGIN * backtest.level(backtest.kept)

    def lead(of: tuple[Trial, Remedy], over: tuple[Trial, Remedy]) -> Estimate:
        if of[0].losses is None or over[0].losses is None:
            return difference(of[1].gain, over[1].gain)
        return backtest.mean(over[0].losses[figure] - of[0].losses[figure])

    # The one that gains most is never beaten.
    return next(
        one[1] for one in tried if not any(surely_above(lead(x, one), margin) for x in tried)
    )


def best_of(backtest: Backtest, tried: Sequence[tuple[Trial, Remedy]]) -> Remedy:
    """Among those that clearly beat the first, which is to keep the model."""
    margin = MARGIN * backtest.level(backtest.kept)
    helpful = [one for one in tried if surely_above(one[1].gain, margin)]
    return simplest_unbeaten(backtest, helpful) if helpful else tried[0][1]


def unless_broken(options: Sequence[Remedy], *, named: bool) -> Remedy:
    """To keep the model is no reason to keep a fault, so mending a feed needs no margin.

    A fault that no incident or user has `named` is only suspected, until it surely does harm.
    """
    mends = (option for option in options if option.action == "mend_feed")
    return next((one for one in mends if named or surely_above(one.gain, 0)), options[0])


def best_retraining(backtest: Backtest, tried: Sequence[tuple[Trial, Remedy]]) -> Remedy:
    """The simplest unbeaten among the surest."""
    margins = MARGIN * backtest.level(backtest.kept), 0.0
    clear, sure = ([one for one in tried if surely_above(one[1].gain, m)] for m in margins)
    return simplest_unbeaten(backtest, clear or sure or tried)
