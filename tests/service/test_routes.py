import gzip
import io
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import polars as pl
import pytest
from sklearn.metrics import brier_score_loss

from tests.support import loans
from tests.support.service import succeeded


@pytest.fixture
def api(shared_service):
    return shared_service


@pytest.fixture
def model(api, model_name):
    api.register(model_name, loans.reference(), **loans.OPTIONS)
    return model_name


def brier(table):
    return pytest.approx(brier_score_loss(table["label"], table["score"]), abs=1e-9)


def parquet(table):
    buffer = io.BytesIO()
    table.write_parquet(buffer)
    return buffer.getvalue()


def test_predictions_and_late_labels_give_a_report_for_any_range(api, model):
    table = loans.loans(500)
    assert api.log(model, table.drop("label")) == {"accepted": 500, "duplicates": 0, "warnings": []}
    api.label(model, table.select("id", "label").vstack(loans.loans(3, first=900)["id", "label"]))

    status = api.wait(model)
    assert (status["predictions"], status["labels"], status["unmatched_labels"]) == (500, 503, 3)
    assert api.report(model)["calibration"]["brier"]["value"] == brier(table)

    start, end = table["timestamp"][100].isoformat(), table["timestamp"][300].isoformat()
    part = api.report(model, start=start, end=end)
    assert (part["rows"], part["calibration"]["brier"]["value"]) == (200, brier(table[100:300]))
    typed = api.http.get(f"/api/v1/models/{model}/report?start={start}+01:00&end={end}")
    assert typed.json()["rows"] == 260

    women = table.filter(sex="f")
    for where in ("sex=f", '{"sex": ["f"]}'):
        assert api.report(model, where=where)["calibration"]["brier"]["value"] == brier(women)
    assert api.report(model, where=["sex=f", "sex=m"])["rows"] == 500


@pytest.mark.parametrize(
    "encode",
    [
        loans.records,
        parquet,
        pl.DataFrame.write_csv,
        pl.DataFrame.write_ndjson,
        lambda table: gzip.compress(table.write_csv().encode()),
    ],
    ids=["json", "parquet", "csv", "jsonl", "gzip"],
)
def test_every_format_holds_the_same_rows_as_arrow(api, model, encode):
    table = loans.loans(20)
    assert api.log(model, encode(table))["accepted"] == 20
    assert api.log(model, table) == {"accepted": 0, "duplicates": 20, "warnings": []}


def test_a_table_may_come_as_a_forms_only_part(api, model):
    files = {"file": loans.loans(5).write_csv().encode()}
    reply = api.http.post(f"/api/v1/models/{model}/predictions", files=files)
    assert succeeded(reply)["accepted"] == 5


def test_an_id_with_other_content_is_a_conflict_and_nothing_of_the_request_is_stored(api, model):
    api.log(model, loans.records(loans.loans(1)))
    response = api.call("POST", model, "/predictions", table=loans.records(loans.loans(3, seed=1)))
    assert response.status_code == 409
    assert "customer" in response.json()["detail"]
    assert api.wait(model)["predictions"] == 1


def test_odd_values_are_stored_with_a_warning_and_ids_are_made_up(api, model):
    receipt = api.log(model, {"income": "lots", "region": "west", "score": 0.5})
    assert (receipt["accepted"], len(receipt["ids"])) == (1, 1)
    assert "income" in " ".join(receipt["warnings"])
    assert api.log(model, b'{"id": "a", "income": NaN, "debt": Infinity}')["accepted"] == 1


def test_integer_ids_beyond_64_bits_stay_distinct(api, model):
    for number in (2**70, 2**70 + 1):
        assert api.log(model, {"id": number, "income": 1, "score": 0.5})["accepted"] == 1


