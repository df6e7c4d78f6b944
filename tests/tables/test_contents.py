"""Recognising and reading text and vectors."""

from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
import polars as pl
import pytest

from firetower import Monitor
from firetower.contract.errors import InvalidInputError, TooLargeError
from tests.support.contents import DIMENSIONS, tickets

TABLE = tickets(120)
MATRIX = np.array(TABLE["embedding"].to_list())


def kinds(table: Any, **options: Any) -> dict[str, str]:
    return {column.name: column.kind for column in Monitor(table, **options).schema.features}


def in_form(form: str, path: Path) -> Any:
    arrays = pd.DataFrame(TABLE.to_dict(as_series=False)).assign(embedding=list(MATRIX))
    writers = {
        "parquet": TABLE.write_parquet,
        "jsonl": TABLE.write_ndjson,
        "numpy csv": lambda to: arrays.to_csv(to, index=False),
        "python csv": lambda to: pd.DataFrame(TABLE.to_dicts()).to_csv(to, index=False),
    }
    if form in writers:
        writers[form](path)
        return path
    braces = "{" + pl.col("embedding").cast(pl.List(pl.String)).list.join(",") + "}"
    return {
        "array": TABLE.with_columns(embedding=pl.Series(MATRIX.astype(np.float32))),
        "pandas": arrays,
        "arrow": TABLE.to_arrow(),
        "dicts": TABLE.to_dicts(),
        "postgresql": TABLE.with_columns(embedding=braces),
    }[form]


@pytest.mark.parametrize(
    "form",
    [
        "array",
        "pandas",
        "arrow",
        "dicts",
        "postgresql",
        "parquet",
        "jsonl",
        "numpy csv",
        "python csv",
    ],
)
def test_every_form_gives_the_same_vectors(form: str, tmp_path: Path) -> None:
    table = in_form(form, tmp_path / "table")
    monitor = Monitor(table)
    found = [(column.kind, column.dimensions) for column in monitor.schema.features]
    assert found == [("text", None), ("vector", DIMENSIONS), ("numeric", None)]
    stored = monitor.baseline.reference.facts["content:embedding"].to_list()
    np.testing.assert_allclose(stored, MATRIX, atol=1e-6)
    drift = monitor.report(table, checks=["drift"]).drift["embedding"]
    assert (drift.rows, drift.drifted) == (len(TABLE), False)


def test_ids_and_categories_are_no_text() -> None:
    rows = range(600)
    table = {
        "uuid": [str(uuid4()) for _ in rows],
        "mail": [f"first.last{n}@example.com" for n in rows],
        "order": [f"Order no {n}" for n in rows],
        "job": [f"Senior vice president of area {n % 40}" for n in rows],
        "pair": [[n % 2, n % 3] for n in rows],
        "basket": [list(range(n, n + n % 7)) for n in rows],
        "tags": [["big red box", f"on shelf {n}"] for n in rows],
    }
    assert set(kinds(table).values()) == {"categorical"}
    assert kinds({"review": [f"这个产品的质量非常好。我买了{n}个" for n in rows]}) == {
        "review": "text"
    }


def test_options_override_the_kind() -> None:
    assert kinds(TABLE, categorical=["body", "embedding"])["embedding"] == "categorical"
    assert kinds(TABLE, groups="body")["body"] == "categorical"
    table = {"query": ["shoes", "hats"] * 20, "pair": [[0, 1], [1, 0]] * 20}
    assert kinds(table, text="query", vectors="pair") == {"query": "text", "pair": "vector"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vectors": "body"}, "no list of numbers"),
        ({"text": "bdy"}, "no column 'bdy'"),
        ({"text": "body", "categorical": "body"}, "has another kind"),
        ({"text": "body", "features": "age"}, "not among the features"),
    ],
)
def test_a_wrong_option_is_refused(options: dict[str, Any], message: str) -> None:
    with pytest.raises(InvalidInputError, match=message):
        Monitor(TABLE, **options)


def test_too_many_dimensions_are_refused() -> None:
    with pytest.raises(TooLargeError, match="8,192 dimensions"):
        Monitor(pl.DataFrame({"wide": np.random.default_rng(0).random((3, 8_193))}))


def test_odd_values_are_counted_and_not_quoted() -> None:
    rows = TABLE.head(4).to_dicts()
    for row, odd in zip(rows, ["a secret", 7, ["a", "b"], {"a": 1}], strict=True):
        row["embedding"] = odd
    rows[0]["body"] = "a secret " * 20_000
    report = Monitor(TABLE).report(rows, checks=["drift"])
    content = report.drift["embedding"].content
    assert content
    assert content.figures["not_finite"].share.value == 1
    assert len(report.warnings) == 2
    assert "secret" not in report.model_dump_json()


def test_a_lone_vector_is_one_row() -> None:
    report = Monitor(TABLE.select("embedding")).report({"embedding": MATRIX[0].tolist()})
    assert (report.rows, report.drift["embedding"].rows) == (1, 1)
