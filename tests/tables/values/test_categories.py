import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firetower.tables.values.categories import NULL_WORDS, category_text, scalar_text
from firetower.tables.values.series import FEW_ROWS, all_among

PIECES = ["a", "1", "0", ".", "-", " ", "\t", "\0", "\ufeff", "\u0308", "TRUE", "false", "NULL"]


@pytest.mark.slow
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=4).map("".join), min_size=30))
def test_a_value_is_spelt_the_same_among_many_categories_as_among_few(values):
    values = [*values[:100], None, "1.00", "-3.0", "True", "NULL", " a", "a ", "", "u\u0308"]
    crowd = [f"other {number}" for number in range(2 * FEW_ROWS)]
    few = category_text(pl.Series("^a$", values), NULL_WORDS["certain"])
    many = category_text(pl.Series("^a$", values + crowd), NULL_WORDS["certain"])
    assert (many.name, many.to_list()) == ("^a$", few.to_list() + crowd)


@pytest.mark.parametrize("rows", [10, 1_000, 50_000])
def test_one_stranger_is_found_among_any_number_of_rows(rows):
    values = ["a", None] * rows
    assert all_among(pl.Series("^a$", values), ("a", "b"))
    assert not all_among(pl.Series("^a$", [*values, "c"]), ("a", "b"))


@given(st.floats() | st.sampled_from([-0.0, 1e-7, 2.0**53, 2.0**53 + 2, 1e22]))
def test_a_float_from_the_options_is_spelt_as_in_a_column(value):
    assert scalar_text(value) == (category_text(pl.Series([value]))[0] or "")
