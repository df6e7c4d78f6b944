"""Wherever an estimator is called, it gets the user's own columns."""

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from catboost import CatBoostRegressor
from category_encoders import TargetEncoder
from imblearn.ensemble import BalancedRandomForestClassifier
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import IsolationForest, RandomForestRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, SGDOneClassSVM
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MaxAbsScaler, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from firetower import Client, Explainer, Monitor
from firetower.contract.errors import InvalidInputError
from tests.support.models import booster

RANDOM = np.random.default_rng(0)
CODES, X = RANDOM.integers(0, 2, 120), RANDOM.normal(size=120).round(3)
TARGET = 10 * CODES + X + 20
NUMBERS = pd.DataFrame({"x": X, "z": RANDOM.normal(size=120)})


def saved(table, path):
    table.to_parquet(path) if path.suffix == ".parquet" else table.to_csv(path, index=False)
    return path


FORMS = {
    "pandas": lambda table, _: table,
    "polars": lambda table, _: pl.from_pandas(table),
    "arrow": lambda table, _: pa.Table.from_pandas(table, preserve_index=False),
    "records": lambda table, _: table.to_dict("records"),
    "parquet": lambda table, path: saved(table, path.with_suffix(".parquet")),
    "csv": lambda table, path: saved(table, path.with_suffix(".csv")),
}


def by_target():
    return make_pipeline(TargetEncoder(cols=["kind"]), KernelRidge())


def wrapped_lightgbm():
    inner = lightgbm.LGBMRegressor(n_estimators=3, min_child_samples=5, n_jobs=1, verbose=-1)
    return TransformedTargetRegressor(inner, func=np.log, inverse_func=np.exp)


def after(function):
    return make_pipeline(FunctionTransformer(function), LinearRegression())


def catboost():
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return CatBoostRegressor(iterations=3, cat_features=["kind"], **quiet)


def one_hot():
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["kind"]))
    return make_pipeline(encoder, DecisionTreeRegressor())


