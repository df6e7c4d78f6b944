"""Every detector. A new one is a module in `detectors/` and a line here."""

from firetower.incidents.detector import Detector

DETECTORS: tuple[type[Detector], ...] = ()
