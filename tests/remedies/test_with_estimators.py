"""Faulty feeds and earlier trees, and remedies as they are taken away."""

import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import expit
from sklearn.base import is_classifier, is_regressor
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import brier_score_loss, mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from firetower import FiretowerError, Monitor, Recalibrated
from tests.support.changed import HOURS, START, changed, hourly
from tests.support.monitored import TASKS, monitor_of, predictions

INPUTS = ["a", "b"]


def houses(rows, seed):
    a, b, noise = np.random.default_rng(seed).normal(5, 1, (3, rows))
    return pl.DataFrame({"a": a, "b": b, "label": 2 * a + b + noise})


def inputs(table):
    return table.select(INPUTS).to_pandas()


def tree(table):
    return DecisionTreeRegressor(max_depth=6, random_state=0).fit(inputs(table), table["label"])


@pytest.fixture(scope="module")
def model():
    return tree(houses(3000, 0))


@pytest.fixture(scope="module")
def monitor(model):
    return Monitor(houses(3000, 1), model)


def squared_error(model, table):
    return np.square(model.predict(inputs(table)) - table["label"].to_numpy()).mean()


@pytest.mark.slow
@pytest.mark.parametrize("fault", [pl.lit(None, pl.Float64), pl.lit(5.0), pl.col("a") * 100])
@pytest.mark.parametrize("source", ["trees", "trees without labels", "logged outputs"])
def test_a_faulty_feed_is_mended_for_the_loss_that_it_costs(model, monitor, fault, source):
    sound = houses(2000, 2)
    table = sound.with_columns(a=fault)
    truth = squared_error(model, table) - squared_error(model, sound)
    if source == "logged outputs":
        reference, table = (
            each.with_columns(prediction=model.predict(inputs(each)))
            for each in (houses(3000, 1), table)
        )
        monitor = Monitor(reference)
    found = monitor.remedies(table.drop("label") if "without" in source else table)
    assert (found.best.action, found.best.features) == ("mend_feed", ["a"])
    assert found.best.gain.value == pytest.approx(truth, rel=0.15)
    assert not found.retrain.advised
    assert found.summary.startswith("Mend the feed of a")


def test_without_trees_a_feed_gets_no_credit_for_another_change(model):
    sound = houses(3000, 2).with_columns(pl.col("label") + 3)
    table = sound.with_columns(a=5.0)
    reference, logged = (
        each.with_columns(prediction=model.predict(inputs(each)))
        for each in (houses(3000, 1), table)
    )
    gain = Monitor(reference).remedies(logged).option("mend_feed").gain
    truth = squared_error(model, table) - squared_error(model, sound)
    assert gain.low < truth < gain.high < 1.5 * truth


def test_a_broken_feed_is_never_kept_however_little_it_costs(monitor):
    table = houses(2000, 2).with_columns(b=pl.when(pl.int_range(pl.len()) % 250 > 0).then("b"))
    assert monitor.remedies(table).best.action == "keep"
    found = monitor.remedies(table, faulty=["b"])
    assert found.best.relative_gain.low < 0.02
    assert found.summary.startswith("Mend the feed of b")


def test_training_rows_give_times_and_durations_as_such():
    def dated(table):
        steps = pl.duration(minutes=pl.int_range(pl.len()) * 37 % 5000)
        joined = pl.when(pl.int_range(pl.len()) != 1500).then(START.replace(tzinfo=None) + steps)
        return table.with_columns(joined=joined, waited=steps, hour=joined.dt.time())

    table = hourly(dated(changed("binary", 2000, "everywhere")))
    rows = Monitor(dated(predictions("binary", 2000))).remedies(table).training_rows()
    names = ["joined", "waited", "hour"]
    assert_frame_equal(rows.select(names), table.select(names).tail(len(rows)))


def test_a_feature_that_is_named_as_faulty_must_exist(monitor):
    with pytest.raises(FiretowerError, match="'c' is no feature"):
        monitor.remedies(houses(300, 2), faulty=["c"])


def test_an_earlier_version_is_judged_by_its_trees(model, monitor):
    worse, table = tree(houses(30, 0)), houses(2000, 2)
    found = Monitor(houses(1000, 1), worse).remedies(table, earlier={"1": monitor})
    tested = table.tail(found.test_rows)
    assert found.best.action == "roll_back"
    assert found.best.gain.value == pytest.approx(
        squared_error(worse, tested) - squared_error(model, tested)
    )