def test_concurrent_small_requests_each_get_their_own_answer(api, model):
    rows = loans.records(loans.loans(120))
    for row in rows[::10]:
        row["score"] = 7
    with ThreadPoolExecutor(16) as pool:
        replies = list(
            pool.map(lambda row: api.call("POST", model, "/predictions", table=row), rows * 2)
        )

    assert [r.status_code for r in replies] == [
        422 if row["score"] == 7 else 200 for row in rows
    ] * 2
    receipts = [reply.json() for reply in replies if reply.is_success]
    assert sum(receipt["accepted"] for receipt in receipts) == 108
    assert sum(receipt["duplicates"] for receipt in receipts) == 108
    assert api.report(model)["rows"] == 108


def test_any_text_is_an_id_that_can_be_explained(api, model_name):
    forest = loans.forest()
    api.register(model_name, loans.reference().drop("score"), forest, groups=["sex"])
    ids = ["007", "7", "a/b", "a%2Fb", "a b?c#d", "naïve ✓", "two\nlines", "ends/", ".."]
    table = loans.loans(len(ids)).drop("score").with_columns(id=pl.Series(ids))
    api.log(model_name, table)

    expected = forest.predict_proba(table[loans.FEATURES].to_pandas())[:, 1]
    for id, probability in zip(ids, expected, strict=True):
        explanation = api.get(model_name, "/explanations", id=id)
        if id != "..":
            assert api.get(model_name, f"/explanations/{quote(id, safe='')}") == explanation
        added = explanation["base"] + sum(c["contribution"] for c in explanation["contributions"])
        assert (explanation["id"], len(explanation["paths"])) == (id, 5)
        assert added == pytest.approx(probability, abs=1e-9)
    assert api.wait(model_name)["explained"] == len(ids)


def test_options_may_be_a_yaml_file_that_names_the_version(api, model_name):
    files = {"reference": parquet(loans.reference()), "options": b"version: 1.10\ngroups: [sex]"}
    path = f"/api/v1/models/{model_name}/versions"
    reply = api.http.post(path, files=files)
    assert (reply.status_code, reply.json()["version"]) == (201, "1.10")
    assert api.http.post(path, files=files).json() == reply.json()
    assert api.http.post(path, files=files, params={"version": "2"}).status_code == 422
    assert api.try_register(model_name, loans.reference(), version="1.10").status_code == 409


def test_the_life_of_two_versions(api, model):
    api.register(model, loans.reference(), version="next", **loans.OPTIONS)
    assert succeeded(api.call("POST", model, "/shadow", version="next"))["state"] == "shadow"
    table = loans.loans(300)
    api.log(model, table)
    api.log(model, table.with_columns(score=0.5).drop("label"), version="next")
    api.wait(model, version="next")
    assert api.get(model)["version"] == "1"
    assert api.get(model, "/compare", a="1", b="next")["rows"] == 300

    promoted = succeeded(api.call("POST", model, "/promote", version="next"))
    assert (promoted["state"], promoted["default"]) == ("active", True)
    assert succeeded(api.call("POST", model, "/retire", version="1"))["state"] == "retired"
    assert api.report(model)["calibration"]["brier"]["value"] == pytest.approx(0.25)
    assert api.report(model, version="*")["rows"] >= 300

    assert api.call("DELETE", model, version="1").status_code == 204
    listed = {each["name"]: each for each in api.http.get("/api/v1/models").json()["models"]}
    assert listed[model]["versions"] == {"next": "active"}


def test_settings_and_baselines_change_the_figures_and_keep_the_history(api, model):
    table = loans.loans(600).with_columns(pl.col("income") + 3)
    api.log(model, table)
    for query, threshold in (({}, 0.5), ({"correct_history": True}, 0.8)):
        succeeded(api.call("PATCH", model, "/settings", json={"threshold": 0.8}, **query))
        accuracy = ((table["score"] >= threshold) == (table["label"] == 1)).mean()
        assert api.report(model)["performance"]["accuracy"]["value"] == pytest.approx(accuracy)

    period = {"start": table["timestamp"][0].isoformat(), "end": None}
    assert succeeded(api.call("POST", model, "/baselines", json=period))["baseline"] == 2
    assert api.report(model)["drift"]["income"]["ks"]["value"] < 0.01
    assert api.report(model, baseline=1)["drift"]["income"]["ks"]["value"] > 0.8
