"""The declaration of performance."""

from firetower.checks.performance.detector import Performance
from firetower.checks.performance.estimated import ESTIMATED_PERFORMANCE
from firetower.checks.performance.figures import PERFORMANCE
from firetower.checks.performance.threshold_costs import COSTS
from firetower.checks.topic import IncidentKind, Topic

TOPIC = Topic(
    checks=(PERFORMANCE, ESTIMATED_PERFORMANCE, COSTS),
    detectors=(Performance,),
    incident_kinds=(
        IncidentKind(
            "performance",
            opens_when="The loss stays above that of the same season in the reference, or jumps",
            look_at="The cause that it names, its example rows, and open incidents of other kinds",
            has_remedies=True,
            explained_by=("concept_drift", "data_quality", "data_drift", "parity"),
            tolerance_unit="as a relative rise of the loss",
        ),
    ),
)
