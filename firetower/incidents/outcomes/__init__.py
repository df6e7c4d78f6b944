"""What the detectors of concept drift, performance and calibration share."""
