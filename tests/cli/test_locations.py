"""Commands take an address wherever they take a file."""

from tests.support.shoppers import shoppers


def test_commands_read_from_a_bucket(firetower, model_name, s3, tmp_path):
    log = shoppers(120, seed=1)
    shoppers(300).write_parquet(tmp_path / "t/reference", partition_by="region")
    log.drop("label").write_parquet(tmp_path / "t/log", partition_by="region")
    log.select("id", "label").write_csv(tmp_path / "t/labels.csv")
    s3.upload(tmp_path / "t")
    reference, current, labels = (f"{s3.url}/{n}" for n in ("reference/", "log/*/*", "labels.csv"))

    assert "300 reference rows" in firetower(f"register {model_name} {reference}").out
    assert "120 new" in firetower(f"log {model_name} {current}").out
    assert "120 new" in firetower(f"labels {model_name} {labels} --wait").out
    files = f"--reference {reference} --current {current} --labels {labels}"
    stored, local = (firetower(f"report {what} --json").json() for what in (model_name, files))
    assert stored["performance"]["accuracy"] == local["performance"]["accuracy"]
    assert local["rows"] == 120
    gate = firetower(f"report --reference {reference} --current {reference} --fail-on worse")
    assert "on 300 labelled rows" in gate.out
    assert "120 prediction" in firetower(f"erase {model_name} --yes --file {current}").out

    refused = firetower(f"log {model_name} s3://key:hunter2@models/log", code=1)
    assert "no credentials" in refused.err
    assert "hunter2" not in refused.err
