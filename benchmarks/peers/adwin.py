"""river's default ADWIN on streams of errors. Each piece of work reads the file anew."""

import numpy as np
from river.drift import ADWIN


def prepare(path):
    def alarms(errors):
        detector, rows = ADWIN(), []
        for row, error in enumerate(errors.tolist(), 1):
            detector.update(error)
            if detector.drift_detected:
                rows.append(row)
        return rows

    return lambda: [alarms(errors.astype(float)) for errors in np.load(path).values()]
