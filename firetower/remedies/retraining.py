"""What fresher rows gain: the stand-in on them, against the stand-in on as many old rows."""

from collections.abc import Callable
from functools import cached_property
from typing import get_args

import numpy as np
import polars as pl

from firetower.contract.results.base import Estimate
from firetower.contract.results.remedies import Window
from firetower.remedies.backtest import FEWEST_ROWS, FEWEST_TRAINING_ROWS, Backtest, Trial
from firetower.remedies.choice import MARGIN
from firetower.remedies.labelled import Labelled, is_scored
from firetower.remedies.losses import Losses
from firetower.remedies.stand_in import MOST_ROWS, StandIn, drawn_places, encoded, from_scratch
from firetower.stats import empirical
from firetower.stats.batch_means import serial_mean
from firetower.stats.intervals import ends, mapped
from firetower.stats.summaries import Floats
from firetower.tables.rows import Rows
from firetower.xray.requirements import MissingRequirementError
from firetower.xray.sample import Indices

Learner = Callable[[Rows, Rows], Floats]
"""From training rows and test rows to the outputs for the latter."""

_NAMES: dict[Window, str] = {
    "since_change": "retrain on the rows since the change",
    "recent": "retrain on recent rows",
    "weighted": "retrain on all rows, with recent ones weighted",
}
_AMPLE_ROWS = 2_000
_REFERENCE_FOLDS = 4


def first_row(backtest: Backtest, window: Window, last: int) -> int:
    """The first with its full weight, when `last` is the newest that has a label."""
    if window != "recent":
        return backtest.change
    length = empirical.RECENT_SHARE * (len(backtest.live) - backtest.change)
    return max(last + 1 - max(int(length), FEWEST_TRAINING_ROWS), 0)


def older_weight(older: int, newer: int) -> float:
    """At which the older rows together weigh at most half as much as the newer."""
    return min(newer / max(older, 1), 1.0) / 2


def retrain(backtest: Backtest, learner: Learner | None = None) -> list[Trial]:
    if not backtest.live.rows.is_raw().all():
        raise MissingRequirementError(
            "Needs the rows' features to try retraining, and retention has dropped them."
        )
    own = _Retraining(backtest)
    return [own.refitted(w, learner) if learner else own.trial(w) for w in get_args(Window)]


