"""How often a binary model is wrong where it gives a class at least 90%."""

import numpy as np

from firetower.plugin import (
    Aggregator,
    Baseline,
    Estimate,
    Facts,
    IncidentKind,
    Mass,
    MeanShift,
    Rows,
    SparseSums,
    Summary,
    Topic,
    Totals,
    UnavailableError,
    View,
    has_probabilities,
    label_cache_key,
    output_cache_key,
    proportion,
    simple_check,
)

_SURE = 0.9


def _cache_key(baseline: Baseline) -> object:
    """Stored sums are computed afresh when this changes. None turns the aggregator off."""
    if baseline.schema.task == "binary" and has_probabilities(baseline.schema):
        return [_SURE, output_cache_key(baseline), label_cache_key(baseline)]
    return None


def _summarise(_: Baseline, rows: Rows) -> Summary:
    facts = Facts(rows, "output")
    scores = facts.numbers("output")
    wrong = (scores > 0.5) != facts.classes("label")
    keys = np.where(np.maximum(scores, 1 - scores) >= _SURE, wrong, 2)
    return {"mass": SparseSums.from_dense(facts.mass_by(keys, 3))}


_SUMS = Aggregator("overconfidence", _summarise, _cache_key, needs_labels=True)


def _right_and_wrong(totals: Totals) -> list[Mass]:
    return [Mass(*row) for row in totals.part(_SUMS, "mass", 3).dense(3)[:2].tolist()]


def _assess(baseline: Baseline, totals: Totals) -> dict[str, Estimate]:
    if _cache_key(baseline) is None:
        raise UnavailableError("needs a binary model's probabilities")
    right, wrong = _right_and_wrong(totals)
    return {"error_rate": proportion(wrong, right, "no labelled prediction was sure")}


class Overconfidence(MeanShift):
    name = kind = "overconfidence"
    aggregator = _SUMS
    subject = "error rate of sure predictions"
    advice = "Recalibrate before anyone acts on a high score alone."
    default_tolerance = 0.03
    falls = False

    def ratio(self, totals: Totals) -> tuple[float, float]:
        right, wrong = _right_and_wrong(totals)
        return wrong.weight, right.weight + wrong.weight


_VIEW = View(
    title="Sure predictions",
    description="Those that give a class at least 90%.",
    figures={"error_rate": "Share of sure predictions that were wrong"},
)
_KIND = IncidentKind(
    "overconfidence",
    opens_when="Sure predictions are wrong more often than in the reference",
    look_at="The calibration curve",
    tolerance_is_share=True,
)
TOPIC = Topic(
    checks=(simple_check("overconfidence", _SUMS, _assess, _VIEW),),
    detectors=(Overconfidence,),
    incident_kinds=(_KIND,),
)
