"""Row-wise SQL over logged columns.

The grammar has no way to spell a query, an aggregate or a file, and users' text reaches no SQL
engine: the parser builds each expression from the operations in `terms` and `functions`.

Polars' own SQL would need a parser to screen it anyway. It takes aggregates, reads `a b` as `a`,
lets integers wrap around, and raises on one row's odd value, which would fail every later report.
"""
