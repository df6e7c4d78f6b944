"""Expressions give what SQLite gives, reach nothing but their row, and raise on no value."""

import math
import sqlite3
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firetower import Monitor
from firetower.contract.errors import InvalidInputError
from firetower.tables.expressions.columns import sources
from firetower.tables.expressions.expression import Expression
from firetower.tables.expressions.functions import FUNCTIONS
from tests.support.monitored import completed

RNG, SIZE = np.random.default_rng(0), 120
TABLE = pl.DataFrame(
    {
        "id": [f"r{row}" for row in range(SIZE)],
        "timestamp": [
            datetime(2024, 2, 20, tzinfo=UTC) + timedelta(hours=7 * row) for row in range(SIZE)
        ],
        "a": [None if row % 7 == 0 else float(row % 23 - 8) / 2 for row in range(SIZE)],
        "loan amount": [None if row % 5 == 0 else float(row % 13 * 50) for row in range(SIZE)],
        "channel": [("web", "web_app", "shop", "it's", None)[row % 5] for row in range(SIZE)],
        "emp.var.rate": RNG.normal(size=SIZE),
        "p": RNG.random(SIZE),
        "defaulted": RNG.integers(0, 2, SIZE),
    }
)
MONITOR = Monitor(TABLE, score="p", label="defaulted", metadata=["loan amount", "channel"])
ROWS, COLUMNS = completed(MONITOR, TABLE), sources(MONITOR.baseline.schema)


def evaluated(text, rows=ROWS):
    return Expression.parse(text, COLUMNS).evaluate(rows)


def by_sqlite(text):
    table = TABLE.with_columns(
        pl.col("timestamp").dt.strftime("%Y-%m-%d %H:%M:%S"),
        score="p",
        label="defaulted",
        decision=(pl.col("p") >= 0.5).cast(int),
    )
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("PRAGMA case_sensitive_like = ON")
        database.execute(f"CREATE TABLE t ({', '.join(f'`{name}`' for name in table.columns)})")
        database.executemany(f"INSERT INTO t VALUES ({','.join('?' * table.width)})", table.rows())
        return np.array(database.execute(f"SELECT {text} FROM t").fetchall(), float).ravel()


@pytest.mark.parametrize(
    "text",
    [
        'a * 2 - "loan amount" / 3.0 + -a',
        '"loan amount" / a',
        "1 - a - 2 * -a",
        '"loan amount" * (decision = 0) * label',
        "p * defaulted + score * (1 - label)",
        "a > 0 AND channel = 'web' OR NOT score < 0.5",
        "NOT (a > 0 OR `loan amount` > 100)",
        "channel IN ('web', 'it''s')",
        "a NOT IN (1, -2.5, score)",
        "a NOT BETWEEN -1 AND 2",
        "channel LIKE 'we_%'",
        "channel >= 'shop'",
        "(a > 0) IS NOT TRUE",
        "channel IS NULL",
        "a IS NOT NULL",
        "CASE WHEN a > 3 THEN 1 WHEN a > 0 THEN score END",
        "CASE channel WHEN 'web' THEN 2 WHEN 'shop' THEN a ELSE 0 END",
        "COALESCE(channel, 'none') = 'none'",
        "COALESCE(a, `loan amount`, -1) + IFNULL(NULLIF(a, 0), 9)",
        "ABS(a) + ROUND(a) + ROUND(score, 2) + CAST(a AS INTEGER)",
        "LENGTH(channel) + (UPPER(SUBSTR(channel, 2, 2)) = 'EB')",
        "timestamp >= '2024-03-01' -- the spring",
    ],
)
def test_an_expression_gives_what_sqlite_gives(text):
    np.testing.assert_allclose(evaluated(text), by_sqlite(f"({text}\n)"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7 / 2", 3.5),
        ("-7 % 2", -1),
        ("1 / 0", math.nan),
        ("1 / (1 / 0)", math.nan),
        ("COALESCE(LN(0), SQRT(-1), EXP(1000), 1e308 * 10, POWER(0, -1), 4)", 4),
        ("POWER(NULL, 0)", math.nan),
        ("GREATEST(NULL, 2, 3) + LEAST(1, NULL)", 4),
        ("LOG(2, 8)", 3),
        ("LOWER('1152921504606846977') = 1152921504606846977", 1),
        ("2000000000000000000 / 1e18", 2),
        ("CAST('x' AS DOUBLE)", math.nan),
        ("'12'::INT + TRUE", 13),
        ("NULL IS DISTINCT FROM NULL", 0),
        ("EXTRACT(DOW FROM DATE '2024-03-03') + DATE_PART('month', DATE '2024-03-03')", 3),
    ],
)
def test_edge_cases_are_as_documented(text, expected):
    np.testing.assert_allclose(evaluated(text), np.full(SIZE, expected))


