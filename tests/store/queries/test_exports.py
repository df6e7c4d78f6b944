"""An export holds what was sent, and logging it to a new model gives the same report."""

import io
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from sklearn.ensemble import RandomForestClassifier

from firetower.contract.errors import NotFoundError
from firetower.contract.settings.schema import Schema
from firetower.store.queries.exports.tables import label_table
from firetower.tables.parse import row_ids
from tests.support.installation import FEATURES, customers, exported
from tests.support.stores import DAY, NOW, START, Handle, assert_same_report, open_store, traffic

ROW = pl.int_range(pl.len())


@pytest.fixture
def sqlite(tmp_path):
    with open_store(f"sqlite:///{tmp_path}/firetower.db") as store:
        yield store


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr("firetower.store.queries.history._BLOCKS_AT_ONCE", (1, 1))


def logged_again(store, reference, table, estimator=None, **options):
    first, second = (Handle(store, reference, estimator, name=name, **options) for name in "ab")
    first.log(table)
    export = exported(store.exports.predictions(first.work().name, None))
    second.log(export)
    assert_same_report(second.work().report(), first.report())
    assert_frame_equal(exported(store.exports.predictions("b", None)), export)
    return export


@pytest.mark.slow
def test_a_range_comes_in_the_order_logged_with_the_labels_that_stand(store, small_pieces):
    table = traffic(3_000, 1).with_columns(pl.col("income").fill_nan(None))
    model = Handle(store, traffic(300, 0))
    model.log(table.drop("label"))
    model.label(table.select("id", "label")[:2_500])
    model.label({"id": ["p0", "stranger"], "label": [1 - table["label"][0], 1]}, now=NOW + 1)
    model.work()
    label = pl.when(ROW == 0).then(1 - pl.col("label")).when(ROW < 2_500).then("label")
    expected = table.with_columns(pl.col("age").cast(pl.Float64), label=label)
    whole = exported(store.exports.predictions("m", None))
    assert_frame_equal(whole.drop("labelled_at"), expected)

    start, end = np.sort(table["timestamp"].to_physical())[[1_000, 2_000]].tolist()
    within = pl.col("timestamp").to_physical().is_between(start, end, "left")
    part = exported(store.exports.predictions("m", None, start=start, end=end))
    assert_frame_equal(part, whole.filter(within))
    assert exported(store.exports.predictions("m", None, end=START - DAY)).is_empty()

    labels = exported(store.exports.labels("m", None))
    assert labels["id"].to_list() == [*table["id"][:2_500], "p0", "stranger"]
    assert exported(store.exports.labels("m", None, start=NOW + 1))["id"].len() == 2
    again = Handle(store, traffic(300, 0), name="again")
    again.log(whole.drop("label", "labelled_at"))
    again.label(labels.reverse())
    assert_same_report(again.work().report(), model.report())
    assert again.status().unmatched_labels == model.status().unmatched_labels == 1


@pytest.mark.slow
def test_every_role_and_odd_value_survives(sqlite):
    def table(rows, seed):
        return traffic(rows, seed).select(
            pl.col("income").round(3).cast(pl.String).alias("*"),
            pl.col("region").alias("^r$"),
            shop=pl.format("s|{}\\", ROW % 7),
            n=ROW,
            at="timestamp",
            born=pl.date(1950, 1, 1) + pl.duration(days=pl.col("age") * 100),
            age="age",
            p="score",
            action=pl.when(pl.col("score") > 0.4).then(pl.lit("lend")).otherwise(pl.lit("no")),
            paid=pl.when(pl.col("label") == 1).then(pl.lit("yes")).otherwise(pl.lit("no")),
            w=1.0 + ROW % 3,
            night=ROW // 100,
            channel=pl.format("c{}", ROW % 2),
        )

    options = {
        "id": ["shop", "n"],
        "timestamp": "at",
        "score": "p",
        "prediction": "action",
        "label": "paid",
        "positive": "yes",
        "positive_predictions": ["lend"],
        "label_if": {"action": ["lend"]},
        "features": ["*", "^r$", "born", "age"],
        "groups": {"age": {"bands": [40]}},
        "segments": ["channel"],
        "weight": "w",
        "batch": "night",
    }
    sent = table(500, 1)
    sent[3, "*"], sent[4, "*"], sent[5, "*"] = "broken", "inf", None
    export = logged_again(sqlite, table(400, 0), sent, **options)
    assert set(export.columns) == {*sent.columns, "labelled_at"}
    for name in ("shop", "at", "^r$", "p", "action", "paid", "w", "channel"):
        assert export.get_column(name).to_list() == sent.get_column(name).to_list()
    assert export.get_column("*")[3:6].to_list() == ["broken", "inf", None]
    assert export["born"].dt.date().equals(sent["born"])


