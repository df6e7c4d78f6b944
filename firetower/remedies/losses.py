"""Each row's loss under a remedy, in every figure that the model has."""

import numpy as np

from firetower.checks.baseline import Baseline
from firetower.contract.remedies import Figure
from firetower.remedies.labelled import Labelled, Predictions, is_scored
from firetower.stats.summaries import Floats

Losses = dict[str, Floats]
"""By figure, and by `METRIC` and a metric's name."""
METRIC = "metrics."


class Scorer:
    def __init__(self, baseline: Baseline, live: Labelled) -> None:
        self._baseline, self._schema = baseline, baseline.schema
        schema = baseline.schema
        self.scored = is_scored(schema, live.source)
        self.decides = bool(schema.classes) and not np.isnan(live.decisions).any()
        self.figures: list[Figure] = []
        """The one that decides comes first."""
        if self.decides and schema.task == "binary" and schema.options.costs:
            self.figures.append("cost")
        if self.scored:
            self.figures.append("brier" if schema.classes else "squared_error")
        if self.decides:
            self.figures.append("error_rate")
        self.figure = self.figures[0]
        self.threshold = self._present_threshold(live)
        """On a binary model's scores."""

    def _present_threshold(self, live: Labelled) -> float | None:
        """Where only logged decisions show it, the one that calls as many rows positive."""
        if self._schema.task != "binary" or np.isnan(live.scores).any():
            return None
        if self._schema.threshold is not None or not self.decides:
            return self._schema.threshold
        return float(np.quantile(live.scores, 1 - live.decisions.mean()))

    def decided(self, outputs: Floats) -> Predictions:
        """New outputs, with the decisions that the model's rule makes of them."""
        if self._schema.task == "regression":
            return Predictions(outputs, outputs[:, 0])
        if self._schema.task == "multiclass":
            return Predictions(outputs, outputs.argmax(axis=1).astype(np.float64))
        cut = self.threshold if self.scored and self.threshold is not None else 0.5
        return Predictions(outputs, (outputs[:, 0] >= cut).astype(np.float64))

    def prices(self, own: Labelled) -> Floats:
        """Of the one mistake that each row's label allows: in money, or else 1."""
        if self.figure != "cost" or (costs := self._schema.options.costs) is None:
            return np.ones(len(own))
        return np.where(own.labels == 1, costs.false_negative, costs.false_positive)

    def losses(self, own: Labelled, predictions: Predictions) -> Losses:
        wrong = (predictions.decisions != own.labels).astype(np.float64)
        squares = np.square(own.targets - predictions.outputs).sum(axis=1)
        every = {"brier": squares, "squared_error": squares, "error_rate": wrong}
        every["cost"] = wrong * self.prices(own)
        return {figure: every[figure] for figure in self.figures}
