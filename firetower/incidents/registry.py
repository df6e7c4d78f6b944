"""Every detector. A new one is a module in `detectors/` and a line here."""

from firetower.incidents.detector import Detector
from firetower.incidents.detectors.calibration import Calibration
from firetower.incidents.detectors.concept_drift import ConceptDrift
from firetower.incidents.detectors.data_drift import DataDrift
from firetower.incidents.detectors.data_quality import DataQuality
from firetower.incidents.detectors.fairness import ErrorFairness, Fairness
from firetower.incidents.detectors.feature_relations import FeatureRelations
from firetower.incidents.detectors.parity import Parity
from firetower.incidents.detectors.performance import Performance
from firetower.incidents.detectors.prediction_drift import PredictionDrift

DETECTORS: tuple[type[Detector], ...] = (
    DataQuality,
    DataDrift,
    FeatureRelations,
    PredictionDrift,
    Parity,
    Fairness,
    ErrorFairness,
    ConceptDrift,
    Performance,
    Calibration,
)
