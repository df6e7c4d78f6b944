"""What a whole model has learned. It describes the model and the rows, never a cause."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Literal, Self, get_args

from pydantic import Field, PrivateAttr

from firetower.contract.errors import InvalidInputError
from firetower.contract.results.base import Estimate, Result, optional
from firetower.contract.settings.fields import Names, Strict
from firetower.contract.settings.options import Direction, Task

Twin = Literal["scores", "outcomes"]
"""What an additive model was fitted to."""
FindingKind = Literal[
    "leakage", "contradicted_rule", "direction", "wrong_shape", "proxy", "ordered_codes"
]


Source = Literal["trees", "surrogate", "additive"]


class FeatureImportance(Result):
    feature: str
    share: float
    """Of all features' `contribution`."""
    contribution: float
    """The mean absolute contribution, summed over a multiclass model's classes."""
    permutation: Estimate | None = optional()
    """How much worse `Importance.metric` gets when the feature is shuffled."""


class Importance(Result):
    source: Source
    """A surrogate, and the additive model of the scores, are only as true as their fidelity."""
    metric: str | None = optional()
    features: list[FeatureImportance]
    """The largest first, at most 100."""


class Dependence(Result):
    """The model's output when one feature is set to each value, and the others stay."""

    feature: str
    explained_class: str | None = optional()
    values: list[float] | list[str]
    temporal: bool = False
    """The values are seconds since 1970, or since midnight."""
    average: list[float]
    individual: list[list[float]]
    """A few rows' own curves."""
    outside: list[float]
    """At each value, the share of the changed rows that are unlike any real row."""
    leaves_data: list[bool]
    """Where that is most of them, so that the average rests on the model's guesses."""
    fidelity: float
    """The share of the individual curves' variation that the average holds; 1 if parallel."""


class Band(Result):
    """A value for each bin, with its 95% interval."""

    values: list[float]
    low: list[float]
    high: list[float]


class Shape(Result):
    """One feature's term in both additive models. Each averages zero over the rows."""

    feature: str
    explained_class: str | None = optional()
    ordered: bool
    """The bins rise, apart from a last one called `(missing)`."""
    bins: list[str]
    positions: list[float | None] | None = optional()
    """A numeric feature's median in each bin; null for the missing."""
    temporal: bool = False
    rows: list[int]
    importance: float
    """The mean absolute value of the term."""
    scores: Band | None = optional()
    outcomes: Band | None = optional()
    parts: list[bool]
    """The bins where the two differ, and the model's own errors bear that out."""


class PairShape(Result):
    features: tuple[str, str]
    twin: Twin
    importance: float
    bins: tuple[list[str], list[str]]
    values: list[list[float | None]]
    """[bin of the first][bin of the second]; null where no row lies."""


class Interaction(Result):
    features: tuple[str, str]
    share: float
    """Of the output's variance: what the pair does beyond the sum of the two."""
    shape: PairShape | None = optional()
    """That joint effect by the trees, before any link function. The two strongest have it."""
    explained_class: str | None = optional()
    """Of `shape`, among several classes."""


class Interactions(Result):
    source: Source
    pairs: list[Interaction]


class Fidelity(Result):
    """How well the additive model of the scores imitates them, on rows that it never saw."""

    rows: int
    r2: float | None
    mean_absolute_error: float
    agreement: float | None = optional()
    """The share of equal decisions."""


class Additive(Result):
    scale: Literal["log-odds", "value"]
    fidelity: Fidelity | None = optional()
    shapes: list[Shape]
    """The largest first."""
    pairs: list[PairShape]


class Rule(Result):
    rule: str
    prediction: float
    """The probability of `explained_class`, or the value."""
    explained_class: str | None = optional()
    rows: int


class ScorecardCondition(Result):
    feature: str
    condition: str
    """A missing value meets it only if it says so."""
    points: int


class ScorecardRisk(Result):
    total: int
    risk: float
    """The probability of `Scorecard.explained_class`."""
    rows: int
    """The held-out rows with this total."""
    observed: float | None = optional()
    """That class's weighted share of them."""