class _Retraining:
    """Places count the reference's rows, and then the live ones."""

    def __init__(self, backtest: Backtest) -> None:
        self._backtest, reference = backtest, _labelled_reference(backtest)
        self._examples, self._is_text = encoded(reference, backtest.live)
        self._reference = reference
        self._offset = offset = len(reference)
        # A small reference is made up with live rows from before the change, or else the oldest.
        self._old: Indices = np.arange(offset + (backtest.change if offset < _AMPLE_ROWS else 0))
        if len(self._old) < FEWEST_ROWS:
            self._old = np.union1d(self._old, offset + backtest.folds[0].known)
        self._controls: dict[int, StandIn] = {}

    def trial(self, window: Window) -> Trial:
        backtest, most = self._backtest, min(len(self._old), MOST_ROWS)
        kept, figure = backtest.kept, backtest.scorer.figure
        places = [drawn_places(self._training(window, known), most) for known, _ in backtest.folds]
        models = [self._fit(own) for own in places]
        fresh = self._losses(models)
        control = self._losses([self._control(len(own)) for own in places])
        headroom = self._headroom(window, models, [len(own) for own in places], fresh)
        learner_gain = backtest.mean(kept[figure] - control[figure])
        if (learner_gain.value or 0.0) > 0:
            share = self._learners_share(learner_gain)
            fresh = {name: fresh[name] + share * (kept[name] - control[name]) for name in kept}
            learner_gain = mapped(learner_gain, lambda value: share * value)
        details = {"window": window, "learner_gain": learner_gain}
        return Trial(
            "retrain", _NAMES[window], fresh, details, headroom, lambda: self._alone(window)
        )

    def refitted(self, window: Window, learner: Learner) -> Trial:
        """With the model's own learner, which needs no control."""
        backtest, weights = self._backtest, pl.Series("weight", self._examples.weights)
        every = Rows.concat(
            [
                Rows(own.rows.facts.select("label"), own.rows.features)
                for own in (self._reference, backtest.live)
            ]
        ).with_facts(weights)
        outputs = [
            learner(every.take(self._training(window, known)), backtest.live.take(test).rows)
            for known, test in backtest.folds
        ]
        losses = backtest.losses(backtest.scorer.decided(np.concatenate(outputs)))
        return Trial("retrain", _NAMES[window], losses, {"window": window})

    def _learners_share(self, gain: Estimate) -> float:
        """Of what the control gains on live rows.

        The reference is itself fresher than the model's training rows. So where the control gains
        surely more now than on rows of its own time, the rest is the model's ageing.
        """
        backtest, (value, low, _) = self._backtest, ends(gain) or (0, 0, 0)
        if low <= MARGIN * backtest.level(backtest.kept) or self._offset < FEWEST_ROWS:
            return 1.0
        return max(self._gain_on_reference, 0.0) / value if low > self._gain_on_reference else 1.0

    @cached_property
    def _gain_on_reference(self) -> float:
        """The most that the stand-in gains there, by cross-validation."""
        own, scorer = self._reference, self._backtest.scorer
        outputs, parts = own.outputs.copy(), np.arange(len(own)) % _REFERENCE_FOLDS
        for part in range(_REFERENCE_FOLDS):
            held_out = self._examples.take(np.flatnonzero(parts == part))
            outputs[parts == part] = self._fit(np.flatnonzero(parts != part)).predict(held_out)
        kept, new = (scorer.losses(own, p) for p in (own.predictions, scorer.decided(outputs)))
        return serial_mean(kept[scorer.figure] - new[scorer.figure], own.weights).high or 0.0

    def _training(self, window: Window, known: Indices) -> Indices:
        offset, newer = self._offset, known >= first_row(self._backtest, window, int(known[-1]))
        if window != "weighted":
            return offset + (known[newer] if newer.sum() >= FEWEST_TRAINING_ROWS else known)
        older = np.r_[:offset, offset + known[~newer]]
        # Drawing a share of the older rows weighs them, and saves time.
        share = older_weight(len(older), int(newer.sum()))
        return np.concatenate([drawn_places(older, int(share * len(older))), offset + known[newer]])

    def _fit(self, places: Indices) -> StandIn:
        classes = self._backtest.baseline.schema.classes
        return StandIn.fit(classes, self._examples.take(places), self._is_text)

    def _control(self, size: int) -> StandIn:
        if size not in self._controls:
            self._controls[size] = self._fit(drawn_places(self._old, size))
        return self._controls[size]

    def _test(self, test: slice) -> slice:
        return slice(self._offset + test.start, self._offset + test.stop)

    def _losses(self, models: list[StandIn]) -> Losses:
        backtest = self._backtest
        outputs = [
            model.predict(self._examples.take(self._test(fold.test)))
            for model, fold in zip(models, backtest.folds, strict=True)
        ]
        return backtest.losses(backtest.scorer.decided(np.concatenate(outputs)))

    def _headroom(
        self, window: Window, models: list[StandIn], sizes: list[int], fresh: Losses
    ) -> dict[str, float]:
        """What training on all of the window's rows may add, if errors fall as 1 / rows."""
        backtest, inverse = self._backtest, 1 / np.array(sizes)
        if 1.5 * sizes[0] > sizes[-1]:
            return {}
        first = self._losses([models[0]] * len(models))
        last = slice(backtest.folds[-1].test.start - backtest.origin, None)
        every = len(self._training(window, np.arange(len(backtest.live))))
        reach = (inverse.mean() - 1 / every) / (inverse[0] - inverse[-1])
        learnt: dict[str, Floats] = {
            f: (first[f] - fresh[f])[last] for f in backtest.scorer.figures
        }
        weights = backtest.test.weights[last]
        return {f: max(reach * np.average(own, weights=weights), 0) for f, own in learnt.items()}

    def _alone(self, window: Window) -> Estimate:
        """On the last fold, the gain of a forest that knows only the window's rows."""
        backtest, (known, test) = self._backtest, self._backtest.folds[-1]
        scorer, own = backtest.scorer, backtest.live.take(test)
        training = self._examples.take(drawn_places(self._training(window, known), MOST_ROWS))
        outputs = from_scratch(training, self._examples.take(self._test(test)))
        kept, new = (scorer.losses(own, p) for p in (own.predictions, scorer.decided(outputs)))
        return serial_mean(kept[scorer.figure] - new[scorer.figure], own.weights)


def _labelled_reference(backtest: Backtest) -> Labelled:
    """Empty if its outputs are of another kind than those of the live rows."""
    schema, rows = backtest.baseline.schema, backtest.baseline.completed_reference
    whole = Labelled.of(schema, rows.raw())
    if is_scored(schema, rows) != backtest.scorer.scored:
        return whole.take(slice(0))
    return whole.thinned(schema, (0, len(whole), MOST_ROWS))[0]
