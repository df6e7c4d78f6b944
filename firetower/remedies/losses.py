"""Each row's loss under a remedy, in every figure that the model has."""

import numpy as np
import polars as pl

from firetower.checks.baseline import Baseline
from firetower.checks.custom.definitions import CustomMetric, custom_metrics
from firetower.checks.performance.row_costs import priced_by
from firetower.contract.results.remedies import Figure
from firetower.remedies.labelled import Labelled, Predictions, is_scored
from firetower.stats.kernels import LARGEST
from firetower.stats.summaries import Floats
from firetower.tables.expressions.expression import cost_expressions
from firetower.tables.rows import Rows

Losses = dict[str, Floats]
"""By figure, and by `METRIC` and a metric's name."""
METRIC = "metrics."


class Scorer:
    def __init__(self, baseline: Baseline, live: Labelled) -> None:
        self._schema = schema = baseline.schema
        self._metrics, self._prices = custom_metrics(baseline), cost_expressions(schema)
        self.scored = is_scored(schema, live.source)
        self.decides = bool(schema.classes) and not np.isnan(live.decisions).any()
        self.figures: list[Figure] = []
        """The one that decides comes first."""
        priced = self.decides and schema.task == "binary" and schema.options.costs
        self.unpriced = float(np.isnan(self._money(live)).mean()) if priced else 0.0
        """The share of rows whose price is unknown. Their mistakes count as free."""
        if priced and self.unpriced < 0.5:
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
        return np.nan_to_num(self._money(own)) if self.figure == "cost" else np.ones(len(own))

    def _money(self, own: Labelled) -> Floats:
        prices = priced_by(self._prices, own.rows, self._schema)
        return np.where(np.abs(prices) <= LARGEST, prices, np.nan)

    def losses(self, own: Labelled, predictions: Predictions) -> Losses:
        wrong = (predictions.decisions != own.labels).astype(np.float64)
        squares = np.square(own.targets - predictions.outputs).sum(axis=1)
        every = {"brier": squares, "squared_error": squares, "error_rate": wrong}
        every["cost"] = wrong * self.prices(own)
        found: Losses = {figure: every[figure] for figure in self.figures}
        if self._metrics:
            rows = self._answered(own, predictions)
            found |= {METRIC + metric.name: _terms(metric, rows) for metric in self._metrics}
        return found

    def _answered(self, own: Labelled, predictions: Predictions) -> Rows:
        """The rows as they would have been logged."""
        outputs, decisions = predictions
        rows = own.rows.with_facts(
            pl.Series("weight", own.weights),
            pl.Series("prediction", decisions, nan_to_null=True),
            pl.when(pl.Series(decisions == own.decisions)).then("decision"),
        )
        output = pl.Series("output", outputs if outputs.shape[1] > 1 else outputs[:, 0])
        return rows.with_facts(output) if self.scored else rows


def _terms(metric: CustomMetric, rows: Rows) -> Floats:
    """Their weighted mean is the metric, and they vary as it does: the delta method."""
    _, top, bottom = metric.terms(rows)
    weights = rows.facts["weight"].to_numpy()
    if metric.kind == "sum":
        return np.asarray(top / weights)
    if not (total := bottom.sum()):
        return np.full(len(rows), np.nan)
    ratio = top.sum() / total
    return np.asarray(ratio + (top - ratio * bottom) * weights.sum() / (weights * total))
