"""Surrogates in the store: fitted by a worker or sent by the client, then used and watched."""

import io

import numpy as np
import polars as pl
import pytest
from scipy.special import logit
from sklearn.metrics import r2_score
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

from firetower import Monitor
from firetower.contract.errors import InvalidInputError, UnavailableError
from firetower.contract.results.search import Search
from tests.support.stores import NOW, Handle, assert_same_report
from tests.support.surrogates import FEATURES, applicants, rotated, with_outputs

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive(but="sqlite")]


def scored(task, rows, seed):
    return pl.from_pandas(with_outputs(task, applicants(task, rows, seed)))


def exported(store, **search):
    return pl.read_parquet(
        io.BytesIO(b"".join(store.predictions.export("m", "1", Search(**search))))
    )


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_a_worker_fits_one_to_logged_scores_and_agrees_with_monitor(store, task):
    reference, live = scored(task, 1000, 0), scored(task, 300, 1)
    model = Handle(store, reference, features=FEATURES)
    model.log(live[:100])
    with pytest.raises(UnavailableError, match="A worker has yet to fit"):
        store.predictions.explain("m", "1", "1-0")
    model.work().log(live[100:])
    model.work()

    monitor, report = Monitor(reference, features=FEATURES), model.report()
    assert store.registry.info("m", "1").surrogate.fitted_to == "scores"
    assert next(iter(report.contributions)) == "income"
    expected = monitor.report(live, now=NOW / 1e6)
    assert_same_report(report, expected)
    found = store.predictions.explain("m", "1", "1-0")
    assert found.contributions == monitor.explain(live[:1]).contributions

    table = exported(store).reverse()
    output = table["output"].to_numpy()
    parts = table.select(pl.sum_horizontal("base", "^contribution:.*$", "unexplained"))
    np.testing.assert_allclose(parts[:, 0], output if task == "regression" else logit(output))
    assert (table["method"][0], table["unexplained"][0]) == (
        "surrogate",
        pytest.approx(found.unexplained),
    )
    figures = report.figures["surrogate"]
    assert figures["followed_share"].value == pytest.approx(table["followed"].mean())
    if task != "multiclass":
        truth = r2_score(parts[:, 0], table["prediction"])
        assert figures["fidelity"].value == pytest.approx(truth)


def test_another_model_behind_the_scores_lowers_the_fidelity_and_opens_no_parity(store):
    model = Handle(store, scored("binary", 300, 0).drop("score"), rotated("binary"))
    assert (model.info.explains, model.info.surrogate.fitted_to) == (False, "queries")
    assert any("log its scores" in warning for warning in model.info.warnings)
    live = scored("binary", 1000, 1).with_columns(score=1 - pl.col("score"))
    model.log(live)
    figures = model.work().report().figures["surrogate"]
    assert figures["fidelity"].value < 0 < 0.95 < figures["held_out_fidelity"].value
    assert model.status().detectors["parity"].state == "off"

    far = live.sort("score")["id"][0]
    found = store.predictions.explain("m", "1", far, include=["reasons"])
    assert (found.reasons, found.output) == ([], live["score"].min())
    assert "on the latest traffic" in found.withheld
    assert store.predictions.with_ids("m", "1", [far]).predictions[0].top_feature is None
    assert not store.predictions.flip("m", "1", far, {}, changeable=["income"]).found
    assert exported(store, top_feature="income").is_empty()


def test_no_row_gets_reasons_while_the_live_fidelity_is_low(store):
    model = Handle(store, scored("binary", 300, 0), rotated("binary"), favourable="yes")
    inverted = scored("binary", 250, 2).with_columns(score=1 - pl.col("score"))

    def explained(id):
        return store.predictions.explain("m", "1", id, include=["reasons", "adverse_reasons"])

    model.log(pl.concat([scored("binary", 50, 1), inverted[:100]]))
    model.work()
    assert explained("1-0").reasons
    far = inverted[:100].sort("score")["id"][0]
    assert "does not follow the model on this row" in explained(far).withheld
    assert exported(store, top_feature="income")["followed"].all()

    model.log(inverted[100:])
    model.work()
    found = explained("1-0")
    assert (found.reasons, found.adverse_reasons) == ([], [])
    assert "under 80% on the latest traffic" in found.withheld
    assert exported(store)["adverse_reason:1"].is_null().all()
    whole = dict.fromkeys(FEATURES)
    assert store.predictions.what_if("m", "1", None, whole).withheld == found.withheld

    model.log(scored("binary", 3000, 3))
    model.work()
    assert explained("1-0").reasons


def test_outputs_that_merely_vary_less_keep_their_reasons(store):
    model = Handle(store, scored("binary", 300, 0), rotated("binary"))
    model.log(live := scored("binary", 12000, 1).filter(pl.col("score").is_between(0.48, 0.52)))
    report = model.work().report()
    assert report.rows >= 200
    assert report.figures["surrogate"]["fidelity"].value < 0.8
    assert store.predictions.explain("m", "1", live["id"][0], include=["reasons"]).reasons


