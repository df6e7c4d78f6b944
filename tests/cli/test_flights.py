import polars as pl

from firetower_service.demo.flights import load_flights


def test_the_demos_flights_are_the_published_ones():
    flights = load_flights()
    assert flights["id"].n_unique() == flights.height == 336_776
    assert flights["late"].null_count() == 9_430
    assert flights["timestamp"].is_sorted()
    month = pl.col("timestamp").dt.convert_time_zone("America/New_York").dt.month()
    late = dict(flights.group_by(month).agg(pl.col("late").mean().round(2)).rows())
    assert (late[6], late[9], late[12]) == (0.31, 0.13, 0.33)
