"""Surrogates that are fitted to an estimator's answers."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from scipy.special import logit
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeRegressor

from firetower import Explainer, Monitor
from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.options import Options
from firetower.trees.explaining.engine import ForestEngine
from firetower.trees.export import export
from firetower.trees.exported_model import ExportedModel
from firetower.trees.surrogate.fitting import fit_surrogate
from firetower.trees.surrogate.querying import QUERY_SECONDS, Queries
from tests.support.surrogates import FEATURES, Ripples, applicants, rotated


def total(explanation) -> float:
    parts = sum(part.contribution for part in explanation.contributions)
    return explanation.base + parts + explanation.unexplained


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_the_parts_add_up_to_the_estimators_output_and_the_fidelity_holds_on_new_rows(task):
    model, new = rotated(task), applicants(task, 500, seed=1)[FEATURES]
    explainer = Explainer(model, reference=applicants(task, 400))
    truth = model.predict(new)[:, None] if task == "regression" else logit(model.predict_proba(new))
    for at in range(5):
        found = explainer.explain(new.iloc[[at]], reasons=True)
        column = list(model.classes_).index(found.explained_class) if found.scale else 0
        assert found.method == "surrogate"
        assert total(found) == pytest.approx(truth[at, column], abs=1e-9)
        assert found.withheld or all("by the surrogate" in reason for reason in found.reasons)

    base, parts = explainer.contributions(new)
    truth = truth[:, 1] if task == "binary" else truth.squeeze()
    measured = r2_score(truth, base + parts.sum(axis=1), multioutput="variance_weighted")
    assert measured > 0.95
    assert explainer.fidelity.r2 == pytest.approx(measured, abs=0.03)
    sizes = np.abs(parts).reshape(500, 4, -1).mean(axis=(0, 2))
    assert [FEATURES[at] for at in np.argsort(-sizes)] == ["income", "debt", "town", "noise"]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["polars", "csv", "records"])
def test_any_kind_of_table_is_mixed_as_the_estimator_takes_it(form, tmp_path):
    table = applicants("binary", 100).dropna()
    table.to_csv(path := tmp_path / "reference.csv", index=False)
    given = {"polars": pl.from_pandas(table), "csv": path, "records": table.to_dict("records")}
    expected = Explainer(rotated("binary"), table, positive="no")
    explainer = Explainer(rotated("binary"), given[form], positive="no")
    assert explainer.fidelity.r2 == pytest.approx(expected.fidelity.r2)
    row = table[FEATURES].iloc[:1]
    truth = logit(rotated("binary").predict_proba(row)[0, 0])
    assert total(explainer.explain(row.iloc[0].to_dict())) == pytest.approx(truth)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_a_bare_estimator_on_arrays(form):
    values = np.random.default_rng(0).normal(size=(300, 3))
    model = SVR().fit(form(values[:200]), values[:200, 1])
    found = Explainer(model, form(values[200:])).explain(form([[0.1, 1.2, 0.0]]))
    assert found.contributions[0].feature == "x1"
    assert total(found) == pytest.approx(model.predict(form([[0.1, 1.2, 0.0]]))[0])


@pytest.mark.parametrize("model", [KNeighborsClassifier(), SVC()])
def test_probabilities_of_0_and_1_and_bare_decisions_are_explained(model):
    values = np.random.default_rng(0).normal(size=(400, 2))
    model.fit(values[:200], values[:200, 0] > 0)
    found = Explainer(model, values[200:]).explain(np.array([2.0, 0.0]), reasons=True)
    assert found.logged == 1
    assert found.reasons[0].startswith("x0 is 2, which raises")


def test_a_model_that_trees_imitate_badly_gets_no_reason():
    table = applicants("binary", 300)
    monitor = Monitor(table, Ripples())
    assert "reproduces only" in monitor.warnings[1]
    for at in range(20):
        found = monitor.explain(table.iloc[[at]], include=["reasons"])
        assert (found.reasons, found.fidelity < 0.3) == ([], True)
        assert "fidelity of 80%" in found.withheld
    assert monitor.what_if(table[:1], {"income": 2}, include=["reasons"]).reasons == []
    assert not monitor.flip(table[:1], changeable=["income"]).found
    report = monitor.report(table)
    assert (report.contributions, report.figures["surrogate"]["followed_share"].value) == ({}, 0)


def test_without_a_reference_the_refusal_names_the_way_out():
    with pytest.raises(InvalidInputError, match="With a `reference`, a surrogate"):
        Explainer(rotated("binary"))


def test_queries_to_a_slow_estimator_end_within_the_budget():
    asked = []

    class Slow(Ripples):
        def predict_proba(self, table):
            asked.append(len(table))
            return super().predict_proba(table)

    table = applicants("binary", 200)
    call = export(Slow(), table, Options()).call
    asked.clear()
    Queries(call, clock=lambda: 0.2 * sum(asked)).surrogate(pl.from_pandas(table[FEATURES]))
    assert QUERY_SECONDS / 2 < 0.2 * sum(asked) <= QUERY_SECONDS


def test_an_estimator_that_refuses_mixed_rows_is_fitted_on_the_reference(monkeypatch):
    table = applicants("binary", 100)

    class Strict(Ripples):
        def predict_proba(self, rows):
            if not set(rows.income + rows.noise) <= set(table.income + table.noise):
                raise RuntimeError("no such applicant")
            return super().predict_proba(rows)

    exported = ExportedModel.from_bytes(export(Strict(), table, Options()).model.to_bytes())
    assert exported.forest is None
    assert exported.surrogate.cover[0] + exported.surrogate.fidelity.rows == 100

    monkeypatch.setattr(Queries, "surrogate", lambda *_: 1 / 0)
    warning = Monitor(table, Strict()).warnings[1]
    assert "No surrogate could be fitted" in warning
    assert "log its scores" in warning


@pytest.mark.parametrize("seed", range(4))
def test_the_trees_reproduce_steps_in_categories_gaps_and_infinities(seed):
    random = np.random.default_rng(seed)
    kinds, levels = random.choice([*"abcdefg", None], 2000), random.normal(size=8)
    numbers = random.choice([-np.inf, -1e-9, 0.0, 0.3, 1e12, np.inf, np.nan], 2000)
    table = pl.DataFrame({"^k$": kinds.tolist(), "x": numbers, "one": 1.0})
    outputs = levels[[[*"abcdefg", None].index(kind) for kind in kinds]]
    outputs = outputs + np.isnan(numbers) - 2 * (numbers > 0) + (numbers < 0)
    forest = fit_surrogate(table, outputs[:, None], (), probabilities=False)
    np.testing.assert_allclose(ForestEngine(forest).predict(table)[:, 0], outputs, atol=0.05)


def test_a_subclass_that_departs_from_its_trees_gets_one():
    class Doubled(DecisionTreeRegressor):
        def predict(self, table):
            return 2 * super().predict(table)

    values = np.random.default_rng(0).normal(size=(200, 2))
    model = Doubled(max_depth=2).fit(values[:100], values[:100, 0])
    found = Explainer(model, values[100:]).explain(values[0])
    assert total(found) == pytest.approx(model.predict(values[:1])[0])