DAYS = pd.Series(pd.to_datetime(["2024-03-01", "2024-03-20"]))
UNEXPLAINED = {
    "twins": (by_target, pd.Series(["gov ", "gov"])),
    "one-hot twins": (one_hot, pd.Series(["gov ", "gov"])),
    "lightgbm's twins": (
        lambda: booster("lightgbm", False, n_estimators=3, min_child_samples=5),
        pd.Series(["gov ", "gov"], dtype="category"),
    ),
    "one-hot times": (one_hot, DAYS),
    "one-hot dates": (one_hot, DAYS.dt.date),
    "one-hot durations": (one_hot, DAYS - DAYS[0]),
    "padded": (by_target, pd.Series([" gov", "private "])),
    "digits": (by_target, pd.Series(["10", "20"])),
    "words": (by_target, pd.Series(["True", "False"])),
    "booleans": (by_target, pd.Series([True, False])),
    "big": (by_target, pd.Series([2**60, 2**60 + 1])),
    "integers": (catboost, pd.Series([3, 4])),
    "categories": (wrapped_lightgbm, pd.Series(["b", "a"], dtype="category")),
    "coded categories": (wrapped_lightgbm, pd.Series([7, 3], dtype="category")),
    "dates": (
        lambda: after(lambda table: table.assign(kind=table["kind"].dt.day)),
        pd.Series(pd.to_datetime(["2024-03-01", "2024-03-20"])).dt.tz_localize("Europe/Paris"),
    ),
    "durations": (
        lambda: after(lambda table: table.assign(kind=table["kind"].dt.total_seconds() / 3600)),
        pd.Series(pd.to_timedelta([3, 50], "h")),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", UNEXPLAINED)
def test_an_unexplained_estimator_gives_its_own_outputs_from_every_kind_of_table(case, tmp_path):
    make, levels = UNEXPLAINED[case]
    table = pd.DataFrame({"kind": levels[CODES].reset_index(drop=True), "x": X})
    model = make().fit(table, TARGET)
    expected = model.predict(table)
    table["label"] = TARGET
    pairs = [(form, form) for form in FORMS] + [("pandas", "csv"), ("pandas", "records")]
    if case == "coded categories":
        # Polars has no such type, and LightGBM itself takes its integers for the codes.
        pairs.remove(("polars", "polars"))
    for first, second in [*pairs, ("pandas", "polars")]:
        monitor = Monitor(FORMS[first](table[:60], tmp_path / "reference"), model)
        outputs = monitor.baseline.reference.facts["output"]
        np.testing.assert_allclose(outputs, expected[:60], err_msg=first)
        report = monitor.report(FORMS[second](table[60:], tmp_path / "live"), checks="performance")
        error = np.abs(expected - TARGET)[60:].mean()
        assert report.performance.mae.value == pytest.approx(error), (first, second)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoding", "title"), [("cp1252", ""), ("utf-16", ""), ("utf-8", "March export\n\n")]
)
def test_the_estimator_gets_the_cells_of_any_csv_as_written(encoding, title, tmp_path):
    table = pd.DataFrame({"kind": np.array([" gov", " private"])[CODES], "x": X})
    model = after(lambda own: own.assign(kind=own["kind"] == " gov")).fit(table, TARGET)
    text = table.assign(label=TARGET, town="München", id=[f" {n}" for n in range(120)])
    halves = (half.to_csv(index=False) for half in (text[:60], text[60:]))
    (tmp_path / "log").write_text(title + "\n".join(halves), encoding)
    monitor = Monitor(tmp_path / "log", model)
    labels = [{"id": n, "label": TARGET[n] + 1, "labelled_at": "2190-01-01"} for n in range(120)]
    assert monitor.report(tmp_path / "log").performance.mae.value == pytest.approx(0, abs=1e-9)
    assert monitor.report(tmp_path / "log", labels).performance.mae.value == pytest.approx(1)


def test_spaces_that_only_lay_a_csv_out_do_not_reach_the_estimator(tmp_path):
    table = pd.DataFrame({"x": X, "kind": np.array(["gov", "private"])[CODES]})
    (tmp_path / "log").write_text(table.to_csv(index=False).replace(",", ", "))
    for model in (by_target().fit(table, TARGET), one_hot().fit(table, TARGET)):
        outputs = Monitor(tmp_path / "log", model, allow_training_reference=True).baseline
        np.testing.assert_allclose(outputs.reference.facts["output"], model.predict(table))


@pytest.mark.parametrize("levels", [["gov", "True"], [" gov", "1.0"]])
def test_the_service_explains_each_spelling_as_the_estimator_takes_it(
    levels, shared_service, model_name, tmp_path
):
    table = pd.DataFrame({"kind": np.array([*levels, "other"])[CODES + (X > 0)]})
    estimator = one_hot().fit(table, 10 * (CODES + (X > 0)) ** 2 % 30)
    live = pd.DataFrame({"kind": ["gov", " gov", "gov ", "True", "true", "1", "1.0", " new"]})
    expected, reference = estimator.predict(live), saved(table[:60], tmp_path / "reference.csv")
    monitor = Monitor(reference, estimator)
    assert [monitor.explain(row).output for row in live.to_dict("records")] == list(expected)
    with Client(shared_service.url, shared_service.token) as client:
        model = client.register(model_name, reference, estimator)
        receipt = model.log(live)
        assert [model.explain(id).output for id in receipt.ids] == list(expected)
        assert "is not in the reference" in receipt.warnings[0]
        model.wait()
        assert model.report().drift == monitor.report(live).drift
        model.export(tmp_path / "export.parquet")
        assert set(levels) < set(pd.read_parquet(tmp_path / "export.parquet")["kind"])
        known = estimator.predict(pd.DataFrame({"kind": levels[:1]}))[0]
        assert model.what_if({"kind": "gov"}).output == known
        (tmp_path / "log.csv").write_text("id,kind\nspaced,  gov\n")
        assert "read as the estimator's category" in model.log(tmp_path / "log.csv").warnings[0]
        assert model.explain("spaced").output == known


class Recording(TransformerMixin, BaseEstimator):
    """Like many a user's step, it does not say which inputs it has."""

    def fit(self, table, target=None):
        self.seen = []
        return self

    def transform(self, table):
        self.seen.append(table)
        return table


@pytest.mark.parametrize(
    "table",
    [
        NUMBERS.astype({"x": "float32"}).set_axis(range(500, 620)),
        pl.from_pandas(NUMBERS),
        NUMBERS.to_numpy(),
        sparse.csr_matrix(NUMBERS.clip(0).to_numpy()),
    ],
    ids=["pandas", "polars", "numpy", "sparse"],
)
def test_the_estimator_gets_the_users_kind_of_table(table):
    model = make_pipeline(Recording(), KNeighborsRegressor(1)).fit(table, TARGET)
    model[0].seen.clear()
    monitor = Monitor(table, model)
    monitor.report(table)
    assert "Recording does not say which inputs" in monitor.warnings[0]
    assert {type(seen) for seen in model[0].seen} == {type(table)}
    first, *mixed, last = model[0].seen
    assert {str(getattr(seen, "dtypes", None)) for seen in mixed} == {
        str(getattr(table, "dtypes", None))
    }
    for seen in (first, last):
        assert seen.equals(table) if hasattr(table, "equals") else not (seen != table).sum()


def test_a_step_that_works_in_place_leaves_the_users_table_alone():
    table = NUMBERS.to_numpy().copy()
    model = make_pipeline(StandardScaler(copy=False), KNeighborsRegressor(1))
    Monitor(table, model.fit(table.copy(), TARGET)).report(table)
    np.testing.assert_array_equal(table, NUMBERS)


def test_outputs_stay_with_their_rows_through_repeats_periods_and_logged_ones():
    model = KNeighborsRegressor(3).fit(NUMBERS, TARGET)
    days = 1 + np.arange(120) % 3
    table = NUMBERS.assign(id=range(120), label=TARGET, timestamp=[f"2024-03-0{d}" for d in days])
    table["prediction"] = np.where(CODES, 0.0, np.nan)
    report = Monitor(table, model).report(pd.concat([table[50:], table]), start="2024-03-02")
    errors = np.abs(np.where(CODES, 0.0, model.predict(NUMBERS)) - TARGET)
    assert report.performance.mae.value == pytest.approx(errors[days > 1].mean())


@pytest.fixture(scope="module", params=[[], [MaxAbsScaler()]], ids=["bare", "scaled"])
def on_sparse(request):
    """Absent entries matter, and a stored zero is not absent."""
    values = np.random.default_rng(1).normal(size=(300, 3))
    matrix = sparse.csr_matrix(np.where(np.abs(values) < 0.6, 0, values))
    matrix.data[::7] = 0
    labels = (np.abs(values[:, 0]) < 0.6).astype(int)
    model = make_pipeline(*request.param, booster("xgboost")).fit(matrix[:150], labels[:150])
    expected = model.predict_proba(matrix[150:])[:, 1]
    assert np.abs(model.predict_proba(matrix[150:].toarray())[:, 1] - expected).max() > 0.3
    return model, matrix[150:], expected


def test_xgboost_takes_absent_entries_for_missing(on_sparse):
    model, matrix, expected = on_sparse
    base, shares = Explainer(model).contributions(matrix)
    np.testing.assert_allclose(1 / (1 + np.exp(-base - shares.sum(1))), expected, atol=1e-5)
    monitor = Monitor(matrix, model, features=["a", "b", "c"])
    np.testing.assert_allclose(monitor.baseline.reference.facts["output"], expected)
    assert monitor.report(matrix).score_drift.psi.value < 0.01
    for table in (matrix, matrix.toarray()):
        found = [monitor.explain(table[row : row + 1]).output for row in range(12)]
        np.testing.assert_allclose(found, model.predict_proba(table[:12])[:, 1], atol=1e-5)


def test_absent_entries_are_missing_through_the_service(on_sparse, shared_service, model_name):
    estimator, matrix, expected = on_sparse
    with Client(shared_service.url, shared_service.token) as client:
        model = client.register(model_name, matrix, estimator)
        found = [model.explain(id).output for id in model.log(matrix[:12]).ids]
    np.testing.assert_allclose(found, expected[:12], atol=1e-5)


@pytest.mark.parametrize("model", [SVC(), LinearSVC()])
@pytest.mark.parametrize("labels", [X > 0, np.array(["low", "mid", "top"])[CODES + (X > 0)]])
def test_a_classifier_without_probabilities_gives_decisions(model, labels):
    labels = np.roll(labels, 1) if isinstance(model, SVC) else labels
    model.fit(NUMBERS[:60], labels[:60])
    table = NUMBERS.assign(label=labels)
    monitor = Monitor(table[:60], model)
    performance = monitor.report(table[60:]).performance
    assert performance.accuracy.value == pytest.approx(model.score(NUMBERS[60:], labels[60:]))
    facts = monitor.baseline.completed_reference.facts
    right = (facts["prediction"] == facts["label"]).mean()
    assert right == pytest.approx(model.score(NUMBERS[:60], labels[:60]))
    assert facts["output"].null_count() == 60


def test_registering_gives_the_reference_its_estimators_outputs(shared_service, model_name):
    table = pd.DataFrame({"kind": np.array([" gov", "10"])[CODES], "x": X})
    labels = np.roll(CODES, 1) & (X > 0) | CODES
    estimator = make_pipeline(TargetEncoder(), SVC()).fit(table, labels)
    with Client(shared_service.url, shared_service.token) as client:
        model = client.register(model_name, table.assign(label=labels), estimator)
        model.log(table.assign(label=labels, prediction=estimator.predict(table)))
        model.wait()
        report = model.report()
    local = Monitor(table.assign(label=labels), estimator).report(table.assign(label=labels))
    assert report.performance == local.performance
    assert report.score_drift == local.score_drift
    assert report.performance.accuracy.value == pytest.approx(estimator.score(table, labels))


@pytest.mark.parametrize("detector", [IsolationForest(n_estimators=5), SGDOneClassSVM()])
def test_an_outlier_detector_is_binary_with_outliers_positive(detector):
    model = make_pipeline(StandardScaler(), detector.set_params(random_state=0)).fit(NUMBERS)
    outlier = np.abs(X) > 1
    table = NUMBERS.assign(label=np.where(outlier, -1, 1))
    monitor = Monitor(table, model)
    assert (monitor.schema.task, monitor.schema.classes) == ("binary", ("1", "-1"))
    recall = (model.predict(NUMBERS)[outlier] == -1).mean()
    assert monitor.report(table).performance.recall.value == pytest.approx(recall)


def test_a_balanced_forest_is_explained_and_knows_its_training_rows():
    model = BalancedRandomForestClassifier(5, random_state=0).fit(NUMBERS[:60], CODES[:60])
    found = Monitor(NUMBERS[60:], model).explain(NUMBERS[:1])
    assert found.output == pytest.approx(model.predict_proba(NUMBERS[:1])[0, 1])
    with pytest.raises(InvalidInputError, match="trained on"):
        Monitor(NUMBERS[:60], model)


class Averaging(RandomForestRegressor):
    """A subclass with none of what a forest holds."""

    def fit(self, table, target):
        self.n_features_in_, self.mean_ = table.shape[1], target.mean()
        return self

    def predict(self, table):
        return np.full(len(table), self.mean_)


class Plain:
    def predict(self, table):
        return table["x"] + 25


class Uncopyable(StandardScaler):
    def __deepcopy__(self, memo):
        raise TypeError("it holds a connection")


@pytest.mark.parametrize(
    "model",
    [
        Averaging().fit(NUMBERS, TARGET),
        Plain(),
        make_pipeline(Uncopyable(), DecisionTreeRegressor(max_depth=1)).fit(NUMBERS, TARGET),
    ],
)
def test_what_cannot_be_converted_is_still_monitored(model):
    table = NUMBERS.assign(label=TARGET)
    monitor = Monitor(table, model)
    assert "The service cannot run the model" in monitor.warnings[0]
    error = np.abs(model.predict(NUMBERS) - TARGET).mean()
    assert monitor.report(table).performance.mae.value == pytest.approx(error)
    with pytest.raises(InvalidInputError):
        Explainer(model)


def test_what_neither_shows_its_inputs_nor_predicts_is_refused():
    with pytest.raises(InvalidInputError, match="fails on these rows"):
        Monitor(NUMBERS, catboost())


def test_several_classifiers_in_one_are_refused_for_that_reason():
    model = MultiOutputClassifier(DecisionTreeClassifier()).fit(NUMBERS, np.c_[CODES, X > 0])
    with pytest.raises(InvalidInputError, match="several targets"):
        Monitor(NUMBERS, model)
