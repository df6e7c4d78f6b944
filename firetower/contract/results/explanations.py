"""Why a model said what it said about one row."""

from datetime import datetime
from typing import Literal

from firetower.contract.results.base import Result, optional

Method = Literal["paths", "shap"]
Detail = Literal["reasons", "doubts", "similar", "adverse_reasons"]
"""The parts of an explanation that are computed only when asked for."""
Scale = Literal["log-odds", "logit", "log", "uncalibrated margin", "uncalibrated probability"]
Value = float | str | None
"""A feature's value as it was sent. Dates, and infinities, which JSON cannot hold, are text."""


class Contribution(Result):
    feature: str
    value: Value
    contribution: float


class AdverseReason(Result):
    """A feature, or a group of them with one code, that counted against the favourable decision."""

    code: str | None
    """From the option `reason_codes`."""
    text: str
    """The code's wording, or else the names of the features."""
    feature: str
    value: Value
    """Of `feature`, which is the one of `features` that counted against it most."""
    features: list[str]
    contribution: float
    """The sum of theirs. Among several classes, to the favourable one less that to its rival."""


class TreePath(Result):
    """The leaf of one tree that the row reached."""

    tree: int
    rule: str
    value: float
    support: int | None
    """Distinct training rows in the leaf. XGBoost does not record them."""


class Disagreement(Result):
    summary: str
    against: float
    """The share of trees that move the row the other way from the model as a whole.

    A booster's trees count by how far they move it.
    """
    low: float | None = optional()
    high: float | None = optional()
    """The middle 80% of a forest's trees lie between these. A booster's trees are no votes."""


class Doubt(Result):
    kind: Literal["thin_leaves", "out_of_range", "unseen_category", "missing", "isolated"]
    summary: str
    feature: str | None = optional()
    trees: list[int] | None = optional()
    """For `thin_leaves`, the trees whose leaf has little support."""


class SimilarCase(Result):
    """A row of the reference."""

    id: str
    """Its row number from 0, if the reference has no ids."""
    similarity: float
    """The share of trees in which it reaches the same leaf. For a linear model, 1 where all terms
    are equal, and a half where they differ as much as between two rows taken at random."""
    output: float
    """On the scale of `Explanation.output`."""
    label: Value
    values: dict[str, Value]
    """Of the features that contributed most to the explained row."""


class Change(Result):
    feature: str
    before: Value
    after: Value


class Explanation(Result):
    """`base` plus the contributions equals `prediction`. The largest contribution comes first."""

    id: str | None = None
    version: str | None = optional()
    """The version that answered. There is none without a service."""
    shadow: bool | None = optional()
    """True where the version logged this id as a shadow, so that nobody got its prediction."""
    method: Method | Literal["terms", "surrogate"] = "paths"
    """A linear model has its exact terms, whichever method was asked for. A surrogate's
    `prediction`, `probability` and contributions are its own, and not the model's."""
    explained_class: str | None = optional()
    """The class that `prediction` is about. Regression has none."""
    prediction: float
    scale: Scale | None = optional()
    """What `prediction` is, where it is a margin and not the model's output."""
    probability: float | None = optional()
    """The output of a classifier that has a `scale`."""
    predicted_value: float | None = optional()
    """The output of a regression model that has a `scale`."""
    logged: float | None = None
    """What the deployed model reported for the same output."""
    logged_nan: bool | None = optional()
    """True where the deployed model gave NaN, so that nobody got this prediction."""
    metadata: dict[str, Value] | None = optional()
    """What the row logged in the columns of that option."""
    base: float
    contributions: list[Contribution]
    paths: list[TreePath]

    # These come with a surrogate.
    unexplained: float | None = optional()
    """What `prediction` lacks to be `logged`, on the same scale."""
    fidelity: float | None = optional()
    """The share of the model's variance that the surrogate reproduces on held-out rows."""
    of_decisions: bool | None = optional()
    """True where the model has no scores: `logged` is 1 if it chose the class, and 0 if not."""
    caveat: str | None = optional()
    withheld: str | None = optional()
    """Why there are no reasons. The contributions are then not to be trusted either."""

    reasons: list[str] | None = optional()
    disagreement: Disagreement | None = optional()
    """Comes with `reasons`, for a model of several trees."""
    adverse_reasons: list[AdverseReason] | None = optional()
    """The strongest first."""
    margin_to_output: str | None = optional()
    """Comes with either kind of reasons, and says how a `prediction` with a `scale` is turned
    into the output."""
    doubts: list[Doubt] | None = optional()
    similar: list[SimilarCase] | None = optional()

    # These come with any detail, and with a what-if.
    decision: str | None = optional()
    """The class that follows from the output."""
    undecided: str | None = optional()
    """Why a what-if has no `decision`: those that were logged do not follow from the output."""
    timestamp: datetime | None = optional()
    label: Value = optional()

    changes: list[Change] | None = optional()
    """In a what-if, how the row differs from the one that was logged."""
    output_before: float | None = optional()
    """In a what-if, the output without the changes."""

    @property
    def output(self) -> float:
        """The probability or the regression value, whatever the scale."""
        if self.method == "surrogate" and self.logged is not None:
            return self.logged
        beside = self.probability if self.predicted_value is None else self.predicted_value
        return self.prediction if beside is None else beside


class Flip(Result):
    """A small change that gives another decision. It describes the model, not the world."""

    id: str | None = None
    version: str | None = optional()
    shadow: bool | None = optional()
    """As in an explanation."""
    found: bool
    summary: str
    changes: list[Change]
    """Empty if none was found."""
    decision_before: str
    decision_after: str | None
    output_before: float
    output_after: float | None
    """For multiclass, both outputs are the probability of `decision_before`."""
    method: Literal["surrogate"] | None = optional()
    """Where the outputs and decisions are a surrogate's, and so approximate."""
