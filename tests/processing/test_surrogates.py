"""Surrogates in the store: fitted by a worker or sent by the client, then used and watched."""

import io

import numpy as np
import polars as pl
import pytest
from scipy.special import logit
from sklearn.metrics import r2_score

from firetower import Monitor
from firetower.contract.errors import UnavailableError
from firetower.contract.search import Search
from tests.support.stores import NOW, Handle, assert_same_report
from tests.support.surrogates import FEATURES, applicants, rotated, with_outputs

pytestmark = pytest.mark.slow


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
    assert "does not follow the model on this row" in found.withheld
    assert store.predictions.with_ids("m", "1", [far]).predictions[0].top_feature is None
    assert not store.predictions.flip("m", "1", far, {}, changeable=["income"]).found
    assert exported(store, top_feature="income")["followed"].all()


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
