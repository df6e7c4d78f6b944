import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firetower import Monitor
from firetower.contract.settings.schema import Column
from firetower.tables.values.durations import read_duration
from tests.support.tables import parsed, schema_of
from tests.tables.test_reader import in_batches

MILLISECONDS = [*np.random.default_rng(0).integers(-9_000, 200_000_000, 40), 0, None]
TABLE = pd.DataFrame(
    {
        "wait": pd.to_timedelta(MILLISECONDS, "ms"),
        "term": pd.to_timedelta([30, 60, -1] * 14, "D"),
        "born": pd.date_range("1961-03-01", periods=42, freq="500D"),
    }
)
EPOCH = pd.Timestamp("1970-01-01")
SECONDS = TABLE.assign(born=TABLE["born"] - EPOCH).apply(lambda v: v / pd.Timedelta("1s"))
WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "iso json": lambda table, path: table.to_json(path, orient="records", date_format="iso"),
    "table json": lambda table, path: table.to_json(path, orient="table", index=False),
    "parquet": lambda table, path: table.to_parquet(path),
}


def assert_seconds(features):
    np.testing.assert_array_equal(features.to_numpy(), SECONDS.to_numpy())


@pytest.mark.parametrize("name", WRITERS)
def test_what_pandas_writes_equals_the_table_in_memory(name, tmp_path):
    WRITERS[name](TABLE, tmp_path / "log")
    schema = schema_of(TABLE, groups=["term"])
    assert [column.temporal for column in schema.features] == [False, False, True]
    assert schema_of(tmp_path / "log", groups=["term"]) == schema
    for table in (TABLE, tmp_path / "log", TABLE.to_dict("records")):
        assert_seconds(parsed(table, schema).rows.features)


@pytest.mark.filterwarnings("ignore:.*date format is deprecated")
def test_the_milliseconds_of_pandas_json_are_told_from_seconds(tmp_path):
    schema = schema_of(TABLE)
    TABLE.to_json(tmp_path / "log", orient="records", lines=True, date_format="epoch")
    found = parsed(tmp_path / "log", schema)
    assert_seconds(found.rows.features)
    assert sum("read as milliseconds" in warning for warning in found.warnings) == 2
    assert_seconds(in_batches(tmp_path / "log", schema, 1).features)
    rows = [{"wait": 90, "term": 1e12}, {"wait": 10**6, "term": 1e12}]
    assert parsed(rows, schema).rows.features["wait", "term"].rows() == [(90, 1e12), (1e6, 1e12)]


RANDOM = np.random.default_rng(1)
SPREADS = {
    "narrow": RANDOM.integers(1, 5000, 300),
    "long tail": RANDOM.lognormal(3, 3.5, 300).round(),
    "rarely a day": np.where(RANDOM.random(300) < 0.03, 86_400, RANDOM.integers(1, 30, 300)),
    "whole days": 86_400 * RANDOM.integers(1, 90, 300),
}
UNITS = {
    "days": lambda table, path: table.to_excel(path, index=False),
    "milliseconds": lambda table, path: table.to_json(path, orient="records", date_format="epoch"),
}


@pytest.mark.filterwarnings("ignore:.*date format is deprecated")
@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize("unit", UNITS)
def test_plain_numbers_are_read_in_their_unit_and_the_reply_names_it(unit, spread, tmp_path):
    seconds, path = SPREADS[spread].astype(int), tmp_path / "log.xlsx"
    table = pd.DataFrame({"wait": pd.to_timedelta(seconds, "s")})
    monitor = Monitor(table[:150])
    for written, name in ((table, unit), (table.assign(wait=seconds), "seconds")):
        UNITS[unit](written[150:], path)
        np.testing.assert_array_equal(
            in_batches(path, monitor.schema, 70).features["wait"], seconds[150:]
        )
        report = monitor.report(path)
        assert report.drift == monitor.report(table[150:]).drift
        assert f"is read as {name}." in report.warnings[0]


def test_durations_against_a_reference_of_plain_numbers_are_not_silent(tmp_path):
    TABLE[["wait"]].to_excel(tmp_path / "reference.xlsx", index=False)
    TABLE.to_csv(tmp_path / "log", index=False)
    for table in (TABLE, tmp_path / "log"):
        warnings = parsed(table, schema_of(tmp_path / "reference.xlsx")).warnings
        assert "the reference holds plain numbers" in warnings[0]


def test_a_version_that_holds_durations_as_times_goes_on_reading_them(tmp_path):
    columns = tuple(Column(name=name, kind="numeric", temporal=True) for name in TABLE)
    schema = schema_of(TABLE).model_copy(update={"features": columns})
    TABLE.to_csv(tmp_path / "log", index=False)
    for table in (TABLE, SECONDS, tmp_path / "log"):
        assert_seconds(parsed(table, schema).rows.features)


@given(st.integers(-(10**14), 10**14))
def test_each_spelling_gives_the_same_seconds(micros):
    value = pd.Timedelta(micros, "us")
    for text in (str(value), value.isoformat(), str(value.to_pytimedelta())):
        assert read_duration(text) == micros / 1e6


def test_days_in_a_column_of_plain_numbers_are_invalid_and_a_clock_is_a_time_of_day():
    assert np.isnan(parsed([{"x": "3 days"}], schema_of([{"x": 3}])).rows.features.item())
    assert schema_of([{"x": "08:15:00"}]).features[0].temporal
