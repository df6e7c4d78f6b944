"""What a report says by comparing labels, or their absence, with what the reference foretells."""

from firetower.contract.results.base import Estimate, Result, optional


class DriftedSegment(Result):
    rule: str
    rows: int
    observed: float
    expected: float
    evidence: float
    """As a share of the alarm level."""


class ConceptDrift(Result):
    """Whether labels still follow from the features as they did in the reference."""

    quantity: str | None = optional()
    """What is observed and expected: the positive share, the mean, or a multiclass error rate."""
    observed_minus_expected: Estimate
    evidence: float | None = None
    """The strongest test's, as a share of its alarm level, if the whole range had changed."""
    segments: list[DriftedSegment]
    """The worst first."""


class EstimatedPerformance(Result):
    """Performance as it would be if labels followed from the features as in the reference."""

    assumption: str = (
        "Assumes that labels follow from the features as they did in the reference: "
        "this estimate cannot see concept drift."
    )
    roc_auc: Estimate | None = optional()
    accuracy: Estimate | None = optional()
    precision: Estimate | None = optional()
    recall: Estimate | None = optional()
    f1: Estimate | None = optional()

    mae: Estimate | None = optional()
    rmse: Estimate | None = optional()

    unsupported_share: float | None = optional()
    """Roughly the share of rows unlike the reference's. It widens each figure, or undefines it."""


class ThresholdCosts(Result):
    """Costs are per prediction, in the unit of the `costs` option."""

    threshold: float | None = None
    cost: Estimate
    """Of the decisions that were made."""
    best_threshold: float | None = None
    best_cost: Estimate
    saving: Estimate
    """`cost` minus `best_cost`."""
    rows_without_price: int | None = optional()
    """Where prices are columns: the labelled rows that are left out for want of one."""


class AtThreshold(Result):
    """The labelled rows that have a score, had one threshold decided them all."""

    threshold: float
    selection_rate: Estimate
    precision: Estimate
    recall: Estimate
    false_positive_rate: Estimate
    f1: Estimate
    accuracy: Estimate
    cost: Estimate | None = optional()
    """Per prediction, with the option `costs`."""
    true_positives: int
    false_negatives: int
    false_positives: int
    true_negatives: int
    unsure_rows: int
    """Those in the threshold's own bin of scores. They count as equal to it."""
