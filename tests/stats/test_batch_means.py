import numpy as np
import pytest
from scipy.signal import lfilter

from firetower.stats.batch_means import serial_mean


@pytest.mark.parametrize("correlation", [0.0, 0.9, 0.98])
def test_the_interval_covers_the_mean_of_an_autocorrelated_series(correlation):
    rng = np.random.default_rng(0)
    series = lfilter([1], [1, -correlation], rng.normal(size=(600, 2500)))[:, 500:]
    found = [serial_mean(values, rng.choice([0.5, 1, 4], len(values))) for values in series]
    assert 0.92 <= np.mean([one.low <= 0 <= one.high for one in found]) <= 0.99