def test_dotted_names_and_parts_of_times():
    np.testing.assert_array_equal(evaluated("EMP.var.rate"), TABLE["emp.var.rate"])
    hours = TABLE["timestamp"].dt.hour()
    np.testing.assert_array_equal(evaluated("EXTRACT(hour FROM timestamp)"), hours)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a - AVG(a)", "AVG is an aggregate"),
        ("ABS(a) OVER ()", "OVER is not allowed"),
        ("(SELECT 1)", "SELECT is not allowed"),
        ("a IN (SELECT a FROM t)", "SELECT is not allowed"),
        ("read_csv('loans.csv')", "no function READ_CSV"),
        ("RANDOM()", "no function RANDOM"),
        ("NOW()", "no function NOW"),
        ("a; a", "no statement"),
        ("*", "expected a column or a value"),
        ("a score", "expected an operator"),
        ("chanel = 'web'", "Did you mean 'channel'"),
        ("channel = web", "no column 'web'"),
        ("channel * 2", "holds text"),
        ("channel = 'WEB'", "never 'WEB'"),
        ("label = 'yes'", "never 'yes'"),
        ("a = NULL", "IS NULL"),
        ("0 < a < 1", "do not chain"),
        ("ROUND(a, 1, 2)", "takes 1 to 2 arguments"),
        ("'open", "Close the quote"),
        ("(" * 41 + "a" + ")" * 41, "nested more than 40"),
        ("a" + "+a" * 100, "more than 100 in a chain"),
        ("(" * 15 + "a" + " BETWEEN 0 AND 1)" * 15, "more than 2,000 operations"),
        ("a" + " " * 2000, "at most 2,?000 characters"),
    ],
)
def test_a_bad_expression_is_refused_when_it_is_set(text, message):
    with pytest.raises(InvalidInputError, match=f"(?s)metrics.mine.*{message}"):
        Monitor(TABLE, score="p", label="defaulted", metrics={"mine": {"mean": text}})


LEAVES = "a channel label decision prediction id timestamp NULL 0 2 1e300 'web' '3' '' '2024-01-01'"
FORMS = [
    *(f"({{}} {word} {{}})" for word in ("+", "/", "%", "=", "<", "AND", "OR", "ILIKE")),
    *("({} IS DISTINCT FROM {})", "({} IN ({}, {}))", "(CASE WHEN {} THEN {} ELSE {} END)"),
    *(f"CAST({{}} AS {kind})" for kind in ("TEXT", "INT", "BOOL")),
    *(f"{name}({', '.join(['{}'] * own.fewest)})" for name, own in FUNCTIONS.items()),
    "EXTRACT(WEEK FROM {})",
]
EXPRESSIONS = st.recursive(
    st.sampled_from(LEAVES.split()),
    lambda parts: st.builds(str.format, st.sampled_from(FORMS), parts, parts, parts),
    max_leaves=9,
)


@pytest.mark.slow
@settings(max_examples=300, derandomize=True, deadline=None)
@given(EXPRESSIONS)
def test_what_is_accepted_gives_each_row_a_value_that_no_other_row_affects(text):
    expression = None
    with suppress(InvalidInputError):
        expression = Expression.parse(text, COLUMNS)
    if expression:
        parts = [expression.evaluate(ROWS.slice(*span)) for span in ((0, 0), (0, 1), (1, SIZE))]
        np.testing.assert_array_equal(expression.evaluate(ROWS), np.concatenate(parts))
        assert not np.isinf(parts[-1]).any()
