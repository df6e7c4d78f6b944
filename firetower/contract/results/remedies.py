"""What would help a model, and by how much."""

from collections.abc import Callable
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, PrivateAttr

from firetower.contract.errors import InvalidInputError
from firetower.contract.results.base import Estimate, Result, optional
from firetower_client.private_files import write_private

if TYPE_CHECKING:
    import polars as pl

Action = Literal["keep", "mend_feed", "move_threshold", "recalibrate", "roll_back", "retrain"]
"""From the simplest up."""
Figure = Literal["brier", "squared_error", "error_rate", "cost"]
Window = Literal["since_change", "recent", "weighted"]


class Calibration(Result):
    """A classifier's new probabilities are the softmax of `slope * log(old) + intercept`, by class.

    A regressor has no classes, and its new prediction is `slope * old + intercept`.
    """

    classes: tuple[str, ...]
    slopes: tuple[float, ...]
    intercepts: tuple[float, ...]
    threshold: float | None = optional()
    """A binary model's, on the new probability of the last class."""


class TrainingSet(Result):
    """Which labelled rows to train on."""

    window: Window
    start: datetime | None
    """Rows from here on have their full weight. None where the rows have no times."""
    first_row: int
    """The same place, as a number of the period's labelled rows."""
    older_weight: float
    """What the period's earlier rows and the reference weigh. At 0 they are left out."""
    rows: int
    """About how many there are."""


class Remedy(Result):
    action: Action
    name: str
    """Unique among the options, such as `retrain on recent rows`."""
    gain: Estimate
    """By how much it lowers `Remedies.figure`, per row."""
    relative_gain: Estimate
    """As a share of the loss with the model kept."""
    gains: dict[Figure, Estimate] = Field(default={})
    """In each figure that the model has. `cost` is money per row."""
    metrics: dict[str, Estimate] = Field(default={})
    """What it adds to each of the option `metrics` that it changes; to a sum, per row."""
    losses: list[float | None] = Field(default=[])
    """The figure in each of `Remedies.periods`. None where it was not tried."""
    threshold: float | None = optional()
    calibration: Calibration | None = optional()
    training: TrainingSet | None = optional()
    learner_gain: Estimate | None = optional()
    """What the stand-in gains without fresher rows. It is no part of `gain`."""
    version: str | None = optional()
    features: list[str] | None = optional()
    """Those whose feed is faulty."""


class RetrainAdvice(Result):
    advised: bool
    reason: str
    train_from: datetime | None = None
    """The time of the period's oldest row to train on."""
    training: TrainingSet | None = None
    forgone: Estimate | None = None
    """The summed loss that a fresher model would have spared since the change."""
    cost: float | None = None
    """The option `retrain_cost`, or its default."""
    needs_older_rows: bool = False
    """A forest trained on `training` alone did worse than the model. Add the rows to those
    that the model was trained on."""


class Period(Result):
    start: datetime
    end: datetime
    """The times of its first and last row."""
    first_row: int
    """Among the labelled rows, for a chart of rows without times."""


class Remedies(Result):
    summary: str
    """The best remedy, in a sentence. It names no value of any row."""
    best: Remedy
    options: list[Remedy]
    """From the simplest up, starting with `keep`."""
    retrain: RetrainAdvice
    figure: Figure
    loss: Estimate
    """The figure on the test rows, with the model kept."""
    start: datetime | None = None
    end: datetime | None = None
    changed_at: datetime | None = None
    """When the model's errors changed, if that is within the period and the rows have times."""
    labelled_rows: int = 0
    test_rows: int = 0
    periods: list[Period] = Field(default=[])
    lacks: list[str] = Field(default=[])
    """What kept remedies from being tried. `keep` is a finding only while this is empty."""
    skipped: dict[Action, str] = Field(default={})
    """Why each action that is not among the options is not."""
    warnings: list[str] = Field(default=[])

    _read: Callable[[TrainingSet], "pl.DataFrame"] | None = PrivateAttr(None)

    def with_rows_from(self, read: Callable[[TrainingSet], "pl.DataFrame"]) -> Self:
        self._read = read
        return self

    def option(self, action: Action) -> Remedy:
        """The best remedy if it has this action, and otherwise the one that gains most."""
        if self.best.action == action:
            return self.best
        if not (own := [option for option in self.options if option.action == action]):
            why = self.skipped.get(action, "There is no such action.")
            raise InvalidInputError(f"{action} was not tried. {why}")
        return max(own, key=lambda option: option.gain.value or 0.0)

    def training_rows(self, remedy: Remedy | None = None) -> "pl.DataFrame":
        """Features, label and weight, for a retraining among `options`; by default the advised."""
        training = remedy.training if remedy else self.retrain.training
        if training is None:
            why = f"To {remedy.name} takes none." if remedy else self.retrain.reason
            raise InvalidInputError(f"There are no training rows. {why}")
        if self._read is None:
            raise InvalidInputError("This copy of the result has no access to the rows.")
        return self._read(training)

    def save_training_rows(self, path: str | PathLike[str], remedy: Remedy | None = None) -> None:
        """As Parquet."""
        rows = self.training_rows(remedy)
        with write_private(Path(path)) as file:
            rows.write_parquet(file)
