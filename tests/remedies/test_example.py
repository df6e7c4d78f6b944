"""The example that goes from the advice to a promoted version."""

import runpy

import mlflow

from firetower import Client
from tests.support.examples import ROOT


def test_the_loop_closes(service, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FIRETOWER_URL", service.url)
    monkeypatch.setenv("FIRETOWER_TOKEN", service.token)
    mlflow.set_tracking_uri(f"sqlite:///{tmp_path}/mlflow.db")
    try:
        runpy.run_path(str(ROOT / "examples" / "retraining_loop.py"), run_name="__main__")
        champion = mlflow.MlflowClient().get_model_version_by_alias("loan-risk", "champion")
    finally:
        mlflow.set_tracking_uri(None)
    printed = capsys.readouterr().out
    steps = ["Keep the model", "Retrain on", "Not yet", "Version 2 passed the gate"]
    places = [printed.index(step) for step in steps]
    assert places == sorted(places)
    with Client() as client:
        model = client.model("loan-risk")
        assert model.info().version == str(champion.version) == "2"
        assert model.compare("1", "2").performance["roc_auc"].difference.low > 0