@pytest.mark.slow
@pytest.mark.parametrize("positive", ["bad", "good"])
def test_a_calibrator_survives_pickling_and_gains_what_was_promised(positive):
    def loans(rows, seed, shift):
        table = houses(rows, seed)
        bad = np.random.default_rng([seed, 1]).random(rows) < expit(table["a"].to_numpy() - shift)
        return table.with_columns(label=np.where(bad, "bad", "good"))

    train, fresh = loans(3000, 0, 6), loans(30_000, 3, 4.5)
    model = LogisticRegression().fit(inputs(train), train["label"].to_numpy())
    best = Monitor(loans(2000, 1, 6), model, positive=positive).remedies(loans(4000, 2, 4.5)).best
    wrapped = pickle.loads(pickle.dumps(Recalibrated(model, best.calibration.to_dict())))
    before, after = (each.predict_proba(inputs(fresh))[:, 0] for each in (model, wrapped))
    gain = np.subtract(*(brier_score_loss(fresh["label"] == "bad", p) for p in (before, after)))
    assert best.gain.low <= gain <= best.gain.high
    assert (wrapped.predict(inputs(fresh)) == np.where(after > 0.5, "bad", "good")).all()
    assert is_classifier(wrapped)
    again = Monitor(loans(2000, 4, 4.5), wrapped, positive=positive)
    assert again.remedies(loans(2000, 5, 4.5)).best.action == "keep"


def test_a_regressor_is_recalibrated_by_least_squares(model, monitor):
    table = houses(2000, 2).with_columns(pl.col("label") * 1.2)
    wrapped = Recalibrated(model, monitor.remedies(table).best.calibration)
    outputs = model.predict(inputs(table))[:, None]
    expected = LinearRegression().fit(outputs, table["label"]).predict(outputs)
    assert wrapped.predict(inputs(table)) == pytest.approx(expected, rel=1e-3)
    assert is_regressor(wrapped)
    assert not hasattr(wrapped, "predict_proba")


@pytest.mark.parametrize("timed", [True, False])
def test_training_rows_are_those_since_the_change_with_their_weights(tmp_path, timed):
    table = pl.concat([predictions("binary", 1000, 1), changed("binary", 3000, "Oslo")])
    monitor = monitor_of("binary", weight="w")
    found = monitor.remedies(hourly(table) if timed else table)
    found.save_training_rows(tmp_path / "rows.parquet")
    rows, first = pl.read_parquet(tmp_path / "rows.parquet"), found.best.training.first_row
    columns = ["x", "city", "label", "w", "id"]
    assert rows.select(columns).equals(table.select(columns)[first:])
    assert found.retrain.train_from == (START + first * HOURS if timed else None)

    weighted = found.options[-1]
    every = found.training_rows(weighted)
    assert len(every) == weighted.training.rows == 2000 + len(table)
    factors = np.where(np.arange(len(table)) < first, weighted.training.older_weight, 1)
    assert every["w"][2000:].to_numpy() == pytest.approx(table["w"].to_numpy() * factors)


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_a_refit_gains_what_the_users_pipeline_does_on_the_training_rows(task):
    names = ["x", "city"]

    def fitted(table):
        encoder = make_column_transformer((OneHotEncoder(), ["city"]), remainder="passthrough")
        learner = LinearRegression() if task == "regression" else LogisticRegression()
        return make_pipeline(encoder, learner).fit(
            table[names].to_pandas(), table["label"].to_numpy()
        )

    def loss(model, table):
        features, labels = table[names].to_pandas(), table["label"].to_numpy()
        if task == "regression":
            return mean_squared_error(labels, model.predict(features))
        return brier_score_loss(labels, model.predict_proba(features))

    model, fresh = fitted(predictions(task, 2000, 7)), changed(task, 30_000, "Oslo", 3)
    monitor = Monitor(predictions(task, 1000, 8)[*names, "label"], model)
    found = monitor.remedies(changed(task, 3000, "Oslo")[*names, "label"], refit=True)
    gain = loss(model, fresh) - loss(fitted(found.training_rows()), fresh)
    assert found.best.action == "retrain"
    assert found.best.gain.low <= gain <= found.best.gain.high


def test_a_refit_needs_an_estimator():
    with pytest.raises(FiretowerError, match="refit needs an estimator"):
        monitor_of("binary").remedies(predictions("binary", 300), refit=True)


def test_training_rows_give_codes_and_truth_values_back_as_they_came():
    def coded(table):
        return table.with_columns(pl.col("city").rank("dense").cast(int), pl.col("label") == 1)

    monitor = monitor_of("binary", coded(predictions("binary", 1000, 9)), categorical=["city"])
    table, columns = coded(changed("binary", 1000, "Oslo")), ["x", "city", "label"]
    assert monitor.remedies(table).training_rows()[columns].rows() == table[columns].rows()
