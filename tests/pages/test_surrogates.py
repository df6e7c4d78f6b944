"""A model that a surrogate explains, through the client, the pages, the CLI and /metrics."""

import pytest
from sklearn.svm import SVC

from firetower import Client
from firetower_service.cli import main
from tests.pages.test_browser import sign_in
from tests.support.surrogates import applicants, rotated, with_outputs


def test_it_is_called_a_surrogate_wherever_it_shows(shared_service, tab, capsys, monkeypatch):
    client = Client(shared_service.url, shared_service.token)
    model = client.register("rotated", applicants("binary", 300), rotated("binary"))
    live = with_outputs("binary", applicants("binary", 300, seed=1))
    live.loc[1, "score"] = 1e-6
    model.log(live)
    model.wait()
    assert model.explain("1-0").method == "surrogate"
    series = {sample.name: sample.value for sample in shared_service.samples("rotated")}
    assert 0.8 < series["firetower_surrogate_followed_share"] < 1
    assert 0.8 < series["firetower_surrogate_fidelity"] < 1

    sign_in(tab.page, shared_service, "/models/rotated")
    assert tab.page.get_by_role("heading", name="Surrogate").is_visible()
    predictions = f"{shared_service.url}/models/rotated/predictions"
    tab.page.goto(f"{predictions}?id=1-0&f=income&v=-2")
    assert tab.page.get_by_role("heading", name="Why, by a surrogate").is_visible()
    assert "approximate" in tab.page.locator("#what-if").inner_text()
    tab.page.goto(f"{predictions}?id=1-1")
    assert "does not follow the model on this row" in tab.page.locator(".notice").first.inner_text()
    assert tab.page.locator(".reasons").count() == 0
    assert (tab.errors, tab.outside) == ([], [])

    monkeypatch.setenv("FIRETOWER_URL", shared_service.url)
    monkeypatch.setenv("FIRETOWER_TOKEN", shared_service.token)
    with pytest.raises(SystemExit):
        main(["explain", "rotated", "1-0"])
    assert "(unexplained by the surrogate)" in capsys.readouterr().out


def test_a_bare_decision_is_not_called_a_probability(shared_service, tab):
    table = applicants("binary", 600)[["id", "income", "label"]]
    svm = SVC().fit(table[["income"]][:300], table.label[:300])
    client = Client(shared_service.url, shared_service.token)
    model = client.register("svm", table[300:], svm, favourable="yes")
    poorest = table.nsmallest(1, "income").assign(id="p", prediction="no")
    model.log(poorest)
    sign_in(tab.page, shared_service, "/models/svm")
    tab.page.goto(f"{shared_service.url}/models/svm/predictions?id=p&f=income&v=2")
    text = tab.page.locator("main").inner_text().lower()
    assert "lowers the 0-or-1 decision for class yes" in text
    assert "probability" not in text
    assert tab.errors == []
