"""Published files, as they are, through curl with its default Content-Type."""

import gzip
import json
import subprocess

import polars as pl
import pytest

from tests.support.server_fixtures import require

# ProPublica's table: rows, then true and false negatives and positives as TN, FP, FN, TP.
PUBLISHED = {
    None: (7214, 2681, 1282, 1216, 2035),
    "African-American": (3696, 990, 805, 532, 1369),
    "Caucasian": (2454, 1139, 349, 461, 505),
}


@pytest.fixture
def curl(shared_service, model_name):
    require("curl")

    def run(route, *arguments):
        command = ["curl", "--silent", "--fail-with-body", "--noproxy", "*"]
        command += ["-H", f"Authorization: Bearer {shared_service.token}", *arguments]
        url = f"{shared_service.url}/api/v1/models/{model_name}/{route}"
        done = subprocess.run([*command, url], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
        return json.loads(done.stdout)

    return run


def assert_published(api, model):
    by_race = api.report(model)["fairness"]["race"]["groups"]
    for race, (rows, tn, fp, fn, tp) in PUBLISHED.items():
        report = api.report(model, where=race and f"race={race}")
        assert report["rows"] == rows
        assert report["performance"]["confusion_matrix"]["rows"] == [[tn, fp], [fn, tp]]
        figures = by_race[race] if race else report["performance"]
        assert figures["false_positive_rate"]["value"] == pytest.approx(fp / (fp + tn), abs=1e-12)
        assert figures["false_negative_rate"]["value"] == pytest.approx(fn / (fn + tp), abs=1e-12)


def test_compas_with_a_decision_of_0_or_1(shared_service, model_name, real_data):
    table = pl.read_csv(real_data / "compas_two_years.csv.gz")
    table = table.with_columns(decision=(pl.col("score_text") != "Low").cast(int)).write_csv()
    options = {"label": "two_year_recid", "prediction": "decision", "groups": ["race", "sex"]}
    shared_service.register(model_name, table, **options)
    shared_service.log(model_name, table)
    assert_published(shared_service, model_name)


def test_compas_as_it_is(shared_service, model_name, real_data, curl):
    file = real_data / "compas_two_years.csv.gz"
    options = {
        "label": "two_year_recid",
        "score": "decile_score",
        "score_kind": "rank",
        "prediction": "score_text",
        "positive_predictions": ["Medium", "High"],
        "timestamp": "compas_screening_date",
        "groups": ["race", "sex"],
    }
    curl("versions", "-F", f"options={json.dumps(options)}", "-F", f"reference=@{file}")
    assert curl("predictions", "--data-binary", f"@{file}")["accepted"] == 7214
    assert_published(shared_service, model_name)


def test_bank_marketing_as_it_is(shared_service, model_name, real_data, curl, tmp_path):
    packed = real_data / "bank-additional-full.csv.gz"
    plain, options = tmp_path / "bank.csv", tmp_path / "options.yaml"
    plain.write_bytes(gzip.decompress(packed.read_bytes()))
    options.write_text("label: y\npositive: yes\ngroups: [marital]\n")
    curl("versions", "-F", f"options=@{options}", "-F", f"reference=@{packed}")
    assert curl("predictions", "--data-binary", f"@{plain}")["accepted"] == 41188

    shared_service.wait(model_name)
    report = curl("report")
    assert (report["rows"], report["labelled_rows"], len(report["drift"])) == (41188, 41188, 20)
    assert report["drift"]["emp.var.rate"]["ks"]["value"] == pytest.approx(0, abs=1e-9)
