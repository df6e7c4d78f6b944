"""Looking into logged predictions through the client, against the estimator and plain Polars."""

import io

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression

from firetower import Client, Explainer
from firetower.contract.errors import InvalidInputError, NotFoundError
from firetower.store.queries import predictions
from tests.support import loans
from tests.support.models import encoded
from tests.support.service import succeeded

ROWS = 2_500


@pytest.fixture(scope="module")
def forest():
    return loans.forest()


def scores(estimator, table):
    return estimator.predict_proba(table[loans.FEATURES].to_pandas())[:, 1]


@pytest.fixture(scope="module")
def log(forest):
    table = loans.loans(ROWS)
    return table.with_columns(score=scores(forest, table))


@pytest.fixture(scope="module")
def model(shared_service, forest, log):
    with Client(shared_service.url, shared_service.token) as client:
        reference = loans.reference().drop("score")
        model = client.register("loans", reference, estimator=forest, **loans.OPTIONS)
        for part in log.iter_slices(900):
            model.log(part)
        model.wait()
        yield model


def test_the_plain_lookup_has_no_costly_part(model):
    assert set(model.explain("loan-7").to_dict()) == {
        *("id", "version", "method", "explained_class", "prediction", "logged"),
        *("base", "contributions", "paths"),
    }


def test_details_and_shapley_values(model, forest, log):
    found = model.explain("loan-7", method="shap", include=["reasons", "doubts", "similar"])
    _, expected = Explainer(forest).contributions(log[7], method="shap")
    shares = {part.feature: part.contribution for part in found.contributions}
    assert [shares[name] for name in loans.FEATURES] == pytest.approx(expected[0])
    assert found.reasons[0].startswith(found.contributions[0].feature)
    assert (found.label, found.decision) == (str(log["label"][7]), str(int(log["score"][7] > 0.5)))
    assert found.timestamp.timestamp() == loans.START + 7 * 60
    assert (len(found.similar), found.doubts) == (5, [])


def test_what_if_gives_the_estimators_output_and_stores_nothing(model, forest, log):
    found = model.what_if({"Debt": "2.5", "region": log["region"][3]}, id="loan-3")
    changed = log[3].with_columns(debt=2.5)
    assert found.prediction == pytest.approx(scores(forest, changed)[0])
    assert found.output_before == pytest.approx(log["score"][3])
    assert [(c.feature, c.before, c.after) for c in found.changes] == [
        ("debt", log["debt"][3], 2.5)
    ]
    assert model.what_if(changed.to_pandas().iloc[0]).contributions == found.contributions
    assert model.status().predictions == ROWS


def test_a_flip_holds_on_the_estimator(model, forest, log):
    place = int(log["score"].arg_max())
    found = model.flip(f"loan-{place}", changeable=["debt", "income"], limits=["debt>=-1"])
    changed = log[place].with_columns(**{c.feature: pl.lit(c.after) for c in found.changes})
    assert (found.decision_before, found.decision_after) == ("1", "0")
    assert scores(forest, changed)[0] == pytest.approx(found.output_after)
    assert found.output_after <= 0.5
    assert changed["debt"][0] >= -1


WRONG = (pl.col("score") > 0.5) != (pl.col("label") == 1)
SEARCHES = [
    ({}, pl.lit(True)),
    (
        {"start": loans.START + 60_000, "end": loans.START + 66_000},
        pl.int_range(pl.len()).is_between(1000, 1099),
    ),
    (
        {"where": {"sex": "f"}, "min_score": 0.3, "max_score": 0.4},
        (pl.col("sex") == "f") & pl.col("score").is_between(0.3, 0.4),
    ),
    ({"wrong": True, "confidence": 0.7}, WRONG & ~pl.col("score").is_between(0.3, 0.7)),
    (
        {"conditions": [{"feature": "debt", "above": 1, "at_most": 2}, "region != north"]},
        pl.col("debt").is_between(1, 2) & (pl.col("region") != "north"),
    ),
    ({"conditions": "region == north "}, pl.col("region") == "north"),
    ({"conditions": "debt is missing"}, pl.lit(False)),
]


