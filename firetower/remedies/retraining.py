"""What fresher rows gain: the stand-in on them, against the stand-in on as many old rows."""

from collections.abc import Callable
from functools import cache
from typing import get_args

import numpy as np

from firetower.contract.remedies import Window
from firetower.remedies.backtest import FEWEST_ROWS, FEWEST_TRAINING_ROWS, Backtest, Trial
from firetower.remedies.labelled import Labelled, is_scored
from firetower.remedies.stand_in import StandIn, encoded
from firetower.stats import empirical
from firetower.stats.summaries import Floats
from firetower.xray.requirements import MissingRequirementError
from firetower.xray.sample import Indices

NAMES: dict[Window, str] = {
    "since_change": "retrain on the rows since the change",
    "recent": "retrain on recent rows",
    "weighted": "retrain on all rows, with recent ones weighted",
}
_MOST_ROWS = 10_000
_AMPLE_ROWS = 2_000


def first_row(backtest: Backtest, window: Window, last: int) -> int:
    """The first with its full weight, when `last` is the newest that has a label."""
    if window != "recent":
        return backtest.change
    length = empirical.RECENT_SHARE * (len(backtest.live) - backtest.change)
    return max(last + 1 - max(int(length), FEWEST_TRAINING_ROWS), 0)


def retrain(backtest: Backtest) -> list[Trial]:
    schema, live, scorer = backtest.baseline.schema, backtest.live, backtest.scorer
    if not schema.features:
        raise MissingRequirementError("It needs the model's features.")
    if not live.rows.is_raw().all():
        raise MissingRequirementError(
            "Needs the rows' features to try retraining, and retention has dropped them."
        )
    reference = labelled_reference(backtest)
    examples, is_text = encoded(reference, live)
    offset = len(reference)
    # A small reference is made up with live rows from before the change, or else the oldest.
    old = np.arange(offset + (backtest.change if offset < _AMPLE_ROWS else 0))
    if len(old) < FEWEST_ROWS:
        old = np.union1d(old, offset + backtest.folds[0].known)
    most = min(len(old), _MOST_ROWS)

    def fit(places: Indices) -> StandIn:
        return StandIn.fit(schema.classes, examples.take(places), is_text)

    @cache
    def stale(size: int) -> StandIn:
        return fit(_drawn(old, size))

    def run(training: Callable[[Indices], Indices]) -> tuple[Floats, Floats]:
        fresh, control = [], []
        for known, test in backtest.folds:
            places = _drawn(training(known), most)
            own = examples.take(slice(offset + test.start, offset + test.stop))
            fresh.append(fit(places).predict(own))
            control.append(stale(len(places)).predict(own))
        return np.concatenate(fresh), np.concatenate(control)

    def trial(window: Window) -> Trial:
        def training(known: Indices) -> Indices:
            newer = known >= first_row(backtest, window, int(known[-1]))
            if window != "weighted":
                return offset + known[newer if newer.sum() >= FEWEST_TRAINING_ROWS else ...]
            older = np.r_[:offset, offset + known[~newer]]
            # Drawing a share of the older rows weighs them, and saves time.
            share = older_weight(len(older), int(newer.sum()))
            return np.r_[_drawn(older, int(share * len(older))), offset + known[newer]]

        fresh, control = (backtest.losses(scorer.decided(each)) for each in run(training))
        kept = backtest.kept
        learner_gain = backtest.mean(kept[scorer.figure] - control[scorer.figure])
        if backtest.level(control) < backtest.level(kept):
            fresh = {name: kept[name] - (control[name] - fresh[name]) for name in kept}
        details = {"window": window, "learner_gain": learner_gain}
        return Trial("retrain", NAMES[window], fresh, details)

    return [trial(window) for window in get_args(Window)]


def older_weight(older: int, newer: int) -> float:
    """At which the older rows together weigh at most half as much as the newer."""
    return min(newer / max(older, 1), 1.0) / 2


def labelled_reference(backtest: Backtest) -> Labelled:
    """Empty if its outputs are of another kind than those of the live rows."""
    schema, rows = backtest.baseline.schema, backtest.baseline.completed_reference
    whole = Labelled.of(schema, rows.raw())
    if is_scored(schema, rows) != backtest.scorer.scored:
        return whole.take(slice(0))
    return whole.thinned(schema, (0, len(whole), _MOST_ROWS))[0]


def _drawn(places: Indices, most: int) -> Indices:
    """At random, since a fixed stride would follow a daily cycle."""
    if len(places) <= most:
        return places
    return np.sort(np.random.default_rng(0).choice(places, most, replace=False))
