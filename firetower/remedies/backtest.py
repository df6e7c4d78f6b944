"""Rolling-origin evaluation: fit on the labels known at a moment, and predict the rows after it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from firetower.checks.baseline import Baseline
from firetower.contract.results.base import Estimate
from firetower.contract.results.remedies import Action
from firetower.remedies.labelled import Labelled, Predictions
from firetower.remedies.losses import Losses, Scorer
from firetower.stats.batch_means import serial_mean
from firetower.stats.summaries import Floats
from firetower.xray.requirements import MissingRequirementError
from firetower.xray.sample import Indices

FEWEST_ROWS = 200
FEWEST_TRAINING_ROWS = 50
_FEWEST_TEST_ROWS = 100
_FOLDS = 3


class Fold(NamedTuple):
    known: Indices
    """The earlier rows whose labels had arrived when its first test row was predicted."""
    test: slice


@dataclass(frozen=True)
class Trial:
    """How one remedy did."""

    action: Action
    name: str
    losses: Losses | None
    """On the test rows. None for one that cannot be run on them, which states its `gains`."""
    details: dict[str, Any] = field(default_factory=dict)
    """Further fields of its `Remedy`."""
    headroom: dict[str, float] = field(default_factory=dict)
    """By figure: what it may gain beyond the trial, once it is fitted on all rows."""
    from_scratch: Callable[[], Estimate] | None = None
    """A retraining's gain without what the model knows. It is dear, so only one is asked."""


@dataclass(frozen=True, eq=False)
class Backtest:
    baseline: Baseline
    scorer: Scorer
    live: Labelled
    change: int
    """The first row since the change, or 0."""
    folds: list[Fold]

    @property
    def origin(self) -> int:
        return int(self.folds[0].test.start)

    @cached_property
    def test(self) -> Labelled:
        return self.live.take(slice(self.origin, None))

    @cached_property
    def since_change(self) -> Labelled:
        return self.live.take(slice(self.change, None))

    @cached_property
    def kept(self) -> Losses:
        return self.losses(self.test.predictions)

    def losses(self, predictions: Predictions) -> Losses:
        return self.scorer.losses(self.test, predictions)

    def mean(self, values: Floats) -> Estimate:
        return serial_mean(values, self.test.weights)

    def level(self, losses: Losses) -> float:
        return float(np.average(losses[self.scorer.figure], weights=self.test.weights))

    def forward(self, predict: Callable[[Labelled, Labelled], Floats]) -> Floats:
        """`predict(training, test)` of each fold, trained on the rows since the change."""
        return np.concatenate(
            [
                predict(self.live.take(known[known >= self.change]), self.live.take(test))
                for known, test in self.folds
            ]
        )


def folds(live: Labelled, change: int) -> list[Fold]:
    """The test starts once a quarter of the labels since the change are known, or if that leaves
    too little to test on, halfway from the first moment that enough are."""
    count = len(live) - change
    # The row from which each label can be used.
    usable = np.maximum(np.arange(len(live)) + 1, live.times.searchsorted(live.known_at))
    arrivals = np.sort(usable[change:])
    earliest = int(arrivals[FEWEST_TRAINING_ROWS - 1])
    if earliest > len(live) - _FEWEST_TEST_ROWS:
        raise MissingRequirementError(
            f"Needs a longer period: fewer than {_FEWEST_TEST_ROWS} labelled rows were predicted "
            f"after the first {FEWEST_TRAINING_ROWS} labels were known."
        )
    latest = min((earliest + len(live)) // 2, len(live) - _FEWEST_TEST_ROWS)
    first = max(min(int(arrivals[count // (_FOLDS + 1)]), latest), earliest)
    edges = np.linspace(first, len(live), _FOLDS + 1).astype(int).tolist()
    return [Fold(np.flatnonzero(usable <= at), slice(at, stop)) for at, stop in pairwise(edges)]
