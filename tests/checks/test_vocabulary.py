import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from firetower.checks.vocabulary import Vocabulary
from firetower.tables.categories import all_among

TEXT = st.text("aé\0", max_size=15)


@given(st.lists(TEXT, unique=True), st.lists(TEXT | st.none()))
def test_codes_are_positions_for_short_long_and_absent_text(names, others):
    values = [*others, *names, None]
    series = pl.Series(["cut", *others], dtype=pl.String).append(
        pl.Series([*names, None], dtype=pl.String)
    )
    expected = [names.index(value) if value in names else -1 for value in values]
    assert Vocabulary(names).codes(series[1:]).tolist() == expected
    assert Vocabulary(names).codes(series.rechunk()[1:]).tolist() == expected


def test_one_stranger_among_many_known_values_is_noticed():
    names = [f"name {number}" for number in range(2000)]
    assert all_among(pl.Series([*names, None] * 5), names)
    assert not all_among(pl.Series([*names * 5, "name 1 "]), names)
