"""Inputs that have broken other monitors, sent through HTTP."""

import os
import time

import numpy as np
import polars as pl
import pytest
from scipy.sparse import identity
from scipy.stats import ks_2samp
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeRegressor

from tests.support import loans
from tests.support.server_fixtures import embedded_service

DISTANCES = ["ks", "wasserstein", "psi", "jensen_shannon"]
NULL = pl.lit(None, pl.Float64)
REFERENCE = loans.reference()


@pytest.fixture
def api(shared_service):
    return shared_service


@pytest.fixture
def report_of(api, model_name):
    made = []

    def report(window, reference=REFERENCE, **options):
        made.append(f"{model_name}-{len(made)}")
        api.register(made[-1], reference, **options or loans.OPTIONS)
        api.log(made[-1], window)
        return api.report(made[-1])

    return report


def ks(window, column="income"):
    return pytest.approx(ks_2samp(window, REFERENCE[column]).statistic, abs=0.005)


def is_undefined(estimate):
    return estimate["value"] is None and bool(estimate["reason"])


def test_two_rows_with_a_null_column(report_of):
    drift = report_of(loans.records(loans.loans(2).with_columns(income=NULL)))["drift"]["income"]
    assert all(is_undefined(drift[name]) for name in DISTANCES)
    assert drift["missing_share"]["value"] == 1


def test_a_null_column_in_the_reference_stops_no_other(report_of):
    window = loans.loans(200)
    drift = report_of(window, REFERENCE.with_columns(debt=NULL))["drift"]
    assert is_undefined(drift["debt"]["ks"])
    assert drift["income"]["ks"]["value"] == ks(window["income"])


def test_each_column_drops_only_its_own_nulls(report_of):
    whole = loans.loans(400)
    window = pl.concat([whole[:200].with_columns(income=NULL), whole[200:].with_columns(debt=NULL)])
    drift = report_of(window)["drift"]
    assert drift["income"]["ks"]["value"] == ks(whole["income"][200:])
    assert drift["debt"]["ks"]["value"] == ks(whole["debt"][:200], "debt")


def test_a_constant_column_drifts_only_when_it_varies(report_of):
    constant = REFERENCE.with_columns(debt=2.5)
    still = report_of(loans.loans(200).with_columns(debt=2.5), constant)["drift"]["debt"]
    assert [still[name]["value"] for name in DISTANCES] == pytest.approx([0] * 4, abs=1e-9)
    assert report_of(loans.loans(200), constant)["drift"]["debt"]["ks"]["low"] > 0.5


def test_an_unseen_category_is_counted_and_keeps_figures_finite(report_of):
    window = loans.loans(200).with_columns(region=pl.Series(["west", "north"] * 100))
    drift = report_of(window)["drift"]["region"]
    assert drift["unseen_share"]["value"] == 0.5
    assert np.isfinite([drift["psi"]["value"], drift["jensen_shannon"]["value"]]).all()


def test_the_same_proportions_at_half_the_rows(report_of):
    for drift in report_of(REFERENCE, pl.concat([REFERENCE] * 2))["drift"].values():
        assert drift["jensen_shannon"]["value"] == pytest.approx(0, abs=1e-6)
        assert drift["psi"]["low"] == pytest.approx(0, abs=1e-9)


def test_few_distinct_floats_nudged_by_a_billionth(report_of):
    reference = REFERENCE.with_columns(debt=pl.Series([0.1, 0.2, 0.3] * 200))
    drift = report_of(reference.with_columns(pl.col("debt") + 1e-9), reference)["drift"]["debt"]
    assert drift["wasserstein"]["value"] == pytest.approx(0, abs=1e-3)
    assert drift["ks"]["low"] == 0


@pytest.mark.parametrize("outlier", [1e12, float("inf"), float("-inf")])
def test_an_outlier_hides_no_shift(report_of, outlier):
    income = (loans.loans(400)["income"] + 1).scatter(0, outlier)
    drift = report_of(loans.loans(400).with_columns(income))["drift"]["income"]
    assert drift["ks"]["value"] == ks(income.filter(income.is_finite()))
    assert drift["psi"]["value"] > 0.5


