"""The declaration of calibration."""

from firetower.checks.calibration.detector import Calibration
from firetower.checks.calibration.figures import CALIBRATION
from firetower.checks.topic import IncidentKind, Topic

TOPIC = Topic(
    checks=(CALIBRATION,),
    detectors=(Calibration,),
    incident_kinds=(
        IncidentKind(
            "calibration",
            opens_when="Outcomes follow the scores otherwise than in the reference",
            look_at="What the incident says a recalibration would gain",
            has_remedies=True,
            explained_by=("concept_drift", "performance", "data_quality", "data_drift", "parity"),
            tolerance_unit="in log-odds; for regression, in standard deviations of the error",
        ),
    ),
)
