"""The templates' filters: figures, times and names as pages show them."""

from datetime import datetime

from firetower import formatting
from firetower.checks.registry import INCIDENT_KINDS
from firetower.contract.results.base import Estimate
from firetower.contract.results.explanations import Value
from firetower.formatting import BRIEF, days, percent, value_text
from firetower.tables.values.microseconds import from_micros

NOTHING = "–"
_DAY_SECONDS = 86_400
_TITLES = {
    "roc_auc": "ROC AUC",
    "mae_difference": "Error difference",
    "equalized_odds_difference": "Equalised odds difference",
    "f1": "F1",
    "mae": "Mean absolute error",
    "rmse": "Root mean squared error",
    "r2": "R²",
    "brier": "Brier score",
    "ece": "Calibration error",
    "row": "Predictions logged at the opening",
    "gap_low": "Gap is at least",
    "deployed": "The deployed model",
    "additive": "An additive model",
    "tree": "One small tree",
    "scorecard": "A scorecard",
} | {name: kind.title for name, kind in INCIDENT_KINDS.items()}


def title(name: str) -> str:
    return _TITLES.get(name) or name.replace("_", " ").capitalize()


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + ("" if text.endswith(".") else ".")


def number(value: Estimate | float | None) -> str:
    value = value.value if isinstance(value, Estimate) else value
    if value is None:
        return NOTHING
    # What is left of a zero reads as one.
    return formatting.number(round(value, 12), BRIEF).replace("-", "−")


def signed(value: float | None) -> str:
    return ("+" if value and value > 0 else "") + number(value)


def share(value: Estimate | float | None) -> str:
    value = value.value if isinstance(value, Estimate) else value
    return NOTHING if value is None else percent(value)


def interval(estimate: Estimate) -> str:
    if estimate.low is None or estimate.high is None:
        return ""
    return f"{number(estimate.low)} to {number(estimate.high)}"


def count(amount: int, noun: str = "") -> str:
    return f"{amount:,} {noun}{'s' * (amount != 1)}" if noun else f"{amount:,}"


def value(given: Value) -> str:
    return NOTHING if given is None else value_text(given)


def typed(given: Value) -> str:
    """What a form shows of a value: it reads back as exactly that value."""
    return repr(given).removesuffix(".0") if isinstance(given, float) else given or ""


def position(at: float, temporal: bool, digits: int = 12) -> str:
    """On an axis, which has no room for a date's time."""
    dated = temporal and not 0 <= at <= _DAY_SECONDS
    return formatting.position(at - at % _DAY_SECONDS if dated else at, temporal, digits)


def _datetime(when: datetime | int) -> datetime:
    return from_micros(when) if isinstance(when, int) else when


def day(when: datetime | int) -> str:
    when = _datetime(when)
    return f"{when.day} {when:%b %Y}"


def moment(when: datetime | int) -> str:
    return f"{day(when)}, {_datetime(when):%H:%M}"


def iso(when: datetime | int | None) -> str:
    """As URLs and date fields take it, in UTC."""
    return "" if when is None else _datetime(when).replace(tzinfo=None).isoformat()


FILTERS = {
    spell.__name__: spell
    for spell in (
        *(title, sentence, number, signed, share, interval, count, value, typed),
        *(day, moment, iso, days, value_text),
    )
}
