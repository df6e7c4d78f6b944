"""The trials of `make bench`, with a few seeded streams on the data that ships with the project."""

from functools import cache

import numpy as np
import pytest

from benchmarks.alerts import inputs, quiet, streams

SEED = 50

pytestmark = pytest.mark.slow


@cache
def flights():
    data = streams.dataset("flights")
    table = data.table.select(*data.features, data.label).drop_nulls(data.label)
    return streams.prepare(data, streams.random_thirds(table.sample(36_000, seed=SEED), SEED), SEED)


def unchanged(trial, rng):
    return streams.replay(trial, trial.draw(rng, streams.STREAM_ROWS))


@pytest.mark.parametrize(
    "scenario",
    [
        unchanged,
        quiet.labels_by_outcome,
        quiet.one_class_later,
        quiet.batches_by_feature,
        quiet.batches_by_score,
    ],
)
@pytest.mark.exhaustive(but="unchanged")
def test_nothing_changes(scenario):
    outcomes = [scenario(flights(), rng) for rng in streams.generators(4, SEED, scenario.__name__)]
    assert outcomes == [[]] * 4


def test_only_the_inputs_shift():
    for rng in streams.generators(4, SEED, "A2"):
        feature, table = inputs.shifted_stream(flights(), rng)
        incidents = streams.replay(flights(), table)
        assert inputs.naming(incidents, feature, streams.ORDINARY_ROWS)
        assert "concept_drift" not in {incident.kind for incident in incidents}


@pytest.mark.parametrize("work", inputs.BREAKS)
def test_one_feature_breaks(work):
    kind, fault = inputs.BREAKS[work]
    feature = "carrier" if kind == "categorical" else flights().numeric[0]
    findings = inputs.broken_feature(flights(), *streams.generators(1, SEED, work), feature, fault)
    assert {severity for _, severity in findings} - {"info"}


@pytest.mark.exhaustive
def test_real_bursts():
    trial, live = inputs.days_trial(SEED, training_rows=10_000)
    severities = [incident.severity for incident in streams.replay(trial, live)]
    assert severities.count("critical") <= 2
    assert severities.count("warning") <= 6
    assert inputs.hours_to_name(trial, live, "distance", 1.609) <= 24


def test_rare_positives():
    rng = np.random.default_rng(SEED)
    trial = quiet.rare_trial(flights(), rng)
    assert unchanged(trial, rng) == []
    assert quiet.tripled_decisions(trial, rng)