@pytest.mark.slow
def test_true_and_false_come_back_as_such(sqlite):
    def table(seed):
        flags = {"label": pl.col("label") == 1, "prediction": pl.col("score") > 0.4}
        return traffic(200, seed).with_columns(**flags, member=ROW % 3 == 0)

    export = logged_again(sqlite, table(0), table(1), groups=["member"])
    names = ["label", "prediction", "member"]
    assert_frame_equal(export.select(names), table(1).select(names))
    assert exported(sqlite.exports.labels("a", None))["label"].equals(table(1)["label"])


def test_retention_and_erasure_leave_no_stand_in_and_no_row_behind(sqlite):
    sent = customers(96, 1, start=NOW - 4 * DAY, step=DAY // 24).rename({"repaid": "label"})
    options = {"features": FEATURES, "segments": ["region"], "label_delay": "2d"}
    model = Handle(sqlite, customers(200, 0).rename({"repaid": "label"}), **options)
    model.log(sent)
    sqlite.registry.set_retention("m", timedelta(days=1))
    sqlite.erasures.erase(model.work().name, ["95"], now=NOW)
    export = exported(sqlite.exports.predictions("m", None)).drop("labelled_at")
    expected = sent[48:95].with_columns(pl.when(ROW >= 24).then(pl.col(FEATURES)))
    assert_frame_equal(export, expected.select(export.columns), check_dtypes=False)
    assert exported(sqlite.exports.labels("m", None))["id"].equals(expected["id"])


def test_text_among_numbers_survives_a_decimal_comma(sqlite):
    sent = pl.DataFrame({"id": list("abc"), "x": ["1,234", "2,5", "many"]})
    export = logged_again(sqlite, pl.DataFrame({"x": np.arange(50) / 4}), sent, decimal_mark=",")
    assert export["x"].to_list() == sent["x"].to_list()
    assert export["timestamp"].to_physical().to_list() == [NOW] * 3


@pytest.mark.slow
def test_the_trees_outputs_stand_in_for_scores_that_were_not_sent(sqlite):
    training, sent = customers(200, 1).to_pandas(), customers(200, 3)
    forest = RandomForestClassifier(3, max_depth=2, random_state=0)
    forest.fit(training[FEATURES], training["plan"])
    options = {"label": "plan", "features": FEATURES}
    export = logged_again(sqlite, customers(200, 2), sent, forest, **options)
    scores = export.select(sqlite.registry.info("a", None).columns.score).to_numpy()
    assert scores == pytest.approx(forest.predict_proba(sent.to_pandas()[FEATURES]))
    assert export["plan"].equals(sent["plan"])


def test_a_regression_with_a_default_label_exports_only_labels_that_were_sent(sqlite):
    def table(seed):
        return customers(200, seed).select("id", "timestamp", "amount", "debts", guess="income")

    sent = table(1).with_columns(pl.when(ROW % 2 == 0).then("amount"))
    options = {"label": "amount", "prediction": "guess", "default_label": 0, "label_delay": "1h"}
    export = logged_again(sqlite, table(0), sent, task="regression", **options)
    assert_frame_equal(export.select(sent.columns), sent, check_dtypes=False)


@given(st.lists(st.tuples(*[st.text("a|\\\n$1é", min_size=1, max_size=5)] * 3), min_size=1))
def test_ids_of_several_columns_come_apart_again(parts):
    schema = Schema(options={}, task="regression", features=(), id=("a", "*", "c"))
    table = pl.DataFrame(parts, schema.id, orient="row")
    facts = pl.DataFrame({"id": row_ids(table, schema)}).with_columns(label=pl.lit("1"), time=0)
    export = label_table(facts, schema, [schema])
    assert export.rows() == [(*own, 1.0, datetime.fromtimestamp(0, UTC)) for own in parts]


def test_a_reader_holds_no_connection_sees_no_later_row_and_notices_a_cut(store, small_pieces):
    model = Handle(store, traffic(300, 0))
    model.log(traffic(2_500, 1))
    pieces, taken = store.exports.predictions("m", None), []
    for number, piece in enumerate(pieces):
        assert store.database.engine.pool.checkedout() == 0
        model.log(traffic(1, 2, f"late-{number}-"))
        taken.append(piece)
    assert exported(taken).height == 2_500
    assert sum(map(bool, taken)) > 3

    pieces = store.exports.predictions("m", None)
    begun = next(filter(None, pieces))
    store.registry.delete("m", None)
    Handle(store, traffic(300, 0)).log(traffic(2_500, 3))
    with pytest.raises(NotFoundError, match="deleted during its export"):
        next(pieces)
    with pytest.raises(pl.exceptions.ComputeError):
        pl.read_parquet(io.BytesIO(begun))