@pytest.mark.parametrize(("task", "positive"), [("binary", "no"), ("multiclass", None)])
def test_a_classifier_without_scores_has_its_decisions_explained(store, task, positive):
    inputs = ["income", "noise"]
    training, reference, live = (applicants(task, 400, seed) for seed in range(3))
    svm = SVC().fit(training[inputs], training.label)
    reference, live = reference.drop(columns="town"), live.drop(columns="town")
    model = Handle(store, pl.from_pandas(reference), svm, positive=positive)
    model.log(pl.from_pandas(live.assign(prediction=svm.predict(live[inputs]))))
    assert model.work().report().figures["surrogate"]["fidelity"].value > 0.8
    assert model.status().detectors["parity"].state == "off"

    poorest = live.nsmallest(1, "income")
    found = store.predictions.explain("m", "1", id := poorest.id.item(), include=["reasons"])
    assert found.decision == found.explained_class == svm.predict(poorest[inputs])[0]
    assert found.prediction + found.unexplained == pytest.approx(found.logged) == 1
    assert f"raises the 0-or-1 decision for class {found.decision}" in found.reasons[0]
    local = Monitor(reference, svm, positive=positive).explain(poorest, include=["reasons"])
    assert local.reasons == found.reasons
    assert store.predictions.flip("m", "1", id, {}, changeable=["income"]).found

    table = exported(store)
    assert table["output"].is_null().all()
    parts = table.select(pl.sum_horizontal("base", "^contribution:.*$", "unexplained"))
    np.testing.assert_allclose(
        parts[:, 0], table["decision"] == table["explained_class"], atol=1e-9
    )


def test_a_subclass_that_departs_from_its_trees_registers_with_a_surrogate(store):
    class Doubled(DecisionTreeRegressor):
        def predict(self, table):
            return 2 * super().predict(table)

    table = applicants("regression", 400)[["id", "income", "label"]]
    tree = Doubled(min_samples_leaf=20).fit(table[["income"]][:200], table.label[:200])
    model = Handle(store, pl.from_pandas(table[200:]), tree)
    assert any("code of its own" in warning for warning in model.info.warnings)
    model.log(pl.from_pandas(table[:1].assign(prediction=tree.predict(table[["income"]][:1]))))
    found = store.predictions.explain("m", "1", "0-0")
    assert (found.method, found.withheld) == ("surrogate", None)


def test_a_model_of_text_alone_says_why_it_is_not_explained(store):
    table = scored("binary", 300, 0).select(
        "id", "score", body=pl.format("my income is {} this year", "income")
    )
    Handle(store, table).log(table[:1])
    with pytest.raises(InvalidInputError, match="every feature is a text or a vector"):
        store.predictions.explain("m", "1", "0-0")
    with pytest.raises(InvalidInputError, match="every feature is a text or a vector"):
        Monitor(table).explain(table[:1])


def test_a_new_baseline_and_an_erasure_each_bring_a_new_fit(store):
    model = Handle(store, scored("binary", 400, 0), features=FEATURES)
    model.log(scored("binary", 1000, 1).with_columns(score=1 - pl.col("score")))
    assert model.work().report().figures["surrogate"]["fidelity"].value < 0
    store.erasures.erase("m", [f"0-{row}" for row in range(100)], now=NOW)
    model.work()
    assert store.registry.info("m", "1").surrogate.rows == 60
    store.registry.adopt_baseline("m", "1", start=None, end=None, now=NOW)
    assert model.work().report().figures["surrogate"]["fidelity"].value > 0.95


def test_it_never_stands_in_for_a_score_and_what_ifs_say_that_they_are_approximate(store):
    model = Handle(store, scored("binary", 300, 0), rotated("binary"))
    model.log(scored("binary", 1, 1))
    model.log(scored("binary", 1, 2).drop("score").with_columns(prediction=pl.lit("no")))
    found = store.predictions.explain("m", "1", "2-0", include=["reasons", "doubts", "similar"])
    assert (found.logged, found.unexplained, found.reasons) == (None, None, [])
    assert exported(store)["output"].is_null().to_list() == [True, False]

    changed = store.predictions.what_if("m", "1", "1-0", {"income": -2}, include=["reasons"])
    assert "approximate" in changed.caveat
    assert changed.reasons[0].startswith("income is -2, which lowers")
    flipped = store.predictions.flip("m", "1", "1-0", {}, changeable=["income"])
    assert (flipped.found, flipped.method) == (True, "surrogate")
    assert "approximate" in flipped.summary


def test_no_flip_starts_from_another_decision_than_the_logged_one():
    monitor = Monitor(scored("binary", 300, 0), features=FEATURES)
    near = scored("binary", 300, 1).filter(pl.col("score").is_between(0.45, 0.55))
    row = min(near.iter_slices(1), key=lambda own: abs(monitor.explain(own).prediction))
    above = monitor.explain(row).probability >= 0.5
    same, other = (row.with_columns(score=0.51 if up else 0.49) for up in (above, not above))
    assert monitor.flip(same, changeable=["income"]).found
    found = monitor.flip(other, changeable=["income"])
    assert (found.found, found.decision_before) == (False, "no" if above else "yes")
    assert "the surrogate decides" in found.summary


def test_an_svm_that_logs_its_decision_function_has_that_score_explained():
    inputs, table = ["income", "noise"], applicants("binary", 600).drop(columns="town")
    svm = SVC().fit(table[inputs][:300], table.label[:300])
    assert any("decision_function" in warning for warning in Monitor(table[300:], svm).warnings)
    table = table[300:].assign(score=svm.decision_function(table[inputs][300:]))
    monitor = Monitor(table, svm, score_kind="rank", threshold=0)
    found = monitor.explain(table.nlargest(1, "score"), include=["reasons"])
    assert found.prediction + found.unexplained == pytest.approx(table.score.max())
    assert "raises the score of class yes" in found.reasons[0]
    assert monitor.baseline.surrogate.fidelity.fitted_to == "queries"

    # Other scores than its own are left to a surrogate of scores.
    other = table.assign(score=-table.score)
    assert Monitor(other, svm, score_kind="rank", positive="no").baseline.surrogate is None
    assert Monitor(other, svm, score_kind="rank").baseline.surrogate is None