def test_zero_and_one_in_any_type(report_of):
    window = loans.loans(200)
    label = pl.col("label")
    windows = [window.with_columns(label.cast(to)) for to in (pl.Boolean, pl.Float64, pl.String)]
    windows.append(window.to_pandas().astype({"label": "category"}))
    windows.append(loans.records(windows[0]))
    expected = report_of(window)["performance"]
    assert all(report_of(other)["performance"] == expected for other in windows)


def test_labels_of_one_class(report_of):
    window = loans.loans(100).with_columns(label=1)
    report = report_of(window)
    assert is_undefined(report["performance"]["roc_auc"])
    assert report["performance"]["accuracy"]["value"] == (window["score"] >= 0.5).mean()
    brier = ((1 - window["score"]) ** 2).mean()
    assert report["calibration"]["brier"]["value"] == pytest.approx(brier, abs=1e-9)


def test_text_stays_text_and_only_an_absent_class_is_undefined(api, model_name):
    classes = pl.Series(["foo", "bar", "101"] * 200)
    reference = REFERENCE.select("income", label=classes, prediction=classes)
    api.register(model_name, reference.write_csv())
    window = "id,income,prediction,label\n007,1,101,101\n7,2,foo,101\n8,2,foo,foo\n"
    assert api.log(model_name, window)["accepted"] == 3

    by_class = api.report(model_name)["performance"]["classes"]
    assert (by_class["101"]["recall"]["value"], by_class["foo"]["recall"]["value"]) == (0.5, 1)
    assert is_undefined(by_class["bar"]["recall"])


def test_null_labels_are_no_class(report_of):
    window = loans.loans(100)
    report = report_of(window.with_columns(window["label"].scatter(range(20), None)))
    assert (report["rows"], report["labelled_rows"]) == (100, 80)
    assert report["performance"]["confusion_matrix"]["classes"] == ["0", "1"]


def test_times_mean_the_same_on_a_host_in_another_zone(tmp_path):
    times = ["2024-03-01 12:00:00", "2024-03-01T12:00:00Z", "2024-03-01T14:00:00+02:00"]
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(os.environ, "TZ", "JST-9")
            time.tzset()
            with embedded_service(tmp_path) as api:
                api.register("m", REFERENCE, **loans.OPTIONS)
                api.log("m", [{"timestamp": at, "income": 1} for at in times])
                assert api.report("m", start=times[0], end="2024-03-01 12:00:01")["rows"] == 3
    finally:
        time.tzset()


def test_an_ambiguous_date_is_refused_with_the_mend(api, model_name):
    api.register(model_name, REFERENCE, **loans.OPTIONS)
    for table in ("timestamp,income\n01-09-2018,1\n", {"timestamp": "01-09-2018", "income": 1}):
        response = api.call("POST", model_name, "/predictions", table=table)
        assert response.status_code == 422
        assert "date_order" in response.json()["detail"]


def test_a_missing_attribute_is_a_group_and_a_tiny_group_is_not_judged(report_of):
    window = loans.loans(300)
    sex = window["sex"].scatter(range(50), None).scatter(range(50, 53), "x")
    fairness = report_of(window.with_columns(sex))["fairness"]["sex"]
    assert fairness["groups"]["(missing)"]["rows"] == 50
    rate = fairness["groups"]["x"]["selection_rate"]
    assert rate["high"] - rate["low"] > 0.5
    assert fairness["too_small"] == ["x"]


def test_a_retried_label_does_not_undo_its_correction(api, model_name):
    api.register(model_name, REFERENCE, **loans.OPTIONS)
    first = {"id": "a", "label": 0, "labelled_at": "2024-01-01"}
    for label in (first, {"id": "a", "label": 1, "labelled_at": "2024-01-02"}, first):
        api.label(model_name, label)
    api.log(model_name, {"id": "a", "income": 0, "score": 0.9})
    assert api.report(model_name)["performance"]["accuracy"]["value"] == 1


