"""The declaration of rules."""

from collections.abc import Sequence

from firetower.checks.base import MetricGroup
from firetower.checks.baseline import Baseline
from firetower.checks.detector import Detector
from firetower.checks.topic import IncidentKind, Topic
from firetower.contract.settings.rules import KIND

SERIES = MetricGroup(
    "rule",
    {
        "value": "The rule's figure over its window",
        "limit": "The rule's limit",
        "too_few_rows": "1 while the rule's window has too few rows to give its figure",
    },
    ("rule",),
)


class Rules(Detector):
    """Stands for one detector a rule, so that each has its own evidence, status and failures."""

    name = kind = KIND
    default_tolerance = 0
    budget_weight = 0  # each has a budget of its own, in `evidence`
    metrics = (SERIES,)
    restarts_with_baseline = False
    stalls_by_waiting = False

    @classmethod
    def variants(cls, baseline: Baseline) -> Sequence[type[Detector]]:
        # A rule reads the other topics' checks, from the registry that imports this module.
        from firetower.checks.rules.detector import rule_detectors

        return baseline.prepared(rule_detectors)


TOPIC = Topic(
    detectors=(Rules,),
    incident_kinds=(
        IncidentKind(
            KIND,
            opens_when="The figure of one of the model's `rules` is past its limit by "
            "more than chance",
            look_at="That figure's chart, and the incidents that began with it",
            one_per_subject=True,
        ),
    ),
)
