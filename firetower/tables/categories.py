"""The one spelling of categories, classes and ids."""

import polars as pl

_LARGEST_EXACT_INTEGER = 2**53


def category_text(values: pl.Series) -> pl.Series:
    """Spell values as text, so that `1`, `1.0` and `"1"` are one category and NaN is missing.

    >>> category_text(pl.Series([1.0, 2.5, float("nan")])).to_list()
    ['1', '2.5', None]
    """
    if not values.dtype.is_float():
        return values.cast(pl.String)
    values = values.fill_nan(None)
    whole = (values == values.floor()) & (values.abs() <= _LARGEST_EXACT_INTEGER)
    integers = values.cast(pl.Int64, strict=False).cast(pl.String)
    return integers.zip_with(whole.fill_null(False), values.cast(pl.String))
