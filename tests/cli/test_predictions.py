import joblib
import polars as pl
import pytest

from firetower import Client
from tests.support import loans


@pytest.fixture
def name(firetower, model_name):
    joblib.dump(loans.forest(), "forest.joblib")
    loans.reference().drop("score").write_csv("reference.csv")
    loans.loans(40).drop("score").write_csv("log.csv")
    firetower(f"register {model_name} reference.csv --estimator forest.joblib")
    firetower(f"log {model_name} log.csv --wait")
    return model_name


def test_from_a_search_to_a_flip(firetower, name):
    first = firetower(f"search {name} --min-score 0.6 --condition debt>0 --json").json()[0]
    assert first["id"] in firetower(f"search {name} --min-score 0.6 --condition debt>0").out
    assert "No logged prediction" in firetower(f"search {name} --min-score 2").out

    shown = firetower(f"explain {name} {first['id']} --similar --method shap").out
    assert "raises the probability of class 1" in shown
    assert "most similar reference rows" in shown

    asked = f"explain {name} {first['id']} --adverse-reasons"
    assert "option `favourable`" in firetower(asked, code=1).err
    Client().model(name).edit(favourable=0, reason_codes={"R7": {"features": ["debt", "income"]}})
    assert "R7" in firetower(asked).out.partition("Adverse reasons")[2]

    flip = firetower(
        f"flip {name} {first['id']} --changeable debt --changeable income --json"
    ).json()
    changes = [f"--set={change['feature']}={change['after']}" for change in flip["changes"]]
    after = firetower(f"what-if {name} {first['id']} --json", *changes).json()
    assert (after["prediction"], after["decision"]) == (flip["output_after"], "0")

    shown = firetower(f"what-if {name} --set debt=99 --set income= --set region=north").out
    assert "Doubt: debt is 99, outside" in shown
    assert "Doubt: income is missing" in shown
    assert "FEATURE=VALUE" in firetower(f"what-if {name} --set debt", code=1).err

    firetower(f"search {name} --export all.parquet")
    assert pl.read_parquet("all.parquet").height == 40
