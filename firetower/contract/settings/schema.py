"""A version's options, resolved against its reference table and its estimator.

Classes, categories and decisions are always held as text, in the spelling of
`firetower.tables.values.categories.category_text`. Results give `1` and `0` back as `true` and
`false` where the reference has those words.
"""

from typing import Any, ClassVar, Literal

from pydantic import Field

from firetower.contract.results.base import Result, optional
from firetower.contract.settings.metrics import MetricOptions
from firetower.contract.settings.options import Options, Task

Kind = Literal["numeric", "categorical", "text", "vector"]
NullWords = Literal["none", "certain", "usual"]

_TEXT_WIDTH = 200

TRUE_FALSE = {"1": "true", "0": "false"}


class Column(Result):
    name: str
    kind: Kind
    temporal: bool = False
    """A numeric column of dates or times of day, held as seconds."""
    duration_bound: float | None = optional()
    """Set for a numeric column of durations, held as seconds. A lone integer above it is ms."""
    typical_duration: float | None = optional()
    """The geometric mean of those in the reference."""
    null_words: NullWords = "certain"
    """Which text is missing in a categorical column. `NULL` is certain; `NA` is only usual."""
    categories: tuple[str, ...] = ()
    """Those of the reference, if they are few enough that a new one is worth a warning."""
    levels: tuple[str, ...] | None = optional()
    """The estimator's categories as it spells them, where its trees are kept and they are text."""
    dimensions: int | None = optional()
    """The length of a vector."""

    @property
    def is_content(self) -> bool:
        """Whether it is free text or a vector, which `firetower.tables.contents` holds apart."""
        return self.kind in ("text", "vector")


class Group(Result):
    """A sensitive attribute. A numeric one is cut at `bands`."""

    name: str
    bands: tuple[float, ...] | None = None
    reference: str | None = None
    true_false: bool = False
    """Whether its groups `1` and `0` are named `true` and `false`."""


class EstimatorFacts(Result):
    """What an estimator settles about the schema."""

    task: Task
    classes: tuple[str, ...] = ()
    """In the estimator's own order."""
    features: tuple[str, ...] | None = None
    """None if it was fitted on an array without names."""
    feature_count: int | None = None
    categorical: tuple[str, ...] = ()
    """Inputs that it encodes as categories."""
    levels: dict[str, tuple[str, ...]] | None = optional()
    """By input, as in `Column`."""
    has_scores: bool = True
    threshold: float | None = None
    """Its own cut-off on the last class's probability, where that is not the larger of the two."""


class RowSettings(Result):
    """The settings that state facts about rows, resolved as in `Schema`."""

    OPTIONS: ClassVar = (
        *("threshold", "positive_predictions", "default_label", "label_if"),
        *("costs", "favourable"),
    )

    options: dict[str, Any]
    """`OPTIONS` and `label_delay`, as JSON."""
    threshold: float | None
    threshold_inclusive: bool
    positive_predictions: tuple[str, ...]
    default_label: float | None
    label_if: dict[str, tuple[str, ...]]
    favourable: int | None = None
    metrics: dict[str, MetricOptions] = {}  # noqa: RUF012 - pydantic copies defaults
    """Only those that have been redefined since."""


class PastSettings(Result):
    """What held until an edit. Times are microseconds since 1970."""

    edited_at: int
    rows: int
    """The length of the log at the edit."""
    until: int
    """The latest event time in it."""
    settings: RowSettings


class Schema(Result):
    options: Options
    task: Task | None
    """None for a model with neither outputs nor labels."""
    classes: tuple[str, ...] = ()
    """A binary model's are (negative, positive)."""
    features: tuple[Column, ...]
    context: tuple[Column, ...] = ()
    """Columns kept beside the outputs, for `groups`, `segments`, `label_if` and `metadata`."""
    groups: tuple[Group, ...] = ()
    true_false: tuple[str, ...] = ()
    """Those of the label, the prediction and `context` that hold only true and false."""

    # The user's column for each role. It need not be present in every table.
    id: tuple[str, ...] = ("id",)
    timestamp: str = "timestamp"
    label: str = "label"
    labelled_at: str = "labelled_at"
    prediction: str = "prediction"
    score: tuple[str, ...] = ()
    """One column for a binary model, one per class for multiclass, none for regression."""
    logged_outputs: tuple[str, ...] = ()
    """The reference's columns of scores and predictions, if there is no estimator to give them."""
    decodes_extensions: bool = False
    """False where the stored reference holds Arrow's extension types, such as UUID, as bytes."""
    absent_is_missing: bool = False
    """The estimator takes an entry that a sparse table lacks for missing, and not for 0."""
    weight: str | None = None
    batch: str | None = None

    threshold: float | None = None
    """None where decisions cannot follow from scores."""
    threshold_inclusive: bool = True
    """A scikit-learn classifier gives an exact tie to its first class."""
    default_threshold: tuple[float, bool] = (0.5, True)
    """The two above where the options give no threshold: the estimator's own rule."""
    positive_predictions: tuple[str, ...] = ()
    decisions: tuple[str, ...] = ()
    """Those that the reference holds."""
    favourable: int | None = None
    """Index into `classes`."""
    default_label: float | None = None
    """Index into `classes`, or the value for regression."""
    label_if: dict[str, tuple[str, ...]] = {}  # noqa: RUF012 - pydantic copies defaults

    past: tuple[PastSettings, ...] = Field((), exclude_if=lambda past: not past)
    """Oldest first."""
    corrections: int = Field(0, exclude_if=lambda count: not count)
    """How often `past` was rewritten, which outdates the summaries of its rows."""

    @property
    def contents(self) -> tuple[Column, ...]:
        return tuple(column for column in self.features if column.is_content)

    @property
    def width(self) -> int:
        """About how many numbers a row's features weigh, for what is held in memory at once."""
        return len(self.features) + sum(c.dimensions or _TEXT_WIDTH for c in self.contents)

    @property
    def class_names(self) -> tuple[str, ...]:
        """`classes` as results spell them."""
        worded = not {self.label, self.prediction}.isdisjoint(self.true_false)
        if worded and TRUE_FALSE.keys() == set(self.classes):
            return tuple(TRUE_FALSE[name] for name in self.classes)
        return self.classes