@pytest.mark.parametrize(("filters", "expected"), SEARCHES)
def test_search_finds_what_a_filter_does(model, log, filters, expected):
    found = model.search(limit=ROWS, **filters)
    assert [p.id for p in found] == log.filter(expected)["id"].reverse().to_list()


def test_search_by_the_feature_that_contributed_most(model, forest, log):
    _, shares = Explainer(forest).contributions(log)
    expected = log.filter(np.abs(shares).argmax(axis=1) == 1)["id"].reverse()
    found = model.search(top_feature="debt", limit=700)
    assert [p.id for p in found] == expected.head(700).to_list()
    assert {p.top_feature for p in found} == {"debt"}


def test_a_request_reads_a_bounded_part_of_the_log(model, shared_service, log, monkeypatch):
    monkeypatch.setattr(predictions, "_BLOCKS_A_SEARCH", 1)
    rare = f"income={log['income'][0]}"
    page = shared_service.get("loans", "/predictions", condition=rare)
    assert page == {"predictions": [], "next": "2048", "searched": ROWS - 2048}
    assert [p.id for p in model.search(conditions=[rare])] == ["loan-0"]


@pytest.mark.parametrize("method", ["paths", "shap"])
def test_export_holds_every_explanation(model, forest, log, tmp_path, method, monkeypatch):
    monkeypatch.setattr(predictions, "_ROW_GROUP_BLOCKS", 2)
    monkeypatch.setattr(predictions, "_NODE_VISITS_A_PIECE", 100_000)
    table = pl.read_parquet(model.export_explanations(tmp_path / "all.parquet", method=method))
    table = table.reverse()
    base, shares = Explainer(forest).contributions(log, method=method)
    assert table["id"].equals(log["id"])
    assert table["value:region"].to_list() == log["region"].to_list()
    assert table["label"].to_list() == [str(label) for label in log["label"]]
    np.testing.assert_allclose(table[[f"contribution:{n}" for n in loans.FEATURES]], shares)
    np.testing.assert_allclose(table["base"], base)
    np.testing.assert_allclose(table["prediction"], log["score"])


def test_an_export_of_nothing_is_an_empty_table(model, shared_service):
    reply = shared_service.call("GET", "loans", "/explanations.parquet", min_score=2)
    table = pl.read_parquet(io.BytesIO(reply.content))
    assert (table.height, table.columns[-1]) == (0, "contribution:region")


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda m: m.what_if({"dept": 1}, id="loan-1"), "Did you mean .debt"),
        (lambda m: m.what_if({"debt": "much"}, id="loan-1"), "takes a number"),
        (lambda m: m.what_if({"debt": [1]}, id="loan-1"), "values.debt"),
        (lambda m: m.what_if({"debt": 1}), "lacks .income"),
        (lambda m: m.explain("loan-1", method="lime"), "method"),
        (lambda m: m.flip("loan-1", changeable=[]), "Name the features"),
        (lambda m: m.flip("loan-1", changeable=["debt"], to="maybe"), "`to` takes"),
        (lambda m: m.search(conditions=["region>2"]), "no order"),
        (lambda m: m.search(conditions=["debt"]), "Write conditions such as"),
        (lambda m: m.search(wrnog=True), "wrnog"),
        (lambda m: m.search(where={"age": 1}), "not among the segments"),
        (lambda m: m.export_explanations("unwritten", top_feature="sex"), "not a feature"),
        (lambda m: m.export_explanations("no/such/folder"), "Cannot write"),
    ],
)
def test_a_bad_request_names_its_fault(model, ask, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInputError, match=message):
        ask(model)
    assert not list(tmp_path.iterdir())


def test_an_unknown_id_or_cursor(model, shared_service):
    with pytest.raises(NotFoundError):
        model.what_if({}, id="nobody")
    assert shared_service.call("GET", "loans", "/predictions", cursor="x").status_code == 422