def explained_outputs(api, model, estimator, reference, rows):
    api.register(model, reference, estimator)
    api.log(model, rows.with_row_index("id"))
    explanations = [api.get(model, f"/explanations/{id}") for id in range(len(rows))]
    return [e["base"] + sum(c["contribution"] for c in e["contributions"]) for e in explanations]


@pytest.mark.parametrize("fitted_with_nan", [False, True])
def test_nan_and_values_at_thresholds_take_the_estimators_branch(api, model_name, fitted_with_nan):
    training = loans.loans(300, seed=1).select("income", "label").to_pandas()
    if fitted_with_nan:
        training.loc[training.index[training.label == 1][:40], "income"] = np.nan
    tree = DecisionTreeRegressor(max_depth=3).fit(training[["income"]], training.label)
    cuts = tree.tree_.threshold[(tree.tree_.feature == 0) & np.isfinite(tree.tree_.threshold)]
    near = [cuts + step * np.abs(cuts) for step in (0, 1e-8, -1e-8, 1e-7, -1e-7)]
    rows = pl.DataFrame({"income": np.concatenate([*near, [np.nan]])})

    outputs = explained_outputs(api, model_name, tree, REFERENCE.select("income"), rows)
    assert outputs == pytest.approx(tree.predict(rows.to_pandas()), abs=1e-9)


def test_a_forest_over_a_hundred_levels_deep(api, model_name):
    width = 240
    forest = RandomForestClassifier(2, bootstrap=False, random_state=0)
    forest.fit(identity(width, format="csr"), np.arange(width) % 2)
    assert forest.estimators_[0].get_depth() > 100
    rows = pl.DataFrame(np.eye(width)[::-8] * 2)

    outputs = explained_outputs(api, model_name, forest, rows, rows)
    assert outputs == pytest.approx(forest.predict_proba(rows.to_numpy())[:, 1], abs=1e-9)


def test_a_tree_of_one_leaf_adds_to_the_base_only(api, model_name):
    rows = REFERENCE.select("income")
    tree = DecisionTreeRegressor().fit(rows[:10].to_pandas(), [4.5] * 10)
    assert explained_outputs(api, model_name, tree, rows, rows[:1]) == [4.5]
    assert api.get(model_name, "/explanations/0")["base"] == 4.5


def test_scores_logged_with_four_decimals_keep_parity(api, model_name):
    forest = loans.forest()
    api.register(model_name, REFERENCE.drop("score"), forest, groups=["sex"])
    table = loans.loans(1000)
    scores = forest.predict_proba(table[loans.FEATURES].to_pandas())[:, 1]

    def kinds_after(rows, logged):
        api.log(model_name, rows.with_columns(score=logged))
        api.wait(model_name)
        return {incident["kind"] for incident in api.get(model_name, "/incidents")["incidents"]}

    assert "parity" not in kinds_after(table[:500], scores[:500].round(4))
    assert "parity" in kinds_after(table[500:], 1 - scores[500:])


def test_a_level_that_changes_and_changes_back_is_one_incident(api, model_name):
    def open_after(first, shift):
        rows = loans.loans(5000, seed=first, first=first).drop("label")
        api.log(model_name, rows.with_columns(pl.col("income") + shift))
        api.wait(model_name)
        return api.get(model_name, "/incidents", open=True)["incidents"]

    def exported():
        samples = api.samples(model_name)
        return [s.labels["subject"] for s in samples if s.name == "firetower_incident_open"]

    api.register(model_name, loans.reference(3000), **loans.OPTIONS)
    assert open_after(0, 0) == []
    (incident,) = open_after(5000, 1)
    assert (incident["kind"], incident["subject"]) == ("data_drift", "income")
    assert exported() == ["income"]
    path = f"/incidents/{incident['id']}"
    assert api.call("POST", model_name, f"{path}/acknowledge").json()["acknowledged"]

    assert open_after(10_000, 0) == exported() == []
    resolved = api.get(model_name, path)
    assert resolved["resolved_at"] > resolved["opened_at"]
    assert api.get(model_name, "/incidents") == {"incidents": [resolved], "next": None}