class Scorecard(Result):
    """Add the points of the conditions that a row meets, and look up the total."""

    explained_class: str | None = optional()
    conditions: list[ScorecardCondition]
    risks: list[ScorecardRisk]
    """For every total that a row can have, the lowest first."""


ContenderName = Literal["deployed", "additive", "tree", "scorecard"]


class Contender(Result):
    name: ContenderName
    metrics: dict[str, float]
    """roc_auc and accuracy, accuracy alone, or rmse, mae and r2. An undefined one is left out."""
    difference: Estimate | None = optional()
    """In `Challenger.metric`: this one minus the deployed model."""


class Challenger(Result):
    """Simple models fitted to the outcomes, on the same held-out rows as the deployed one."""

    rows: int
    metric: str
    contenders: list[Contender]
    verdict: str
    rules: list[Rule]
    """The small tree."""
    scorecard: Scorecard | None = optional()
    """Of a binary model. Without one, `verdict` says why."""


class Finding(Result):
    kind: FindingKind
    features: list[str]
    strength: float
    """From 0 to 1; it orders the findings, and is no probability."""
    summary: str
    advice: str
    rule: str | None = optional()
    evidence: dict[str, float]


class Edit(Strict):
    drop: Names = Field([], max_length=100, description="Features, or pairs written as 'a & b'")
    monotone: dict[str, Direction] = Field({}, max_length=100, description="{feature: direction}")
    twin: Twin | None = Field(None, description="By default the additive model of the scores")


class EditEffect(Result):
    attribute: str | None = optional()
    group: str | None = optional()
    rows: int
    before: dict[str, float]
    after: dict[str, float]
    change: Estimate
    """In `EditResult.metric`."""


class EditedShape(Result):
    feature: str
    explained_class: str | None = optional()
    bins: list[str]
    before: list[float]
    after: list[float]


class EditResult(Result):
    """The effect on an additive model's held-out rows. The deployed model is not changed."""

    twin: Twin
    metric: str
    """accuracy, or mae."""
    dropped: list[str]
    """Terms; a feature that is dropped or made monotone loses its pairs too."""
    shapes: list[EditedShape]
    overall: EditEffect
    groups: list[EditEffect]


class XRay(Result):
    id: int | None = optional()
    """That of the job which computed it."""
    version: str | None = optional()
    stale: bool | None = optional()
    """True where the version's settings or baseline have changed since."""
    source: Literal["reference", "logged"]
    start: datetime | None = optional()
    end: datetime | None = optional()
    logged_between: tuple[datetime, datetime] | None = optional()
    """The times of the sample's first and last logged rows."""
    task: Task
    rows: int
    """In the sample."""
    labelled_rows: int
    audit: list[Finding]
    """The strongest first."""
    audits_run: list[FindingKind] | None = optional()
    """What was looked for. An X-ray that release 0.1.0 stored does not say."""
    importance: Importance | None = None
    dependence: list[Dependence] = Field(default_factory=list)
    interactions: Interactions | None = None
    additive: Additive | None = None
    challenger: Challenger | None = None
    skipped: dict[str, str]
    """What each part, or kind of finding, that was not computed needs."""
    warnings: list[str]

    _editor: Callable[[Edit], EditResult] | None = PrivateAttr(None)

    @property
    def audits_skipped(self) -> dict[str, str]:
        """The kinds of finding that could not be looked for, and what each needs."""
        return {kind: need for kind, need in self.skipped.items() if kind in get_args(FindingKind)}

    def edited_by(self, editor: Callable[[Edit], EditResult]) -> Self:
        self._editor = editor
        return self

    def try_edit(
        self,
        *,
        drop: str | Sequence[str] = (),
        monotone: Mapping[str, str] | None = None,
        twin: Twin | None = None,
    ) -> EditResult:
        """What dropping terms of an additive model, or making them monotone, does to accuracy."""
        if self._editor is None:
            raise InvalidInputError("Edits need the X-ray as Model.xray or Monitor.xray gave it.")
        return self._editor(Edit.parse({"drop": drop, "monotone": monotone or {}, "twin": twin}))
