"""Two versions of a model, on the ids that both scored."""

from pydantic import Field

from firetower.contract.results.base import Estimate, Result, optional
from firetower.contract.results.gate import Verdict


class Paired(Result):
    a: Estimate
    b: Estimate
    difference: Estimate
    """b minus a. Pairing makes its interval narrower than the two others suggest."""


class Comparison(Result):
    a: str
    b: str
    rows: int
    labelled_rows: int
    warnings: list[str] = Field(default_factory=list)
    agreement: Estimate | None = optional()
    """Share of rows on which two classifiers decide alike."""
    mean_absolute_difference: Estimate | None = optional()
    """Between the predictions of two regression models."""
    performance: dict[str, Paired]
    """roc_auc, accuracy, brier and log_loss; or mae and rmse."""
    verdict: Verdict | None = optional()
    """Where `fail_on` asked for one. The figures above are then of the rows that it judged."""