def test_a_model_without_trees_can_still_be_searched(shared_service, model_name):
    shared_service.register(model_name, loans.reference(150), **loans.OPTIONS)
    shared_service.log(model_name, loans.loans(5))
    page = succeeded(shared_service.call("GET", model_name, "/predictions", limit=2))
    assert [found["id"] for found in page["predictions"]] == ["loan-4", "loan-3"]
    reply = shared_service.call("GET", model_name, "/explanations.parquet")
    assert "no trees" in reply.json()["detail"]


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_other_tasks_are_searched_and_exported(shared_service, model_name, tmp_path, task):
    def labelled(table):
        return table.drop("score").with_columns(label=pl.col("debt").round().clip(-1, 1) + 1)

    training, live = labelled(loans.loans(200, seed=5)), labelled(loans.loans(60))
    kind = RandomForestClassifier if task == "multiclass" else RandomForestRegressor
    numbers = ["income", "debt"]
    forest = kind(3, max_depth=1, random_state=0).fit(training[numbers], training["label"])
    with Client(shared_service.url, shared_service.token) as client:
        model = client.register(model_name, labelled(loans.reference()), estimator=forest)
        model.log(live)
        model.wait()
        table = pl.read_parquet(model.export_explanations(tmp_path / "all.parquet")).reverse()
        outputs = decided = forest.predict(live[numbers])
        if task == "multiclass":
            outputs = forest.predict_proba(live[numbers]).max(axis=1)
            assert table["explained_class"].cast(float).to_list() == decided.tolist()
            wrong = live.filter(live["label"] != decided)["id"].reverse().to_list()
            assert [found.id for found in model.search(wrong=True, limit=60)] == wrong
        else:
            with pytest.raises(InvalidInputError, match="for classifiers"):
                model.search(wrong=True)
        np.testing.assert_allclose(table["prediction"], outputs)
        assert model.search(limit=1)[0].output == pytest.approx(outputs[-1])
        assert len(model.explain("loan-1", include=["reasons", "doubts", "similar"]).similar) == 5


def test_an_infinity_is_not_taken_for_missing(model):
    assert model.what_if({"debt": np.inf}, id="loan-1").changes[0].after == "inf"


def test_a_label_that_is_still_due_makes_no_prediction_wrong(shared_service, model_name):
    options = {"default_label": 0, "label_delay": "30d", **loans.OPTIONS}
    shared_service.register(model_name, loans.reference(), **options)
    rows = loans.loans(2).drop("label").with_columns(score=0.9)
    shared_service.log(model_name, rows[0])
    shared_service.log(model_name, rows[1].drop("timestamp"))
    found = shared_service.get(model_name, "/predictions", wrong=True)["predictions"]
    assert [(own["id"], own["label"]) for own in found] == [("loan-0", "0")]


def test_names_that_polars_would_take_for_selectors(shared_service, model_name, tmp_path):
    names = {"income": "*", "debt": "^d.*$", "region": "^r$"}

    def renamed(table):
        return table.drop("score").to_pandas().rename(columns=names)

    training = renamed(loans.loans(300, seed=5))
    inputs = training[list(names.values())]
    estimator = encoded(LogisticRegression(), inputs).fit(inputs, training["label"])
    with Client(shared_service.url, shared_service.token) as client:
        model = client.register(model_name, renamed(loans.reference()), estimator=estimator)
        model.log(renamed(loans.loans(30)))
        first = model.search(conditions=["*>0", "^r$=north"], top_feature="*")[0]
        changed = model.what_if({"^r$": "west"}, id=first.id, include=["doubts", "similar"])
        assert (changed.doubts[0].feature, set(changed.similar[0].values)) == ("^r$", set(inputs))
        assert model.flip(first.id, changeable=list(inputs)).found
        table = pl.read_parquet(model.export_explanations(tmp_path / "all.parquet"))
        assert table.get_column("contribution:*").len() == 30
