"""FasterRisk's best score of ten conditions, at its defaults. It reports its own CPU time."""

import time

import numpy as np
from fasterrisk.fasterrisk import RiskScoreOptimizer


def prepare(path):
    data = np.load(path)
    inputs, labels, held_out = data["inputs"].astype(float), data["labels"], data["held_out"]

    def work():
        began = time.process_time()
        optimizer = RiskScoreOptimizer(X=inputs, y=2 * labels - 1, k=10)
        optimizer.optimize()
        points = optimizer.get_models(0)[2]
        return time.process_time() - began, held_out @ points

    return work
